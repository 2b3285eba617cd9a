"""Where a training runs: in this process, under torchrun, or under srun.

The command is the same everywhere, so moving between a workstation and Slurm reruns nothing. torch is
imported late, after signals are in hand, and never by a process that only calls srun.
"""

import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from isopleth.config.compute import Compute
from isopleth.config.run import TrainJob
from isopleth.errors import IsoplethError
from isopleth.model.tasks import TASKS
from isopleth.training.signals import LAUNCHER_PID, STOP_FILE, StopRequest, follow_launcher, on_stop_signal
from isopleth.training.topology import STARTED_BY_SRUN, Topology, find_topology

log = logging.getLogger(__name__)


def launch(job_file: Path, threads: int | None = None, prepare: str | None = None) -> None:
    """Train the `TrainJob` in a JSON file, with `threads` on each node.

    `prepare` is a "module:function" that makes the task, in place of the one that the config names.
    """
    job = TrainJob.model_validate_json(Path(job_file).read_bytes())
    compute = job.run.model.compute
    prepare = prepare or TASKS[job.run.model.task].training
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # or each rank adds pages to a one-line refusal
    if job.run.model.train.compile is True or job.run.model.network.gains_from_compiling:
        for variable, folder in compiler_caches(job.run.layout.root).items():
            os.environ.setdefault(variable, folder)
    topology = find_topology()
    if topology:
        _be_rank(job, topology, threads, prepare)
        return

    rank = [
        sys.executable,
        "-m",
        "isopleth.training.launch",
        str(job_file),
        str(threads or compute.threads),
        prepare,
    ]
    if "SLURM_JOB_ID" in os.environ and "SLURM_STEP_NUM_TASKS" not in os.environ:
        _srun(rank, compute, threads or compute.threads)
        return
    if compute.nodes > 1:
        log.info("%s.compute.nodes counts only under Slurm; training on this machine alone.", job.run.key)
    count = compute.ranks_per_node
    if count > 1 and compute.gpus_per_node:
        from isopleth.training.devices import local_ranks

        count = local_ranks(compute)
    if count == 1:
        _be_rank(job, Topology(), threads, prepare)
        return
    from isopleth.training.devices import own_gpus

    with own_gpus(compute, count):
        _torchrun(rank, count)


def compiler_caches(study: Path) -> dict[str, str]:
    """The environment variables that say where compiled steps are kept."""
    # Triton would put its own cache inside torch's, and its compilations race on a shared file system.
    caches = {"TRITON_CACHE_DIR": str(Path(tempfile.gettempdir(), f"isopleth-triton-{os.getuid()}"))}
    shared = str(study.absolute() / ".compiled")
    if shlex.quote(shared) == shared:  # torch hands the path to the C++ compiler unquoted
        caches["TORCHINDUCTOR_CACHE_DIR"] = shared
    return caches


def _be_rank(job: TrainJob, topology: Topology, threads: int | None, prepare: str) -> None:
    share = max((threads or job.run.model.compute.threads) // topology.local_size, 1)
    stop = StopRequest()
    if topology.local_size > 1:  # Snakemake sets these to the whole job's threads
        os.environ.update({f"{library}_NUM_THREADS": str(share) for library in ("OMP", "OPENBLAS", "MKL")})
    with on_stop_signal(stop.set):
        follow_launcher(stop)
        from isopleth.training.devices import own_gpus
        from isopleth.training.worker import Worker

        with own_gpus(job.run.model.compute, 1, stop) if topology.world_size == 1 else nullcontext():
            Worker(job, topology, share, stop, prepare).work()


def _torchrun(rank: list[str], count: int) -> None:
    """What `torchrun --standalone` does, on a free port, without its tracebacks and its way with signals."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    for name in list(logging.root.manager.loggerDict):
        if name.startswith("torch.distributed.elastic"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="isopleth-ranks-") as scratch, ThreadPoolExecutor(1) as thread:
        config = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=count,
            run_id=Path(scratch).name,
            rdzv_backend="c10d",
            rdzv_endpoint="localhost:0",
            local_addr="localhost",
            max_restarts=0,
            logs_specs=DefaultLogsSpecs(scratch),
        )
        stop_file = Path(scratch) / "stop"
        os.environ.update({LAUNCHER_PID: str(os.getpid()), STOP_FILE: str(stop_file)})
        try:
            with on_stop_signal(stop_file.touch):
                # Off the main thread the agent installs no handlers, and leaves the ranks time to save.
                thread.submit(elastic_launch(config, rank[0]), *rank[1:]).result()
        except ChildFailedError as error:
            for number, failure in error.failures.items():
                if failure.exitcode < 0:
                    cause = signal.Signals(-failure.exitcode).name
                    raise IsoplethError(f"Rank {number} was killed by {cause}.") from None
            raise SystemExit(1) from None  # a rank has said why
        finally:
            del os.environ[LAUNCHER_PID], os.environ[STOP_FILE]


def _srun(rank: list[str], compute: Compute, threads: int) -> None:
    """Slurm signals the ranks itself. This process only outlasts them, so that the job ends after they save."""
    command = [
        "srun",
        f"--nodes={compute.nodes}",
        f"--ntasks={compute.nodes * compute.ranks_per_node}",
        f"--ntasks-per-node={compute.ranks_per_node}",
        f"--cpus-per-task={max(threads // compute.ranks_per_node, 1)}",
        "--kill-on-bad-exit=1",
        "--export=ALL",
        *rank,
    ]
    with on_stop_signal(lambda: None):
        if subprocess.run(
            command, env=os.environ | {STARTED_BY_SRUN: "1"}, stdin=subprocess.DEVNULL
        ).returncode:
            raise SystemExit(1)  # a rank, or srun, has said why


def _main(job_file: str, threads: str, prepare: str) -> None:
    """One of the ranks that torchrun or srun starts."""
    name = TrainJob.model_validate_json(Path(job_file).read_bytes()).run.name
    logging.basicConfig(format=f"train {name}: %(message)s")
    logging.getLogger("isopleth").setLevel(logging.INFO)
    try:
        launch(Path(job_file), int(threads), prepare)
    except IsoplethError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
