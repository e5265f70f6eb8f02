"""The commands for text."""

import math
import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from bptt.cli.console import as_typed, note, say
from bptt.cli.options import MACHINE, TRAINING, Machine, Running, Training
from bptt.cli.training import train_job
from bptt.data.options import ReadOptions
from bptt.jobs.text import LanguageModel
from bptt.training import Run

NEXT_STEPS = """
What to try next:
  bptt train text YOUR.txt --out model.safetensors
  bptt sample model.safetensors --prompt "Once"
  bptt inspect model.safetensors YOUR.txt --out report.html
  bptt explain    # one gradient, worked through with real numbers"""


def train_text(
    files: list[Path],
    /,
    *,
    unit: Literal["char", "word"] | None = None,
    tied: bool | None = None,
    truncate: int | None = None,
    encoding: str | None = None,
    running: Running,
    training: Training = TRAINING,
    machine: Machine = MACHINE,
) -> None:
    """Learn to continue a text.

    Parameters
    ----------
    files
        One or more text files.
    unit
        What a token is. The default is char.
    tied
        Share the embedding's weights with the readout.
    truncate
        How many steps back the gradient goes.
    encoding
        The files' encoding, if not UTF-8, UTF-16 or Windows-1252.
    """
    model = train_job(
        "text",
        files,
        (running, training, machine),
        {"unit": unit, "tied": tied, "truncate": truncate},
        lambda model, run: model.fit(model.read(files, ReadOptions(encoding)), run),
        {"encoding": encoding},
    )
    if model is not None:
        if model.history_.validation:
            best = min(model.history_.validation)
            say(f"Held-out loss: {best:.3f} nats a {model.unit} (perplexity {math.exp(best):.2f})")
        note(f"It writes:\n\n{model.sample(length=200 if model.unit == 'char' else 40, seed=0)}\n")
        note(f"Next: bptt sample {shlex.quote(str(running.out))}")


def sample(
    model: Path,
    /,
    *,
    prompt: Annotated[str, Parameter(allow_leading_hyphen=True)] = "",
    length: int = 500,
    temperature: float = 0.8,
    top_k: int | None = None,
    seed: int | None = None,
    machine: Machine = MACHINE,
) -> None:
    """Write new text with a text model.

    Parameters
    ----------
    model
        A model from `bptt train text`.
    prompt
        The text to continue.
    length
        Tokens to write. The default is 500.
    temperature
        Higher is bolder; 0 always takes the most likely token. The default is 0.8.
    top_k
        Choose among only this many of the most likely tokens.
    seed
        Gives the same text each time.
    """
    loaded, prompt = machine.load(model), as_typed(prompt)
    if loaded.kind != "text":
        raise ValueError(f"{model} is a {loaded.kind} model, not a text model. Use `bptt predict`.")
    pieces = loaded.stream(prompt, length, temperature, top_k, seed)
    say(prompt, end="")
    for piece in pieces:
        say(piece, end="")
    say()


def demo(*, steps: int = 1500) -> None:
    """Train on Python's own help text for a few seconds, and show what the model writes.

    Parameters
    ----------
    steps
        Updates to make. The default is 1500.
    """
    from pydoc_data.topics import topics

    text = "\n".join(dict.fromkeys(topics.values()))
    note(f"Training an LSTM on {len(text):,} characters of Python's help text.")
    model = LanguageModel(hidden=192, dropout=0.0, steps=steps, rate=1e-2, random_state=0)
    model.fit(text, Run(progress=True))
    for prompt in ('The "for" statement', "A class is", "When an exception"):
        say(f"\n--- {prompt} ...\n{model.sample(prompt, 240, temperature=0.6, seed=0)}")
    sys.stdout.flush()
    note(NEXT_STEPS)
