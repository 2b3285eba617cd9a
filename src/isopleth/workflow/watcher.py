"""The process between a job and its forked worker. It runs as a script, so that it holds none of the libraries."""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn


def become_watcher(worker: int, connection: socket.socket) -> NoReturn:
    connection.set_inheritable(True)
    os.execv(sys.executable, [sys.executable, "-I", "-S", __file__, str(worker), str(connection.fileno())])


def _watch(worker: int, connection: socket.socket) -> NoReturn:
    """Pass signals from the job's own process to the worker, and the worker's exit status back, as a shell gives it."""

    def pass_on_signals() -> None:
        with suppress(OSError):
            while number := connection.recv(1):
                os.kill(worker, number[0])
        with suppress(OSError):
            os.kill(worker, signal.SIGKILL)  # the job's own process has died

    threading.Thread(target=pass_on_signals, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    if status < 0:
        status = 128 - status
    with suppress(OSError):
        connection.sendall(bytes([status]))
    os._exit(0)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
