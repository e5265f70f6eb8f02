"""Hold Ctrl-C back while the training state is half changed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupts:
    """While `holding` is set, Ctrl-C only sets `pending`. At other times it raises as usual."""

    def __init__(self) -> None:
        self.holding = self.pending = self.installed = False

    def __enter__(self) -> "Interrupts":
        main = threading.current_thread() is threading.main_thread()
        self.installed = main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self.installed:
            signal.signal(signal.SIGINT, self._hear)
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        if self.installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.pending and error is None:
            raise KeyboardInterrupt

    @contextmanager
    def held(self) -> Iterator[None]:
        """A block that Ctrl-C cannot cut short."""
        before, self.holding = self.holding, True
        yield
        self.holding = before
        self._raise_if_free()

    def _hear(self, *_: Any) -> None:
        self.pending = True
        self._raise_if_free()

    def _raise_if_free(self) -> None:
        if self.pending and not self.holding:
            self.holding = True  # Whoever catches this will want to save in peace.
            raise KeyboardInterrupt
