"""What a cycle's output holds besides its analyses, so that a later run can go on from it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
import zarr

from isopleth.data.calendar import Calendar
from isopleth.data.dataset import by_variable
from isopleth.data.fitted import Fitted
from isopleth.data.prediction import Prediction
from isopleth.data.reports import PER_REPORT, PER_VALUE, Reports
from isopleth.data.series import in_parts
from isopleth.data.variables import Channel
from isopleth.data.writer import COLUMN_CODECS
from isopleth.model.period import BLOCK_CELLS

GROUP, ARRAY = "restart", "safetensors"


class Restart(Fitted):
    """It lies in the output's group `restart`, as the bytes of a safetensors file."""

    models: list[str]  # the hashes of the two model files
    calendar: Calendar
    grid: dict[str, Any]
    channels: tuple[Channel, ...]
    step: int
    times: np.ndarray  # of the output
    backgrounds: np.ndarray  # of the last analysis, and of those before it, the latest first
    last: dict[str, np.ndarray]  # that analysis: its `values` and any `spread`
    counts: dict[str, np.ndarray]
    reported: tuple[Channel, ...] = ()
    columns: dict[str, np.ndarray] = {}  # of the reports that it and later analyses read

    def reports(self) -> Reports | None:
        columns: dict[str, Any] = self.columns
        return Reports(**columns, channels=self.reported, calendar=self.calendar) if columns else None

    def with_reports(self, reports: Reports) -> Self:
        columns = {name: getattr(reports, name) for name in PER_REPORT + PER_VALUE}
        return self.model_copy(update={"columns": columns, "reported": reports.channels})

    def add_to(self, out: Path, scratch: Path) -> None:
        self.save(file := scratch / "restart.safetensors")
        content = np.fromfile(file, np.uint8)
        if out.suffix == ".zarr":
            group = zarr.open_group(out / GROUP, mode="w", zarr_format=3)
            group.create_array(ARRAY, data=content, dimension_names=("byte",), compressors=COLUMN_CODECS)
        else:
            xr.Dataset({ARRAY: ("byte", content)}).to_netcdf(out, "a", group=GROUP, engine="netcdf4")

    @classmethod
    def of(cls, out: Path, scratch: Path) -> Self | None:
        """None if that is no cycle's output."""
        try:
            if out.is_dir():
                content: Any = zarr.open_array(out / GROUP / ARRAY, mode="r")[:]
            else:
                with xr.open_dataset(out, group=GROUP, engine="netcdf4", mask_and_scale=False) as group:
                    content = group[ARRAY].to_numpy()
        except (OSError, KeyError, ValueError):
            return None
        content.tofile(file := scratch / f"the restart of {out.name}")
        return cls.load(file)


def written(out: Path, times: np.ndarray, like: Prediction) -> Iterator[Prediction]:
    """The first analyses of an output, which are at `times`."""
    like, options = (
        like.folded(),
        {"engine": "zarr", "chunks": None} if out.is_dir() else {"engine": "netcdf4"},
    )
    with xr.open_dataset(out, decode_times=False, **options) as held:
        for rows in in_parts(np.arange(len(times)), like.domain.weights.size, BLOCK_CELLS):
            part = held.isel(time=slice(rows[0], rows[-1] + 1))
            arrays = np.zeros((1 + (like.spread is not None), len(rows), *like.values.shape[3:]), np.float32)
            for values, suffix in zip(arrays, ("", "_spread"), strict=False):
                for name, index in by_variable(like.channels)[1].items():
                    index = np.atleast_1d(index)
                    field = part[name + suffix].to_numpy().reshape(len(rows), len(index), *like.domain.shape)
                    values[:, index[index >= 0]] = field[:, index >= 0]
            counts = {
                name: part[name].to_numpy() if name in part else np.zeros(len(rows)) for name in like.counts
            }
            yield Prediction(
                like.domain,
                like.calendar,
                times[rows],
                like.channels,
                arrays[0],
                arrays[1] if len(arrays) > 1 else None,
                counts=counts,
            )
