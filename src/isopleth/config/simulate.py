"""Sources that Isopleth generates: an atmosphere, and instruments that observe one."""

from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from isopleth.config.base import Name, Section, Strings

MAX_CELLS = 5_000_000  # a global grid of 0.25°, refined twice, has 4.2 million
MAX_LEVEL_CELLS = 100_000_000

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[int, Field(ge=1)]


class AtmosphereSource(Section):
    """A simulated atmosphere: z, t, u, v, r on levels; t2m, u10, v10, msl, sp, tp; orog and lsm."""

    kind: Literal["atmosphere"] = Field(description="Generate the fields instead of reading files.")
    region: tuple[float, float, float, float] = Field(
        (30.0, 62.0, -16.0, 24.0),
        description="Outer edges in degrees: south, north, west, east. A width of 360 makes the grid periodic.",
    )
    shape: tuple[Annotated[int, Field(ge=4)], Annotated[int, Field(ge=4)]] = Field(
        (32, 32), description="Rows and columns of the stored grid."
    )
    levels: list[Annotated[int, Field(ge=10, le=1050)]] = Field(
        [300, 500, 850], min_length=1, max_length=137, description="Pressure levels in hPa."
    )
    start: datetime = Field(datetime(2020, 1, 1), description="The first time, in UTC.")
    length: int = Field(1460, ge=1, le=10_000_000, description="How many times are stored.")
    step_hours: int = Field(6, ge=1, le=24, description="Hours between stored times.")
    refinement: int = Field(
        2, ge=1, le=16, description="The dynamics run on a grid this many times finer, and are averaged."
    )
    seed: int = Field(0, ge=0, description="Chooses the terrain and the weather.")
    warming: float = Field(
        0.0,
        ge=-10,
        le=10,
        description="Kelvins by which the climate is warmer at sea level. Each adds 3% of rain, and 0.1 K for each "
        "kilometre of the ground's height.",
    )

    @field_validator("start")
    @classmethod
    def _in_utc(cls, start: datetime) -> datetime:
        if (
            start.date() == date(1970, 1, 1) and start.tzinfo
        ):  # pydantic reads a bare year as seconds since 1970
            raise ValueError("write a whole date, such as 2020-01-01")
        return start.astimezone(UTC).replace(tzinfo=None) if start.tzinfo else start

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        south, north, west, east = self.region
        if not (-90 <= south < north <= 90 and 0 < east - west <= 360):
            raise ValueError(
                "region is [south, north, west, east], with south < north, and east 0 to 360 degrees beyond "
                "west (across the date line, write 170 and 190)"
            )
        if len(set(self.levels)) < len(self.levels):
            raise ValueError("levels names a level twice")
        cells = self.shape[0] * self.shape[1] * self.refinement**2
        if cells > MAX_CELLS:
            raise ValueError(f"shape times refinement gives over {MAX_CELLS:,} cells; lower one of them")
        if cells * len(self.levels) > MAX_LEVEL_CELLS:
            raise ValueError(f"the levels hold over {MAX_LEVEL_CELLS:,} cells together; list fewer levels")
        return self


class SimulatedSatelliteSource(Section):
    """A geostationary infrared imager with 8 bands, looking at a simulated atmosphere."""

    kind: Literal["simulated_satellite"] = Field(description="Simulate brightness temperatures.")
    of: Name = Field(description="The atmosphere source that the satellite sees.")
    factor: Positive = Field(
        1,
        description="Pixels are averaged into cells of this many rows and columns: "
        "the grid of a source that is coarsened by the same factor.",
    )
    frames: list[Annotated[int, Field(ge=-180, le=180)]] = Field(
        [-60, -45, -30, -15, 0, 15, 30, 45],
        min_length=1,
        max_length=32,
        description="Minutes from the analysis time to each image, in rising order.",
    )
    longitude: float | None = Field(
        None, description="Longitude below the satellite. By default, the middle of the region."
    )
    max_zenith: float = Field(
        70.0, gt=0, lt=90, description="The footprint: nothing is seen beyond this zenith angle, in degrees."
    )
    cloud: Share = Field(1.0, description="How opaque a saturated layer is. 0 gives clear skies.")
    bias: float = Field(
        1.0, ge=0, description="Scale in K of each band's bias, which grows towards the limb."
    )
    noise: float = Field(1.0, ge=0, description="Multiplies each band's own noise of 0.2 to 0.5 K a cell.")
    missing: Share = Field(0.1, description="The share of scan lines that are lost.")
    seed: int = Field(0, ge=0, description="Chooses the biases, the noise and the gaps.")

    @model_validator(mode="after")
    def _frames_rise(self) -> Self:
        if self.frames != sorted(set(self.frames)):
            raise ValueError("frames must be in rising order, each once")
        return self


class SimulatedStationSource(Section):
    """Stations at random places that report a gridded source, with errors and gaps."""

    kind: Literal["simulated_stations"] = Field(description="Simulate station reports.")
    of: Name = Field(description="The gridded source that the stations measure, simulated or real.")
    count: int = Field(60, ge=1, le=1_000_000, description="How many stations there are.")
    variables: Strings = Field(["t2m", "msl"], min_length=1, description="The fields they report.")
    pressures: list[Annotated[float, Field(gt=0, le=1100)]] = Field(
        [],
        max_length=200,
        description="Makes them soundings: they report `variables`, such as t and z, at each of these "
        "pressures in hPa, which need not be the source's levels.",
    )
    noise: dict[str, Annotated[float, Field(ge=0)]] = Field(
        {},
        description="Standard deviation of each variable's error, in its stored units. "
        "By default 1 K for t2m, 50 Pa for msl and sp, 1 m/s for u10 and v10, and 0.2 mm for tp; aloft, 0.5 K for t, "
        "50 m²/s² for z, 1.5 m/s for u and v, and 5% for r.",
    )
    bias: float = Field(0.0, ge=0, description="Spread of the stations' lasting biases, relative to `noise`.")
    missing: Share = Field(0.2, description="The share of reports that are lost.")
    gross: Share = Field(0.0, description="The share of values that are wrong by 10 to 30 times `noise`.")
    seed: int = Field(0, ge=0, description="Chooses the places, the errors and the gaps.")
