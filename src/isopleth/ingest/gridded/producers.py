"""What is known of the producers of gridded files: their names for things, and what their files leave unsaid."""

import re
from typing import NamedTuple

from isopleth.config.intervals import Method, Stamp

# How NCL, NCAR's archive, THREDDS and wgrib2 name a GRIB field on pressure levels, as in JRA-55, CFSR and GFS:
# `HGT_GDS0_ISBL`, `HGT_P0_L100_GLL0`, `HGT_L100`, `Geopotential_height_isobaric`, `HGT_500mb`.
CONVERTED_NAME = r"(.+?)[_-](gds\d+_isbl.*|(p\d+_)?l100(_.*)?|isobaric.*|prl|pres-.*|\d+mb)"
GRIB_ABBREVIATIONS = {"tmp": "t", "ugrd": "u", "vgrd": "v", "spfh": "q", "rh": "r"}  # without underscores

# Names that producers use for other things too, and the words in a description that show it.
VAGUE = "t ta temp temperature air u v z hgt elevation ps pr rr precip precipitation rainfall tg tx tn"
OTHER_THINGS = {
    "t": r"skin|soil|sea.surface|\bsst|ocean|water|snow|\bice\b|potential|theta|virtual|bulb|bright|dew|apparent|radiat"
    r"|(?<!near.)surface.temp|ground.temp|cloud|sigma|tropopause|lake|road",
    "u": r"current|water|ocean|\bice\b|stress|drift|momentum",
    "z": r"depth|thickness|roughness|boundary|cloud|angle|sea.surface|water",
    "sp": r"sea.level",
    "tp": r"^(?!.*(total|\+|\band\b)).*(convective|large.scale|stratiform)(_|.*;)",  # CHIRPS's standard name is false
}
OTHER_THINGS |= {"v": OTHER_THINGS["u"], "orog": OTHER_THINGS["z"]}
DIFFERENCE_NAMES = r"spread|anom|_err|std|bias|_range|_prob"
DIFFERENCE_WORDS = r"anomal|standard.(deviation|error)|\bspread\b|probabilit|uncertaint"

# Fields that files repeat at every time. They become static if they really do not change.
_SUBGRID = ("sdor", "isor", "anor", "slor", "sdfor")
INVARIANT = ("orog", "lsm", "slt", "cvl", "cvh", "tvl", "tvh", "cl", "dl", *_SUBGRID)
PRECIPITATION = ("tp", "cp", "lsp", "sf", "acpcp", "ncpcp", "prc", "prsn")
ECMWF_TOTALS = ("e", "pev", "ro", "sro", "ssro", "smlt", "es", "ewss", "nsss")
RADIATION = ("ssrd", "strd", "ssr", "str", "tisr", "tsr", "ttr", "fdir", "sshf", "slhf")
# Names of what is a state, though it has the units of a total.
STATES = r"content|column|precipitable|equivalent|depth|moisture|snow.amount|tcw|swe"
RUNNING = r"since (the )?(start|begin|init|forecast|simulation|model)|cumulative|running total|^rainn?c\b"
ANGLES = {
    "sea_surface_wave_from_direction": r"wave.*dir|dir.*(wave|swell)",
    "wind_from_direction": r"wind.*dir|dir.*wind",
}
SINCE_START = r"_acc$|^integral_of_.*_wrt_time$"  # MET Norway's totals since the start of a forecast

# The signs of a field of class codes: its attributes, name, description or units.
CLASS_ATTRIBUTES = ("flag_values", "flag_masks", "flag_meanings")
CLASS_NAMES = (
    "slt tvl tvh ptype sotyp vgtyp lu_index ivgtyp isltyp soiltyp land_use landuse lccs_class koppen"
)
CLASS_WORDS = (
    r"\b(area|soil|land_cover)_type\b|land_cover_lccs|status_flag|\b(class|type|weather) codes?\b"
    r"|(land.?(use|cover)|soil|vegetation|precipitation|cloud|surface|climate) (type|class|categor)"
    r"|type of (high |low )?(soil|vegetation|precipitation|land)|dominant .*(categor|class|type)"
)
NOT_CLASS_WORDS = r"fraction|percent|probabilit|frequency"
CLASS_UNITS = r"(?i)code.table|^(categor|class|code)"
NO_UNITS = r"(?i)|1|~|-+|none|n/?a|unitless|dimensionless|no.units?|index|flags?|numeric|integer.*"

# What a name, or else a description, implies where no method is stated.
IMPLIED: dict[Method, tuple[str, str]] = {
    "maximum": (
        r"max(_2m|_10m)?$|^(tx|tmmx|mx2t\d*|fg10|10fg\d*)$",
        r"(daily|monthly|hourly) max|maximum .*temp|temp.* maximum",
    ),
    "minimum": (
        r"min(_2m)?$|^(tn|tmmn|mn2t\d*)$",
        r"(daily|monthly|hourly) min|minimum .*temp|temp.* minimum",
    ),
    "mean": (
        r"^(tmean|tavg|t2mmean)$",
        r"(daily|monthly|hourly) (mean|average)|mean (daily|monthly)|time.mean|^mean .*(rate|flux)",
    ),
}
STEP_TYPES: dict[str, Method] = {"instant": "point", "accum": "sum", "max": "maximum", "min": "minimum"}


def grib_method(step_type: str, units: str) -> tuple[Method | None, str]:
    """A GRIB step type as a CF method, and the units that go with it."""
    rate = re.search(r"^W m|s\*\*-1$", units)
    if step_type == "accum" and rate:  # the units are those of the parameter before it was accumulated
        units = re.sub("^W", "J", units) if rate[0] == "W m" else units[: rate.start()].strip()
    if step_type == "avgad" and not rate:  # ERA5's monthly means of daily totals
        units += " day**-1"
    return "mean" if step_type.startswith("avg") else STEP_TYPES.get(step_type), units


class GridProducer(NamedTuple):
    sign: str  # a pattern in the lines KEY=VALUE of the attributes of a file and of its time
    stamp: Stamp | None = None
    method: Method | None = None  # of the variables that state none
    calendar: str | None = None


PRODUCERS = {
    "E-OBS": GridProducer(r"^E-OBS_version=|^title=E-OBS", "start"),
    "CHIRPS": GridProducer(r"^title=CHIR[PT]S", "start"),
    "GPCC": GridProducer(r"^title=GPCC", "start"),
    "gridMET": GridProducer(r"^author=.*Abatzoglou", "start"),
    "Daymet": GridProducer(r"^source=Daymet", "middle"),
    "NOAA PSL": GridProducer(r"^avg_period=", "start"),  # NCEP/NCAR, CPC and the others that it serves
    "MERRA-2": GridProducer(r"^(Title|LongName)=MERRA.*tavg", "middle", "mean"),
    "IMERG": GridProducer(
        r"^(FileHeader|title|DOI)=.*IMERG|AlgorithmID=3IMERG", "start", calendar="standard"
    ),  # it says julian
    "WRF": GridProducer(r"^TITLE=.*OUTPUT FROM.*WRF", "end"),
}
# Files that open but are not read, by the same kind of sign, and the tool that converts each.
UNREAD = {
    r"^(uuidOfHGrid|number_of_grid_used|grid_file_uri)=": "It is on ICON's own grid: interpolate it with "
    "`cdo remapnn,GRID -setgrid,ICON_GRID_FILE`.",
    r"^(model_name=mpas|on_a_sphere=)": "It is on an MPAS mesh: interpolate it with `convert_mpas`.",
    r"^Conventions=(ODIM_H5|CF.?Radial)": "It is radar data in ODIM or CfRadial form: grid it with wradlib or Py-ART.",
}


def producer_of(attributes: str) -> GridProducer:
    return next(
        (p for p in PRODUCERS.values() if re.search(p.sign, attributes, re.MULTILINE)), GridProducer("")
    )
