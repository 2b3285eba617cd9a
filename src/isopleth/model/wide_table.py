"""Results at stations or areas as a table with a column for each, as hydrological models read them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from isopleth.data.areas import COVERED_SHARE
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.prediction_tables import as_text
from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.verify.score_sums import time_label

VALUES_AT_ONCE = 2**20


def plain_times(result: xr.Dataset) -> list[str]:
    """A day's value by its date, and anything shorter to the minute, in UTC."""
    dates = np.atleast_1d(result["time"].values)
    calendar = Calendar.of(dates)
    if "time_bounds" in result.variables:
        starts, ends = calendar.seconds(result["time_bounds"].values).reshape(-1, 2).T
        if (ends - starts >= DAY).all():
            lengths = calendar.lengths(starts, ends).tolist()
            return [time_label(calendar, end, length) for end, length in zip(ends, lengths, strict=True)]
    times = calendar.seconds(dates)
    texts = [calendar.text(time) for time in times]
    if (times % DAY).any():
        return texts
    return [text.removesuffix(" 00:00") for text in texts]


def field_names(result: xr.Dataset, places: set[str]) -> list[str]:
    """The variables that lie on these dimensions, without the covered share."""
    names = [str(name) for name, variable in result.data_vars.items() if places <= set(variable.dims)]
    return [name for name in names if name != COVERED_SHARE.variable]


def _places(result: xr.Dataset) -> str:
    for dim in ("area", "station"):
        if dim in result.dims:
            return dim
    raise IsoplethError(
        "A wide table holds stations or areas, and this is a grid. Name them with `at` or `over`."
    )


def _rows(result: xr.Dataset, times: list[str], time_heading: str) -> pd.DataFrame:
    places = _places(result)
    names = field_names(result, {places})
    fields = result[names].to_dataarray("variable")
    if "time" not in fields.dims:
        fields = fields.expand_dims("time")
    labels = [dim for dim in ("time", "lead_hours", "member", "variable", "level") if dim in fields.dims]
    fields = fields.transpose(*labels, places).assign_coords(time=times)
    table = pd.MultiIndex.from_product([fields[dim].values for dim in labels], names=labels).to_frame(
        index=False
    )
    if "level" in labels:  # a variable without levels has one row
        has_levels = table["variable"].map(lambda name: "level" in result[name].dims)
        wanted = has_levels | (table["level"] == table["level"].iloc[0])
        table["level"] = table["level"].where(has_levels)
    else:
        wanted = pd.Series(True, table.index)
    if len(names) > 1:
        table["units"] = table["variable"].map(lambda name: result[name].attrs.get("units", ""))
    else:
        del table["variable"]
    values = pd.DataFrame(fields.values.reshape(len(table), -1), columns=fields[places].values)
    return pd.concat([table.rename(columns={"time": time_heading}), values], axis=1)[wanted]


def _in_pieces(result: xr.Dataset) -> Iterator[pd.DataFrame]:
    times = plain_times(result)
    heading = "time" if ":" in times[0] else "date"
    size = sum(variable.size for variable in result.data_vars.values()) // len(times)
    length = max(VALUES_AT_ONCE // max(size, 1), 1)
    for start in range(0, len(times), length):
        piece = result.isel(time=slice(start, start + length), missing_dims="ignore")
        yield _rows(piece, times[start : start + length], heading)


def wide_table(result: xr.Dataset) -> pd.DataFrame:
    """A result at stations or areas as a DataFrame with a column for each of them, as `--wide` writes it.

    A row has a `date`, or a `time` for steps shorter than a day, and any `lead_hours` and `member`. If there are
    several variables, each has its own rows, with `variable` and `units`.
    """
    return pd.concat(_in_pieces(result), ignore_index=True)


def write_wide_table(result: xr.Dataset, path: Path) -> None:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for k, table in enumerate(_in_pieces(result)):
            header = list(as_text(table.columns.to_numpy())) if k == 0 else False
            table.to_csv(file, header=header, index=False, float_format="%.6g", lineterminator="\n")
