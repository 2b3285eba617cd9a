"""What `isopleth init` drafts for which files, and what it asks."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

from isopleth import IsoplethError
from isopleth.cli.init import init
from isopleth.config.load import load_config
from isopleth.config.splits import Period, Splits
from isopleth.config.study import Config
from isopleth.data.calendar import DAY, HOUR, Calendar
from isopleth.data.proposed_splits import propose_splits
from isopleth.data.splits import in_split
from isopleth.data.time_axis import TimeAxis
from isopleth.ingest.satellite_survey import satellite_settings, split_level_1
from isopleth.workflow.starter import draft_config

DAYS = pd.date_range("2021-01-01", periods=30)
HOURS = pd.date_range("2021-01-01", periods=120, freq="6h")


def temperature(times):
    axes = {"time": times, "latitude": 40 + np.arange(12.0), "longitude": np.arange(16.0)}
    noise = np.random.default_rng(0).normal(size=(len(times), 12, 16))
    return xr.DataArray(280 + noise, axes, attrs={"units": "K"}).to_dataset(name="t2m")


def rain(times):
    return (temperature(times).t2m - 280).clip(min=0).assign_attrs(units="mm").to_dataset(name="pr")


def halved(fine):
    return fine.coarsen(latitude=2, longitude=2).mean(keep_attrs=True)


def saved(folder, **datasets):
    for role, dataset in datasets.items():
        if isinstance(dataset, pd.DataFrame):
            dataset.to_csv(folder / f"{role}.csv", index=False)
        else:
            dataset.to_netcdf(folder / f"{role}.nc")
    return {role: [str(path) for path in folder.glob(f"{role}.*")] for role in datasets}


def drafted(folder, settings=None, **datasets):
    return Config.checked(draft_config("s", saved(folder, **datasets), settings))


@pytest.mark.parametrize(
    ("years", "test", "train", "validation"),
    [
        (3, ("2022", "2022"), ("2020", "2020"), ("2021", "2021")),
        (11, ("2029", "2030"), ("2020", "2026"), ("2027", "2028")),
        (6, ("2020", "2020"), ("2021", "2024"), ("2025", "2025")),
        (6, ("2022", "2022"), ("2020", "2024"), ("2025", "2025")),
        (2, ("2021", "2021"), ("2020-01", "2020-10"), ("2020-11", "2020-12")),
        (4, ("2023-12", "2023-12"), ("2020", "2022"), ("2023", "2023")),
    ],
)
def test_a_given_test_period_leaves_all_other_times_to_learn_from(years, test, train, validation):
    calendar = Calendar()
    times = np.arange(calendar.span("2020")[0], calendar.span(f"{2020 + years}")[0], DAY)
    splits = Splits(**propose_splits(calendar, times, Period(start=test[0], end=test[1])))
    assert [(split.start, split.end) for _, split in splits] == [train, validation, test]
    axis = TimeAxis(calendar, times, DAY)
    assert (sum(in_split(axis, times, splits, name).astype(int) for name, _ in splits) == 1).all()


@pytest.mark.parametrize(
    ("test", "message"), [("2019", "none lies in the test period"), ("2020", "leaves 0")]
)
def test_a_test_period_must_hold_some_times_and_leave_some(test, message):
    times = Calendar().span("2020")[0] + DAY * np.arange(99)
    with pytest.raises(IsoplethError, match=message):
        propose_splits(Calendar(), times, Period(start=test, end=test))


def test_a_targets_rain_without_units_is_asked_about_and_not_left_out(tmp_path):
    gauge = {"date": DAYS, "station": "a", "lat": 45.0, "lon": 5.0, "t2m": 280.5}
    files = {
        "input": temperature(HOURS),
        "target": pd.DataFrame(gauge | {"pr": np.resize([0, 12.7, 0.3], 30)}),
    }
    with pytest.raises(IsoplethError, match="'pr' is rain, in no stated units"):
        drafted(tmp_path, {"target": {"stamp": "start"}}, **files)
    answers = {("t2m", "tp"): {"units": {"tp": "mm"}}, ("t2m",): {"variables": ["t2m"]}}
    for variables, answer in answers.items():
        config = drafted(tmp_path, {"target": {"stamp": "start"} | answer}, **files)
        assert tuple(config.models["downscaler"].variables) == variables


def test_all_questions_come_at_once_with_a_file_to_fill_in(tmp_path):
    coarse = halved(temperature(HOURS)).t2m
    coarse = xr.Dataset(
        {"t2m": (coarse - 273.15).drop_attrs(), "z": (200 * coarse).assign_attrs(units="m**2 s**-2")}
    )
    files = saved(tmp_path, input=coarse, target=rain(DAYS))
    study = tmp_path / "study"
    with pytest.raises(IsoplethError, match=r"(?s)1\. input: .*2\. input: .*3\. target: .*`stamp`.*Fill in"):
        init(study, **files)
    [form] = study.iterdir()
    blank = {"input": {"units": {"t2m": None}, "levels": {"z": None}}, "target": {"stamp": None}}
    assert yaml.safe_load(form.read_text()) == blank

    half = form.read_text().replace("t2m:  #", "t2m: degC  #").replace("z:  #", "z: 500  #")
    form.write_text(half)
    with pytest.raises(IsoplethError, match=r"1\. target: [^\n]*\nFill in .*settings-2.yaml"):
        init(study, **files, settings=form)
    assert form.read_text() == half
    form = study / "settings-2.yaml"
    form.write_text(form.read_text().replace("stamp:  #", "stamp: start  #"))
    init(study, **files, settings=form, test=("2021-01-25", "2021-01-30"))
    config = load_config(study / "config.yaml")
    assert config.data["input"].units == {"t2m": "degC"} and config.data["input"].every is None
    assert config.splits.test.start == "2021-01-25" and config.models["downscaler"].ensemble


def test_a_draft_that_the_run_would_refuse_is_not_written(tmp_path):
    files = saved(tmp_path, input=temperature(HOURS), target=halved(temperature(HOURS)))
    with pytest.raises(IsoplethError, match="input is finer than the target"):
        init(tmp_path / "study", **files)
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(("name", "ensemble"), [("t2m", False), ("tasmax", True), ("pr", True)])
def test_rain_and_extremes_get_an_ensemble(tmp_path, name, ensemble):
    target = rain(DAYS) if name == "pr" else temperature(DAYS).rename(t2m=name)
    stamps = {role: {"stamp": "start"} for role in ("input", "target")}
    model = drafted(tmp_path, stamps, input=halved(temperature(DAYS)), target=target).models["downscaler"]
    assert (model.ensemble, model.neighbours) == (ensemble, [-1, 1])
    assert model.refit and model.method == ("quantiles" if ensemble else "correction")
    alone = drafted(tmp_path, {"target": {"stamp": "start"}}, target=target)
    assert alone.models["downscaler"].ensemble == ensemble and alone.models["downscaler"].conserve
    assert (alone.data["input"].of, alone.data["input"].factor) == ("target", 2)


def test_of_a_far_larger_input_only_the_targets_surroundings_are_kept(tmp_path):
    axes = {"time": HOURS[:20], "latitude": np.arange(-90, 91, 2.0), "longitude": np.arange(0, 360, 2.0)}
    globe = xr.DataArray(np.full((20, 91, 180), 280, np.float32), axes, name="t2m", attrs={"units": "K"})
    assert drafted(tmp_path, input=globe, target=temperature(HOURS)).data["input"].region == (20, 71, -20, 35)


@pytest.mark.parametrize(("step", "window"), [("6h", (1800, 600)), ("10min", (300, 240))])
def test_a_late_report_counts_but_for_one_analysis_only(tmp_path, step, window):
    background = temperature(pd.date_range("2021-01-01", periods=30, freq=step))
    reports = background.isel(latitude=[2, 5], longitude=[3, 9]).to_dataframe().reset_index()
    reports["station"] = np.arange(len(reports)) % 4
    assert drafted(tmp_path, background=background, observations=reports).models["analysis"].window == window


def test_a_gridded_product_needs_a_truth_and_gets_fuxi_da(tmp_path):
    truth = temperature(HOURS)
    product = halved(truth).rename(t2m="signal").where(lambda x: x > 280)
    with pytest.raises(IsoplethError, match="Give one as --target"):
        drafted(tmp_path, background=truth, observations=product)
    model = drafted(tmp_path, background=truth, observations=product, target=truth).models["analysis"]
    assert (model.network.name, model.observations, model.variables) == ("fuxi_da", ["observations"], ["t2m"])


@pytest.mark.slow
def test_level_1_files_get_their_reader_bands_and_frames(real_data):
    pytest.importorskip("satpy")
    [scene] = real_data.glob("formats/OR_ABI*")
    reader, images, others = split_level_1([str(scene), "reports_2017_0711.csv"])
    assert (reader, images, others) == ("abi_l1b", [str(scene)], ["reports_2017_0711.csv"])
    hours = TimeAxis(Calendar(), Calendar().span("2017-07-11")[0] + HOUR * np.arange(24))
    assert satellite_settings(reader, images, hours)[0] == {
        "reader": reader,
        "bands": ["C08"],
        "frames": [15],
    }
