import os
from pathlib import Path

import pytest
from hypothesis import settings

# Triton reads this once, when anything imports it. `make test-gpu` sets it to 0.
os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

DATA = Path(os.environ.get("BPTT_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which the repository does not hold."""
    if not DATA.is_dir():
        pytest.skip("set BPTT_DATA to the folder of data sets")
    return DATA
