"""Two one-thread MPI ranks against one, on the text job's default network."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics


def updates_a_second(ranks, folder, batch):
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, "-m"]
    command += ["bptt", "train", "text", folder / "text", "--out", folder / "model", "--mpi"]
    command += ["--threads", "1", "--hidden", "256", "--batch", str(batch), "--steps", "200"]
    progress = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return float(re.findall(r"([\d.]+)/s", progress)[-1])


with tempfile.TemporaryDirectory() as name:
    (Path(name) / "text").write_text("\n".join(topics.values()), "utf-8")
    for batch in (32, 128):
        rounds = [[updates_a_second(n, Path(name), batch) for n in (1, 2)] for _ in range(2)]
        one, two = map(max, zip(*rounds, strict=True))
        print(f"batch {batch}: {one} updates a second on one rank, {two} on two: {two / one:.2f}x")
