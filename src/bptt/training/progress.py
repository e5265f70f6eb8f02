"""Show how training goes, on standard error: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from datetime import timedelta
from typing import Any

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    def __init__(self, label: str, first: int, steps: int, shown: bool) -> None:
        self.label, self.first, self.steps, self.shown = label, first, steps, shown
        self.bar: Any = None
        self.started = self.printed = time.monotonic()

    def __enter__(self) -> "Progress":
        if self.shown and sys.stderr.isatty():
            from rich import console, progress

            text = progress.TextColumn("{task.description}", markup=False)
            self.bar = progress.Progress(
                progress.BarColumn(None), text, console=console.Console(stderr=True), expand=True
            )
            self.bar.add_task(self.label, total=self.steps, completed=self.first)
            self.bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self.bar:
            self.bar.stop()

    def show(self, done: int, losses: list[float], validation: float | None, rate: float) -> None:
        now = time.monotonic()
        if done == self.first + 1:  # The first update may have waited for the compiler.
            self.started = now
        wait = 0.1 if self.bar else SECONDS_BETWEEN_LINES
        if not self.shown or (
            now - self.printed < wait and done not in (self.first + 1, self.steps)
        ):
            return
        self.printed, recent, timed = now, losses[-20:], done - self.first - 1
        words = [f"{self.label} {done}/{self.steps}", f"loss {sum(recent) / len(recent):.3f}"]
        if validation is not None:
            words.append(f"val {validation:.3f}")
        words.append(f"rate {rate:.1e}")
        if timed:
            each = (now - self.started) / timed
            left = timedelta(seconds=round(each * (self.steps - done)))
            words.append(f"{1 / max(each, 1e-9):.0f}/s  {str(left).removeprefix('0:')} left")
        if self.bar:
            self.bar.update(self.bar.task_ids[0], completed=done, description="  ".join(words))
        else:
            print("  ".join(words), file=sys.stderr, flush=True)
