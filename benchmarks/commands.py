"""Time and peak memory of every command, on made-up data of a usual size and of ten times that.

Training is cut to a few updates of a small network, so that reading, encoding and batching show.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.timing import row


def write_data(job, size, path):
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    if job == "text":
        text = "\n".join(topics.values())
        Path(path).write_text((text * (1 + size // len(text)))[:size], "utf-8")
    elif job == "forecast":
        table = {"time": pd.date_range("1990", periods=size, freq="10min")}
        table |= {name: rng.normal(size=size).cumsum().round(2) for name in ("load", "heat")}
        pd.DataFrame(table).to_csv(path, index=False)
    elif job == "classify":
        table = pd.DataFrame(rng.normal(size=(size, 50)).round(3)).add_prefix("t")
        table.assign(label=rng.choice(["up", "down"], size)).to_csv(path, index=False)
    else:
        words = rng.zipf(1.3, (size, 12)) % 50_000
        lines = ("".join(f"w{word}\tT{word % 7}\n" for word in sentence) for sentence in words)
        Path(path).write_text("\n".join(lines))


JOBS = {  # The usual size, what it counts, and options for training.
    "text": (10_000_000, "characters", ["--hidden", "32"]),
    "forecast": (100_000, "rows", ["--target", "load", "--horizon", "24"]),
    "classify": (10_000, "sequences", []),
    "tag": (10_000, "sentences", []),
}


def measured(*arguments):
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise AssertionError(log.read().decode())
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return f"{time.perf_counter() - start:.1f} s, {megabytes:,.0f} MB"


def job_row(job, size, folder):
    data, model, out = (folder / name for name in ("data.txt", "model", "out"))
    # In another process, as a child would inherit this one's peak.
    measured("-c", f"import {__spec__.name} as c; c.write_data({job!r}, {size}, {str(data)!r})")
    commands = [
        ["train", job, data, "--out", model, "--steps", "50", *JOBS[job][2]],
        ["eval", model, data],
        ["sample", model] if job == "text" else ["predict", model, data],
        ["inspect", model, data, "--out", out],
        ["export", model, "--out", out],
    ]
    return row(f"{job}, {size:,} {JOBS[job][1]}", *(measured("-m", "bptt", *c) for c in commands))


if __name__ == "__main__":
    print(row("Data", "train", "eval", "predict or sample", "inspect", "export"))
    print(row(*["---"] * 6))
    with tempfile.TemporaryDirectory() as name:
        for job in sys.argv[1:] or JOBS:
            for factor in (1, 10):
                print(job_row(job, factor * JOBS[job][0], Path(name)), flush=True)
