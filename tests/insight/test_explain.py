"""`bptt explain`, read as a learner would: each number follows from those printed before it."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bptt.cli import main
from bptt.insight.explain import explain

NUMBER = r"-?\d+\.\d{4}\b"


def printed(text, label):
    """The rows of numbers that first follow a label."""
    block = re.search(rf"^  {re.escape(label)}((?:\s+{NUMBER})+)", text, re.MULTILINE)[1]
    return np.array([re.findall(NUMBER, line) for line in block.strip().splitlines()], float)


def test_the_printed_numbers_are_those_of_pytorch_on_the_printed_weights(capsys):
    main(["explain"])
    text = capsys.readouterr().out

    def check(label, expected, where=text):
        expected = np.atleast_2d(expected.detach().numpy())
        np.testing.assert_allclose(printed(where, label), expected, atol=5.1e-5, err_msg=label)

    w = {
        k: torch.tensor(printed(text, k), requires_grad=True) for k in ("U", "W", "b_h", "V", "b_y")
    }
    h, steps = torch.zeros(1, 3).double(), []
    for t, target in enumerate(re.findall(r"target is class (\d)", text), 1):
        a = torch.tensor(printed(text, f"x_{t}")) @ w["U"].T + h @ w["W"].T + w["b_h"]
        h = a.tanh()
        o = (h @ w["V"].T + w["b_y"]).softmax(1)
        steps.append((a, h, -o[0, int(target) - 1].log()))
        for letter, value in zip("ahLo", (*steps[-1], o), strict=True):
            check(f"{letter}_{t}", value)
    assert len(steps) == 4
    total = sum(loss for _, _, loss in steps)

    def gradient(of, by):
        return torch.autograd.grad(of, by, retain_graph=True)[0]

    for t, (a, h, loss) in enumerate(steps, 1):
        check(f"output: V^T (o_{t} - p_{t})", gradient(loss, h))
        check(f"next step: W^T d_{t + 1}", gradient(total - loss, h))
        check(f"d_{t}", gradient(total, a))
    check("dL_t/dW, t = 1, 2, ...", torch.stack([gradient(s[2], w["W"])[0, 0] for s in steps]))
    for letter, weight in w.items():
        check(re.search(f"dL/d{letter} = .*", text)[0], gradient(total, weight))
        check(letter, weight - 0.05 * gradient(total, weight), text[text.index("6. One step") :])
    assert f"falls from {total.item():.4f}" in text


@settings(max_examples=10)
@given(*[st.integers(1, 7)] * 3, st.integers(2, 7), st.integers(0, 999))
def test_any_size_fits_80_columns_agrees_and_descends(steps, hidden, inputs, classes, seed):
    text = explain(steps, hidden, inputs, classes, seed)
    assert max(map(len, text.splitlines())) < 80
    gaps = re.findall(r"\de[-+]\d+$", text, re.MULTILINE)
    assert len(gaps) == 3
    assert max(map(float, gaps)) < 1e-6
    before, after = map(float, re.findall(NUMBER, text.splitlines()[-1]))
    assert after < before


@pytest.mark.parametrize("option", ["--steps=0", "--hidden=500", "--classes=1", "--seed=-1"])
def test_a_bad_size_gets_one_message(option, capsys):
    with pytest.raises(SystemExit):
        main(["explain", option])
    out, error = capsys.readouterr()
    assert not out
    assert error.startswith(f"Error: {option[2:].split('=')[0]} must be")
