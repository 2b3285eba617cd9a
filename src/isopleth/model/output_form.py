"""Writing a model's predictions in the form that a user asks for."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from isopleth.data.areas import LEAST_COVERED, AreaMeans
from isopleth.data.dataset import open_store
from isopleth.data.domain import Domain, Points
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import gather_predictions, write_predictions
from isopleth.data.prediction_tables import write_table
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import folded
from isopleth.errors import IsoplethError
from isopleth.files import scratch_beside
from isopleth.model import geotiff
from isopleth.model.saved import SavedModel
from isopleth.model.target_units import as_target
from isopleth.model.wide_table import field_names, write_wide_table

log = logging.getLogger(__name__)

WELL_COVERED = 0.9  # areas with values over less than this share are named
MOST_NAMED = 5


class InMemory:
    """The output of a Python function, which is a Dataset where a command has a file."""

    name = "the result"
    dataset: xr.Dataset

    def __str__(self) -> str:
        return self.name


Output: TypeAlias = Path | InMemory


@dataclass(frozen=True)
class OutputForm:
    """The options of the same names."""

    over: Path | str | None = None  # a file of polygons
    as_target: bool = False
    wide: bool = False  # which implies `as_target`, where the model knows the target's units


def write_blocks(
    out: Output,
    model: SavedModel,
    domain: Domain,
    axis: TimeAxis,
    blocks: Iterable[Prediction],
    form: OutputForm | None = None,
    **described: Any,
) -> None:
    """In the format of `out`'s suffix. `described` is as for `write_predictions`. Refusals come before any work."""
    form = form or OutputForm()
    if form.over:
        from isopleth.ingest.polygons import read_polygons  # GDAL is slow to load

        means = AreaMeans(read_polygons(form.over), domain)
        domain = means.areas
        blocks = _over_areas(blocks, means)
    originals = model.card.reading.get("target", {}).get("originals")
    if form.as_target and not originals:
        raise IsoplethError(
            f"--as-target: {model.path} does not record what its target's files called their variables. "
            "It does once a target is ingested from files, and the model trained, by this release."
        )
    if originals and (form.as_target or form.wide):
        blocks = (as_target(block, originals, axis.step) for block in blocks)

    if isinstance(out, InMemory):
        out.dataset = gather_predictions(axis, blocks, as_given=True, **described)
        return
    if form.wide and out.suffix != ".csv":
        raise IsoplethError(f"--wide is a layout of CSV, so {out} must end in .csv.")
    if out.suffix == ".csv" and not isinstance(domain, Points):
        raise IsoplethError(
            f"{out} can hold only points. Name them with --at or --over, or write .nc or .zarr."
        )
    if out.suffix in geotiff.SUFFIXES:
        bands = len(axis.times) * (described.get("members") or 1) * len(folded(model.card.channels))
        geotiff.georeference(xr.Dataset(coords=domain.coords()), bands)

    if form.wide or out.suffix in geotiff.SUFFIXES:
        _write_through_store(out, axis, blocks, described)
    elif out.suffix == ".csv":
        write_table(out, axis, blocks, described.get("coords"))
    else:
        write_predictions(out, axis, blocks, notes=model.notes, as_given=True, **described)
    log.info("Wrote %s: %d times on %s.", out, len(axis.times), domain)


def _write_through_store(
    out: Path, axis: TimeAxis, blocks: Iterable[Prediction], described: dict[str, Any]
) -> None:
    """Blocks come a few members at a time, and these formats want them in another order."""
    with scratch_beside(out.with_suffix(".zarr")) as scratch:
        write_predictions(scratch / "whole.zarr", axis, blocks, as_given=True, **described)
        result = open_store(scratch / "whole.zarr")
        if out.suffix in geotiff.SUFFIXES:
            geotiff.write_geotiff(result, out)
            return
        write_wide_table(result, out)
        names = field_names(result, {"area", "station"} & set(map(str, result.dims)))
        log.info("%s holds %s.", out, ", ".join(f"{name} in {result[name].attrs['units']}" for name in names))


def _over_areas(blocks: Iterable[Prediction], means: AreaMeans) -> Iterator[Prediction]:
    """The blocks' means. At the end, the areas that were never well covered are named."""
    most_covered = np.zeros(means.areas.shape)
    for block in blocks:
        of_areas = means.of(block)
        most_covered = np.maximum(most_covered, of_areas.values[:, :, :, -1].max((0, 1, 2)))
        yield of_areas
    poor = np.flatnonzero(most_covered < WELL_COVERED)
    if len(poor):
        named = ", ".join(f"{means.areas.station[k]} ({most_covered[k]:.0%})" for k in poor[:MOST_NAMED])
        log.warning(
            "%d of the areas have values over only a part, such as %s. Under %.0f%%, the mean is left missing.",
            len(poor),
            named,
            100 * LEAST_COVERED,
        )
