"""A language model's whole training step, and sampling from one, against the same in PyTorch."""

import itertools

import numpy as np
import torch

import bptt
from benchmarks.peers import CELLS, twins
from benchmarks.timing import check, race

MODELS = {  # (tokens, embedding, hidden, layers, batch, steps)
    "characters 1x256": (65, 64, 256, 1, 32, 64),
    "characters 2x128": (65, 64, 128, 2, 32, 64),
    "words 2x200": (10_000, 200, 200, 2, 20, 35),
}


def torch_model(net):
    layer, tokens = net.layer, net.outputs
    model = twins(layer.cell.name, layer.input_size, layer.hidden_size, layer.num_layers)[1]
    parts = torch.nn.Embedding(tokens, layer.input_size), torch.nn.Linear(layer.hidden_size, tokens)
    model.encoder, model.readout = parts
    model.load_state_dict({name: torch.tensor(a) for name, a in net.state_dict().items()})
    return model


def training_step(cell, name):
    tokens, embedding, hidden, layers, batch, steps = MODELS[name]
    layer = getattr(bptt, cell)(embedding, hidden, layers, seed=0)
    net = bptt.Network(layer, tokens, encoder=bptt.Embedding(tokens, embedding, seed=0))
    model = torch_model(net)
    our_optimizer = bptt.AdamW(net, 1e-4, clip=1.0)
    their_optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    x, targets = np.random.default_rng(0).integers(tokens, size=(2, batch, steps))
    x_by_time, targets_by_time = (torch.tensor(a.T.copy()) for a in (x, targets))

    def ours():
        loss, grads = net.gradients(x, targets)
        return loss / x.size, our_optimizer.step(grads, 1 / x.size)

    def theirs():
        their_optimizer.zero_grad()
        z = model.readout(model(model.encoder(x_by_time))[0])
        loss = torch.nn.functional.cross_entropy(z.flatten(0, 1), targets_by_time.flatten())
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        their_optimizer.step()
        return loss.item(), norm.item()

    for _ in range(2):  # The second round judges the first update.
        check("PyTorch", ours(), theirs(), 1e-3)
    return race(f"{cell} {name}", ours, {"PyTorch": theirs})


def sampling(cell, name, length=200):
    tokens, _, hidden, layers, _, _ = MODELS[name]
    unit, text = "char", "".join(map(chr, range(48, 48 + tokens - 1)))
    if name.startswith("words"):
        unit, text = "word", " ".join(map(str, range(tokens - 1)))
    options = {"cell": cell, "hidden": hidden, "layers": layers, "steps": 1, "random_state": 0}
    job = bptt.LanguageModel(unit, **options).fit([text] * 3)
    model = torch_model(job.network_)

    @torch.inference_mode()
    def theirs(greedy=False):
        token, state, written = torch.tensor([job.vocabulary_.ids["\n"]]), None, []
        for _ in range(length):
            y, state = model(model.encoder(token), state)
            z = model.readout(y)[0, 1:]
            token = 1 + (z.argmax()[None] if greedy else torch.multinomial((z / 0.8).softmax(0), 1))
            written.append(job.vocabulary_.tokens[token.item() - 1])
        return written

    def theirs_without_onednn():  # For single steps, PyTorch's own operations can be faster.
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return theirs()

    greedy = [piece.strip(" ") for piece in job.stream("", length, temperature=0)]
    if greedy[:20] != theirs(greedy=True)[:20]:
        raise AssertionError("PyTorch's most likely tokens differ")
    peers = {"PyTorch": theirs, "PyTorch without oneDNN": theirs_without_onednn}
    return race(f"{cell} {name}", lambda: job.sample("", length), peers)


def training_cases(seed):
    return itertools.starmap(training_step, itertools.product(CELLS, MODELS))


def sampling_cases(seed):
    return itertools.starmap(sampling, itertools.product(CELLS, MODELS))
