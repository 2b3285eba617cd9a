"""Exclusive use of a run's folder, and of a workstation's GPUs.

Both rest on flock, which the kernel releases when its holder dies, so no lock is ever stale.
"""

import fcntl
import logging
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

log = logging.getLogger(__name__)


def try_lock(path: Path, held: ExitStack) -> bool:
    """Take the lock if it is free. It lasts until `held` closes."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only what is open for writing
    except PermissionError:
        if not path.exists():
            raise
        descriptor = os.open(path, os.O_RDONLY)  # another user's file, in a shared temporary folder
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    held.callback(os.close, descriptor)
    return True


@contextmanager
def claim_gpus(visible: Sequence[str], count: int) -> Iterator[list[str]]:
    """`count` of the visible GPUs that no other training on this machine holds; waits until there are."""
    folder, told = Path(tempfile.gettempdir()), False
    while True:
        with ExitStack() as held:
            claimed: list[str] = []
            for gpu in visible:
                if len(claimed) < count and try_lock(
                    folder / f"isopleth-gpu-{gpu.replace('/', '-')}.lock", held
                ):
                    claimed.append(gpu)
            if len(claimed) == count:
                yield claimed
                return
        if not told:
            log.info("Waiting for %d of the %d GPUs: other training jobs hold them.", count, len(visible))
            told = True
        time.sleep(1 + os.getpid() % 10 / 10)  # waiting jobs must not keep colliding
