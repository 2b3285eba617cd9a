"""The date of a file of one time that has no time axis, from its attributes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from isopleth.data.units import conversion
from isopleth.ingest.gridded.times import holds_dates, spelled_dates

# The attributes that give a start and an end, in lower case and without underscores. Where there are two, they are
# a date and its time of day. When a file was made says nothing of what it holds, so `date` and its like are absent.
_COVERAGE = (
    (("timecoveragestart",), ("timecoverageend",)),  # ACDD
    (("begindate", "begintime"), ("enddate", "endtime")),  # TRMM, IMERG
    (("rangebeginningdate", "rangebeginningtime"), ("rangeendingdate", "rangeendingtime")),  # NASA's ECS
    (("startgranuledatetime",), ("stopgranuledatetime",)),  # GPM
    (("startdate", "starttime"), ("stopdate", "stoptime")),  # GHRSST, OSI SAF
    (("startdate", "starttime"), ("enddate", "endtime")),
    (("validtime",), ()),
    (("validdate",), ()),
    (("nominalproducttime",), ()),  # NWC SAF
)
_SHORTEST_INTERVAL = np.timedelta64(29, "m")  # what takes less, as a scan does, is an instant
_DATE = re.compile(r"[12]\d{3}(-\d\d-\d\d|\d{4})")


class Coverage(NamedTuple):
    start: np.datetime64
    end: np.datetime64 | None = None
    origin: np.datetime64 | None = None  # of a forecast

    @property
    def seconds(self) -> int | None:
        """How long it is. None if all that is stated is a day's date, as any map may have."""
        if self.end is not None:
            return int((self.end - self.start) / np.timedelta64(1, "s"))
        if self.origin is None and self.start == self.start.astype("datetime64[D]"):
            return None
        return 0


def _plain_attributes(attrs: Mapping[Any, Any]) -> dict[str, str]:
    """With the KEY=VALUE; lines of a `FileHeader`, and without the prefix that OPeNDAP gives such keys."""
    pairs = re.findall(r"(\w+)=([^;\n]*);", str(attrs.get("FileHeader", "")))
    pairs += [(str(key).rpartition(".")[2], str(value)) for key, value in attrs.items()]
    return {key.replace("_", "").lower(): value.strip() for key, value in pairs}


def _moment(attrs: dict[str, str], keys: tuple[str, ...]) -> np.datetime64 | None:
    """The date that some attributes give, in UTC. The later of two may be a time of day, or the whole date."""
    parts = [attrs[key].removesuffix("UTC").strip() for key in keys if key in attrs]
    whole = [part for part in parts if _DATE.match(part)]
    if not whole:
        return None
    text = whole[-1] if len(whole) == len(parts) else "T".join(parts)
    moment = pd.to_datetime(text.replace("_", "T"), format="ISO8601", utc=True, errors="coerce")
    if pd.isna(moment):
        return None
    return moment.tz_convert(None).floor("s").to_datetime64()


def _stated_coverage(attrs: Mapping[Any, Any]) -> Coverage | None:
    plain = _plain_attributes(attrs)
    coverages = []
    for start_keys, end_keys in _COVERAGE:
        start = _moment(plain, start_keys)
        if start is not None:
            coverages.append(Coverage(start, _moment(plain, end_keys)))
    with_ends = [coverage for coverage in coverages if coverage.end is not None]
    return next(iter(with_ends + coverages), None)


def _ncl_coverage(attrs: Mapping[Any, Any]) -> Coverage | None:
    """NCL gives each field that it converts from GRIB an `initial_time` and a `forecast_time`."""
    origin = pd.to_datetime(str(attrs.get("initial_time")), format="%m/%d/%Y (%H:%M)", errors="coerce")
    line = conversion(str(attrs.get("forecast_time_units", "hours")), "s")
    if pd.isna(origin) or line is None:
        return None
    lead = pd.Timedelta(seconds=float(np.ravel(attrs.get("forecast_time", 0))[0]) * line[0])
    return Coverage((origin + lead).to_datetime64(), origin=origin.to_datetime64())


def coverage_of(dataset: xr.Dataset) -> Coverage | None:
    """What the attributes of a dataset without dates, or those that all its dated fields share, say that it covers."""
    variables = dataset.variables
    if any(v.ndim <= 2 and holds_dates(spelled_dates(str(name), v)) for name, v in variables.items()):
        return None
    of_the_file = _stated_coverage(dataset.attrs)
    if of_the_file:
        return of_the_file
    of_fields = {
        _stated_coverage(v.attrs) or _ncl_coverage(v.attrs) for v in variables.values() if v.ndim > 1
    }
    of_fields.discard(None)
    return of_fields.pop() if len(of_fields) == 1 else None


def with_dates(dataset: xr.Dataset, coverage: Coverage) -> xr.Dataset:
    """The dataset with its coverage as coordinates."""
    coords: dict[str, Any] = {"valid_time": coverage.start}
    if coverage.origin is not None:
        coords["forecast_reference_time"] = coverage.origin
    if coverage.end is not None and coverage.end - coverage.start > _SHORTEST_INTERVAL:
        coords["valid_time_bounds"] = ("bounds_", [coverage.start, coverage.end])
    return dataset.assign_coords(coords)
