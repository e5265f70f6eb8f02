"""Two one-thread MPI ranks against one: a whole `fit` of a character model, validation included."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import bptt
from bptt.training.ranks import MpiRanks

CASES = [(64, 32, 1000), (256, 32, 200), (256, 128, 50), (512, 32, 60)]  # hidden, batch, updates
ROUNDS = 5


def time_cases():
    """In each rank. Rank 0 prints each case's seconds."""
    ranks, text = MpiRanks(threads=1), "\n".join(topics.values())
    bptt.LanguageModel(hidden=16, steps=2).fit(text)  # Loads the kernels.
    for hidden, batch, steps in CASES:
        model = bptt.LanguageModel(hidden=hidden, batch=batch, steps=steps, random_state=0)
        ranks.from_all(None)
        started = time.perf_counter()
        model.fit(text, run=bptt.Run(ranks=ranks))
        if not ranks.rank:
            print(time.perf_counter() - started)


def seconds(ranks):
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)]
    command = [*mpiexec, sys.executable, "-m", "benchmarks.ranks", "rank"]
    return [float(line) for line in subprocess.check_output(command, text=True).split()]


def main():
    rounds = [zip(seconds(1), seconds(2), strict=True) for _ in range(ROUNDS)]
    for (hidden, batch, _), *pairs in zip(CASES, *rounds, strict=True):
        ratios, alone = sorted(one / two for one, two in pairs), min(pairs)[0]
        spread = f"from {ratios[0]:.2f} to {ratios[-1]:.2f}; one rank takes {alone:.1f} s"
        print(f"hidden {hidden}, batch {batch}: {statistics.median(ratios):.2f}x ({spread})")


if __name__ == "__main__":
    time_cases() if sys.argv[1:] == ["rank"] else main()
