import signal
import sys

import numpy as np
import pytest
from judges import assert_close

import bptt
from bptt.training.limits import check_training_fits


def waves(update):
    wave = np.sin(np.arange(5)[:, None, None] + 0.3 * (8 * update + np.arange(9))[:, None])
    return bptt.Batch(wave[:, :-1], wave[:, 1:])


def trained(batches=waves, steps=30, rate=1e-2, **options):
    net = bptt.Network(bptt.LSTM(1, 8, 2, dropout=0.2, seed=0), 1, "mse", dropout=0.1)
    return net, bptt.train(net, batches, steps, bptt.AdamW(net, rate), **options)


def test_the_loss_falls():
    _, history = trained(steps=150, carry=True)
    assert np.mean(history.losses[-10:]) < 0.2 * history.losses[0]


def test_the_best_weights_are_kept():
    scores, seen = iter([3.0, 1.0, 2.0]), []

    def validate(net):
        seen.append(net.state_dict())
        return next(scores)

    net, history = trained(validate=validate, validations=3, average=0.9)
    assert (history.validated_at, history.validation) == ([10, 20, 30], [3, 1, 2])
    assert_close(net.state_dict(), seen[1], 0)


def two_stages(run, batches=waves):
    options = {"carry": True, "average": 0.9, "run": run}
    with run:
        first, _ = trained(validate=lambda net: net.loss(*waves(99)[:2]), **options)
        second, history = trained(batches, seed=run.seed(None), **options)
    return first.state_dict(), second.state_dict(), history


@pytest.mark.parametrize("where", ["gradient", "update"])
def test_after_ctrl_c_a_resumed_run_ends_with_the_same_bits(where, tmp_path, monkeypatch):
    step, calls = bptt.AdamW.step, iter(range(1000))

    def interrupted_step(*arguments):
        if where == "update" and next(calls) == 47:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    def interrupted_batches(update):
        if where == "gradient" and update == 17:
            signal.raise_signal(signal.SIGINT)
        return waves(update)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(bptt.AdamW, "step", interrupted_step)
        two_stages(bptt.Run(checkpoint=tmp_path / "state"), interrupted_batches)
    asked, run = [], bptt.Run(checkpoint=tmp_path / "state", resume=True)
    first, second, history = two_stages(run, lambda update: asked.append(update) or waves(update))
    assert asked[1] == (17 if where == "gradient" else 18)

    seed = run.seed(None)
    monkeypatch.setattr(bptt.Run, "seed", lambda *_: seed)
    expected = two_stages(bptt.Run())
    assert_close(first, expected[0], 0)
    assert_close(second, expected[1], 0)
    assert history == expected[2]


def test_resuming_something_else_names_the_difference(tmp_path):
    options = {"checkpoint": tmp_path / "state", "resume": True, "seconds_between_checkpoints": 0}
    trained(steps=3, run=bptt.Run(identity={"rate": 1}, **options))
    with pytest.raises(ValueError, match="rate was 1 and is now 2"):
        trained(steps=3, run=bptt.Run(identity={"rate": 2}, **options))
    with pytest.raises(ValueError, match="steps was 3 and is now 4"):
        trained(steps=4, run=bptt.Run(identity={"rate": 1}, **options))


@pytest.mark.parametrize(("rate", "cause"), [(1e6, "rate.*too high"), (1e-2, "holds NaN")])
def test_a_loss_that_is_not_finite_stops_with_the_cause_and_good_weights(rate, cause):
    def batches(update):
        return waves(update)._replace(x=waves(update).x * (np.nan if update == 25 else 1))

    net = bptt.Network(bptt.GRU(1, 4, seed=0), 1, "mse")
    with pytest.raises(bptt.Diverged, match=cause):
        bptt.train(net, batches, 30, bptt.SGD(net, rate))
    assert np.isfinite(net.loss(*waves(0)[:2]))


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    trained(run=bptt.Run(progress=True))
    out, shown = capsys.readouterr()
    assert not out
    assert all(word in shown for word in ("30/30", "loss", "rate", "left"))
    assert ("\x1b" in shown) == terminal


def test_work_that_cannot_fit_is_refused_before_any_allocation():
    with pytest.raises(ValueError, match="2,000,000,000 weights"):
        check_training_fits(bptt.Network(bptt.LSTM(1, 100_000), 2), 1, 1)
    with pytest.raises(MemoryError, match=r"GB is available\. Lower --batch"):
        check_training_fits(bptt.Network(bptt.LSTM(1, 100), 2), 10**6, 10**6)


@pytest.mark.parametrize("cut_short", [1, 3])
def test_ctrl_c_is_heard_inside_validation_which_a_resumed_run_repeats(cut_short, tmp_path):
    begun, ended = [], []

    def validate(net):
        begun.append(True)
        if len(begun) == cut_short:
            signal.raise_signal(signal.SIGINT)
        ended.append(True)
        return net.loss(*waves(99)[:2])

    options = {"validate": validate, "validations": 3, "carry": True}
    with pytest.raises(KeyboardInterrupt):
        trained(run=bptt.Run(checkpoint=tmp_path / "state"), **options)
    assert len(ended) == cut_short - 1
    net, history = trained(run=bptt.Run(checkpoint=tmp_path / "state", resume=True), **options)
    assert len(ended) == 3
    unbroken, expected = trained(**options)
    assert history == expected
    assert_close(net.state_dict(), unbroken.state_dict(), 0)


def test_ctrl_c_between_stages_saves_those_that_are_done(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        two_stages(
            bptt.Run(checkpoint=tmp_path / "state"), lambda _: signal.raise_signal(signal.SIGINT)
        )
    with bptt.Run(checkpoint=tmp_path / "state", resume=True) as run:
        assert run.next_stage()[1]["update"] == 30


def test_a_later_stage_is_not_saved_in_the_place_of_one_that_diverged(tmp_path):
    run = bptt.Run(checkpoint=tmp_path / "state", seconds_between_checkpoints=0)
    with pytest.raises(bptt.Diverged), run:
        trained(lambda update: waves(update)._replace(x=np.full((5, 8, 1), np.nan)), run=run)
        trained(steps=2, run=run)
    assert not (tmp_path / "state").exists()


def test_weights_that_overflow_in_the_last_update_are_not_kept():
    net = bptt.Network(bptt.GRU(1, 4, seed=0), 1, "mse")
    before, pair = net.state_dict(), (waves(0).x, 1e3 + waves(0).targets)
    with pytest.raises(bptt.Diverged, match="too high"):
        bptt.train(net, lambda _: pair, 1, bptt.SGD(net, 1e38))
    assert_close(net.state_dict(), before, 0)


def test_another_networks_optimiser_is_refused():
    net, other = (bptt.Network(bptt.GRU(1, 4), 1, "mse") for _ in range(2))
    with pytest.raises(ValueError, match="another network"):
        bptt.train(net, waves, 1, bptt.SGD(other, 0.1))
