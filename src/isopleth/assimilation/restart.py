"""What a cycle's output holds besides its analyses, so that a later run can go on from it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
import zarr

from isopleth.assimilation.cycle_spread import SpreadState
from isopleth.assimilation.memory import Memory
from isopleth.data.dataset import by_variable
from isopleth.data.prediction import Prediction
from isopleth.data.series import in_parts
from isopleth.data.variables import Channel
from isopleth.model.period import BLOCK_CELLS

GROUP = "restart"
ARRAY = "safetensors"


class Restart(Memory):
    """It lies in the output's group `restart`, as the bytes of a safetensors file."""

    models: list[str]  # the hashes of the two model files
    grid: dict[str, Any]
    channels: tuple[Channel, ...]
    step: int
    times: np.ndarray  # of the output
    backgrounds: np.ndarray  # of the last analysis, and of those before it, the latest first
    last: dict[str, np.ndarray]  # that analysis: its `values` and any `spread`, as the model gave it
    counts: dict[str, np.ndarray]
    spread: SpreadState | None = None  # before that analysis

    def add_to(self, out: Path, scratch: Path) -> None:
        file = scratch / "restart.safetensors"
        self.save(file)
        content = np.fromfile(file, np.uint8)
        if out.suffix == ".zarr":
            group = zarr.open_group(out / GROUP, mode="w", zarr_format=3)
            group.create_array(ARRAY, data=content, dimension_names=("byte",))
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
        file = scratch / f"the restart of {out.name}"
        content.tofile(file)
        return cls.load(file)


def written(out: Path, times: np.ndarray, like: Prediction) -> Iterator[Prediction]:
    """The first analyses of an output, which are at `times`."""
    like = like.folded()
    engine = "zarr" if out.is_dir() else "netcdf4"
    with xr.open_dataset(out, decode_times=False, engine=engine, chunks=None) as output:
        for rows in in_parts(np.arange(len(times)), like.domain.weights.size, BLOCK_CELLS):
            part = output.isel(time=slice(rows[0], rows[-1] + 1))
            values = _by_channel(part, like, "")
            spread = None if like.spread is None else _by_channel(part, like, "_spread")
            counts = {name: np.asarray(part.get(name, np.zeros(len(rows)))) for name in like.counts}
            yield Prediction(
                like.domain, like.calendar, times[rows], like.channels, values, spread, counts=counts
            )


def _by_channel(part: xr.Dataset, like: Prediction, suffix: str) -> np.ndarray:
    """(time, channel, y, x) of the variables whose names end so."""
    values = np.zeros((part.sizes["time"], *like.values.shape[3:]), np.float32)
    for name, index in by_variable(like.channels)[1].items():
        levels = np.atleast_1d(index)
        field = part[name + suffix].to_numpy().reshape(len(values), len(levels), *like.domain.shape)
        values[:, levels[levels >= 0]] = field[:, levels >= 0]
    return values
