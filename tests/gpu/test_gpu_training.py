"""Networks, jobs and the PyTorch modules on the GPU engine, against the same on the CPU."""

import copy
import pickle

import numpy as np
import pytest
import torch
from judges import assert_close, randomise
from processes import python

import bptt
import bptt.cli
import bptt.torch
from bptt.engines import get_engine

pytest.importorskip("triton")

from bptt.engines.gpu.card import INTERPRETED

DEVICE = "cpu" if INTERPRETED else "cuda"
pytestmark = pytest.mark.usefixtures("as_on_a_card")


def twins(outputs=4, loss="cross_entropy", tokens=None, **options):
    for engine in ("gpu", "reference"):
        encoder = tokens and bptt.Embedding(tokens, 3, engine=engine)
        layer = bptt.RNN(3, 5, engine=engine)
        net = bptt.Network(layer, outputs, loss, encoder=encoder, **options)
        yield randomise(net, np.random.default_rng(0))


RNG = np.random.default_rng(1)
X, CLASSES = RNG.normal(size=(3, 4, 3)), RNG.integers(4, size=(3, 4))
POOLED = {"pooling": ("last", "mean", "max")}
CASES = {
    "tokens": ({"tokens": 4, "dropout": 0.3, "label_smoothing": 0.1}, CLASSES, CLASSES, None),
    "pooled": ({"loss": "mae", **POOLED}, X, X[:, :, 0], None),
    "truncated": ({"loss": "mse", "outputs": 3}, X, X, bptt.Truncated(2)),
    "checkpointed": (POOLED, X, CLASSES[:, 0], bptt.Checkpointed()),
    "expanded": ({"tokens": 4}, CLASSES, CLASSES, bptt.Expanded()),
    "rtrl": ({}, X, np.eye(4)[CLASSES], bptt.RTRL()),
}


@pytest.mark.parametrize("case", CASES)
def test_networks_give_the_reference_gradients(case):
    options, x, targets, method = CASES[case]
    rows, found = {"lengths": [4, 1, 3], "weights": [1.0, 2.0, 0.5], "noise": bptt.Noise(0)}, []
    for net in twins(**options):
        loss, grads = net.gradients(x, targets, method, **rows)
        found.append({"loss": loss} | {k: net.engine.to_numpy(g) for k, g in grads.items()})
    assert_close(*found, 5e-5)


@pytest.mark.parametrize("make", [bptt.AdamW, lambda *a, **k: bptt.SGD(*a, momentum=0.9, **k)])
def test_training_ends_with_the_reference_weights(make):
    nets = list(twins())
    for net in nets:
        optimizer = make(net, 0.1, clip=0.1)
        bptt.train(net, lambda _: bptt.Batch(X, CLASSES), 2, optimizer, carry=True, average=0.5)
    assert_close(pickle.loads(pickle.dumps(nets[0])).state_dict(), nets[1].state_dict(), 5e-5)


def test_adam_sees_gradients_whose_square_is_too_small_for_float16():
    module = bptt.Linear(2, 2, "float16", "gpu")
    optimizer = bptt.AdamW(module, 0.125)
    for _ in range(4):
        optimizer.step({name: np.full(shape, 1e-4) for name, shape in module.shapes.items()})
    np.testing.assert_allclose(module.state_dict()["bias"], -0.5, rtol=2e-3)


SMALL = {"cell": "rnn", "hidden": 8, "layers": 1, "steps": 1, "batch": 4, "random_state": 0}
SERIES = [RNG.normal(size=(2 + i % 2, 2)) for i in range(8)]
WORDS = [["a", "cat"], ["cats", "sat"], ["sat"], ["a", "mat"]]
JOBS = {  # The class, more settings, what to fit, and what to ask.
    "classify": ("SequenceClassifier", {}, (SERIES, [0, 1] * 4), "predict_proba", [SERIES]),
    "regress": (
        "SequenceRegressor",
        {},
        (["a b", "b", "c a", "a"], [1, 2, 3, 4]),
        "predict",
        [["a"]],
    ),
    "tag": (
        "SequenceTagger",
        {},
        (WORDS, [["D", "N"], ["N", "V"], ["V"], ["D", "N"]]),
        "score",
        None,
    ),
    "forecast": ("Forecaster", {"horizon": 2, "lookback": 4}, [RNG.normal(size=60)], "predict", []),
}


@pytest.mark.parametrize("job", JOBS)
def test_jobs_learn_what_they_do_on_the_cpu(job, tmp_path):
    name, settings, data, method, asked = JOBS[job]
    models = [
        getattr(bptt, name)(**SMALL, **settings, engine=engine).fit(*data)
        for engine in ("reference", "gpu")
    ]
    models[1].save(tmp_path / "model")
    models.append(bptt.load(tmp_path / "model", "reference"))
    np.testing.assert_allclose(models[1].history_.norms, models[0].history_.norms, rtol=1e-4)
    expected, *others = (getattr(m, method)(*(data if asked is None else asked)) for m in models)
    for got in others:
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def test_a_text_model_from_the_gpu_loads_where_there_is_no_pytorch(tmp_path):
    text, file, model = "to be or not to be\n", tmp_path / "text.txt", tmp_path / "m.safetensors"
    file.write_text(text)
    options = "--cell rnn --hidden 8 --steps 2 --batch 2 --truncate 3 --seed 0"
    for engine in ("reference", "gpu"):
        command = ["train", "text", str(file), "--out", str(model.with_stem(engine))]
        bptt.cli.main([*command, *options.split(), "--engine", engine])
    on_cpu, on_gpu = (bptt.load(model.with_stem(name), name) for name in ("reference", "gpu"))
    assert_close(on_gpu.network_.state_dict(), on_cpu.network_.state_dict(), 1e-4)
    assert on_gpu.sample("t", 3, seed=0) == on_cpu.sample("t", 3, seed=0)

    printed = python(f"""
import sys
sys.modules["torch"] = sys.modules["triton"] = None
import bptt
print(bptt.load({str(model.with_stem("gpu"))!r}).loss("to be"))
try:
    bptt.GRU(1, 1, engine="gpu")
except ImportError as error:
    print(error)
""").stdout.splitlines()
    assert float(printed[0]) == pytest.approx(on_gpu.loss("to be"), rel=1e-5)
    assert "`gpu` extra" in printed[1]


def test_a_missing_card_is_named(monkeypatch):
    monkeypatch.setattr("bptt.engines.gpu.card.INTERPRETED", False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="needs an NVIDIA GPU"):
        bptt.engines.gpu.GpuEngine()


@pytest.mark.parametrize("batch_first", [False, True])
def test_pytorch_modules_use_it_for_cuda_tensors(batch_first):
    judge = torch.nn.LSTM(3, 5, batch_first=batch_first, bias=batch_first, bidirectional=True)
    ours, found = bptt.torch.accelerate(copy.deepcopy(judge)).to(DEVICE), []
    for module, device in (ours, DEVICE), (judge, "cpu"):
        x = torch.tensor(X[:2, :3], dtype=torch.float32, device=device, requires_grad=True)
        h = torch.ones(2, len(x[0, :, 0]) - batch_first, 5, device=device, requires_grad=True)
        y, (_, c) = module(x, (h, -h))
        loss = y.sin().sum() + c.square().sum()
        found.append([y, c, *torch.autograd.grad(loss, [x, h, *module.parameters()])])
    torch.testing.assert_close(*found, check_device=False)
    found[0][0].relu_()
    storages = [tensor.untyped_storage().data_ptr() for tensor in found[0]]
    assert len(set(storages)) == len(storages)
    assert all(tensor.is_contiguous() for tensor in found[0])  # As the compiler is promised.


def test_the_operators_keep_their_promises_to_the_compiler():
    weights = list(bptt.torch.GRU(3, 5, device=DEVICE).parameters())
    x, h = (torch.randn(shape, device=DEVICE) for shape in [(2, 2, 3), (1, 2, 5)])
    layer = x, [h], [w.detach() for w in weights], torch.tensor([2, 1]), None, "GRU", 1, True
    checks = {"test_utils": ("test_schema", "test_faketensor")}
    y, last, ticket = torch.ops.bptt.scan(*layer, True)
    torch.library.opcheck(torch.ops.bptt.scan.default, (*layer, True), **checks)
    torch.library.opcheck(
        torch.ops.bptt.scan_backward.default, ([y, last], ticket, *layer), **checks
    )


def test_packed_sequences_and_hooks_that_copy_what_is_saved():
    """The tape holds no x, so the backward pass must read the one that autograd hands it."""
    judge, found = torch.nn.GRU(3, 5), []
    ours = bptt.torch.accelerate(copy.deepcopy(judge)).to(DEVICE)
    for module, device in (ours, DEVICE), (judge, "cpu"):
        x = torch.tensor(X[:, :2], dtype=torch.float32, device=device)
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, [1, 3], enforce_sorted=False)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            y, h = module(packed, module(x)[1])
        x.zero_()
        loss = y.data.sin().sum() + h[0, 0].sum()
        found.append([y.data, h, *torch.autograd.grad(loss, [*module.parameters()])])
    torch.testing.assert_close(*found, check_device=False)


def test_a_gradient_that_is_zero_but_has_no_memory():
    module = bptt.torch.RNN(3, 4, device=DEVICE)
    y, h = module(torch.ones(2, 1, 3, device=DEVICE))
    grads = torch.autograd.grad(y.sgn().sum() + h.sgn().sum(), [*module.parameters()])
    assert not any(gradient.any() for gradient in grads)


def test_data_that_the_card_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(type(get_engine("gpu")), "free_memory", lambda _: 11_000_000)
    with pytest.raises(MemoryError, match="Keeping the data on the GPU"):
        bptt.SequenceClassifier(**SMALL, engine="gpu").fit(np.ones((200, 100, 80)), [0, 1] * 100)


def test_ranks_on_one_host_take_its_cards_in_turn(monkeypatch):
    engine, chosen = get_engine("gpu"), []
    monkeypatch.setattr(engine, "device", torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    for place in range(3):
        engine.take_place(place)
    assert chosen == [0, 1, 0]
