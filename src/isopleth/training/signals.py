"""Requests to stop. A signal only sets a flag; the loop saves at the end of its step."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from isopleth.errors import IsoplethError

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)

# Set by a launcher for ranks that torchrun starts in sessions of their own, out of its signals' reach.
LAUNCHER_PID = "ISOPLETH_LAUNCHER_PID"
STOP_FILE = "ISOPLETH_STOP_FILE"


class Stopped(IsoplethError):
    """The run was asked to stop, and can go on from where it did."""


class StopRequest:
    """True once a signal has come."""

    requested = False

    def __bool__(self) -> bool:
        return self.requested

    def set(self) -> None:
        self.requested = True


@contextmanager
def on_stop_signal(action: Callable[[], None]) -> Iterator[None]:
    """Within this block `SIGNALS` only call `action`, however often they come. A second Ctrl-C ends at once."""

    def handle(number: int, _: object) -> None:
        action()
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    numbers = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def follow_launcher(stop: StopRequest) -> None:
    """Take a launcher's requests to stop, and die with it, so that a killed job leaves no rank behind."""
    if LAUNCHER_PID not in os.environ:
        return
    launcher = int(os.environ[LAUNCHER_PID])
    stop_file = Path(os.environ[STOP_FILE])

    main = threading.get_ident()

    def watch() -> None:
        while os.getppid() == launcher:
            if stop_file.exists() and not stop:
                stop.set()
                signal.pthread_kill(main, signal.SIGTERM)  # which also cuts a compilation short
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, name="launcher", daemon=True).start()
