"""The command, the page in a real browser, and the figures."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import bptt
from bptt.cli import main

pytestmark = pytest.mark.filterwarnings("error")

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!-- <b>&amp; $\\frac$ {{7}} 漢🙂"
TEXT = f"{MARKUP}\n" * 12

# Uses the page as a reader would, and leaves what it saw where --dump-dom shows it.
READER = """<script>
const look = () => [...document.querySelectorAll("#text span, polyline:last-child")].map(
  (mark) => mark.title || mark.getAttribute("points"));
const set = (id, value, event) => {
  document.getElementById(id).value = value;
  document.getElementById(id).dispatchEvent(new Event(event));
};
addEventListener("load", () => {
  set("value", document.getElementById("value").options[1].value, "change");
  set("unit", 3, "input");
  document.body.dataset.seen = JSON.stringify({
    marks: look(),
    title: document.title,
    text: document.getElementById("text")?.textContent,
    names: [...document.querySelectorAll("option")].map((option) => option.textContent),
    pictures: [...document.images].map((image) => image.naturalWidth > 0 && image.id),
    fetched: performance.getEntriesByType("resource").length,
  });
});
</script>"""


def in_browser(page, folder):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    (path := folder / "read.html").write_text(page + READER, "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={folder / 'profile'}", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search('<body data-seen="([^"]*)"', dom)[1]))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    (folder / "<b>.txt").write_text(TEXT, "utf-8")
    model = bptt.LanguageModel(hidden=8, steps=20, truncate=16, random_state=0).fit(TEXT)
    model.save(folder / "model")
    return [str(folder / "model"), str(folder / "<b>.txt")]


def test_the_command_writes_a_page_on_which_markup_stays_text(files, tmp_path, capsys):
    main(["inspect", *files, "--out", str(tmp_path / "report.html")])
    report, page = bptt.inspect(bptt.load(files[0]), TEXT), (tmp_path / "report.html").read_bytes()

    assert capsys.readouterr().out.split() == str(report).split()
    assert not re.search(rb"https?://|<b>\.txt|<img src=x", page)
    seen = in_browser(page.decode(), tmp_path)
    assert seen["title"] == "Where the gradient goes: model on <b>.txt"
    assert seen["text"] == TEXT[:256].replace("\n", "↵")
    assert seen["pictures"] == ["reach", "truncation", "terms", "along", "states", "training"]
    assert seen["fetched"] == 0
    low, high = report.limits[0]["c"]
    shown = [float(mark.split()[-1]) for mark in seen["marks"]]
    expected = report.values[0]["c"][:, 3].clip(low, high)
    assert shown == pytest.approx(expected, abs=0.006 + (high - low) / 510)


def test_the_command_judges_the_truncation_asked_for(files, capsys):
    main(["inspect", *files])
    main(["inspect", *files, "--truncate", "5"])
    assert re.findall(r"Truncating at (\d+)", capsys.readouterr().out) == ["16", "5"]


def test_the_command_will_not_overwrite_its_input(files, capsys):
    with pytest.raises(SystemExit):
        main(["inspect", *files, "--out", files[1]])
    assert "is an input" in capsys.readouterr().err


def test_a_users_cell_is_drawn_under_its_own_names(tmp_path):
    def forward(pre, previous):
        gate = bptt.sigmoid(pre[0])
        return (gate * previous[0] + 1 - gate,), (gate,)

    def backward(d_state, previous, state, saved):
        (dh,), (gate,) = d_state, saved
        return (dh * (previous[0] - 1) * gate * (1 - gate),), (dh * gate,)

    cell = bptt.Cell(forward, backward, (0,), (0,), 1, name=MARKUP, saved_names=(MARKUP,))
    layer = bptt.Recurrent(cell, 2, 3, 2, bidirectional=True, engine="reference", seed=0)
    x = np.random.default_rng(0).normal(size=(2, 9, 2))
    report = bptt.inspect(bptt.Network(layer, 1, "mse", pooling="mean"), x, [0.0, 1.0])

    assert report.figures["reach"]._repr_png_().startswith(b"\x89PNG")
    framed = html.unescape(re.fullmatch('<iframe srcdoc="([^"]*)".*', report._repr_html_())[1])
    seen = in_browser(framed, tmp_path)
    assert seen["names"] == [f"layer {i}: {name}" for i in (1, 2) for name in ("h", MARKUP)]
    assert seen["pictures"] == ["reach", "truncation", "along", "states"]
    heights = np.array(re.findall(r",(\d+)", seen["marks"][0]), float)
    assert 1 - heights / 255 == pytest.approx(report.values[0][MARKUP][:, 3], abs=1 / 255)
