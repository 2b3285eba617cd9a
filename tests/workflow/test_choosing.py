"""Checkpoints by step, the ranking of variants, folds, and a user's own metric."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from studies import build
from verify.toy_study import find

import isopleth
from isopleth.config.folds import fold_splits
from isopleth.config.splits import Splits
from isopleth.config.study import Config
from isopleth.errors import IsoplethError
from isopleth.files import read_json
from isopleth.verify.table import print_table

pytestmark = pytest.mark.slow


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Four winters of 20 days."""
    monkeypatch.chdir(tmp_path)
    days = np.concatenate([pd.date_range(f"{year}-12-22", periods=20) for year in range(2000, 2004)])
    values = 280 + np.random.default_rng(0).normal(size=(80, 8, 8)).cumsum(1).cumsum(2)
    coords = {"time": days, "latitude": np.arange(8.0), "longitude": np.arange(8.0)}
    xr.DataArray(values, coords, name="t2m", attrs={"units": "K"}).to_netcdf("fine.nc")
    train = {"steps": 6, "batch_size": 4, "checkpoint_every": 2, "tensorboard": False, "export": "latest"}
    model = {"task": "downscale", "input": "coarse", "target": "fine", "train": train}
    spans = {
        "train": ("2000-12", "2002-11"),
        "validation": ("2002-12", "2003-11"),
        "test": ("2003-12", "2004-01"),
    }
    return Config.checked(
        {
            "name": "s",
            "splits": {name: {"start": start, "end": end} for name, (start, end) in spans.items()},
            "data": {
                "fine": {"files": "fine.nc"},
                "coarse": {"kind": "coarsened", "of": "fine", "factor": 2},
            },
            "models": {"m": model | {"network": {"name": "stencil", "width": 4}, "compute": {"threads": 1}}},
            "evaluation": {"bootstrap_samples": 100},
        }
    )


def errors(model, config, start, end):
    coarse = isopleth.open_store(config.layout.store("coarse")).sel(time=slice(start, end))
    return isopleth.downscale(model, coarse).t2m - isopleth.open_store(config.layout.store("fine")).t2m


def rmse(error):
    return pytest.approx(
        float((error**2).weighted(np.cos(np.deg2rad(error.latitude))).mean() ** 0.5), rel=1e-4
    )


def test_kept_steps_and_a_sweep_are_scored_on_validation_data_with_no_retraining(study, capsys):
    build(study, "evaluate")
    study = study.changed({"models": {"m": {"train": {"evaluate": [3, {"every": 1}]}}}})
    assert build(study, "evaluate") == ["validate/m", "score/m.on.validation", "evaluate/all"]
    steps = read_json(study.layout.metrics)["checkpoints"]
    assert [(step["step"], step["exported"]) for step in steps] == [(2, False), (4, False), (6, True)]
    kept = study.layout.model_dir("m") / "steps/step2.safetensors"
    assert steps[0]["fields"][0]["rmse"] == rmse(errors(kept, study, "2002-12", "2003-11"))

    study = study.changed({"models": {"m": {"sweep": {"train.learning_rate": [0.002, 0.5]}, "seeds": [1]}}})
    trained = [stage for stage in build(study) if stage.startswith("train")]
    assert trained == ["train/m.seed1", "train/m.learning_rate-0_5", "train/m.learning_rate-0_5.seed1"]
    metrics = read_json(study.layout.metrics)
    assert [step["step"] for step in metrics["checkpoints"] if step["model"] == "m.seed1"] == [2, 3, 4, 6]
    best, worst = metrics["rankings"]
    assert best["change"] < worst["change"] and best["fields"][0]["value"] < worst["fields"][0]["value"]
    varied = find(metrics["rankings"], settings={"train.learning_rate": 0.5})
    seeds = [
        errors(study.layout.model(varied["family"] + x), study, "2002-12", "2003-11") for x in ("", ".seed1")
    ]
    assert varied["fields"][0]["value"] == pytest.approx(
        np.mean([rmse(error).expected for error in seeds]), rel=1e-4
    )
    print_table(study.layout.metrics)
    for shown in (capsys.readouterr().out, study.layout.report.read_text("utf-8")):
        assert "ranked by validation RMSE" in shown and "step 3 were not kept" in shown
    assert (study.layout.figures / "m.checkpoints.png").exists()


def test_folds_are_trained_anew_and_pooled(study):
    study = study.changed({"folds": 2})
    build(study)
    periods = {1: ("2000-12", "2002-11"), 2: ("2002-12", "2004-01")}
    pooled = xr.concat(
        [errors(study.layout.model(f"m.fold{k}"), study, *own) for k, own in periods.items()], "time"
    )
    metrics = read_json(study.layout.metrics)
    verdict = find(metrics["verdicts"], model="m.folds")
    assert (verdict["times"], verdict["fields"][0]["rmse"]) == (80, rmse(pooled))
    last = isopleth.open_store(study.layout.store("fine")).t2m[60:].astype(float).mean().item()
    assert read_json(study.layout.root / "data/fine.fold1.statistics.json")["mean"] == pytest.approx([last])
    assert "Pooled over 2 folds" in study.layout.report.read_text("utf-8")


def test_folds_keep_winters_whole_and_bad_dates_out():
    splits = Splits(
        train={
            "start": "1982-12",
            "end": "1998-11",
            "exclude": ["1990-01-05", {"start": "1985-12", "end": "1987-11"}],
        },
        validation={"start": "1985-12", "end": "1987-11"},
        test={"start": "1998-12-01", "end": "2002-02"},
    )
    folds = fold_splits(splits, 4)
    assert [(x.test.start, x.test.end) for x in folds[::3]] == [
        ("1982-12", "1987-11"),
        ("1997-12", "2002-02"),
    ]
    assert [(x.validation.start, x.validation.end) for x in folds[:2]] == [
        ("1987-12", "1989-11"),
        ("1985-12", "1987-11"),
    ]
    assert all(split.exclude[:1] == ["1990-01-05"] for fold in folds for _, split in fold)
    assert len(folds[0].train.exclude) == 3
    with pytest.raises(ValueError, match="span 20 years, which cannot make 21 folds"):
        fold_splits(splits, 21)


def test_a_users_metric_is_scored_for_every_method_and_editing_it_trains_nothing(study):
    Path("my_errors.py").write_text(
        "def power(a, b, of):\n    return abs(a - b) ** of\n\n\ndef flat(a, b):\n    return 1\n"
    )
    with pytest.raises(IsoplethError, match=r"gave the shape \(\), where \(2, 1, 8, 8\) is wanted"):
        build(study.changed({"evaluation": {"metrics": {"flat": "my_errors:flat"}}}), "data")
    study = study.changed(
        {"evaluation": {"metrics": {"mse": {"path": "my_errors:power", "options": {"of": 2}}}}}
    )
    build(study, "evaluate")
    mse, root = (
        find(read_json(study.layout.metrics)["comparisons"], reference="bilinear", metric=x)
        for x in ("mse", "rmse")
    )
    assert 1 + mse["change"] == pytest.approx((1 + root["change"]) ** 2, rel=1e-4)
    Path("my_errors.py").write_text(Path("my_errors.py").read_text().replace("a - b", "b - a"))
    assert build(study, "evaluate") == ["check/all", "score/m", "evaluate/all"]
