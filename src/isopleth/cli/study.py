"""Commands about a study: start one, run it, and compare two."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from isopleth.errors import IsoplethError


def _shipped(name: str) -> Path:
    """A file of the workflow: inside the installed package, or at the top of a checkout."""
    package = Path(__file__).parents[1]
    return (package / "shipped" if (package / "shipped").is_dir() else package.parents[1]) / name


def _default_config() -> Path:
    for path in (Path("config.yaml"), Path("config/config.yaml")):
        if path.is_file():
            return path
    raise IsoplethError("There is no config.yaml here. Name a config, or write one with `isopleth init DIR`.")


def init(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write a starter config that runs as it is, and the Slurm profile."""
    copies = {folder / "config.yaml": "config/config.yaml", folder / "slurm/config.yaml": "slurm/config.yaml"}
    for path in copies:
        if path.exists():
            raise IsoplethError(f"{path} already exists. Choose another folder.")
    for path, original in copies.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_shipped(original).read_bytes())
    print(f"Wrote {folder / 'config.yaml'}. Run it from that folder with: isopleth run --cores 2")


def run(context: typer.Context) -> None:
    """Run the workflow: isopleth run [CONFIG] [snakemake options].

    CONFIG defaults to config.yaml. Options and targets go to Snakemake, such as --cores 2, --dry-run,
    --profile slurm or diagnostics.
    """
    from isopleth.config.load import read_yaml

    options = list(context.args)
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
        str(_shipped("Snakefile")),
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
    data_dir: Annotated[Path | None, Option(help="In place of the config's data_dir.")] = None,
    results_dir: Annotated[Path | None, Option(help="In place of the config's results_dir.")] = None,
) -> None:
    """Train one model by hand, alone or under torchrun. What it needs is built first."""
    from isopleth.config.load import load_config
    from isopleth.workflow.by_hand import train_by_hand

    folders = {"data_dir": data_dir, "results_dir": results_dir}
    study = load_config(config or _default_config(), {key: path for key, path in folders.items() if path})
    train_by_hand(study, model, iterations, forecast_steps, output_dir)


def compare(runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders of results.")]) -> None:
    """Show how studies differ in config and in scores."""
    from isopleth.verify.compare import compare

    compare(runs)


def schema() -> None:
    """Print the config's JSON Schema."""
    from isopleth.config.study import Config

    print(json.dumps(Config.model_json_schema(), indent=1))


def stage(job: Path, threads: Annotated[int | None, Option(min=1)] = None) -> None:
    """Run one job of the workflow. Snakemake's rules call this."""
    from isopleth.workflow.execute import execute

    logging.basicConfig(format=f"{job.parent.name} {job.stem}: %(message)s", force=True)
    logging.captureWarnings(True)
    execute(job, threads)
