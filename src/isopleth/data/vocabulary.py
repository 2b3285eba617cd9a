"""What each variable is, on grids and at stations alike: its names, units, limits and change with height.

`VARIABLES` has the variables with a short name of Isopleth's own. `QUANTITIES` covers any field by its CF standard
name. Lists of names are separated by spaces, and are in lower case.
"""

import functools
import re
from math import inf
from typing import Literal, NamedTuple

from isopleth.config.intervals import Method

Range = tuple[float, float]
UNBOUNDED: Range = (-inf, inf)


class Variable(NamedTuple):
    units: str
    long_name: str
    standard_name: str | None = None
    method: Method | None = None  # where the name implies one
    aliases: str = ""  # producers' names that are stored under the short name
    on_request: str = ""  # names that a grid keeps unless `variables` asks for the short one; best first
    headings: str = ""  # further names, which mean this only at the head of a table's column
    possible: Range | None = None  # on a grid, where that is narrower than the quantity's
    reported: Range = UNBOUNDED  # what one report can hold, well beyond the world's records
    unsaid_units: tuple[str, ...] = ()  # other units that tables often use without saying so
    aloft: str | None = None  # the variable that is the same quantity on pressure levels

    @property
    def spellings(self) -> list[str]:
        """All its other names."""
        return f"{self.aliases} {self.on_request} {self.headings}".split()


_TEMPERATURE_UNITS = ("degC", "degF", "K", "0.1 degC")
_PRESSURE_UNITS = ("hPa", "kPa", "Pa", "0.1 hPa", "inHg")
_SPEED_UNITS = ("knot", "km/h", "0.1 m/s")

_AirTemperature = functools.partial(
    Variable,
    "K",
    standard_name="air_temperature",
    possible=(160, 350),
    reported=(170, 345),
    unsaid_units=_TEMPERATURE_UNITS,
)
_Wind = functools.partial(Variable, "m s-1", unsaid_units=_SPEED_UNITS)

# A store's channels are in this order unless the user gives one.
VARIABLES = {
    "z": Variable(
        "m2 s-2",
        "Geopotential",
        "geopotential",
        aliases="geopotential geopotential_height gh zg hgt",
        reported=(-10_000, 600_000),
    ),
    "t": _AirTemperature(
        "Temperature", aliases="temperature air_temperature ta air temp", possible=None, reported=(150, 345)
    ),
    "u": _Wind(
        "Eastward wind",
        "eastward_wind",
        aliases="u_component_of_wind eastward_wind x_wind grid_eastward_wind ua uwnd",
        reported=(-200, 200),
    ),
    "v": _Wind(
        "Northward wind",
        "northward_wind",
        aliases="v_component_of_wind northward_wind y_wind grid_northward_wind va vwnd",
        reported=(-200, 200),
    ),
    "r": Variable(
        "%",
        "Relative humidity",
        "relative_humidity",
        aliases="relative_humidity hur rhum rh",
        headings="relh",
        reported=(0, 110),
    ),
    "q": Variable(
        "kg kg-1",
        "Specific humidity",
        "specific_humidity",
        aliases="specific_humidity hus shum",
        reported=(0, 0.06),
        unsaid_units=("g/kg",),
    ),
    "t2m": _AirTemperature(
        "2 m temperature",
        aliases="2m_temperature 2t var_2t tas t2 t_2m tmp2m",
        on_request="tg tmean tavg t2mmean air_temperature_2m tmp_2maboveground",
        headings="t temp temperature air_temperature air_temp temperature_2m mean_temp mean_temperature "
        "temperature_2m_mean",
        aloft="t",
    ),
    "d2m": Variable(
        "K",
        "2 m dew point",
        "dew_point_temperature",
        aliases="2m_dewpoint_temperature 2d var_2d tdps dew_point_temperature",
        on_request="t2mdew td_2m dpt_2maboveground",
        headings="td dew_point dwpt dew_point_temp dew_point_2m",
        reported=(160, 320),
        unsaid_units=_TEMPERATURE_UNITS,
        aloft="td",
    ),
    "u10": _Wind(
        "10 m eastward wind",
        "eastward_wind",
        aliases="10m_u_component_of_wind 10u var_10u uas u10m u_10m",
        on_request="x_wind_10m ugrd_10maboveground",
        headings="eastward_wind",  # not `u`, which is the humidity in SYNOP
        reported=(-120, 120),
        aloft="u",
    ),
    "v10": _Wind(
        "10 m northward wind",
        "northward_wind",
        aliases="10m_v_component_of_wind 10v var_10v vas v10m v_10m",
        on_request="y_wind_10m vgrd_10maboveground",
        headings="northward_wind",
        reported=(-120, 120),
        aloft="v",
    ),
    "si10": _Wind(
        "10 m wind speed",
        "wind_speed",
        aliases="10m_wind_speed 10si sfcwind",
        on_request="sp_10m wind_speed_10m wind_10maboveground",
        headings="ff wind_speed wind_spd wspd",
        reported=(0, 120),
        aloft="ws",
    ),
    "msl": Variable(
        "Pa",
        "Mean sea level pressure",
        "air_pressure_at_mean_sea_level",
        aliases="mean_sea_level_pressure air_pressure_at_mean_sea_level air_pressure_at_sea_level psl prmsl "
        "mslp slp",
        on_request="pmsl mslma mslet prmsl_meansealevel",
        headings="pmer sea_level_pressure pressure_msl",
        reported=(85_000, 110_000),
        unsaid_units=_PRESSURE_UNITS,
    ),
    "sp": Variable(
        "Pa",
        "Surface pressure",
        "surface_air_pressure",
        aliases="surface_pressure surface_air_pressure ps psfc",
        headings="station_pressure stn_press",  # not `pressure`, which may be reduced to sea level
        reported=(30_000, 112_000),
        unsaid_units=_PRESSURE_UNITS,
    ),
    "tp": Variable(
        "mm",
        "Precipitation",
        "lwe_thickness_of_precipitation_amount",
        method="sum",
        aliases="total_precipitation total_precipitation_6hr precipitation precipitation_amount "
        "precipitation_flux lwe_thickness_of_precipitation_amount lwe_precipitation_rate pr precip prcp apcp "
        "tot_prec rr rainfall",
        on_request="prate_avg prate tprate avg_tprate mtpr prectotcorr prectot precipitationcal apcp_surface "
        "ppt pre rain",
        headings="rain_rate rainfall_rate precipitation_sum precipitation_rate rainfall_amount "
        "thickness_of_rainfall_amount",
        possible=(-0.1, 50_000),
        reported=(0, 2_000),
    ),
    "orog": Variable(
        "m",
        "Terrain height",
        "surface_altitude",
        aliases="surface_altitude geopotential_at_surface surface_geopotential orography elevation hsurf",
        on_request="hgt_m hgt_surface altitude dem topo elev band_1",
    ),
    "lsm": Variable(
        "1",
        "Land fraction",
        "land_area_fraction",
        aliases="land_sea_mask land_binary_mask land_area_fraction sftlf landmask",
    ),
    "r2": Variable(
        "%",
        "2 m relative humidity",
        "relative_humidity",
        aliases="2r",
        on_request="hurs hu rh2 rh2m relhum_2m relative_humidity_2m rh_2maboveground",
        headings="rh relhum relative_humidity",
        reported=(0, 110),
        aloft="r",
    ),
    "wdir10": Variable(
        "degree",
        "10 m wind direction",
        "wind_from_direction",
        aliases="10wdir",
        on_request="dd_10m wind_direction_10m wdir_10maboveground",
        headings="dd wind_direction wind_dir wdir drct wind_from_direction",
        reported=(0, 360),
        aloft="wdir",
    ),
    "tasmax": _AirTemperature(
        "Maximum 2 m temperature",
        method="maximum",
        on_request="tx tmax tmmx t2mmax tmax_2m mx2t mx2t3 mx2t6",
        headings="max_temp temp_max max_temperature maximum_temperature temperature_2m_max",
    ),
    "tasmin": _AirTemperature(
        "Minimum 2 m temperature",
        method="minimum",
        on_request="tn tmin tmmn t2mmin tmin_2m mn2t mn2t3 mn2t6",
        headings="min_temp temp_min min_temperature minimum_temperature temperature_2m_min",
    ),
    "ptend": Variable(
        "Pa", "Change of pressure over 3 h", headings="pressure_tendency", reported=(-6_000, 6_000)
    ),
}
UPPER_AIR = ("z", "t", "u", "v", "r", "q")

# What reports aloft may give in place of a variable of `UPPER_AIR`, which is then derived. They are not stored.
INGREDIENTS = {
    "td": Variable(
        "K", "Dew point", "dew_point_temperature", reported=(120, 320), unsaid_units=_TEMPERATURE_UNITS
    ),
    "ws": _Wind("Wind speed", "wind_speed", reported=(0, 200)),
    "wdir": Variable("degree", "Wind direction", "wind_from_direction", reported=(0, 360)),
    "mixing_ratio": Variable(
        "kg kg-1",
        "Mixing ratio",
        "humidity_mixing_ratio",
        headings="humidity_mixing_ratio mixr",
        reported=(0, 0.06),
        unsaid_units=("g/kg",),
    ),
}


class Quantity(NamedTuple):
    units: str = ""  # of the ranges; empty where they hold in any units
    range: Range = UNBOUNDED  # what physics allows, to which predictions keep
    possible: Range = UNBOUNDED  # wider than anything in sound files; ingest refuses what lies beyond
    kind: Literal["scalar", "angle", "east", "north"] = "scalar"
    lapse_rate: float = 0.0  # K lost, near the ground, with each metre that the ground is higher


_POSITIVE = (0, inf)
_NEVER_NEGATIVE = Quantity(range=_POSITIVE)
_STANDARD_LAPSE_RATE = 0.0065

# By CF standard name, as a pattern. The first that fits holds.
QUANTITIES = {
    "air_temperature": Quantity("K", _POSITIVE, (120, 380), lapse_rate=_STANDARD_LAPSE_RATE),
    "dew_point_temperature": Quantity("K", _POSITIVE, (120, 330), lapse_rate=0.002),
    "wet_bulb_temperature": Quantity("K", _POSITIVE, lapse_rate=0.004),  # between the last two
    "(surface|apparent_air)_temperature": Quantity("K", _POSITIVE, lapse_rate=_STANDARD_LAPSE_RATE),
    "air_pressure_at_(mean_)?sea_level": Quantity("Pa", _POSITIVE, (70_000, 120_000)),
    "surface_air_pressure": Quantity("Pa", _POSITIVE, (20_000, 120_000)),
    "relative_humidity": Quantity("%", (0, 100), (-50, 300)),
    "specific_humidity|humidity_mixing_ratio": Quantity("kg kg-1", (0, 1), (-0.01, 0.1)),
    "surface_altitude": Quantity("m", possible=(-11_100, 9_000)),
    "eastward_wind": Quantity("m s-1", possible=(-300, 300), kind="east"),
    "northward_wind": Quantity("m s-1", possible=(-300, 300), kind="north"),
    "wind_speed(_of_gust)?": Quantity("m s-1", _POSITIVE, (-300, 300)),
    "tendency_of_.*|.*_anomaly|change_over_time_.*|difference_.*": Quantity(),
    ".*eastward_.*": Quantity(kind="east"),
    ".*northward_.*": Quantity(kind="north"),
    ".*_(from|to)_direction.*|direction_of_.*_velocity": Quantity("degree", (0, 360), (-360, 720), "angle"),
    "land_(area_fraction|binary_mask)": Quantity("1", (0, 1), (-0.01, 1.01)),
    ".*area_fraction.*": Quantity("1", (0, 1), (-0.1, 1.1)),
    ".*(binary_mask|albedo)|volume_fraction_of_.*": Quantity("1", (0, 1)),
    ".*(precipitation|rainfall|snowfall)_(amount|flux|rate)|.*runoff_(amount|flux)": _NEVER_NEGATIVE,
    ".*surface_snow_(amount|thickness)|sea_ice_thickness": _NEVER_NEGATIVE,
    ".*_content_of_.*|.*moisture_content.*": _NEVER_NEGATIVE,
    ".*(downwelling|upwelling|incoming|outgoing)_(short|long)wave_flux.*": _NEVER_NEGATIVE,
    "(mass|mole|number)_(concentration|fraction)_of_.*|.*mixing_ratio|.*optical_thickness.*": _NEVER_NEGATIVE,
    ".*_speed|.*wave_(significant_height|.*period.*)|visibility_in_air|duration_of_sunshine": _NEVER_NEGATIVE,
    "atmosphere_(boundary_layer_thickness|convective_available_potential_energy)": _NEVER_NEGATIVE,
    "water_volume_transport_in_river_channel|.*salinity|water_vapor_partial_pressure.*": _NEVER_NEGATIVE,
}

# What producers' short names stand for, where their files give no standard name. Such fields keep their names.
_SHORT_NAMES = {
    "air_temperature": " ".join(VARIABLES[name].on_request for name in ("t2m", "tasmax", "tasmin")),
    "dew_point_temperature": VARIABLES["d2m"].on_request,
    "surface_temperature": "skt tskin",
    "relative_humidity": VARIABLES["r2"].on_request + " hursmax hursmin hur rh rhum relhum relative_humidity",
    "specific_humidity": "huss sh2 qv2m qv_2m spfh shum",
    "wind_speed": "ws wspd si100 sfcwindmax windspeed wind_speed",
    "wind_speed_of_gust": "gust fg10 i10fg 10fg vmax_10m wsgsmax wind_gust",
    "eastward_wind": "u100 u200 u10n u2m u50m ua100m",
    "northward_wind": "v100 v200 v10n v2m v50m va100m",
    "wind_from_direction": "wdir wdir100 winddir wind_dir wind_direction dd_10m dwi",
    "sea_surface_wave_from_direction": "mwd mdww mdts dirpw wvdir swdir",
    "sea_surface_wave_significant_height": "swh shww shts htsgw",
    "cloud_area_fraction": "tcc lcc mcc hcc clt clct tcdc cldtot cldfra cloud_cover total_cloud_cover",
    "sea_ice_area_fraction": "siconc icec seaice",
    "surface_snow_area_fraction": "snowc snc",
    "surface_albedo": "fal albedo asn",
    "surface_snow_amount": "sd sdwe swe snw weasd",
    "surface_snow_thickness": "sde snd snowh snod snow_depth",
    "precipitation_flux": "prate tprate mtpr avg_tprate prectot prectotcorr",
    "surface_downwelling_shortwave_flux_in_air": "ssrd fdir rsds swdown dswrf sdswrf swgdn srad msdwswrf",
    "surface_downwelling_longwave_flux_in_air": "strd rlds glw dlwrf sdlwrf msdwlwrf",
    "toa_incoming_shortwave_flux": "tisr rsdt",
    "atmosphere_mass_content_of_water_vapor": "tcwv tcw pwat prw tqv",
    "volume_fraction_of_condensed_water_in_soil": "swvl1 swvl2 swvl3 swvl4 soilw smois",
    "mass_concentration_of_pm2p5_ambient_aerosol_particles_in_air": "pm2p5 pm25",
    "mass_concentration_of_pm10_ambient_aerosol_particles_in_air": "pm10",
    "atmosphere_boundary_layer_thickness": "blh pblh hpbl zmla",
    "atmosphere_convective_available_potential_energy": "cape",
    "visibility_in_air": "vis visibility",
    "duration_of_sunshine": "sund",
    "water_volume_transport_in_river_channel": "dis06 dis24 discharge",
}
STANDARD_NAMES = {name: standard for standard, names in _SHORT_NAMES.items() for name in names.split()}

# The short name that each of these spellings stands for on a grid.
ALIASES = {
    spelling: name
    for name, variable in VARIABLES.items()
    if variable.standard_name
    for spelling in (name, *variable.aliases.split())
}


@functools.cache
def quantity(standard_name: str | None) -> Quantity:
    """The quantity of a CF standard name. One with a modifier, such as `standard_error`, is not that quantity."""
    if not standard_name or " " in standard_name:
        return Quantity()
    for pattern, known in QUANTITIES.items():
        if re.fullmatch(pattern, standard_name):
            return known
    return Quantity()
