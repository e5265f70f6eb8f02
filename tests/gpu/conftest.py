import pytest


@pytest.fixture(autouse=True)
def fresh_plans():
    """Tests force plans and cards, which a kept sweep would outlive."""
    pytest.importorskip("bptt.engines.gpu.sweep").sweep_for.cache_clear()
