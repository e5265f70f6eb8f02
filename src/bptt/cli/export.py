"""`bptt export`."""

from pathlib import Path

from bptt.cli.console import note
from bptt.jobs import load
from bptt.training.files import check_writable


def export(model: Path, /, *, out: Path) -> None:
    """Write a model as an ONNX file, to run with no bptt.

    Parameters
    ----------
    model
        A model from `bptt train`.
    out
        The ONNX file to write.
    """
    import bptt.onnx

    check_writable(out, [model])
    bptt.onnx.export(load(model), out)
    note(f"Wrote {out}.")
