"""Local jobs, forked from one server that has imported their libraries. Imports are most of a short job's time.

A job's own process, `isopleth stage`, sends the server its arguments, environment and output streams, and waits.
The server forks a watcher, which forks the process that does the work. All stay in the run's process group, so
Ctrl-C and Ctrl-Z reach the work as they would without a server, and the watcher ends it if the job is killed.

The server imports only Isopleth and its libraries, never a user's code. It opens no store and starts no thread
and no GPU, none of which would survive a fork. Where there is no server, a job does its own work.
"""

import atexit
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from isopleth.errors import IsoplethError
from isopleth.files import read_json, scratch_beside
from isopleth.workflow.watcher import become_watcher

ADDRESS = "ISOPLETH_FORK_SERVER"  # the variable that holds the path of the server's socket

_STREAMS = [0, 1, 2]
_PASSED_ON = (signal.SIGTERM, signal.SIGUSR1)
_STARTED = b"+"
# Imported only when a store is first used: the last two by xarray, if they are installed.
_STORE_LIBRARIES = ("tensorstore", "dask.array", "pint")

# What libraries read as they are imported.
_SERVER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # torch then looks for GPUs without starting CUDA
}


class Request(NamedTuple):
    """A job: the arguments of `isopleth stage`, and its working folder and environment."""

    plan: str
    name: str
    threads: int | None
    folder: str
    environment: dict[str, str]


@contextmanager
def fork_server() -> Iterator[None]:
    """Within this block, the jobs that this process starts are forked. The server never outlives this process."""
    with ExitStack() as held:
        if sys.platform == "linux":  # the system libraries of macOS do not survive a fork
            with suppress(OSError):  # such as a temporary folder whose path is too long for a socket
                _start_server(held)
        yield


def _start_server(held: ExitStack) -> None:
    private_folder = held.enter_context(scratch_beside(Path(tempfile.gettempdir(), "isopleth-jobs")))
    address = str(private_folder / "socket")
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "isopleth", "serve-stages", str(listener.fileno())],
            env={"TORCH_CPP_LOG_LEVEL": "ERROR"} | os.environ | _SERVER_ENVIRONMENT,
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,  # it ends when this closes
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    held.enter_context(server)
    os.environ[ADDRESS] = address
    held.callback(os.environ.pop, ADDRESS, None)


def run_forked(plan: Path, name: str, threads: int | None) -> int | None:
    """Have the server run a job, and return its exit status, or None if no server took it."""
    if ADDRESS not in os.environ:
        return None
    request = Request(str(plan.absolute()), name, threads, str(Path.cwd()), dict(os.environ))
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[ADDRESS])
            socket.send_fds(connection, [b"."], _STREAMS)
            connection.sendall(json.dumps(request).encode() + b"\n")
            if connection.recv(1) != _STARTED:
                return None
        except OSError:
            return None

        def pass_on(number: int, _frame: object) -> None:
            with suppress(OSError):  # the work has just ended
                connection.sendall(bytes([number]))

        for number in _PASSED_ON:
            signal.signal(number, pass_on)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends Ctrl-C to the whole process group
        with suppress(OSError):
            status = connection.recv(1)
            if status:
                return status[0]
        raise IsoplethError(f"The process that watched {name} was killed.")


@contextmanager
def served(descriptor: int) -> Iterator[Request]:
    """Take jobs from a listening socket until standard input closes. Only a forked process enters the block."""
    status = 1

    def exit_at_once() -> None:
        """Taking the libraries' objects apart would copy every page that holds one, and cost a job a second."""
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)

    atexit.register(exit_at_once)  # before the libraries' own handlers, so that it runs after them
    try:
        yield _fork_worker(descriptor)
        status = 0
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
        raise
    except SystemExit as ending:
        if isinstance(ending.code, int):
            status = ending.code
        raise


def _fork_worker(descriptor: int) -> Request:
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, *_PASSED_ON)}
    listener = socket.socket(fileno=descriptor)
    server_variables = [*os.environ, "TORCHINDUCTOR_CACHE_DIR"]  # importing torch's compiler sets the last
    while True:
        connection = _next_connection(listener)
        streams = socket.recv_fds(connection, 1, len(_STREAMS))[1]
        with connection.makefile("rb") as lines:
            request = Request(*json.loads(lines.readline()))
        _import_for(request)
        if os.fork() == 0:
            break
        connection.close()
        for stream in streams:
            os.close(stream)

    listener.close()
    worker = os.fork()
    if worker:
        become_watcher(worker, connection)
    for variable in server_variables:
        os.environ.pop(variable, None)
    _take_over(request, streams)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    with connection:
        connection.sendall(_STARTED)
    return request


def _next_connection(listener: socket.socket) -> socket.socket:
    """Wait for a job. Once the run has ended, wait for the jobs that it started, and exit."""
    readable = select.select([listener, sys.stdin], [], [])[0]
    run_has_ended = sys.stdin in readable
    if run_has_ended:
        listener.close()
    with suppress(ChildProcessError):
        while os.waitpid(-1, 0 if run_has_ended else os.WNOHANG)[0]:
            pass
    if run_has_ended:
        os._exit(0)
    return listener.accept()[0]


def _import_for(request: Request) -> None:
    """Import what the plan says that the job will. If that fails, the server ends, and jobs do their own work."""
    from isopleth.workflow.sharing import shared_stage

    stage = shared_stage(request.name)[0]
    gc.disable()  # imports make millions of objects and no garbage
    for module in read_json(Path(request.plan))["imports"].get(stage, []):
        importlib.import_module(module)
    if "numpy" in sys.modules:
        for module in _STORE_LIBRARIES:
            with suppress(ImportError):
                importlib.import_module(module)
    gc.freeze()  # or each collection in a forked process would copy the pages that hold them
    gc.enable()
    if threading.active_count() > 1:
        os._exit(1)


def _take_over(request: Request, streams: list[int]) -> None:
    """Give this forked process what it would have had as the job's own."""
    for number, stream in zip(_STREAMS, streams, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request.folder)
    os.environ.update(request.environment)
    tempfile.tempdir = None
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if request.threads != 1:
        from threadpoolctl import threadpool_limits

        threadpool_limits(request.threads or len(os.sched_getaffinity(0)))
