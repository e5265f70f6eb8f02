"""Hold Ctrl-C back while the training state is half changed."""

import signal
import threading
from typing import Any


class Interrupts:
    """While `held` is set, Ctrl-C only sets `pending`. At other times it raises as usual."""

    def __init__(self) -> None:
        self.held = self.pending = self.installed = False

    def __enter__(self) -> "Interrupts":
        main = threading.current_thread() is threading.main_thread()
        self.installed = main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self.installed:
            signal.signal(signal.SIGINT, self._hear)
        return self

    def __exit__(self, *_: Any) -> None:
        if self.installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _hear(self, *_: Any) -> None:
        self.pending = True
        self.hold(self.held)

    def hold(self, held: bool) -> None:
        self.held = held
        if self.pending and not held:
            self.held = True  # Whoever catches this will want to save in peace.
            raise KeyboardInterrupt
