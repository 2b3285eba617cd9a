"""Ctrl-C that leaves no lock held."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_LOCKING_MODULE = "xarray.backends.locks"
_DELAY_SECONDS = 0.01
_MOST_DELAYS = 200


@contextmanager
def safe_interrupts() -> Iterator[None]:
    """Delay Ctrl-C while xarray takes or frees a file's lock.

    An exception there leaves the lock held, and closing the file then waits for it for ever.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    retry: threading.Timer | None = None
    delays = 0

    def interrupt(_number: int, frame: FrameType | None) -> None:
        nonlocal retry, delays
        if retry:
            retry.cancel()
        modules = {caller.f_globals.get("__name__") for caller, _ in traceback.walk_stack(frame)}
        if _LOCKING_MODULE not in modules or delays >= _MOST_DELAYS:
            raise KeyboardInterrupt
        delays += 1
        retry = threading.Timer(_DELAY_SECONDS, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
        retry.start()

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
