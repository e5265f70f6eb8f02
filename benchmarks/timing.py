"""Time rivals side by side, after checking that they compute the same thing."""

import time
from typing import NamedTuple

import numpy as np


class Result(NamedTuple):
    case: str
    ours: float  # seconds, or bytes
    peers: dict[str, float]
    flops: float = 0.0

    @property
    def ratio(self):
        """Against whichever peer did best in this case."""
        return min(self.peers.values()) / self.ours


def best_seconds(calls, rounds=3, seconds=0.15):
    """The best time of each call, by name. They take turns, so that all meet the same noise."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.06)  # Let the last library's idle threads stop spinning.
            deadline, count = time.perf_counter() + seconds, 0
            while (start := time.perf_counter()) < deadline or count < 2:
                call()
                best[name], count = min(best[name], time.perf_counter() - start), count + 1
    return best


def race(case, ours, peers, flops=0.0, **options):
    times = best_seconds({"ours": ours, **peers}, **options)
    return Result(case, times.pop("ours"), times, flops)


def check(what, got, expected, limit=5e-5):
    for i, (a, b) in enumerate(zip(got, expected, strict=True)):
        a, b = np.asarray(a), np.asarray(b)
        error = np.abs(a - b).max() / np.abs(b).max()
        if a.shape != b.shape or not error <= limit:
            raise AssertionError(f"{what}: result {i} is off by {error:.1e}")


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def row(*cells):
    """A row of a Markdown table."""
    return "| " + " | ".join(cells) + " |"
