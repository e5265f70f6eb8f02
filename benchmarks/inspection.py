"""Time `bptt inspect`, start-up included, on text models of the default size."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import bptt
from benchmarks.timing import best_seconds


def main():
    rng = np.random.default_rng(0)
    text = " ".join(f"w{i}" for i in rng.integers(10_000, size=200_000))
    with tempfile.TemporaryDirectory() as folder:
        model, data, page = (Path(folder, name) for name in ("model", "text.txt", "page.html"))
        data.write_text(text)
        command = [sys.executable, "-m", "bptt", "inspect", model, data, "--out", page]
        for unit in ("char", "word"):  # The time does not depend on how well the model is trained.
            bptt.LanguageModel(unit, steps=20, random_state=0).fit(text).save(model)
            calls = {unit: lambda: subprocess.run(command, check=True, capture_output=True)}
            layer = bptt.load(model).network_.layer
            print(f"{unit}, {layer}: {best_seconds(calls, rounds=1)[unit]:.1f} s (target: 10 s)")


if __name__ == "__main__":
    main()
