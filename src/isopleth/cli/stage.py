"""The commands that the workflow itself calls, to run a stage."""

import logging
import os
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from isopleth.errors import IsoplethError
from isopleth.remote import scrub
from isopleth.workflow import REFUSAL_FILE


def stage(plan: Path, name: str, threads: Annotated[int | None, Option(min=1)] = None) -> None:
    """Run one stage of a written plan. Snakemake's rules call this."""
    from isopleth.workflow.forks import run_forked

    status = run_forked(plan, name, threads)
    if status is not None:
        raise typer.Exit(status)
    _run_here(plan, name, threads)


def serve_stages(descriptor: int) -> None:
    """Fork a process for each stage that is asked for on a socket. A local run starts this."""
    from isopleth.workflow.forks import served

    with served(descriptor) as request:
        _run_here(Path(request.plan), request.name, request.threads)


def _run_here(plan: Path, name: str, threads: int | None) -> None:
    from isopleth.workflow.execute import execute

    def say_so_and_end(*_: object) -> None:
        os.write(2, f"Error: {name} was stopped by SIGTERM.\n".encode())
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, say_so_and_end)
    logging.basicConfig(format=f"{name.replace('/', ' ')}: %(kind)s%(message)s", force=True)
    logging.root.handlers[0].addFilter(_mark_warnings)
    logging.captureWarnings(True)
    refusal_file = os.environ.pop(REFUSAL_FILE, None)
    try:
        execute(plan, name, threads)
    except KeyboardInterrupt:
        typer.echo(f"Error: {name} was interrupted.", err=True)
        raise
    except IsoplethError as error:
        if not refusal_file:
            raise
        Path(refusal_file).write_text(scrub(str(error)), "utf-8")
        raise typer.Exit(1) from None


def _mark_warnings(record: logging.LogRecord) -> bool:
    is_our_warning = record.levelno >= logging.WARNING and record.name.startswith("isopleth")
    record.kind = "Warning: " if is_our_warning else ""
    return True
