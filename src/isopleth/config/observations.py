"""Sources of observations: tables of station reports, and satellite images."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from isopleth.config.base import Name, Section, Strings
from isopleth.config.intervals import Intervals, _a_step


def _mapped(value: Any) -> Any:
    """Let `[msl, t2m=temp]` stand for `{msl: null, t2m: temp}`."""
    value = [value] if isinstance(value, str) else value
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        return {name: column or None for name, _, column in (entry.partition("=") for entry in value)}
    return value


Variables = Annotated[
    dict[Name, str | None],
    BeforeValidator(_mapped, json_schema_input_type=dict[Name, str | None] | list[str] | str),
]
Duration = Annotated[str, AfterValidator(_a_step)]


class Columns(Section):
    """Which column holds what. Common spellings are known, in any letter case, so most tables need none."""

    time: Strings = Field(
        default=[],
        description="The time's column, or several to be joined by spaces, such as `[date, hour]`.",
    )
    station: str | None = Field(default=None, description="The column of station identifiers.")
    latitude: str | None = Field(default=None, description="The column of latitudes, in degrees north.")
    longitude: str | None = Field(default=None, description="The column of longitudes, in degrees east.")
    height: str | None = Field(default=None, description="The column of station heights above sea level.")
    pressure: str | None = Field(
        default=None, description="For reports made aloft, the column of pressure levels."
    )
    altitude: str | None = Field(
        default=None, description="For reports made aloft, the column of their heights above sea level."
    )
    variable: str | None = Field(default=None, description="In a long table, the column of variable names.")
    value: str | None = Field(default=None, description="In a long table, the column of values.")
    units: str | None = Field(default=None, description="In a long table, the column of units.")


class StationSource(Intervals):
    """Reports of stations, radiosondes or aircraft: delimited text, Parquet, CF NetCDF or BUFR, wide or long."""

    kind: Literal["stations"] = Field(default="stations", description="Marks a table of station reports.")
    files: Strings = Field(default=[], description="The tables: paths, globs or folders.")
    positions: Strings = Field(
        default=[], description="A second table that gives each station's position, if the reports do not."
    )
    variables: Variables = Field(
        default={},
        description="The variables to read: a list of short names, or a mapping from each to its name in the "
        "table, or to the name of a file that has a column for each station. By default, every one whose name is "
        "known.",
    )
    columns: Columns = Field(default=Columns(), description="Columns whose names are not the usual ones.")
    position_columns: Columns = Field(default=Columns(), description="The same, for the table of positions.")
    units: dict[Name, str] = Field(
        default={},
        description="The table's units by short name (and `height`, `pressure`, `altitude`), where the table "
        "does not state them, such as {t2m: 0.1 degC}. Otherwise K, Pa, m/s, mm and m are "
        "taken where the names and values bear them out.",
    )
    accumulation: dict[Name, Duration] | Duration = Field(
        default={},
        description="The period that a sum covers, such as 3h; or that of any sum, mean or extreme, by short name. "
        "By default, what the table states, or else its step.",
    )
    errors: dict[Name, PositiveFloat] = Field(
        default={},
        description="The standard deviation of a report's error by short name, in K, Pa or m/s whatever the "
        "table's units. It overrides a column such as `t2m_error`.",
    )
    missing: Strings = Field(
        default=[],
        description="Further marks of a missing value, such as `-9999`. Empty cells, `NA`, `NaN`, `null`, "
        "`mq` and the like are always missing.",
    )
    impossible: Literal["refuse", "drop"] = Field(
        default="refuse",
        description="What to do with a value that is impossible in its units, or a cell that cannot be "
        "read. `drop` counts it, and keeps an impossible value apart, as rejected.",
    )
    duplicates: Literal["refuse", "first", "last", "drop"] = Field(
        default="refuse",
        description="Which to keep of two reports of one station and time that disagree. `drop` keeps neither.",
    )
    time_format: str | None = Field(
        default=None,
        description="How times are written, as for `strptime` (`%d/%m/%Y %H:%M`), or `unix` for seconds "
        "since 1970. Needed where day and month could be swapped.",
    )
    time_zone: str = Field(
        default="UTC", description="The zone of times that state none, such as `Europe/Paris` or `Etc/GMT-1`."
    )
    header: Strings = Field(
        default=[], description="The names of the columns in order, for text files that have no header."
    )
    separator: str | None = Field(
        default=None,
        min_length=1,
        max_length=1,
        description="The character between cells. By default, the one that splits the header.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark. Needed where a comma could also group thousands."
    )
    origin: Literal["real", "simulated", "forecast"] = Field(
        default="real",
        description="Whether the reports were measured. Results that use simulated ones say so. In a `forecast`, "
        "rain just under zero is none.",
    )
    encoding: str = Field(default="utf-8-sig", description="The text's encoding, such as `cp1252`.")

    def over(self, defaults: Mapping[str, Any]) -> Self:
        """These settings, with `defaults` wherever they were left alone. Marks of missing values add up."""
        if not any(defaults.values()):
            return self
        stated = self.model_dump(exclude_defaults=True)
        both = {
            "columns": defaults.get("columns", {}) | stated.get("columns", {}),
            "missing": [*self.missing, *defaults.get("missing", [])],
        }
        return self.model_validate({**defaults, **stated, **both})

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            if zone != "UTC":
                ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"'{zone}' is not a time zone; write one such as Europe/Paris or UTC") from None
        return zone

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding; write one such as utf-8 or cp1252") from None
        return encoding


class SatelliteSource(Section):
    """Geostationary level-1 files, read by satpy and averaged into the cells of a gridded source."""

    kind: Literal["satellite"] = Field(default="satellite", description="Marks satellite images.")
    files: Strings = Field(default=[], description="The files, under their original names: paths or globs.")
    reader: str = Field(description="satpy's reader, such as `abi_l1b`, `ahi_hsd` or `seviri_l1b_native`.")
    bands: Strings = Field(min_length=1, description="Infrared bands by satpy's names, such as `C08`.")
    on: Name = Field(description="The gridded source whose grid and times the images take.")
    frames: list[int] = Field(
        default=[0],
        min_length=1,
        max_length=64,
        description="The time of each frame, in minutes after the analysis time; negative is before it.",
    )
    tolerance_minutes: float = Field(
        default=7.5,
        gt=0,
        description="A scene fills a frame if its scan began within this of the frame's time.",
    )
    max_zenith: float = Field(
        default=75.0, gt=0, le=90, description="Cells seen at a greater zenith angle, in degrees, are masked."
    )

    @model_validator(mode="before")
    @classmethod
    def _on_is_a_word(cls, given: Any) -> Any:
        """YAML 1.1 reads the key `on` as the boolean true."""
        if isinstance(given, dict) and True in given:
            return {"on" if key is True else key: value for key, value in given.items()}
        return given

    @model_validator(mode="after")
    def _each_once(self) -> "SatelliteSource":
        if self.frames != sorted(set(self.frames)):
            raise ValueError("frames must ascend, each listed once")
        if len(set(self.bands)) < len(self.bands):
            raise ValueError("bands must each be listed once")
        return self
