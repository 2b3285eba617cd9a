"""Commands about a study. All that read a config take the same options to change it."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer import Argument, Option

from isopleth.errors import IsoplethError
from isopleth.workflow import DISPLAY, OVERRIDES, SNAKEFILE

if TYPE_CHECKING:
    from isopleth.config.study import Config

ConfigFile = Annotated[Path | None, Argument(metavar="[CONFIG]", help="Default: config.yaml.")]
Changes = Annotated[
    list[str] | None,
    Option(
        "--config",
        "--configfile",
        metavar="KEY=VALUE|FILE...",
        help="Settings to lay over the config, such as models.analysis.train.steps=100, or files of them.",
    ),
]
DataDir = Annotated[Path | None, Option(help="In place of the config's data_dir.")]
ResultsDir = Annotated[Path | None, Option(help="In place of the config's results_dir.")]

_SHOWING_SNAKEMAKE = {"--show-snakemake", "--verbose", "--printshellcmds", "-p"}
_SETTING_CORES = ("--cores", "-c", "--jobs", "-j", "--profile")


class ConfigLayers(NamedTuple):
    """Config files, each laid over those before it, and the overrides that are laid over all."""

    files: list[Path]
    overrides: dict[str, Any]

    def load(self) -> "Config":
        from isopleth.config.load import load_config

        return load_config(self.files, self.overrides)


def _layers(
    config: Path | None, changes: Sequence[str] | None, data_dir: Path | None, results_dir: Path | None
) -> ConfigLayers:
    from isopleth.config.load import parse_overrides

    files = [config] if config else []
    settings = []
    for change in changes or ():
        if re.match(r"[\w.-]+=", change):
            settings.append(change)
        else:
            files.append(Path(change))
    overrides = parse_overrides(settings)
    if data_dir:
        overrides["data_dir"] = str(data_dir)
    if results_dir:
        overrides["results_dir"] = str(results_dir)
    return ConfigLayers(files or [_default_config()], overrides)


def _default_config() -> Path:
    for path in (Path("config.yaml"), Path("config/config.yaml")):
        if path.is_file():
            return path
    raise IsoplethError("There is no config.yaml here. Name a config, or write one with `isopleth init DIR`.")


def run(context: typer.Context) -> None:
    """Run the workflow: isopleth run [CONFIG] [options].

    CONFIG defaults to config.yaml. --config KEY=VALUE..., --configfile FILE..., --data-dir and --results-dir change
    it. Other options and targets go to Snakemake, such as --cores 2, --dry-run, --profile slurm or diagnostics.
    Snakemake's own output goes to its log; --show-snakemake shows it.
    """
    from isopleth.config.load import read_yaml

    parser = argparse.ArgumentParser("isopleth run", add_help=False, allow_abbrev=False)
    parser.add_argument("--config", "-C", "--configfile", "--configfiles", nargs="+", action="extend")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--results-dir", type=Path)
    parser.add_argument("--show-snakemake", action="store_true")
    ours, options = parser.parse_known_args(context.args)

    config = None
    if options and (Path(options[0]).suffix in (".yaml", ".yml") or Path(options[0]).name == "config"):
        config = Path(options.pop(0))
    layers = _layers(config, ours.config, ours.data_dir, ours.results_dir)
    for file in layers.files:
        read_yaml(file)  # Snakemake reads it too, with no limits and no clear messages
    os.environ[OVERRIDES] = json.dumps(layers.overrides)
    if not _SHOWING_SNAKEMAKE & set(context.args):
        os.environ[DISPLAY] = "1"
    if not any(option.startswith(_SETTING_CORES) for option in options):
        options += ["--cores", "all"]
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", SNAKEFILE]
    snakemake += ["--configfile", *map(str, layers.files), "--rerun-incomplete"]
    os.execv(sys.executable, snakemake + options)


def train(
    config: ConfigFile = None,
    model: Annotated[str | None, Option(help="The model to train. Default: the config's main one.")] = None,
    iterations: Annotated[
        int | None, Option(min=1, help="Optimiser steps, in place of the config's.")
    ] = None,
    forecast_steps: Annotated[int | None, Option(min=0, help="Frozen forecast steps in the loss.")] = None,
    output_dir: Annotated[
        Path | None, Option(help="Default: by-hand/<model> in the study's results.")
    ] = None,
    changes: Changes = None,
    data_dir: DataDir = None,
    results_dir: ResultsDir = None,
) -> None:
    """Train one model outside the workflow, alone or under torchrun. What it needs is built first."""
    from isopleth.workflow.standalone import train_standalone

    layers = _layers(config, changes, data_dir, results_dir)
    train_standalone(layers.files, layers.overrides, model, iterations, forecast_steps, output_dir)


def check(
    config: ConfigFile = None,
    memory: Annotated[
        float | None, Option(metavar="GB", min=0.001, help="What a job may have. Default: this machine's.")
    ] = None,
    changes: Changes = None,
    data_dir: DataDir = None,
    results_dir: ResultsDir = None,
) -> None:
    """Print each stage's memory and disk, try the models' data and your own code, and refuse what cannot run."""
    from isopleth.workflow import checking

    layers = _layers(config, changes, data_dir, results_dir)
    checking.check(layers.load(), layers.files, layers.overrides, memory)


def status(
    config: ConfigFile = None,
    changes: Changes = None,
    data_dir: DataDir = None,
    results_dir: ResultsDir = None,
) -> None:
    """Say which stages are done, running and stale, and why. It changes nothing."""
    from isopleth.workflow.plan import Plan
    from isopleth.workflow.status import listing

    plan = Plan(_layers(config, changes, data_dir, results_dir).load(), patient=False)
    print(listing(plan, list(plan.stages)))


def accept(
    config: ConfigFile = None,
    only: Annotated[
        list[str] | None, Option(metavar="STAGE", help="Such as 'train/*'. May be repeated. Default: all.")
    ] = None,
    changes: Changes = None,
    data_dir: DataDir = None,
    results_dir: ResultsDir = None,
) -> None:
    """Keep the results that only a change of code has made stale, as after an upgrade."""
    from isopleth.workflow.locks import lock_results
    from isopleth.workflow.plan import Plan
    from isopleth.workflow.status import listing

    study = _layers(config, changes, data_dir, results_dir).load()
    if not study.layout.root.is_dir():
        raise IsoplethError(f"{study.layout.root} does not exist, so there is nothing to accept.")
    with ExitStack() as held:
        lock_results(study.layout.root, held)
        accepted = Plan(study).accept(only or [])
    plan = Plan(study)
    print(listing(plan, list(plan.stages)))
    for name in accepted:
        if name in plan.reasons:
            print(f"{name} will go on from its checkpoint.")


def compare(runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders of results.")]) -> None:
    """Show how studies differ in config and in scores."""
    from isopleth.verify.compare import compare

    compare(runs)


def schema() -> None:
    """Print the config's JSON Schema."""
    from isopleth.config.study import Config

    print(json.dumps(Config.model_json_schema(), indent=1))
