"""What a scan finds in a file. Everything after the scan is the same for NetCDF, Zarr and GRIB."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from isopleth.config.intervals import Method, Stamp
from isopleth.errors import IsoplethError, MissingSettingError


@dataclass(frozen=True, eq=False)
class Mesh:
    """Where a file's values lie, in the file's own order.

    `y` and `x` are 1-D axes if geographic or projected, 2-D latitudes and longitudes if curvilinear, and
    each point's latitude and longitude if scattered, in which case a field is read as one row.
    """

    kind: Literal["geographic", "projected", "curvilinear", "scattered"]
    y: np.ndarray
    x: np.ndarray
    crs: str = ""
    label: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        if self.kind == "scattered":
            return 1, self.x.size
        return self.y.shape[0], self.x.shape[-1]


@dataclass(frozen=True, eq=False)
class FileVariable:
    """One variable of one ensemble member in one file: a series of records, each on all of `levels`.

    Times are seconds since 1970 in `calendar`. A variable with a `problem` has only its names and units.
    """

    file: str
    name: str
    number: int = 0  # its place among the variables of its file
    aliases: tuple[str, ...] = ()  # other names by which a user may ask for it
    standard_name: str = ""
    long_name: str = ""
    units: str = ""
    problem: str = ""
    question: (
        tuple[str, Any] | tuple[()]
    ) = ()  # the setting that would solve the problem, and an example of it
    mesh: Mesh | None = None
    levels: tuple[float, ...] = ()  # hPa
    level_supplied: bool = False  # by a name or a setting, since the file's coordinates give none
    height: float | None = None  # metres above the ground
    member: int | None = None
    calendar: str = "standard"
    times: np.ndarray | None = None  # when each record is valid; None if the field has no time
    bounds: np.ndarray | None = None  # (records, 2): the interval that a record covers, if the file says
    origins: np.ndarray | None = None  # when each record's forecast started
    method: Method | None = None  # as the file, or a fact about its producer, states it
    period: int | None = None  # what a value covers, where that is stated without bounds
    stamp: Stamp | None = None  # where its producer stamps an interval
    grid_relative: bool | None = None  # GRIB's flag: whether a vector lies along the grid's axes
    elsewhere: bool = False  # on a kind of level where its standard name must not make it a known variable
    range_lost: bool = False  # a forecast's mean, converted from GRIB without its range of steps
    dated_by_attributes: bool = False
    coverage: int | None = None  # the seconds that those attributes span, unless they give only a day's date
    class_codes: bool = False  # its attributes list the classes that its values stand for
    from_ecmwf: bool = False  # or converted from GRIB; either way its accumulation interval is in doubt
    quantum: float = 0.0  # the packing's resolution, in the file's units
    positions: np.ndarray | None = None  # the reader's own address of each record
    address: dict[str, Any] = field(default_factory=dict)  # and whatever else the reader needs

    def __str__(self) -> str:
        return f"{self.file}: '{self.name}'"

    def unreadable(self) -> IsoplethError:
        """Its problem, as an error to raise."""
        message = f"{self} cannot be read: {self.problem}"
        if self.question:
            return MissingSettingError(message, *self.question)
        return IsoplethError(message)


class FileReader(Protocol):
    """An open input."""

    def scan(self) -> list[FileVariable]:
        """Every field in the input, read from its metadata and coordinates alone."""

    def read(
        self, variable: FileVariable, records: np.ndarray, levels: list[int], window: tuple[slice, slice]
    ) -> np.ndarray:
        """(records, levels, y, x) in the file's units and order. `records` and `levels` ascend."""

    def close(self) -> None: ...
