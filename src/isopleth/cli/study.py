"""Commands about a study: run one, and compare two."""

import json
import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from isopleth.errors import IsoplethError
from isopleth.workflow import SNAKEFILE

ConfigFile = Annotated[Path | None, Argument(metavar="[CONFIG]", help="Default: config.yaml.")]
DataDir = Annotated[Path | None, Option(help="In place of the config's data_dir.")]
ResultsDir = Annotated[Path | None, Option(help="In place of the config's results_dir.")]


def _default_config() -> Path:
    for path in (Path("config.yaml"), Path("config/config.yaml")):
        if path.is_file():
            return path
    raise IsoplethError("There is no config.yaml here. Name a config, or write one with `isopleth init DIR`.")


def _study(
    config: Path | None, data_dir: Path | None, results_dir: Path | None
) -> tuple[Path, dict[str, Path]]:
    folders = {"data_dir": data_dir, "results_dir": results_dir}
    return config or _default_config(), {key: path for key, path in folders.items() if path}


def run(context: typer.Context) -> None:
    """Run the workflow: isopleth run [CONFIG] [snakemake options].

    CONFIG defaults to config.yaml. Options and targets go to Snakemake, such as --cores 2, --dry-run,
    --profile slurm or diagnostics. Its own output goes to its log; --show-snakemake shows it.
    """
    from isopleth.config.load import read_yaml

    options = [option for option in context.args if option != "--show-snakemake"]
    if not {"--show-snakemake", "--verbose", "--printshellcmds", "-p"} & set(context.args):
        os.environ["ISOPLETH_DISPLAY"] = "1"
    if not any(option.startswith("--configfile") for option in options):
        named = options and (
            Path(options[0]).suffix in (".yaml", ".yml") or Path(options[0]).name == "config"
        )
        config = Path(options.pop(0)) if named else _default_config()
        read_yaml(config)  # Snakemake reads it too, with no limits and no clear messages
        options += ["--configfile", str(config)]
    if not any(option.startswith(("--cores", "-c", "--jobs", "-j", "--profile")) for option in options):
        options += ["--cores", "all"]
    snakemake = [
        sys.executable,
        "-m",
        "snakemake",
        "--snakefile",
        SNAKEFILE,
        "--rerun-incomplete",
    ]
    os.execv(sys.executable, snakemake + options)


def train(
    config: Annotated[Path | None, Option(help="The config. Default: config.yaml.")] = None,
    model: Annotated[str | None, Option(help="The model to train. Default: the config's main one.")] = None,
    iterations: Annotated[
        int | None, Option(min=1, help="Optimiser steps, in place of the config's.")
    ] = None,
    forecast_steps: Annotated[int | None, Option(min=0, help="Frozen forecast steps in the loss.")] = None,
    output_dir: Annotated[
        Path | None, Option(help="Default: by-hand/<model> in the study's results.")
    ] = None,
    data_dir: DataDir = None,
    results_dir: ResultsDir = None,
) -> None:
    """Train one model by hand, alone or under torchrun. What it needs is built first."""
    from isopleth.workflow.standalone import train_by_hand

    train_by_hand(*_study(config, data_dir, results_dir), model, iterations, forecast_steps, output_dir)


def check(
    config: ConfigFile = None,
    memory: Annotated[
        float | None, Option(metavar="GB", min=0.001, help="What a job may have. Default: this machine's.")
    ] = None,
    data_dir: DataDir = None,
    results_dir: ResultsDir = None,
) -> None:
    """Print each stage's memory and disk, try the models' data and your own code, and refuse what cannot run."""
    from isopleth.config.load import load_config
    from isopleth.workflow import checking

    file, overrides = _study(config, data_dir, results_dir)
    checking.check(load_config(file, overrides), [file], overrides, memory)


def status(config: ConfigFile = None, data_dir: DataDir = None, results_dir: ResultsDir = None) -> None:
    """Say which stages are done, running and stale, and why. It changes nothing."""
    from isopleth.config.load import load_config
    from isopleth.workflow.plan import Plan
    from isopleth.workflow.status import listing

    plan = Plan(load_config(*_study(config, data_dir, results_dir)), patient=False)
    print(listing(plan, list(plan.stages)))


def accept(
    config: ConfigFile = None,
    only: Annotated[
        list[str] | None, Option(metavar="STAGE", help="Such as 'train/*'. May be repeated. Default: all.")
    ] = None,
    data_dir: DataDir = None,
    results_dir: ResultsDir = None,
) -> None:
    """Keep the results that only a change of code has made stale, as after an upgrade."""
    from isopleth.config.load import load_config
    from isopleth.workflow.locks import lock_results
    from isopleth.workflow.plan import Plan
    from isopleth.workflow.status import listing

    study = load_config(*_study(config, data_dir, results_dir))
    if not study.layout.root.is_dir():
        raise IsoplethError(f"{study.layout.root} does not exist, so there is nothing to accept.")
    with ExitStack() as held:
        lock_results(study.layout.root, held)
        accepted = Plan(study).accept(only or [])
    plan = Plan(study)
    print(listing(plan, list(plan.stages)))
    for name in (name for name in accepted if name in plan.why):
        print(f"{name} will go on from its checkpoint.")


def compare(runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders of results.")]) -> None:
    """Show how studies differ in config and in scores."""
    from isopleth.verify.compare import compare

    compare(runs)


def schema() -> None:
    """Print the config's JSON Schema."""
    from isopleth.config.study import Config

    print(json.dumps(Config.model_json_schema(), indent=1))


def stage(plan: Path, name: str, threads: Annotated[int | None, Option(min=1)] = None) -> None:
    """Run one stage of a written plan. Snakemake's rules call this."""
    from isopleth.workflow.forks import run_forked

    status = run_forked(plan, name, threads)
    if status is not None:
        raise typer.Exit(status)
    _run_stage(plan, name, threads)


def serve_stages(descriptor: int) -> None:
    """Fork a process for each stage that is asked for on a socket. A local run starts this."""
    from isopleth.workflow.forks import served

    with served(descriptor) as request:
        _run_stage(Path(request.plan), request.name, request.threads)


def _run_stage(plan: Path, name: str, threads: int | None) -> None:
    from isopleth.workflow.execute import execute

    logging.basicConfig(format=f"{name.replace('/', ' ')}: %(kind)s%(message)s", force=True)

    def mark(record: logging.LogRecord) -> bool:
        record.kind = "Warning: " * (record.levelno >= logging.WARNING and record.name.startswith("isopleth"))
        return True

    logging.root.handlers[0].addFilter(mark)
    logging.captureWarnings(True)
    execute(plan, name, threads)
