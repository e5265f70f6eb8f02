"""Make Triton's interpreter run a launch's programs together, so that their barriers are tested.

One program runs at a time, as far as it can: until it ends, or spins on a counter. That is the
worst order for a barrier that is missing or that opens too soon.
"""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from triton.runtime import interpreter

builder = interpreter.interpreter_builder


class Programs:
    def __init__(self, grid):
        self.queue = deque(product(*map(range, grid)))  # The first has the turn.
        self.turn = threading.Condition()
        self.spins = 0  # Since any program last signalled or ended.

    def run(self, place, kernel):
        with self.turn:
            self.wait_for_turn(place)
            try:
                kernel()
            finally:
                self.queue.popleft()
                self.spins = 0
                self.turn.notify_all()

    def wait_for_turn(self, place):
        self.turn.wait_for(lambda: self.queue[0] == place)
        builder.set_grid_idx(*place)
        self.polled = False

    def before_atomic(self, added):
        """A second poll in a row means that the first found the barrier shut."""
        if added:
            self.polled, self.spins = False, 0
            return
        if self.polled:
            self.spins += 1
            assert self.spins <= 2 * len(self.queue), "Every program is waiting for another."
            place = self.queue[0]
            self.queue.rotate(-1)
            self.turn.notify_all()
            self.wait_for_turn(place)
        self.polled = True


def interleave(monkeypatch, processors):
    """On a card of so many `processors`, which refuses a cooperative launch of more programs."""
    launch, atomic = interpreter.GridExecutor.__call__, builder.create_atomic_rmw

    def launch_together(executor, *arguments, **options):
        if not options.get("launch_cooperative_grid"):
            monkeypatch.setattr(builder, "create_atomic_rmw", None)  # These may not wait.
            return launch(executor, *arguments, **options)
        grid, programs = executor.grid, Programs(executor.grid)
        assert len(programs.queue) <= processors

        def watched_atomic(operation, pointer, value, *rest):
            programs.before_atomic(value.data.any())
            return atomic(operation, pointer, value, *rest)

        def run_all(bound):
            """The executor asks for its grid once the arguments are ready. It is left none."""
            builder.set_grid_dim(*grid)
            with ThreadPoolExecutor(len(places := [*programs.queue])) as pool:
                list(pool.map(programs.run, places, [lambda: executor.fn(**bound)] * len(places)))
            return (0,)

        monkeypatch.setattr(builder, "create_atomic_rmw", watched_atomic)
        executor.grid = run_all
        return launch(executor, *arguments, **options)

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_together)
