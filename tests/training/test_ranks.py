"""Two real ranks, driven from Python. The command line's tests are in tests/cli."""

import sys
import textwrap

import pytest
from processes import needs_mpi, on_two_ranks

pytestmark = needs_mpi

OPENING = """
import os, signal, sys
import numpy as np
import bptt
from bptt.training.ranks import MpiRanks

ranks, rng = MpiRanks(), np.random.default_rng(0)
X, y = rng.normal(size=(5, 2, 3)), rng.integers(4, size=(5, 2))

def trained(run=None, steps=6, batches=lambda _: bptt.Batch(X, y), seed=0, **options):
    net = bptt.Network(bptt.RNN(3, 5, seed=seed, **options), 4, dropout=0.3)
    bptt.train(net, batches, steps, bptt.SGD(net, 0.5), carry=True, run=run)
    return np.concatenate([weight.ravel() for weight in net.state_dict().values()])
"""


def script(code, *arguments):
    return on_two_ranks(sys.executable, "-c", OPENING + textwrap.dedent(code), *arguments)


def test_ranks_share_the_cores_the_first_weights_and_the_validation():
    done = script("""
        from threadpoolctl import threadpool_info
        share = max(1, bptt.engines.threads.available_cores() // 2)
        assert {bptt.get_threads(), *(pool["num_threads"] for pool in threadpool_info())} == {share}

        from_rank_0 = trained(bptt.Run(ranks=ranks), seed=ranks.rank)
        np.testing.assert_allclose(from_rank_0, trained(), atol=1e-5)

        small = {"hidden": 8, "steps": 12, "batch": 5, "random_state": 0}
        cases = rng.normal(size=(37, 9)), rng.normal(size=37), rng.random(37)
        for make, data in [
            (lambda: bptt.SequenceRegressor(members=1, **small), cases),
            (lambda: bptt.LanguageModel(**small), ["".join(rng.choice([*"ab c"], 70_000))]),
            (lambda: bptt.LanguageModel(**small), ["abc " * 500]),  # One block, for two ranks.
        ]:
            one, two = (make().fit(*data, run=run) for run in (None, bptt.Run(ranks=ranks)))
            assert one.history_.validation
            np.testing.assert_allclose(two.history_.validation, one.history_.validation, rtol=1e-4)
    """)
    assert done.returncode == 0, done.stderr


def test_ctrl_c_in_one_rank_stops_both_and_they_resume(tmp_path):
    code = """
        def interrupting(update):
            if update == 2 and ranks.rank:
                signal.raise_signal(signal.SIGINT)
            return bptt.Batch(X, y)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        run = bptt.Run(checkpoint=sys.argv[1], resume=True, ranks=ranks)
        try:
            trained(run, batches=interrupting)
        except KeyboardInterrupt:
            assert os.path.exists(sys.argv[1])
        else:
            raise AssertionError("It did not stop.")
        np.testing.assert_allclose(trained(run), trained(), atol=1e-5)
    """
    done = script(code, tmp_path / "checkpoint")
    assert done.returncode == 0, done.stderr


def test_ranks_on_the_gpu_engine_train_the_same_model():
    pytest.importorskip("triton")
    done = script("""
        for dtype, limit in ("float32", 1e-5), ("float16", 3e-3):
            on_gpu = trained(bptt.Run(ranks=ranks), 2, engine="gpu", dtype=dtype)
            np.testing.assert_allclose(on_gpu, trained(None, 2), atol=limit)
    """)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("batches=lambda n: [bptt.Batch(X, y)][n * ranks.rank]", "IndexError"),
        ("steps=6 + ranks.rank", "The ranks differ in steps: 6 on rank 0, but 7 on rank 1"),
        ("batches=lambda _: bptt.Batch(np.roll(X, ranks.rank, 0), y)", "first batch of rank 1"),
    ],
)
def test_what_would_leave_a_rank_waiting_ends_them_all(options, message):
    done = script(f"trained(bptt.Run(ranks=ranks), {options})")
    assert done.returncode != 0
    assert message in done.stderr
