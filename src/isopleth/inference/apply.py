"""A trained model on new data, through the same feed and the same writer as in the workflow."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from isopleth.config.inputs import is_zarr
from isopleth.errors import IsoplethError
from isopleth.inference.model import describe, open_model
from isopleth.inference.period import ModelPredictor, write_period
from isopleth.inference.sources import Given, Reader

log = logging.getLogger(__name__)


def _check_output(out: Path, overwrite: bool) -> None:
    if out.suffix not in (".nc", ".nc4", ".zarr"):
        raise IsoplethError(f"{out} must end in .nc for NetCDF or .zarr for Zarr.")
    if out.exists() and not overwrite:
        raise IsoplethError(f"{out} already exists. Pass --overwrite to replace it.")
    if out.is_dir() and not (out.suffix == ".zarr" and is_zarr(out)):
        raise IsoplethError(f"{out} is a folder that holds something else, so it is not replaced.")


def apply(
    task: str,
    model_file: Path,
    inputs: Mapping[str, Sequence[Given]],
    out: Path,
    settings: Mapping[str, Any],
    *,
    overwrite: bool = False,
    tile: int | None = None,
    network: str | None = None,
) -> None:
    """Write the model's predictions at every time that has inputs."""
    _check_output(out, overwrite)
    model = open_model(model_file, network)
    if model.card["task"] != task:
        raise IsoplethError(f"{model_file} was trained to {model.card['task']}, so it cannot {task}.")
    out.parent.mkdir(parents=True, exist_ok=True)
    # Beside the output, where there is room for data of this size.
    with tempfile.TemporaryDirectory(prefix=".isopleth-", dir=out.parent) as scratch:
        try:
            feed = model.feed(Reader(model.card, settings, Path(scratch)).read(inputs))
            write_period(out, ModelPredictor(model, tile), feed, feed.times, describe(model_file))
        except IsoplethError as error:
            raise IsoplethError(_with_names(str(error), Path(scratch), inputs)) from None
    log.info("Wrote %s: %d times on %s.", out, len(feed.times), feed.grid)


def _with_names(message: str, scratch: Path, inputs: Mapping[str, Sequence[Given]]) -> str:
    """Name the user's files where a message names the scratch stores made of them."""
    for role, items in inputs.items():
        names = [str(item) for item in items if isinstance(item, str | Path)]
        shown = f"{names[0]}{' and the other files' * (len(names) > 1)}" if names else f"the {role}"
        message = message.replace(str(scratch / role), shown)
    return message
