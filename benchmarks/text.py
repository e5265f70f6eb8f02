"""Default text models, trained on the first 90% of each file and scored on the rest.

Run as `python -m benchmarks.text FILE...`.
"""

import sys
import time
import warnings
from pathlib import Path

import bptt
from benchmarks.timing import row

warnings.filterwarnings("ignore", "The text has chars")
print(row("Text", "Characters", "Distinct", "Training", "Held-out blocks", "Last 10%"))
print(row(*["---"] * 6))
for path in map(Path, sys.argv[1:]):
    text = path.read_text("utf-8")
    cut, start = len(text) * 9 // 10, time.perf_counter()
    model = bptt.LanguageModel(random_state=0).fit(text[:cut])
    seconds = f"{time.perf_counter() - start:.0f} s"
    losses = f"{min(model.history_.validation):.3f}", f"{model.loss(text[cut:]):.3f}"
    print(row(path.name, f"{len(text):,}", f"{len(set(text)):,}", seconds, *losses), flush=True)
    print(model.sample(length=120, seed=0), file=sys.stderr)
