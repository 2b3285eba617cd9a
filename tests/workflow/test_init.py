import numpy as np
import pandas as pd
import pytest
import xarray as xr
from studies import build

from isopleth import IsoplethError
from isopleth.cli.init import init
from isopleth.config.load import load_config
from isopleth.config.splits import Splits
from isopleth.data.calendar import DAY, HOUR, Calendar
from isopleth.data.proposed_splits import propose_splits
from isopleth.files import read_json, sha256
from isopleth.workflow import SHIPPED

pytestmark = pytest.mark.slow

EXAMPLES = ["europe-assimilation", "europe-downscaling", "uk-downscaling"]


def fields(times, **attrs):
    rng, axes = (
        np.random.default_rng(0),
        {"time": times, "latitude": 40 + np.arange(12.0), "longitude": np.arange(16.0)},
    )
    noise = rng.normal(size=(len(times), 12, 16)).cumsum(1).cumsum(2) / 4
    return xr.Dataset({"t2m": (list(axes), 280 + noise, {"units": "K"} | attrs)}, axes)


def blocks(fine):
    return fine.coarsen(latitude=2, longitude=2).mean(keep_attrs=True)


def runs(folder):
    config = load_config(folder / "config.yaml", {"results_dir": folder / "results"})
    (name,) = config.models
    build(
        config.changed({"models": {name: {"train": {"steps": 2}, "compute": {"threads": 1}}}}), "evaluate", 1
    )
    return read_json(config.layout.metrics)


@pytest.mark.parametrize(
    ("calendar", "first", "count", "step", "expected"),
    [
        ("standard", "2020", 1827, DAY, ["2020", "2022", "2023", "2023", "2024", "2024"]),
        ("standard", "2020", 1096, DAY, ["2020", "2020", "2021", "2021", "2022", "2022"]),
        ("360_day", "2020", 720, DAY, ["2020-01", "2021-04", "2021-05", "2021-07", "2021-08", "2021-12"]),
        ("standard", "2019-03", 744, HOUR, [f"2019-03-{day:02}" for day in (1, 19, 21, 24, 26, 31)]),
        ("standard", "2019-03", 20, HOUR, [f"2019-03-01 {hour:02}:00" for hour in (0, 12, 13, 15, 16, 19)]),
    ],
)
def test_splits_fit_the_record(calendar, first, count, step, expected):
    calendar = Calendar(calendar)
    splits = propose_splits(calendar, calendar.span(first)[0] + step * np.arange(count))
    assert [date for split in splits.values() for date in split.values()] == expected
    Splits(**splits)


def test_files_to_downscale_give_a_config_that_runs(tmp_path):
    fine, data = fields(pd.date_range("2021-01-01", periods=160, freq="6h")), tmp_path / "my [data]: #1"
    data.mkdir()
    for k in range(4):
        fine.isel(time=slice(40 * k, 40 * k + 40, 2)).to_netcdf(data / f"fine_{k}.nc")
    blocks(fine).to_netcdf(data / "coarse.nc")
    init(
        folder := tmp_path / "Étude 1",
        input=[str(data / "coarse.nc")],
        target=[*map(str, data.glob("fine*"))],
    )
    config = load_config(folder / "config.yaml")
    assert len(config.data["target"].files) == 1 and config.data["input"].every == "12h"
    assert {score["method"] for score in runs(folder)["scores"]} >= {"model", "ridge"}


def test_files_to_assimilate_give_a_config_that_runs(tmp_path):
    truth = fields(pd.date_range("2021-01-01", periods=80, freq="6h"))
    (truth + truth.roll(time=1) - 280).assign_attrs(truth.attrs).t2m.assign_attrs(units="K").to_netcdf(
        tmp_path / "b.nc"
    )
    reports = truth.isel(latitude=slice(1, None, 3), longitude=slice(1, None, 3)).to_dataframe().reset_index()
    reports.assign(station=np.arange(len(reports)) % 20, wspd=3.0).to_csv(tmp_path / "r.csv", index=False)
    init(tmp_path / "study", background=[str(tmp_path / "b.nc")], observations=[str(tmp_path / "r.csv")])
    assert {score["variable"] for score in runs(tmp_path / "study")["scores"]} == {"t2m"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"example": "europe-downscale"}, "Did you mean 'europe-downscaling'"),
        ({"input": ["a.nc"]}, "Give --input and --target"),
        ({"example": "uk-downscaling", "input": ["a.nc"]}, "has its own files"),
        ({"input": ["a.nc"], "target": ["b.nc"]}, "a.nc does not exist"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, options, message):
    with pytest.raises(IsoplethError, match=message):
        init(tmp_path / "study", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_downloads_all_that_it_reads(tmp_path, real_data, name):
    assert sorted(path.stem for path in SHIPPED.glob("config/examples/*")) == EXAMPLES
    init(tmp_path, example=name)
    config = load_config(tmp_path / "config.yaml", {"data_dir": real_data})
    read = {
        file
        for source in config.data.values()
        for glob in getattr(source, "files", [])
        for file in real_data.glob(glob)
    }
    assert {real_data / file: wanted.sha256 for file, wanted in config.downloads.items()} == {
        file: sha256(file) for file in read
    }
