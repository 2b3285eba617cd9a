"""A trained model on new data, through the same feed and the same writer as in the workflow."""

import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from pydantic import ValidationError

from isopleth.allocator import warm_heap
from isopleth.config.inputs import expand, is_zarr
from isopleth.config.splits import Period
from isopleth.data.domain import Points
from isopleth.data.prediction import Prediction
from isopleth.errors import IsoplethError, suggest
from isopleth.files import scratch_beside
from isopleth.ingest.command_inputs import CommandInputs, InputItem
from isopleth.model import geotiff
from isopleth.model.loaded import ModelSource, flushed_denormals, open_model
from isopleth.model.output_form import InMemory, Output, write_blocks
from isopleth.model.period import predict_blocks
from isopleth.model.predictor import Feed, Inputs
from isopleth.model.saved import SavedModel
from isopleth.outputs import guard_output
from isopleth.remote import scrub

Data: TypeAlias = InputItem | Sequence[InputItem] | None


@dataclass(frozen=True)
class Application:
    """All that a command which applies a model, or its Python function, was asked to do."""

    model: ModelSource
    inputs: Mapping[str, Data]  # by role; `at` is the sites
    _: KW_ONLY
    settings: Mapping[str, Any] | None = None
    period: Period | None = None
    network: str | None = None
    tile: int | None = None
    device: str = "auto"
    overwrite: bool = False
    # What is allowed, as for `CommandInputs`:
    extrapolate: bool = False
    other_grid: bool = False
    other_times: bool = False
    # Of an analysis:
    blacklist: Path | str | Sequence[str] | None = None  # a file, or the identifiers
    feedback: Path | None = None

    def _given(self) -> dict[str, list[InputItem]]:
        unknown = sorted((self.settings or {}).keys() - self.inputs.keys())
        if unknown:
            role = unknown[0]
            raise IsoplethError(
                f"settings: '{role}' is not an input of this command. {suggest(role, self.inputs)}"
            )
        given: dict[str, list[InputItem]] = {role: [] for role in self.inputs}
        for role, data in self.inputs.items():
            for item in [data] if isinstance(data, InputItem) else data or []:
                given[role] += expand([item]) if isinstance(item, str | Path) else [item]
        return given

    @contextmanager
    def opened(self, task: str, out: Output, *more: Path) -> Iterator[tuple[SavedModel, CommandInputs]]:
        """The model and its inputs, once it is sure that `out` and any `more` outputs may be written."""
        given = self._given()
        suffixes = [".nc", ".nc4", ".zarr", *geotiff.SUFFIXES]
        if given.get("at") or task == "downscale":
            suffixes.append(".csv")
        if isinstance(out, Path) and out.suffix not in suffixes:
            raise IsoplethError(
                f"{out} must end in .nc for NetCDF, .zarr for Zarr or .tif for GeoTIFF, or in .csv with --at."
            )
        model = open_model(self.model, self.network, self.device)
        if model.card.task != task:
            raise IsoplethError(f"{model.path} was trained to {model.card.task}, so it cannot {task}.")
        model.tile = self.tile
        files = [Path(item) for items in given.values() for item in items if isinstance(item, str)]
        if model.path:
            files.append(model.path)
        if isinstance(self.blacklist, Path | str):
            files.append(Path(self.blacklist))
        with ExitStack() as held:
            for output in [path for path in (*more, self.feedback, out) if isinstance(path, Path)]:
                held.enter_context(
                    guard_output(output, files, overwrite=self.overwrite, replaceable=is_file_or_zarr)
                )
            if isinstance(out, Path):
                scratch = held.enter_context(scratch_beside(out))  # there is room there for data of this size
            else:
                scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="isopleth-")))
            held.enter_context(flushed_denormals())
            held.enter_context(_warning_once(logging.getLogger("isopleth.ingest.gridded.timeline")))
            allowed = self.extrapolate, self.other_grid, self.other_times
            try:
                yield model, CommandInputs(given, self.settings or {}, scratch, *allowed, model.card.reading)
            except IsoplethError as error:
                raise IsoplethError(scrub(_with_names(str(error), scratch, given))) from None
            except OSError as error:
                raise IsoplethError(f"{out} was not written: {error.strerror or error}.") from None


@contextmanager
def _warning_once(logger: logging.Logger) -> Iterator[None]:
    """Files are read once for each of their members and leads, and for each role."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def is_file_or_zarr(out: Path) -> bool:
    return out.is_file() or (out.suffix == ".zarr" and is_zarr(out))


def _with_names(message: str, scratch: Path, inputs: Mapping[str, Sequence[InputItem]]) -> str:
    """Name the user's files where a message names the scratch stores made of them."""
    for role, items in inputs.items():
        names = [item for item in items if isinstance(item, str)]
        shown = names[0] if names else f"the {role}"
        if len(names) > 1:
            shown += " and the other files"
        message = shown.join(re.split(re.escape(str(scratch / role)) + r"(?:\.\w+)?", message))
    return message


@dataclass(frozen=True)
class AtSites:
    model: SavedModel
    sites: Points

    def predict(self, inputs: Inputs) -> Prediction:
        return self.model.predict_at(inputs, self.sites)

    def notes(self) -> dict[str, Any]:
        return self.model.notes()


def write_output(out: Output, model: SavedModel, new: CommandInputs, feed: Feed, times: np.ndarray) -> None:
    """The model's predictions at `times`, on its own domain or at the user's sites."""
    sites = new.sites(feed.grid)
    blocks = predict_blocks(AtSites(model, sites) if sites else model, feed, times, f"Predicting {out.name}")
    write_blocks(out, model, sites or feed.grid, feed.store.axis.at(times), blocks, attrs=model.origin())


def as_result(stored: xr.Dataset) -> xr.Dataset:
    """Free of the store's encoding but for the time's units, which its bounds must share when it is saved."""
    result = stored.drop_encoding()
    result.time.encoding = {key: value for key, value in stored.time.encoding.items() if key == "units"}
    result.attrs.pop("isopleth", None)
    return result


def in_memory(write: Callable[[Output], None]) -> xr.Dataset:
    """What a command would write, as a Dataset."""
    warm_heap()
    out = InMemory()
    write(out)
    return as_result(out.dataset)


def period_of(ends: Sequence[Any] | None) -> Period | None:
    if ends is None:
        return None
    if isinstance(ends, str) or len(ends) != 2:
        raise IsoplethError("period: give a start and an end.")
    try:
        return Period(start=ends[0], end=ends[1])
    except ValidationError as error:
        raise IsoplethError(f"--period: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
