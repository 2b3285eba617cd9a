"""Files as particular producers lay them out."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from made import assert_same, load, rain, weather, write_grib

from isopleth.errors import IsoplethError

LAMBERT = pyproj.Proj("+proj=lcc +lat_1=30 +lat_2=60 +lat_0=45 +lon_0=-98 +R=6370000")
Y, X = 2e4 * np.arange(3), 1.5e6 + 2e4 * np.arange(4)
LONGITUDE, LATITUDE = LAMBERT(*np.meshgrid(X, Y), inverse=True)
TURN = np.radians(LAMBERT.get_factors(LONGITUDE, LATITUDE).meridian_convergence)
VALUES = weather().t2m.values


def along_grid(east, north):
    return east * np.cos(TURN) - north * np.sin(TURN), east * np.sin(TURN) + north * np.cos(TURN)


def wrfout(rows=slice(None), **fields):
    times, plane = pd.date_range("2021-07-01", periods=4, freq="h"), ("south_north", "west_east")
    fields |= {"XLAT": (LATITUDE, "degree_north", ""), "XLONG": (LONGITUDE, "degree_east", "")}
    dataset = xr.Dataset({"Times": ("Time", times.strftime("%Y-%m-%d_%H:%M:%S").values.astype("S19"))})
    for name, (values, units, about, *dims) in fields.items():
        values = np.broadcast_to(values, (4, *np.shape(values)[-len(dims or plane) :]))
        dataset[name] = ("Time", *(dims or plane)), values, {"units": units, "description": about}
    dataset.attrs = {
        "TITLE": " OUTPUT FROM WRF V4",
        "SIMULATION_START_DATE": "2021-07-01_00:00:00",
        "BUCKET_MM": 2.0,
    }
    dataset.attrs |= {"MAP_PROJ": 1, "TRUELAT1": 30, "TRUELAT2": 60, "STAND_LON": -98, "MOAD_CEN_LAT": 45}
    return dataset.assign_attrs(DX=2e4, DY=2e4, CEN_LAT=0, CEN_LON=0).isel(Time=rows)


def test_wrf_rain_is_both_kinds_with_their_buckets_differenced(tmp_path):
    fell = rain(periods=3).tp.values
    emptied, left = np.divmod(np.concatenate([0 * fell[:1], fell.cumsum(0)]), 2)
    fields = {"RAINNC": (left, "mm", "ACCUMULATED GRID SCALE"), "I_RAINNC": (emptied, "", "BUCKET")}
    fields |= {
        "RAINC": (np.arange(4.0)[:, None, None] + 0 * left, "mm", "ACCUMULATED"),
        "T2": (VALUES, "K", "TEMP"),
    }
    found = load(tmp_path, *(wrfout([k], **fields) for k in range(4)))
    np.testing.assert_allclose(found.tp, fell + 1, atol=1e-5)
    np.testing.assert_array_equal(found.t2m, VALUES[1:])
    np.testing.assert_allclose(found.latitude, LATITUDE, atol=1e-5)
    assert "crs" in found.coords


def test_wrf_winds_are_destaggered_and_rotated_and_its_t_is_no_temperature(tmp_path):
    u, v = (np.full(shape, speed) for shape, speed in (((2, 3, 5), 7.0), ((2, 4, 4), 3.0)))
    u[..., ::2] += 2
    fields = {
        "U": (u, "m s-1", "x-wind component", "bottom_top", "south_north", "west_east_stag"),
        "V": (v, "m s-1", "y-wind component", "bottom_top", "south_north_stag", "west_east"),
        "T": (
            np.ones((2, 3, 4)),
            "K",
            "perturbation potential temperature",
            "bottom_top",
            "south_north",
            "west_east",
        ),
    }
    found = load(tmp_path, wrfout(**fields), select={"bottom_top": 0})
    assert set(found) == {"u", "v", "T"}
    np.testing.assert_allclose(
        along_grid(found.u[0], found.v[0]), np.broadcast_to([[[8]], [[3]]], (2, 3, 4)), atol=1e-3
    )
    with pytest.raises(IsoplethError, match=r"is not t.*potential"):
        load(tmp_path, wrfout(**fields), select={"bottom_top": 0}, variables="t")


def projected_winds(names=("x_wind", "y_wind"), **axes):
    frame = weather(**axes).t2m.rename(latitude="y", longitude="x").assign_coords(y=Y, x=X) * 0
    pair = zip(("u", "v") if axes else ("u10", "v10"), along_grid(frame + 5, frame - 2), names, strict=True)
    dataset = xr.Dataset(
        {name: wind.assign_attrs(units="m s-1", standard_name=standard) for name, wind, standard in pair}
    )
    return dataset.assign(crs=((), 0, LAMBERT.crs.to_cf()))


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (lambda d: [d], {}),
        (lambda d: [d.drop_vars("u"), d.drop_vars("v")], {}),
        (lambda d: [d], {"regrid": 0.1}),
        (lambda d: [d], {"every": "1D", "aggregate": "mean"}),
        (lambda d: [d.isel(y=[2, 1, 0])], {}),
        (
            lambda d: [
                d.drop_vars("crs")
                .assign(lat=(("y", "x"), LATITUDE), lon=(("y", "x"), LONGITUDE))
                .isel(y=[2, 1, 0])
            ],
            {},
        ),
    ],
)
def test_winds_along_a_grid_are_turned_east_and_north(tmp_path, change, settings):
    found = load(tmp_path, *change(projected_winds(level=[500, 850])), **settings)
    assert float(abs(found.u - 5).max()) < 0.02 > float(abs(found.v + 2).max())
    assert found.v.standard_name == "northward_wind"


def test_winds_that_cannot_be_turned_or_need_not_be(tmp_path):
    with pytest.raises(IsoplethError, match="without the other component"):
        load(tmp_path, projected_winds(), variables="u10")
    with pytest.raises(IsoplethError, match="winds=grid"):
        load(tmp_path, projected_winds(("", "")))
    np.testing.assert_allclose(load(tmp_path, projected_winds(("", "")), winds="grid").u10, 5, atol=1e-3)
    true = projected_winds(("eastward_wind", "northward_wind"))
    np.testing.assert_allclose(load(tmp_path, true, variables="u10").u10, true.u10, rtol=1e-6)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_a_lambert_grib_from_any_corner(tmp_path, rows, columns):
    import eccodes

    order = np.s_[::rows, ::columns]
    keys = {
        "gridDefinitionTemplateNumber": 30,
        "shapeOfTheEarth": 1,
        "scaleFactorOfRadiusOfSphericalEarth": 0,
    }
    keys |= {
        "scaledValueOfRadiusOfSphericalEarth": 6370000,
        "Nx": 4,
        "Ny": 3,
        "DxInMetres": 2e4,
        "DyInMetres": 2e4,
    }
    keys |= {"Latin1InDegrees": 30, "Latin2InDegrees": 60, "LaDInDegrees": 30, "LoVInDegrees": 262}
    keys |= {"jScansPositively": int(rows > 0), "iScansNegatively": int(columns < 0), "uvRelativeToGrid": 1}
    keys |= {"latitudeOfFirstGridPointInDegrees": LATITUDE[order][0, 0], "bitsPerValue": 24}
    keys |= {"longitudeOfFirstGridPointInDegrees": LONGITUDE[order][0, 0] % 360}
    u, v = along_grid(VALUES[0] - 270, 0)
    fields = {"10u": u, "10v": v, "10wdir": np.degrees(np.arctan2(-u, -v)) % 360}
    with (tmp_path / "a.grib").open("wb") as file:
        for name, values in fields.items():
            message = eccodes.codes_grib_new_from_samples("GRIB2")
            eccodes.codes_set_key_vals(message, keys | {"shortName": name})
            eccodes.codes_set_values(message, values[order].ravel())
            eccodes.codes_write(message, file)
    found = load(tmp_path, tmp_path / "a.grib")
    np.testing.assert_allclose([found.latitude, found.longitude], [LATITUDE, LONGITUDE], atol=1e-4)
    np.testing.assert_allclose([found.u10[0], found.v10[0]], [VALUES[0] - 270, 0 * u], atol=2e-3)
    np.testing.assert_allclose(found.wdir10, 270, atol=0.01)


def test_grib_oddities(tmp_path):
    def layer(bottom):
        keys = {"shortName": "soilw", "typeOfFirstFixedSurface": 106, "typeOfSecondFixedSurface": 106}
        keys |= {"scaleFactorOfFirstFixedSurface": 2, "scaledValueOfFirstFixedSurface": 0}
        return (
            {"centre": 7}
            | keys
            | {"scaleFactorOfSecondFixedSurface": 2, "scaledValueOfSecondFixedSurface": bottom}
        )

    chance = {"productDefinitionTemplateNumber": 5, "shortName": "2t", "probabilityType": 1}
    chance |= {"scaleFactorOfUpperLimit": 0, "scaledValueOfUpperLimit": 273}
    messages = [
        (layer(10), VALUES[0] / 1000),
        (layer(100), VALUES[1] / 1000),
        ({"shortName": "2t"}, VALUES[2]),
    ]
    messages += [
        ({"shortName": "orog", "year": 0, "month": 0, "day": 0}, VALUES[3]),
        (chance, VALUES[0] / 10),
    ]
    file = write_grib(tmp_path / "a.grib", messages)
    file.write_bytes(b"TTAA00 KWBC 010000\r\r\n" + file.read_bytes() + b"\x1a")
    found = load(tmp_path, file)
    np.testing.assert_allclose(found["soilw_depthBelowLandLayer_0_1"][0], VALUES[1] / 1000, atol=1e-6)
    np.testing.assert_allclose([found.t2m[0], found.orog], VALUES[2:], atol=1e-4)
    assert len(found) == 5


@pytest.mark.parametrize(
    ("name", "attrs", "stored", "method"),
    [
        ("temp", {"standard_name": "surface_temperature"}, "temp", None),
        ("t", {"long_name": "Potential temperature"}, "t_other", None),
        ("temp", {"long_name": "Near-surface temperature"}, "t2m", None),
        ("air", {"long_name": "Air temperature at sigma level 995"}, "air", None),
        ("air_temperature", {"description": "Daily Minimum Temperature"}, "tasmin", "time: minimum"),
        ("tas", {"cell_methods": "area: mean time: maximum"}, "tasmax", "time: maximum"),
        ("tas", {"cell_methods": "time: maximum within days time: mean over days"}, "tasmax", "time: mean"),
        ("tas", {"long_name": "Temperature anomaly"}, "tas", None),
        ("pr", {}, "pr", None),
    ],
)
def test_a_name_is_held_against_its_description(tmp_path, name, attrs, stored, method):
    dataset = weather(name=name, freq="1D")
    dataset[name].attrs |= attrs
    found = load(tmp_path, dataset)
    assert (list(found), found[stored].attrs.get("cell_methods")) == ([stored], method)


@pytest.mark.parametrize(
    ("attrs", "stored"),
    [
        (
            {"standard_name": "convective precipitation rate", "long_name": "Precipitation with Stations"},
            "tp",
        ),
        ({"long_name": "Convective and large-scale precipitation"}, "tp"),
        ({"long_name": "Convective precipitation"}, "precip"),
        ({"standard_name": "convective_precipitation_flux"}, "precip"),
    ],
)
def test_a_part_of_the_rain_is_not_all_of_it(tmp_path, attrs, stored):
    dataset = rain(periods=4, freq="1D", units="mm/day").rename(tp="precip")
    dataset.precip.attrs |= attrs
    assert list(load(tmp_path, dataset)) == [stored]


def test_a_producers_name_serves_on_request(tmp_path):
    dataset = weather(name="tx", units="Celsius", mean=20, freq="1D")
    assert list(load(tmp_path, dataset)) == ["tx"]
    assert_same(load(tmp_path, dataset, variables="tasmax").tasmax, dataset.tx + 273.15, 1e-4)
    with pytest.raises(IsoplethError, match="no variable 't2m'"):
        load(tmp_path, dataset, variables="t2m")


def test_cordex_has_a_variable_a_level(tmp_path):
    levels = [
        weather(name=f"ta{hpa}").assign_coords(plev=((), 100.0 * hpa, {"units": "Pa"})) for hpa in (500, 850)
    ]
    assert load(tmp_path, *levels).t.level.values.tolist() == [500, 850]


@pytest.mark.parametrize(
    ("code", "attrs"),
    [
        (-32767, {}),
        (6001, {"valid_range": np.int16([-6000, 6000])}),
        (-6001, {"valid_min": np.int16(-6000), "_FillValue": np.int16(-32768)}),
        (6001, {"valid_range": np.float32([220, 340])}),
    ],
)
def test_values_declared_missing(tmp_path, code, attrs):
    counts = np.round(100 * (VALUES - 280)).astype("i2")
    counts[0, 0, :3] = code, 6000, -6000
    dataset = weather().copy(data={"t2m": counts})
    dataset.t2m.attrs |= attrs | {"scale_factor": np.float32(0.01), "add_offset": np.float32(280)}
    expected = np.where(counts == code, np.nan, 280 + counts / 100)
    np.testing.assert_allclose(load(tmp_path, dataset).t2m, expected, atol=1e-4)


def test_imerg_keeps_its_fields_in_groups_and_misnames_its_calendar(tmp_path):
    dataset = (
        rain("2020-01-01", 3, "30min", "mm/hr").rename(tp="precipitation").transpose("time", "longitude", ...)
    )
    seconds = 1261872000 + 1800 * np.arange(3)
    dataset["time"] = "time", seconds, {"units": "seconds since 1980-01-06", "calendar": "julian"}
    dataset["time_bnds"] = ("time", "nv"), np.c_[seconds, seconds + 1799]
    xr.Dataset(attrs={"FileHeader": "DOI=x;\nAlgorithmID=3IMERGHH;"}).to_netcdf(
        file := tmp_path / "3B.HDF5", engine="netcdf4"
    )
    dataset.to_netcdf(file, "a", group="Grid", engine="netcdf4")
    dataset.drop_vars(["time_bnds", *dataset.coords]).to_netcdf(
        file, "a", group="Grid/Intermediate", engine="netcdf4"
    )
    found = load(tmp_path, file, variables="tp")
    assert_same(found.tp, rain("2020-01-01", 3, "30min").tp.assign_coords(time=found.time) / 2, 1e-6)
    assert found.time[0] == np.datetime64("2020-01-01T00:30")


def test_a_date_in_the_attributes_alone(tmp_path):
    days = weather(freq="1D")
    files = [
        days.sel(time=day, drop=True).assign_attrs(
            time_coverage_start=f"{day:%Y%m%dT000000Z}", time_coverage_end=f"{day:%Y%m%dT235959Z}"
        )
        for day in days.indexes["time"]
    ]
    soil = (
        files[0]
        .rename(t2m="clay")
        .assign_attrs(time_coverage_start="1990-01-01", time_coverage_end="2010-01-01")
    )
    found = load(tmp_path, *files, soil)
    assert_same(found.t2m, days.t2m)
    assert (found.t2m.cell_methods, found.clay.ndim) == ("time: mean", 2)


@pytest.mark.parametrize(
    ("crs", "x", "y"),
    [
        ("+proj=utm +zone=32 +ellps=intl +towgs84=-87,-98,-121", 45e4, 52e5),
        ("EPSG:27572", 6e5, 24e5),  # from Paris, in grads
        ("EPSG:7405", 4e5, 3e5),  # with a vertical datum
        ("EPSG:4326", 5, 45),
    ],
)
def test_geotiff_terrain(tmp_path, crs, x, y):
    rasterio = pytest.importorskip("rasterio")
    pytest.importorskip("rioxarray")
    size, heights = 1e3 if x > 360 else 0.01, VALUES[0].astype("i2")
    heights[0, 0] = -32768
    profile = {"width": 4, "height": 3, "count": 1, "dtype": "int16", "nodata": -32768, "crs": crs}
    with rasterio.open(
        tmp_path / "dem.tif", "w", transform=rasterio.Affine(size, 0, x, 0, -size, y), **profile
    ) as file:
        file.write(heights, 1)
    found = load(tmp_path, tmp_path / "dem.tif").orog
    np.testing.assert_array_equal(found, np.where(heights < 0, np.nan, heights)[::-1])
    corner = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(x + size / 2, y - size / 2)
    np.testing.assert_allclose([found[-1, 0].longitude, found[-1, 0].latitude], corner, atol=2e-3)
