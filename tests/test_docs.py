"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import bptt
from bptt.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def pages_with(language):
    found = sorted(page for page in PAGES if blocks(page, language))
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pages_with("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pages_with("sh")
def test_commands_parse(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(re.split(r" [>|] ", line)[0], comments=True)
        if "bptt" in words[:6] and words[0] not in ("cd", "git"):
            app.parse_args(words[words.index("bptt") + 1 :], exit_on_error=False, print_error=False)


def test_links_lead_somewhere():
    links = [
        (p, to) for p in PAGES for to in re.findall(r"\]\(([^)#:]+)[)#]", p.read_text("utf-8"))
    ]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []


def test_own_loop_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples/own_loop.py"))
    assert float(capsys.readouterr().out.split()[-1]) < 0.02


def test_the_reference_lists_every_public_name_and_option(capsys):
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    names = list(bptt.__all__)
    for command in re.findall(r"`bptt ([a-z]+(?: [a-z]+)?)[ `]", reference):
        app([*command.split(), "--help"])
        names += re.findall(r"│[ *]+(--[a-z-]+)", capsys.readouterr().out)
    assert "--horizon" in names
    assert [name for name in names if not re.search(rf"[` ]{name}[`(]", reference)] == []
