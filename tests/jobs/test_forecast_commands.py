"""`bptt train forecast`, `bptt predict` and `bptt eval`, as a user runs them."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import bptt
from bptt.cli import main
from bptt.jobs.forecast import fitting

QUICK = ["--steps", "6", "--hidden", "8", "--horizon", "3"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales().to_csv("sales.csv", index=False)


def sales(rows=90):
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=rows)
    sold = (50 + 20 * (days.day_of_week > 4) + rng.normal(size=rows)).round(1)
    return pd.DataFrame({"day": days, "sold": sold, "price": rng.random(rows).round(2)})


def train(*options, file="sales.csv", out="model"):
    main(["train", "forecast", file, "--target", "sold", "--out", out, *QUICK, *options])


def predicted(capsys, *options, file="sales.csv"):
    capsys.readouterr()
    main(["predict", "model", file, *options])
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


def test_training_ends_with_a_backtest_and_predict_gives_dated_rows(capsys):
    sales().drop([10, 11]).to_csv("sales.csv", index=False)
    train()
    out, err = capsys.readouterr()
    assert "2 absent time(s)" in err
    assert "naive (last value)" in out
    assert "seasonal naive (7 rows)" in out
    rows, wide = predicted(capsys), predicted(capsys, "--level", "0.95")
    assert list(rows) == ["day", "forecast", "lower", "upper"]
    assert list(rows.day) == ["2024-03-31", "2024-04-01", "2024-04-02"]
    np.testing.assert_allclose(rows.forecast, [70, 50, 50], atol=2)
    assert (
        np.diff([wide.lower, rows.lower, rows.forecast, rows.upper, wide.upper], axis=0) > 0
    ).all()
    main(["eval", "model", "sales.csv", "--json"])
    assert 0 < json.loads(capsys.readouterr().out)["mae"] < 2


def test_a_model_that_is_no_better_than_naive_says_so(capsys):
    sales().assign(sold=np.minimum(np.arange(90), 72) % 7).to_csv("sales.csv", index=False)
    train()
    assert "does not beat the naive forecast" in capsys.readouterr().out


def test_ids_and_names_stay_text_in_the_output_and_the_plot(capsys, tmp_path):
    names = ["=1+1", "a\x1b[2J", r"$\frac$"]
    table = pd.concat(sales().assign(shop=name) for name in names)
    table.to_csv("sales.csv", index=False)
    train("--id", "shop", "--target", "price")
    rows = predicted(capsys, "--plot", "picture.svg")
    assert list(rows)[:3] == ["shop", "target", "day"]
    assert set(rows.shop) == {"'=1+1", r"a\x1b[2J", r"$\frac$"}
    assert rows.groupby("target").forecast.max().lt(2).to_dict() == {"price": True, "sold": False}
    assert "\x1b" not in (picture := (tmp_path / "picture.svg").read_text())
    assert "80% interval" in picture


def test_an_id_column_is_found_by_its_name_and_keeps_its_spelling(capsys):
    pd.concat(sales().assign(series=n) for n in ("007", "8")).to_csv("sales.csv", index=False)
    train()
    main(["predict", "model", "sales.csv"])
    assert "\n007,2024-03-31," in capsys.readouterr().out


def test_another_layout_of_the_file_gives_the_same_forecast(capsys):
    train()
    expected = predicted(capsys)
    sales()[::-1].to_csv("other.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    train(file="other.csv")
    assert predicted(capsys, file="other.csv").equals(expected)


def test_a_sentinel_is_remembered_by_the_model(capsys):
    table = sales()
    table.loc[[20, 88], "sold"] = -200
    table.to_csv("sales.csv", index=False)
    train("--missing", "-200")
    np.testing.assert_allclose(predicted(capsys).forecast, bptt.load("model").predict(), atol=1e-3)


@pytest.mark.parametrize("stop_at", [4, 23])
def test_a_resumed_run_ends_with_the_same_file(stop_at, monkeypatch, tmp_path):
    train(out="whole")
    calls, batch_of = iter(range(1000)), fitting.batch_of

    def interrupted(*arguments):
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return batch_of(*arguments)

    monkeypatch.setattr(fitting, "batch_of", interrupted)
    with pytest.raises(SystemExit):
        train()
    assert (tmp_path / "model.resume").exists()
    train("--resume")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_model_goes_on_learning_from_newer_rows():
    train(out="old")
    sales(130)[90:].to_csv("new.csv", index=False)
    main(
        [
            "train",
            "forecast",
            "new.csv",
            "--from",
            "old",
            "--steps",
            "3",
            "--target",
            "SOLD",
            "--out",
            "model",
        ]
    )
    forecast = bptt.load("model").predict()
    assert forecast.index[0] == pd.Timestamp("2024-05-10")
    np.testing.assert_allclose(forecast, [50, 70, 70], atol=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--level", "80"], "between 0 and 1"),
        (["--plot", "picture.txt"], "must end in .png"),
        (["--plot", "sales.csv"], "is an input"),
    ],
)
def test_a_mistake_gives_one_message_and_no_rows(options, message, capsys):
    train()
    capsys.readouterr()
    with pytest.raises(SystemExit):
        main(["predict", "model", "sales.csv", *options])
    out, err = capsys.readouterr()
    assert not out
    assert message in err
