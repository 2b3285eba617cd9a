"""A source of gridded fields: its files, and the settings that resolve what they leave ambiguous."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidatorFunctionWrapHandler, field_validator

from isopleth.config.base import Strings, _listed
from isopleth.config.intervals import Aggregation, seconds_in
from isopleth.config.splits import Period

Level = Annotated[float, Field(gt=0, le=1200)]
Levels = Annotated[list[Level], BeforeValidator(_listed, json_schema_input_type=list[Level] | Level)]
Axis = Literal["time", "level", "latitude", "longitude", "y", "x"]


class GridSource(Aggregation):
    """NetCDF, GRIB, Zarr or GeoTIFF files that together make one store."""

    kind: Literal["grid"] = Field(default="grid", description="Gridded fields.")
    files: Strings = Field(
        default=[], description="Files, globs, folders, Zarr stores, or URLs of Zarr stores."
    )
    variables: Strings = Field(
        default=[],
        description="The fields to keep, each NAME or NAME=NAME_IN_FILE. CDS, CMIP and CF names are "
        "recognised. Empty keeps every field that can be read.",
    )
    levels: Levels | dict[str, Levels] = Field(
        default=[],
        description="The pressure levels to keep, in hPa: of all variables, or of each, such as {t: 850, z: 500}. "
        "One level is also that of a field whose file names none. Empty keeps all.",
    )
    region: tuple[float, float, float, float] | None = Field(
        default=None, description="South, north, west and east edges in degrees. It may cross 0° or 180°."
    )
    period: Period | None = Field(default=None, description="The dates to keep. By default, all.")
    member: int | None = Field(default=None, description="The ensemble member to read.")
    lead: str | None = Field(
        default=None,
        description="The lead time to read, such as 12h, from forecasts whose valid times overlap.",
    )
    select: dict[str, str] = Field(
        default={}, description="The value to read along each further dimension, such as {height: 100}."
    )
    units: dict[str, str] = Field(
        default={},
        description="The units in which the files hold a variable, or `level`, where they state none or "
        "the wrong ones, such as {t2m: degC}.",
    )
    accumulation: str | None = Field(
        default=None,
        description="What a value of an accumulated field covers, whatever the files say: a duration "
        "that ends at its time (1h for ERA5), `daily` for a total since 00 UTC (ERA5-Land), `reset:6h` for one "
        "that starts again every 6 h (GFS), or `forecast` "
        "for a total since the start of the forecast, or else of the file.",
    )
    impossible: Literal["refuse", "drop"] = Field(
        default="refuse", description="What to do with a value that is impossible in its units."
    )
    winds: Literal["grid", "earth"] | None = Field(
        default=None,
        description="Whether vectors on a projected grid lie along its axes or point east and north, whatever the "
        "files say. Stores hold them east and north.",
    )
    axes: dict[Axis, str] = Field(
        default={},
        description="The files' names for axes that are not recognised, such as {latitude: nav_phi}.",
    )
    crs: str | None = Field(
        default=None, description="The projection of x and y, where the files state none, such as EPSG:3035."
    )
    regrid: float | None = Field(
        default=None,
        ge=0.001,
        le=90,
        description="Interpolate to a regular latitude-longitude grid of this spacing, in degrees.",
    )
    origin: Literal["real", "simulated", "coarsened", "forecast"] = Field(
        default="real",
        description="What the data is, so that results can say if it is simulated or coarsened.",
    )
    tile: int = Field(default=32, ge=4, le=4096, description="The side of a stored chunk, in cells.")
    sparse: bool = Field(
        default=False,
        description="Whether a Zarr store leaves out empty chunks on purpose. If not, it is an error.",
    )
    storage_options: dict[str, Any] = Field(
        default={}, description="Passed to fsspec when opening a URL, such as {anon: true}."
    )

    def levels_of(self, name: str, name_in_file: str) -> list[float]:
        """The levels to keep of one variable. Empty keeps all."""
        if isinstance(self.levels, dict):
            return self.levels.get(name) or self.levels.get(name_in_file, [])
        return self.levels

    @field_validator("levels", mode="wrap")
    @classmethod
    def _check_levels(cls, levels: Any, _: ValidatorFunctionWrapHandler) -> Any:
        """Only as the form in which they are written, so that a mistake is reported once."""
        form = dict[str, Levels] if isinstance(levels, dict) else Levels
        return TypeAdapter(form).validate_python(levels)

    @field_validator("variables")
    @classmethod
    def _check_variables(cls, variables: list[str]) -> list[str]:
        seen = set()
        for entry in variables:
            name, equals, in_file = (part.strip() for part in entry.partition("="))
            if not name or (equals and not in_file):
                raise ValueError(f"'{entry}' is neither NAME nor NAME=NAME_IN_FILE")
            if name in seen:
                raise ValueError(f"'{name}' is listed twice")
            seen.add(name)
        return variables

    @field_validator("region")
    @classmethod
    def _check_region(cls, region: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if region is not None:
            south, north, west, east = region
            if not -90 <= south <= north <= 90 or max(abs(west), abs(east)) > 360:
                raise ValueError(
                    "the order is south, north, west, east, with -90 <= south <= north <= 90 and "
                    "longitudes within ±360"
                )
        return region

    @field_validator("lead")
    @classmethod
    def _check_lead(cls, lead: str | None) -> str | None:
        if lead is not None:
            seconds_in(lead)
        return lead

    @field_validator("accumulation")
    @classmethod
    def _check_accumulation(cls, text: str | None) -> str | None:
        with suppress(ValueError):
            if text is None or text in ("daily", "forecast") or seconds_in(text.removeprefix("reset:")):
                return text
        raise ValueError(f"'{text}' is none of `daily`, `forecast`, `reset:6h` or a duration such as 1h")
