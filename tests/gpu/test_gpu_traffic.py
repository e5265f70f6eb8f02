"""What the host sends, reads and launches. On a card each costs more than a small layer's maths."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import bptt
import bptt.torch

pytest.importorskip("triton")

from bptt.engines.gpu import card, plans
from bptt.engines.gpu.launcher import Launcher
from bptt.torch import passes
from bptt.training.loop import Loop

pytestmark = pytest.mark.usefixtures("as_on_a_card")
DEVICE = "cpu" if card.INTERPRETED else "cuda"
READS = {"numpy", "tolist", "item", "__float__", "__int__", "__bool__", "__index__", "nonzero"}


class Traffic(TorchFunctionMode):
    """A log of (what, numbers). The inside of a kernel is left out."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.log, launch, from_numpy = [], Launcher.__call__, torch.from_numpy

        def logged_launch(launcher, *arguments):
            self.log.append((launcher.kernel.__name__, 0))
            with torch._C.DisableTorchFunction():
                launch(launcher, *arguments)

        monkeypatch.setattr(Launcher, "__call__", logged_launch)
        monkeypatch.setattr(
            torch, "from_numpy", lambda a: self.log.append(("sent", a.size)) or from_numpy(a)
        )

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in READS:
            self.log.append(("read", arguments[0].numel()))
        return function(*arguments, **(options or {}))


RNG, ROWS = np.random.default_rng(0), 4
SMALL = {"cell": "rnn", "hidden": 8, "layers": 1, "batch": ROWS, "random_state": 0, "steps": 2}
SIGNALS = [RNG.normal(size=(2 + i % 2, 100)) for i in range(8)]
JOBS = {
    "text": ("LanguageModel", {"truncate": 3}, ["to be or not to be"]),
    "classify": ("SequenceClassifier", {"members": 2}, [SIGNALS, [0, 1] * 4]),
    "regress": ("SequenceRegressor", {"members": 1}, [SIGNALS, RNG.normal(size=(8, 100))]),
    "tag": ("SequenceTagger", {"members": 1}, [SIGNALS, [[0, 1], [1, 0, 1]] * 4]),
    "forecast": (
        "Forecaster",
        {"horizon": 50, "lookback": 50, "steps": 99},
        [RNG.normal(size=400)],
    ),
}


class Enough(Exception):
    """The interpreter is slow, so a job is stopped once it has been seen."""


@pytest.mark.filterwarnings("ignore:X is read as")
@pytest.mark.parametrize("job", JOBS)
def test_a_job_keeps_its_data_on_the_card(job, monkeypatch):
    (name, settings, data), update, logs = JOBS[job], Loop._update, []

    def watched_update(loop):
        if not loop.state.update:  # Now and then, as here, the weights are copied for safety.
            return update(loop)
        with monkeypatch.context() as patches, Traffic(patches) as traffic:
            result = update(loop)
        logs.append(traffic.log)
        if len(logs) == settings.get("members", 1):
            raise Enough
        return result

    monkeypatch.setattr(Loop, "_update", watched_update)
    with pytest.raises(Enough):
        getattr(bptt, name)(**SMALL | settings, engine="gpu").fit(*data)
    for log in logs:  # But for text, a row of a batch has 100 numbers or more.
        assert sum(size for what, size in log if what == "sent") <= (job != "text") * 14 * ROWS
        assert sum(size for what, size in log if what == "read") <= 8
        names = [what for what, _ in log]
        both_passes = names[names.index("forward_kernel") : -names[::-1].index("backward_kernel")]
        assert "read" not in both_passes  # So the host runs ahead of the card.


class Work(TorchDispatchMode):
    """PyTorch's operators that launch something: all but views and bare allocations."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator._opname
        if not (operator.is_view or "empty" in name or name == "_unsafe_view"):
            self.names.append(name)
        return operator(*arguments, **(options or {}))


def test_a_short_call_launches_only_what_it_must(monkeypatch):
    monkeypatch.setattr(plans, "choose", lambda *_: plans.Plan("row", 16, 1, 1, 0, 4))
    weights = [w.detach().to(DEVICE) for w in bptt.torch.LSTM(3, 5).parameters()]
    x, dy = (torch.ones(2, 2, size, device=DEVICE) for size in (3, 5))
    layer = x, [], weights, None, None, "LSTM", 1, False

    def call():
        passes.backward([dy, None, None], passes.forward(*layer, True)[-1], *layer)

    call()
    monkeypatch.setattr(Launcher, "__call__", lambda own, *_: work.names.append("kernel"))
    with Work() as work:
        call()
    forward, backward = ["mm", "kernel", "clone"], ["kernel", "mm", "sum", "mm", "mm"]
    assert work.names == [*forward, *backward, "index_select"]


def test_lengths_and_resets_on_the_card_are_not_read_while_a_graph_is_captured(monkeypatch):
    module, x = bptt.torch.GRU(3, 5, bidirectional=True), torch.randn(3, 2, 3)
    rows = {"lengths": torch.tensor([1, 3]), "resets": torch.tensor([[0, 0], [0, 1], [0, 0]]) > 0}
    judge = bptt.GRU(3, 5, bidirectional=True, engine="reference")
    judge.load_state_dict({name: w.numpy() for name, w in module.state_dict().items()})
    given = x.numpy().swapaxes(0, 1), None, rows["lengths"].numpy(), rows["resets"].numpy().T
    expected = judge(*given)[0].swapaxes(0, 1)
    module, x, rows = module.to(DEVICE), x.to(DEVICE), {k: v.to(DEVICE) for k, v in rows.items()}
    if card.INTERPRETED:
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        y = module(x, **rows)[0]
        with pytest.raises(RuntimeError, match="lengths must be from 0"):
            module(x, lengths=torch.tensor([1, 4]))
        with pytest.raises(ValueError, match="cannot hold an array from the host"):
            bptt.GRU(3, 5, engine="gpu")(np.ones((1, 1, 3)))
    else:
        module(x, **rows)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = module(x, **rows)[0]
        graph.replay()
    np.testing.assert_allclose(y.numpy(force=True), expected, atol=5e-5)
