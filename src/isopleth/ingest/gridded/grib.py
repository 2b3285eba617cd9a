"""The reader of GRIB 1 and 2.

It goes message by message through ecCodes. A file may mix level types, steps and grids as it likes, since
no hypercube is built from it, and nothing is written beside it.
"""

import contextlib
import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import eccodes
import numpy as np

from isopleth.errors import IsoplethError
from isopleth.ingest.formats import AGAIN
from isopleth.ingest.gridded import limits
from isopleth.ingest.gridded.axes import projection_fits
from isopleth.ingest.gridded.file_variables import FileVariable, Mesh
from isopleth.ingest.gridded.producers import STEP_TYPES, grib_method

_PRESSURE = {"isobaricInhPa": 1.0, "isobaricInPa": 0.01}
_PLAIN_LEVELS = (
    "surface",
    "meanSea",
    "entireAtmosphere",
    "atmosphere",
    "atmosphereSingleLayer",
    "nominalTop",
)
_PRODUCTS = {
    "percentileValue": "percentile",
    "lowerLimit": "prob_from",
    "upperLimit": "prob_to",
    "constituentType": "species",
}
_UNDATED = -(2**62)
_CONVERTERS = {
    "sh": "it is in spherical harmonics. Convert it with `cdo sp2gp`, or download it on a latitude-longitude grid.",
    "unstructured_grid": "it is on ICON's own grid, or another that the file does not describe. Interpolate it "
    "with `cdo remapnn,GRID -setgrid,ICON_GRID_FILE`.",
}


def _get(message: int, key: str, kind: type | None = None, default: Any = None) -> Any:
    try:
        return eccodes.codes_get(message, key, kind)
    except eccodes.KeyValueNotFoundError:
        return default


def _messages(path: str, offset: int = 0) -> Generator[int, None, None]:
    """Each field from an offset on, including the later fields of a message, as NCEP stores v after u."""
    with Path(path).open("rb") as file:
        file.seek(offset)
        eccodes.codes_grib_multi_support_on()
        try:
            for message in iter(lambda: eccodes.codes_grib_new_from_file(file), None):
                try:
                    yield message
                finally:
                    eccodes.codes_release(message)
        finally:
            eccodes.codes_grib_multi_support_reset_file(file)
            eccodes.codes_grib_multi_support_off()


def _seconds(message: int, prefix: str) -> int:
    day = _get(message, f"{prefix}Date", int)
    time = _get(message, f"{prefix}Time", int)
    date = datetime.date(day // 10000, day // 100 % 100, day % 100)
    return (date - datetime.date(1970, 1, 1)).days * 86400 + time // 100 * 3600 + time % 100 * 60


def _interval(message: int) -> tuple[int, int, int]:
    """The forecast's start, and the start and end of what the field covers. A file of constants may have no date."""
    try:
        origin = _seconds(message, "data")
        end = _seconds(message, "validity")
    except ValueError:
        return _UNDATED, _UNDATED, _UNDATED
    if _get(message, "stepType", str) == "instant":
        return origin, end, end
    first = _get(message, "startStep", int)
    last = _get(message, "endStep", int)
    if not last:
        return origin, end, end
    return origin, origin + (end - origin) * first // last, end  # in any unit of steps


def _product(message: int) -> str:
    """The end of the name of a percentile, a probability, a species or a spread."""
    numbers = {word: _number(message, key) for key, word in _PRODUCTS.items()}
    product = "".join(f"_{word}{number:g}" for word, number in numbers.items() if number is not None)
    if _get(message, "derivedForecast", int, 0) > 1 or _get(message, "dataType", str) == "es":
        product += "_spread"
    return product


def _names(message: int, level_type: str, level: float) -> tuple[str, str]:
    """The short name, followed by the level and the product wherever the name alone would not tell it from another.

    It may also be asked for by the second name, which leaves out the bottom of a layer.
    """
    name = _get(message, "cfVarName", str, "unknown")
    extreme = re.fullmatch(r"(m[xn]2t)\d+", name)
    if extreme:  # one field, which ecCodes names by each message's range
        return extreme[1], name
    if name in ("unknown", "~"):
        keys = ("discipline", "parameterCategory", "parameterNumber", "table2Version", "indicatorOfParameter")
        numbers = [_get(message, key, int) for key in keys]
        name = "param" + "_".join(str(number) for number in numbers if number is not None)
    elif re.search(r"\d", name) and level_type != "hybrid":
        level_type = "surface"
    product = _product(message)
    on_any_level = name in ("t", "u", "v", "w", "r", "q", "gh")
    if level_type in _PRESSURE or (level_type in _PLAIN_LEVELS and not on_any_level):
        return name + product, ""
    if level_type == "heightAboveGround":
        return f"{name}_{level:g}m{product}", ""
    short = f"{name}_{level_type}"
    if level:
        short += f"_{level:g}"
    if level_type.endswith("Layer") and _number(message, "bottomLevel"):
        top = _number(message, "topLevel") or 0
        return f"{name}_{level_type}_{top:g}_{_number(message, 'bottomLevel'):g}{product}", short
    return short + product, ""


def _number(message: int, key: str) -> float | None:
    defined = eccodes.codes_is_defined(message, key) and not eccodes.codes_is_missing(message, key)
    value = _get(message, key, float) if defined else None
    return value if value is not None and abs(value) < 2**31 - 1 else None


def _as_rows(message: int, values: np.ndarray) -> np.ndarray:
    columns = _get(message, "Ni", int, 0)
    rows = _get(message, "Nj", int, 0)
    if columns * rows != values.size:
        return values[None]
    if _get(message, "jPointsAreConsecutive", int, 0):
        return values.reshape(columns, rows).T
    return values.reshape(rows, columns)


def _projection(message: int, grid_type: str) -> str:
    import pyproj

    if grid_type != "rotated_ll":
        return pyproj.CRS(_get(message, "projString", str)).to_wkt()
    mapping = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": -_get(message, "latitudeOfSouthernPoleInDegrees", float),
        "grid_north_pole_longitude": _get(message, "longitudeOfSouthernPoleInDegrees", float) - 180,
    }
    return pyproj.CRS.from_cf(mapping).to_wkt()


def _from_first_point(message: int, grid_type: str) -> Mesh:
    """ecCodes places these grids as if they were always scanned from the south-west."""
    import pyproj

    crs = _projection(message, grid_type)
    first = (_get(message, f"{axis}OfFirstGridPointInDegrees", float) for axis in ("longitude", "latitude"))
    x, y = pyproj.Proj(crs)(*first)
    dx = _get(message, "DxInMetres", float) * (-1 if _get(message, "iScansNegatively", int) else 1)
    dy = _get(message, "DyInMetres", float) * (1 if _get(message, "jScansPositively", int) else -1)
    return Mesh(
        "projected",
        y + dy * np.arange(_get(message, "Nj", int)),
        x + dx * np.arange(_get(message, "Ni", int)),
        crs,
    )


def _mesh(message: int) -> Mesh:
    grid_type = _get(message, "gridType", str)
    limits.check(
        "the number of points in a field", _get(message, "numberOfDataPoints", int, 0), limits.POINTS
    )
    if grid_type in _CONVERTERS:
        raise IsoplethError(_CONVERTERS[grid_type])
    if grid_type in ("lambert", "polar_stereographic"):
        return _from_first_point(message, grid_type)
    try:
        north, east = (
            _as_rows(message, eccodes.codes_get_array(message, k)) for k in ("latitudes", "longitudes")
        )
    except eccodes.CodesInternalError as error:
        raise IsoplethError(f"ecCodes cannot place the points of its {grid_type} grid ({error}).") from error
    if grid_type in ("regular_ll", "regular_gg"):
        return Mesh("geographic", north[:, 0].round(8), east[0].round(8))
    if len(north) == 1:
        return Mesh("scattered", north[0], east[0], label=grid_type)

    import pyproj

    with contextlib.suppress(pyproj.exceptions.ProjError, eccodes.CodesInternalError):
        crs = _projection(message, grid_type)
        forward = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
        x = forward.transform(east[0], north[0])[0]
        y = forward.transform(east[:, 0], north[:, 0])[1]
        mesh = Mesh("projected", np.linspace(y[0], y[-1], y.size), np.linspace(x[0], x[-1], x.size), crs)
        if projection_fits(mesh, north, east):
            return mesh
    return Mesh("curvilinear", north, east)


def _quantum(message: int) -> float:
    if not _get(message, "bitsPerValue", int, 0) or "ieee" in _get(message, "packingType", str, ""):
        return 0.0
    binary, decimal = (_get(message, f"{base}ScaleFactor", int, 0) for base in ("binary", "decimal"))
    return float(2.0**binary / 10.0**decimal)


class GribReader:
    def __init__(self, path: str) -> None:
        self.path = path

    def close(self) -> None:
        pass

    def scan(self) -> list[FileVariable]:
        meshes: dict[str, Mesh | str] = {}
        heads: dict[tuple, dict[str, Any]] = {}
        rows: dict[tuple, list[tuple[int, ...]]] = defaultdict(list)
        last = -1
        place = 0  # of a field within its message
        for message in _messages(self.path):
            offset = _get(message, "offset", int)
            place = place + 1 if offset == last else 0
            last = offset
            grid = _get(message, "md5GridSection", str)
            if grid not in meshes:
                try:
                    meshes[grid] = _mesh(message)
                except IsoplethError as error:
                    meshes[grid] = str(error)
            level_type = _get(message, "typeOfLevel", str)
            level = _get(message, "level", float, 0.0)
            step_type = _get(message, "stepType", str)
            member = _get(message, "number", int)
            name, shorter = _names(message, level_type, level)
            key = (name, step_type, level * _PRESSURE.get(level_type, 0), member, grid)
            if key not in heads:
                heads[key] = self._head(message, meshes[grid], shorter) | {
                    "levels": (round(key[2], 4),) if level_type in _PRESSURE else (),
                    "height": level if level_type == "heightAboveGround" else None,
                    "elsewhere": "_" in name,
                }
            heads[key]["quantum"] = max(heads[key].get("quantum", 0.0), _quantum(message))
            rows[key].append((offset, place, *_interval(message)))
        self._check_end(last)
        return self._variables(heads, rows)

    def _variables(
        self, heads: dict[tuple, dict[str, Any]], rows: dict[tuple, list[tuple[int, ...]]]
    ) -> list[FileVariable]:
        """From what the messages of each field share, and each message's offset, place, origin, start and end."""
        kinds = Counter(name for name, _ in {key[:2] for key in rows})
        variables = []
        for key, head in heads.items():
            name, step_type, _, member, _ = key
            table = np.array(rows[key], np.int64)
            if (table[:, 2] != _UNDATED).all():
                # ERA5's monthly means are stamped with the month's start, and have no range of steps.
                ranged = head["method"] != "point" and step_type in STEP_TYPES.keys() | {"avg"}
                head |= {
                    "origins": table[:, 2],
                    "bounds": table[:, 3:] if ranged else None,
                    "times": table[:, 4],
                }
            if step_type != "instant" and kinds[name] > 1:
                name = f"{name}_{step_type}"
            variables.append(FileVariable(self.path, name, member=member, positions=table[:, :2], **head))
        return variables

    def _check_end(self, last: int) -> None:
        """ecCodes passes over a message that is cut short. A few stray bytes after the last whole one are harmless."""
        with Path(self.path).open("rb") as file:
            file.seek(max(last, 0))
            message = eccodes.codes_grib_new_from_file(file) if last >= 0 else None
            if message is not None:
                file.seek(last + _get(message, "totalLength", int))
                eccodes.codes_release(message)
            rest = file.read(2**16)
        if message is None or re.search(rb"GRIB|GR?I?\Z", rest):
            raise IsoplethError(f"{self.path} is truncated: its last GRIB message has no end. {AGAIN}")

    @staticmethod
    def _head(message: int, mesh: Mesh | str, shorter: str) -> dict[str, Any]:
        method, units = grib_method(_get(message, "stepType", str), _get(message, "units", str, ""))
        return {
            "aliases": (_get(message, "shortName", str, ""), shorter),
            "standard_name": _get(message, "cfName", str, ""),
            "long_name": _get(message, "name", str, ""),
            "units": units,
            "method": method,
            "from_ecmwf": _get(message, "centre", str) == "ecmf",
            "grid_relative": bool(_get(message, "uvRelativeToGrid", int, 0)),
            "problem" if isinstance(mesh, str) else "mesh": mesh,
        }

    def read(
        self, variable: FileVariable, records: np.ndarray, levels: list[int], window: tuple[slice, slice]
    ) -> np.ndarray:
        assert variable.positions is not None
        fields = [
            self._field(offset, place)[window].copy()
            for offset, place in variable.positions[records].tolist()
        ]
        return np.stack(fields)[:, None]

    def _field(self, offset: int, place: int) -> np.ndarray:
        with contextlib.closing(_messages(self.path, offset)) as messages:
            for _ in range(place + 1):
                message = next(messages)
            eccodes.codes_set(message, "missingValue", 1e30)  # the default, 9999, is a possible value
            values = _as_rows(message, eccodes.codes_get_values(message))
            if _get(message, "alternativeRowScanning", int, 0):
                values[1::2] = values[1::2, ::-1]
        return np.where(values == 1e30, np.nan, values)
