import numpy as np
import pytest
import torch
from judges import assert_close, randomise

import bptt


def adamw(weights):
    groups = [{"params": [w], "weight_decay": 0.1 * (w.ndim > 1)} for w in weights]
    return torch.optim.AdamW(groups, 0.01, (0.8, 0.9))


PAIRS = {
    "sgd": (lambda m, **o: bptt.SGD(m, 0.1, **o), lambda w: torch.optim.SGD(w, 0.1)),
    "momentum": (lambda m, **o: bptt.SGD(m, 0.1, 0.9, **o), lambda w: torch.optim.SGD(w, 0.1, 0.9)),
    "adamw": (lambda m, **o: bptt.AdamW(m, 0.01, (0.8, 0.9), 0.1, **o), adamw),
}


@pytest.mark.parametrize("engine", ["reference", "cpu"])
@pytest.mark.parametrize("clip", [None, 2.0])
@pytest.mark.parametrize("name", PAIRS)
def test_matches_pytorch(name, clip, engine):
    rng = np.random.default_rng(0)
    module = randomise(bptt.Linear(301, 203, "float64", engine), rng)
    weights = {k: torch.tensor(a, requires_grad=True) for k, a in module.state_dict().items()}
    ours, theirs = PAIRS[name][0](module, clip=clip), PAIRS[name][1](list(weights.values()))
    for size in (1.0, 1e-3, 0.5):
        grads = {k: size * rng.normal(size=w.shape) for k, w in weights.items()}
        norm = np.sqrt(sum(np.vdot(g, g) for g in grads.values())) / 2
        for k, weight in weights.items():
            weight.grad = torch.tensor(grads[k] / 2 * min(1, (clip or np.inf) / norm))
        theirs.step()
        assert ours.step(grads, scale=0.5) == pytest.approx(norm)
    assert_close(module.state_dict(), {k: w.detach() for k, w in weights.items()}, 1e-12)


def test_a_gradient_that_is_not_finite_changes_nothing():
    module = bptt.Linear(2, 3)
    before = module.state_dict()
    with pytest.raises(FloatingPointError, match="nan"):
        bptt.AdamW(module).step(before | {"bias": np.array([0, np.nan, 0])})
    assert_close(module.state_dict(), before, 0)


def test_schedule_warms_up_then_decays():
    rates = [bptt.warmup_cosine(2.0, 100, warmup=0.1)(update) for update in range(101)]
    np.testing.assert_allclose(rates[:11], [*np.arange(1, 11) / 5, 2])
    assert rates[55] == pytest.approx(1)
    assert rates[100] == 0
    assert (np.diff(rates[10:]) < 0).all()
