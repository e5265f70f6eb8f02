"""The modules among the rest of PyTorch."""

import copy
import io
import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import bptt
import bptt.torch
from bptt.engines.cpu import threads
from bptt.torch.on_cpu import OPENMP


def gated_forward(pre, previous):
    gate, candidate = bptt.sigmoid(pre[0]), np.tanh(pre[1])
    return (previous[0] + gate * (candidate - previous[0]),), (gate, candidate)


def gated_backward(d_state, previous, state, saved):
    (dh,), (gate, candidate) = d_state, saved
    d_gate = dh * (candidate - previous[0]) * gate * (1 - gate)
    return (d_gate, dh * gate * (1 - candidate**2)), (dh * (1 - gate),)


GATED = bptt.Cell(gated_forward, gated_backward, (0, 1), (1,), 1, initial_biases=(-3.0, 0.0))


class Model(nn.Module):
    def __init__(self, kind=bptt.torch.LSTM, hidden=6):
        super().__init__()
        torch.manual_seed(0)
        self.before, self.layer = nn.Linear(3, 5), kind(5, hidden, 2, bidirectional=True)
        self.after = nn.Linear(2 * hidden, 1)

    def forward(self, x, **options):
        return self.after(self.layer(self.before(x), **options)[0])


def gradients(model, y):
    return torch.autograd.grad(y.float().square().mean(), list(model.parameters()))


X = torch.randn(7, 4, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("make", [bptt.torch.LSTM, lambda *a: bptt.torch.Recurrent(GATED, *a)])
def test_gradcheck(make):
    module = make(2, 2, 2, True, False, 0.0, True).double()
    names = [name for name, _ in module.named_parameters()]
    options = {"lengths": [3, 2], "resets": torch.tensor([[0, 0], [1, 0], [0, 0]]).bool()}

    def call(x, *weights):
        y, last = torch.func.functional_call(
            module, dict(zip(names, weights, strict=True)), x, options
        )
        return y, *last

    x = torch.randn(3, 2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(call, (x, *module.parameters()), fast_mode=True)


def test_opcheck():
    weights = list(bptt.torch.LSTM(3, 5, bidirectional=True).parameters())
    state = [torch.randn(2, 4, 5, requires_grad=True) for _ in "hc"]
    layer = X.clone().requires_grad_(), state, weights, torch.tensor([7, 0, 2, 3]), None, "LSTM", 2
    torch.library.opcheck(torch.ops.bptt.scan.default, (*layer, False, True))

    plain = X, [s.detach() for s in state], [w.detach() for w in weights], *layer[3:], False
    y, h, _, ticket = torch.ops.bptt.scan(*plain, True)
    torch.library.opcheck(torch.ops.bptt.scan_backward.default, ([y, h, None], ticket, *plain))


def test_training_follows_torch_nn():
    models = Model(), Model(nn.LSTM)
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for _ in range(5):
            optimizer.zero_grad()
            (model(X) - 1).square().mean().backward()
            optimizer.step()
    assert_close(*(model.state_dict() for model in models))


def test_no_grad_and_inference_mode():
    model, expected = Model(), Model(nn.LSTM)(X)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            y = model(X)
        assert not y.requires_grad
        assert_close(y, expected)


def test_only_an_ordinary_call_goes_round_the_dispatcher(monkeypatch):
    assert bptt.torch.GRU(3, 4, device="meta")(X.to("meta"))[0].shape == (7, 4, 4)
    model = Model()
    with torch.profiler.profile() as profile:
        gradients(model, model(X))
    assert {"bptt::scan", "bptt::scan_backward"} <= {event.name for event in profile.events()}
    with torch.inference_mode(), torch.enable_grad():
        assert not model.layer(torch.ones(2, 1, 5))[0].requires_grad
    monkeypatch.setattr("bptt.torch.operators.scan", None)
    monkeypatch.setattr("bptt.torch.operators.scan_backward", None)
    judge = Model(nn.LSTM)
    assert_close(gradients(model, model(X)), gradients(judge, judge(X)))


def test_autocast_and_16_bit_modules_compute_in_float32():
    model = Model()
    expected = gradients(model, model(X))
    with torch.autocast("cpu", torch.bfloat16):
        y = model(X)
    assert_close(gradients(model, y), expected, rtol=0.05, atol=3e-3)  # The linear layers round.

    narrow, x = bptt.torch.GRU(3, 4, dtype=torch.bfloat16), X.bfloat16()
    assert torch.equal(narrow(x)[0], copy.deepcopy(narrow).float()(x.float())[0].bfloat16())


@pytest.mark.parametrize(
    "kind", [bptt.torch.GRU, lambda *a, **k: bptt.torch.Recurrent(GATED, *a, **k)]
)
def test_copies_and_saved_models_stand_alone(kind):
    model, file = Model(kind), io.BytesIO()
    expected = model(X)
    torch.save(model, file)
    copies = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    model.layer.reset_parameters()
    assert not torch.equal(model(X), expected)
    assert all(torch.equal(other(X), expected) for other in copies)


def test_own_cell_is_the_numpy_layer_and_starts_from_its_biases():
    module = bptt.torch.Recurrent(GATED, 3, 16, batch_first=True)
    layer = bptt.Recurrent(GATED, 3, 16, engine="reference")
    layer.load_state_dict(module.state_dict())
    assert_close(module(X)[0], torch.from_numpy(layer(X.numpy())[0]))
    assert (module.bias_ih_l0[:16] + 3).abs().max() <= 0.25


def test_the_tape_lives_as_long_as_the_saved_tensors():
    y = bptt.torch.GRU(3, 4)(X)[0]
    scan = weakref.ref(y.grad_fn.saved_tensors[0].untyped_storage().kept.tape[0])
    weight = y.grad_fn.saved_tensors[4]
    first = torch.autograd.grad(y.sum(), weight, retain_graph=True)
    assert scan() is not None
    assert_close(torch.autograd.grad(y.sum(), weight), first, rtol=0, atol=0)
    assert scan() is None


def test_checkpointing_and_hooks_that_copy_saved_tensors():
    model = Model()
    expected = gradients(model, model(X))
    assert_close(gradients(model, checkpoint(model, X, use_reentrant=False)), expected)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        y = model(X)
    assert_close(gradients(model, y), expected)


def test_compiles_to_one_graph_whose_size_ignores_the_steps():
    sizes = []

    def count(graph, _):
        sizes.append(len(graph.graph.nodes))
        return make_boxed_func(graph)

    model, lengths = Model(), torch.tensor([7, 1, 0, 3])
    backend = aot_autograd(fw_compiler=count, bw_compiler=count)
    compiled = torch.compile(model, fullgraph=True, dynamic=False, backend=backend)
    for x in (X, X.repeat(30, 1, 1)):
        assert_close(*(gradients(model, f(x, lengths=lengths)) for f in (compiled, model)))
    assert len(sizes) == 4
    assert sizes[:2] == sizes[2:]


def test_compiles_with_dynamic_shapes_and_exports():
    model = Model(bptt.torch.GRU)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (X, X[:5, :2].clone()):
        assert_close(*(gradients(model, f(x)) for f in (compiled, model)))
    assert_close(torch.export.export(model, (X,)).module()(X), model(X))


def test_other_derivatives_are_refused_and_never_silently_zero():
    module, x = bptt.torch.GRU(3, 4), X.clone().requires_grad_()
    (dx,) = torch.autograd.grad(module(x)[0].sum(), x, create_graph=True)
    assert_close(dx, torch.autograd.grad(module(x)[0].sum(), x)[0])
    with pytest.raises(NotImplementedError, match="second derivatives"):
        (dx.square().sum() + x.sum()).backward()
    for transform in (torch.vmap, torch.func.grad, torch.func.jacfwd):
        with pytest.raises(NotImplementedError, match=r"torch\.func"):
            transform(lambda x: module(x)[0].sum())(X)
    with forward_ad.dual_level(), torch.no_grad(), pytest.raises(NotImplementedError, match="mode"):
        module(forward_ad.make_dual(X, X))


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("shape", [(20, 24, 3, 64), (6, 1, 3, 300)], ids=["rows", "columns"])
def test_runs_on_as_many_of_pytorchs_threads_as_it_has(two_threads, shape):
    x, ours, theirs = torch.randn(shape[:3]), Model(hidden=shape[3]), Model(nn.LSTM, shape[3])
    own_count = bptt.get_threads()
    threads._teams.pop(OPENMP.address, None)
    with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=(2,)) as callers:
        for got in callers.map(lambda _: gradients(ours, ours(x)), range(3)):
            assert_close(got, gradients(theirs, theirs(x)))
    team = threads._teams[OPENMP.address]
    assert len(team.board) == 2
    assert bptt.get_threads() == own_count
    if sys.platform == "linux":
        assert OPENMP.address
        assert not team.workers


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_runs_in_a_forked_child(two_threads):
    module, x = (
        bptt.torch.GRU(3, 128, batch_first=True).requires_grad_(False),
        torch.randn(24, 20, 3),
    )
    expected = module(x)[0].numpy()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not np.array_equal(module(x)[0].numpy(), expected))
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_distributed_data_parallel_averages_two_processes(tmp_path):
    torch.save(X, tmp_path / "x")
    command = [sys.executable, Path(__file__).with_name("one_rank.py"), tmp_path]
    settings = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([*command, rank], env=settings) for rank in "01"]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    judge = nn.LSTM(3, 4)
    for rank in "01":
        weights, got = torch.load(tmp_path / rank)
        judge.load_state_dict(weights)
        assert_close(got, gradients(judge, judge(X)[0]))
