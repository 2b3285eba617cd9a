"""Real training processes, forked from one that has already imported torch, so that each starts at once."""

import contextlib
import json
import logging
import multiprocessing
import os
import socket
import sys
import time
from pathlib import Path

from safetensors.torch import load_file

from isopleth.errors import IsoplethError
from isopleth.training.launch import launch

os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # as `launch` does, before torch is imported
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "torch._dynamo",
        "torch.distributed.launcher.api",
        "isopleth.training.worker",
        "isopleth.training.launch",
        "isopleth.training.curves",
        "isopleth.data.store",
        "tensorboard.compat.proto.event_pb2",
        "tensorboard.summary.writer.record_writer",
    ]
)
HERE = str(Path(__file__).parent)
TINY = Path(__file__).parents[1] / "tiny.yaml"
STARTED = []
NETWORKS = {
    "unet": ("forecast", {"rollout_steps": 2, "train": {"tile": 12}}),
    "fuxi_da": ("analysis", {"forecast_steps": 2}),
    "covariance": ("analysis", {"network": {"name": "covariance"}, "observations": ["stations"]}),
    "stencil": ("downscaler", {}),
    "geoan": ("downscaler", {"network": {"name": "geoan", "width": 6}}),
    "flow": (
        "downscaler",
        {
            "method": "flow",
            "network": {"name": "unet", "width": 4, "depth": 1},
            "sampler_steps": 1,
            "ensemble": True,
            "members": 2,
        },
    ),
}


def _main(job, env, output, plot, prepare):
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), 2)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        del os.environ[name]
    os.environ.update(env, PYTHONPATH=os.pathsep.join([HERE, *sys.path]))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("isopleth").setLevel(logging.INFO)
    if not plot:  # it would cost more than all else in these runs
        import isopleth.training.curves

        isopleth.training.curves.plot_curves = lambda log, out: out.touch()
    try:
        launch(job, 1, prepare)
    except IsoplethError as error:
        sys.exit(f"Error: {error}")


class Attempt:
    """One start of a job. With `ranks`, they are placed as srun or torchrun would place them."""

    def __init__(self, job, ranks=None, plot=False, prepare="toy:prepare"):
        self.folder = job.with_name(job.name.removesuffix(".job.json"))
        self.log = job.with_name(f"attempt-{time.monotonic_ns()}.txt")
        self.log.touch()
        places = [{}]
        if ranks:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
            places = [meeting | {"RANK": str(rank), "WORLD_SIZE": str(ranks)} for rank in range(ranks)]
        self.processes = [
            CONTEXT.Process(target=_main, args=(job, env, self.log, plot, prepare)) for env in places
        ]
        for process in self.processes:
            process.start()
        STARTED.extend(self.processes)

    @property
    def output(self):
        return self.log.read_text()

    def wait(self, seconds=180):
        """The exit codes."""
        deadline = time.monotonic() + seconds
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            assert process.exitcode is not None, f"still running:\n{self.output}"
        return [process.exitcode for process in self.processes]

    def until(self, condition):
        deadline = time.monotonic() + 180
        while not condition():
            assert time.monotonic() < deadline, self.output
            assert any(process.is_alive() for process in self.processes) or condition(), self.output
            time.sleep(0.005)

    def until_step(self, step):
        self.until(lambda: any(record["step"] >= step for record in records(self.folder, "step")))


def train(job, ranks=None, **options):
    attempt = Attempt(job, ranks, **options)
    assert not any(attempt.wait()), attempt.output
    return attempt


def fail(job, ranks=None):
    """The output of a job of which every rank must fail."""
    attempt = Attempt(job, ranks)
    assert all(attempt.wait()), attempt.output
    return attempt.output


def records(folder, event):
    found = []
    with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):  # it may be read while it is written
        found.extend(json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines())
    return [record for record in found if record["event"] == event]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def weights(folder, name="model"):
    return load_file(folder / f"{name}.safetensors")


def checkpoints(folder):
    return sorted(folder.glob("checkpoints/*/step-*.safetensors"))
