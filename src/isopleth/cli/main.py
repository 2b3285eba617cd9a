"""The `isopleth` command. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import io
import logging
import sys
import traceback
from typing import Annotated

import typer

from isopleth.cli import apply, assimilate, data, downscale, init, score, stage, study
from isopleth.errors import IsoplethError
from isopleth.interrupts import safe_interrupts
from isopleth.remote import scrub

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"isopleth {metadata.version('isopleth')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train, verify and apply models that assimilate observations and downscale weather fields."""


app.command(cls=apply.ListCommand)(init.init)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(study.run)
app.command(cls=apply.ListCommand)(data.inspect)
app.command(cls=apply.ListCommand)(data.ingest)
app.command(cls=apply.ListCommand)(study.train)
assimilate.register(app)
app.command(cls=apply.ListCommand)(downscale.downscale)
app.command(cls=apply.ListCommand)(score.score)
app.command(cls=apply.ListCommand)(study.check)
app.command(cls=apply.ListCommand)(study.status)
app.command(cls=apply.ListCommand)(study.accept)
app.command()(study.compare)
app.command()(study.schema)
app.command()(stage.stage)
app.command(hidden=True)(stage.serve_stages)


def _print_without_secrets(_kind: object, error: BaseException, _traceback: object) -> None:
    print(scrub("".join(traceback.format_exception(error))), file=sys.stderr)


def main() -> None:
    atexit.register(gc.freeze)  # a last collection among torch's objects would cost every job a second
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # an ASCII locale has no °
    sys.excepthook = _print_without_secrets
    logging.basicConfig(format="%(message)s")
    logging.getLogger("isopleth").setLevel(logging.INFO)
    try:
        with safe_interrupts():
            app(prog_name="isopleth")
    except IsoplethError as error:
        sys.exit(scrub(f"Error: {error}"))
    except OSError as error:  # a full disk, a folder that cannot be written
        if error.filename:
            sys.exit(scrub(f"Error: {error.filename}: {error.strerror}."))
        sys.exit(scrub(f"Error: {error}."))
