"""A source of gridded fields: its files, and the settings that resolve what they leave ambiguous."""

import re
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from isopleth.config.base import Section, Strings

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d{1,6}) ?(s|min|h|d)", re.IGNORECASE)
_DATE = re.compile(r"\d{4}(-\d\d(-\d\d([ T]\d\d(:\d\d(:\d\d)?)?)?)?)?")


def seconds_in(duration: str) -> int:
    """The length of a duration such as 30min, 6h or 1d."""
    match = _DURATION.fullmatch(duration.strip())
    if not match:
        raise ValueError(f"'{duration}' is not a duration. Write a whole number and a unit: 30min, 6h, 1d")
    return int(match[1]) * _SECONDS[match[2].lower()]


def _date_text(value: Any) -> Any:
    """YAML reads an unquoted date as a date object, which other calendars cannot use."""
    return value.isoformat().removesuffix("+00:00") if isinstance(value, date) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


DateText = Annotated[str, BeforeValidator(_date_text)]
Axis = Literal["time", "level", "latitude", "longitude", "y", "x"]


class GridSource(Section):
    """NetCDF, GRIB or Zarr files that together make one store."""

    kind: Literal["grid"] = Field("grid", description="Gridded fields.")
    files: Strings = Field(description="Files, globs, folders, Zarr stores, or URLs of Zarr stores.")
    variables: Strings = Field(
        [],
        description="The fields to keep, each NAME or NAME=NAME_IN_FILE. CDS, CMIP and CF names are "
        "recognised. Empty keeps every field that can be read.",
    )
    levels: Annotated[list[Annotated[float, Field(gt=0, le=1200)]], BeforeValidator(_listed)] = Field(
        [], description="The pressure levels to keep, in hPa. Empty keeps all."
    )
    region: tuple[float, float, float, float] | None = Field(
        None, description="South, north, west and east edges in degrees. It may cross 0° or 180°."
    )
    period: tuple[DateText, DateText] | None = Field(
        None, description="The first and last date to keep. A last date such as 2020-12 includes all of it."
    )
    every: str | None = Field(
        None,
        description="The store's time step, such as 6h or 1d. Accumulated fields are summed over the step, "
        "and the others are sampled.",
    )
    member: int | None = Field(None, description="The ensemble member to read.")
    lead: str | None = Field(
        None, description="The lead time to read, such as 12h, from forecasts whose valid times overlap."
    )
    select: dict[str, str] = Field(
        {}, description="The value to read along each further dimension, such as {height: 100}."
    )
    units: dict[str, str] = Field(
        {},
        description="The units in which the files hold a variable, or `level`, where they state none or "
        "the wrong ones, such as {t2m: degC}.",
    )
    accumulation: str | None = Field(
        None,
        description="What a value of an accumulated field covers, where the files do not say: a duration "
        "that ends at its time (1h for ERA5), `daily` for a total since 00 UTC (ERA5-Land), or `forecast` "
        "for a total since the start of the forecast, or else of the file.",
    )
    axes: dict[Axis, str] = Field(
        {}, description="The files' names for axes that are not recognised, such as {latitude: nav_phi}."
    )
    crs: str | None = Field(
        None, description="The projection of x and y, where the files state none, such as EPSG:3035."
    )
    regrid: float | None = Field(
        None,
        ge=0.001,
        le=90,
        description="Interpolate to a regular latitude-longitude grid of this spacing, in degrees.",
    )
    tile: int = Field(64, ge=4, le=4096, description="The side of a stored chunk, in cells.")
    storage_options: dict[str, str | bool | int] = Field(
        {}, description="Passed to fsspec when opening a URL, such as {anon: true}."
    )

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

    @field_validator("period")
    @classmethod
    def _check_period(cls, period: tuple[str, str] | None) -> tuple[str, str] | None:
        for text in period or ():
            if not _DATE.fullmatch(text):
                raise ValueError(
                    f"'{text}' is not a date. Write 2020, 2020-06, 2020-06-30 or 2020-06-30T18:00"
                )
        return period

    @field_validator("every")
    @classmethod
    def _check_every(cls, every: str | None) -> str | None:
        if every is not None and seconds_in(every) == 0:
            raise ValueError("the time step must be longer than zero")
        return every

    @field_validator("lead")
    @classmethod
    def _check_lead(cls, lead: str | None) -> str | None:
        if lead is not None:
            seconds_in(lead)
        return lead

    @field_validator("accumulation")
    @classmethod
    def _check_accumulation(cls, text: str | None) -> str | None:
        if text is None or text in ("daily", "forecast") or (_DURATION.fullmatch(text) and seconds_in(text)):
            return text
        raise ValueError(f"'{text}' is none of `daily`, `forecast` or a duration such as 1h")
