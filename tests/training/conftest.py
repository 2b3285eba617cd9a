from functools import partial

import processes
import pytest
from studies import build

from isopleth.config.load import load_config
from isopleth.workflow.execute import Job, execute
from isopleth.workflow.plan import Plan

SHORT = {"steps": 4, "warmup_steps": 0, "checkpoint_every": 2, "log_every": 1, "ema": 0.5, "export": "latest"}


@pytest.fixture(autouse=True)
def no_process_outlives_its_test():
    yield
    while processes.STARTED:
        processes.STARTED.pop().kill()


@pytest.fixture(scope="session")
def tiny_study(tmp_path_factory):
    config = load_config(processes.TINY, {"results_dir": tmp_path_factory.mktemp("results")})
    config = config.changed({"splits": {"validation": {"stride": 3}}})
    build(config, through="train", threads=1)
    return config


@pytest.fixture
def tiny_job(tiny_study, tmp_path):
    """Writes a job that trains one of the study's models, with `changes`, for four steps into `folder`."""

    def write(name, changes, folder, device="cpu", **settings):
        changed = tiny_study.changed({"models": {name: changes}})
        changed = changed.changed(
            {"models": {name: {"train": SHORT | settings, "compute": {"device": device}}}}
        )
        plan = Plan(changed)
        for stage in (need.name for need in plan.stages[f"train/{name}"].needs if need.name in plan.why):
            execute(plan.write(), stage)
        job = Job(changed, f"train/{name}", {})
        run = job.stage.arguments["run"].model_copy(update={"output_dir": tmp_path / folder})
        return job.training_file(run).rename(tmp_path / f"{folder}.job.json")

    return write


@pytest.fixture(params=processes.NETWORKS)
def job_for(request, tiny_job):
    return partial(tiny_job, *processes.NETWORKS[request.param])
