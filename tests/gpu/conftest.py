import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_plans():
    """Tests force plans and cards, which a kept sweep would outlive."""
    pytest.importorskip("bptt.engines.gpu.sweep").sweep_for.cache_clear()


@pytest.fixture
def as_on_a_card(monkeypatch):
    """NumPy can read the interpreter's tensors but not a card's, so here it may read neither."""
    from bptt.engines.gpu import card, plans
    from bptt.torch import passes

    def refuse(*_, **__):
        raise TypeError("NumPy was given a tensor: use engine.to_numpy.")

    monkeypatch.setattr(torch.Tensor, "__array__", refuse)
    if card.INTERPRETED:  # One program for the whole batch, as each costs the interpreter as much.
        monkeypatch.setattr(plans, "choose", lambda *_: plans.Plan("held", 16, 64, 2, 16))
        monkeypatch.setattr(passes, "_runner", lambda _: passes._on_gpu())
