"""What the stage scores, what it refuses, and what it writes."""

import json
import shutil

import numpy as np
import pytest
import shapely
from verify.toy_study import CHANNELS, GRID, Study, find

from isopleth.config.layout import forecasts_from
from isopleth.data.grid import Grid
from isopleth.data.tensors import write_tensors
from isopleth.errors import IsoplethError
from isopleth.verify.table import print_table


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def test_the_documented_keys_find_one_record(tmp_path, capsys):
    study = Study(tmp_path, origin="simulated", calendar="360_day")
    study.add({"model": study.noisy(0.2), "good": study.noisy(0.4), "poor": study.noisy(0.8)})
    metrics = study.evaluate()
    json.loads(study.layout.metrics.read_text(), parse_constant=pytest.fail)
    place = ("model", "variable", "level", "lead_hours", "metric")
    for key, own in (("scores", "method"), ("comparisons", "reference")):
        assert len({tuple(record[name] for name in (*place, own)) for record in metrics[key]}) == len(
            metrics[key]
        )
    record = find(metrics["comparisons"], reference="poor", variable="t", level=850, metric="rmse")
    assert record["low"] < record["change"] < record["high"]
    assert record["change"] == pytest.approx(-0.75, abs=0.01)
    assert (
        find(metrics["comparisons"], reference="poor", variable="msl", metric="ssim")["outcome"] == "better"
    )
    assert {field["reference"] for field in metrics["verdicts"][0]["fields"]} == {"good"}

    printed = capsys.readouterr().out
    assert "good" in printed and "better" in printed and "describe the simulator" in printed


def test_each_lead_is_scored_at_its_own_valid_times(study, caplog):
    persistence = np.repeat(study.truth[:, None], 3, 1)
    right = np.stack([np.roll(study.truth, -steps, 0) for steps in (1, 4, 0)], 1) + np.float32(1)
    study.add({"model": right, "persistence": persistence}, task="forecast", lead_hours=[6, 24, 2400])
    scores = study.evaluate()["scores"]
    for hours, count in ((6, 99), (24, 96)):
        record = find(scores, method="model", variable="t", level=500, lead_hours=hours, metric="rmse")
        assert (record["value"], record["times"]) == (pytest.approx(1, abs=1e-4), count)
    assert {record["lead_hours"] for record in scores} == {6, 24}
    assert "not scored at 2400 h" in caplog.text


def test_forecasts_from_analyses_join_their_models_scores(study):
    study.add({"model": study.noisy(0.1), "oi": study.noisy(0.2)}, task="assimilate")
    for path in (study.layout.prediction("main"), study.baseline("oi")):
        study.write(forecasts_from(path), study.noisy(0.1)[:, None], lead_hours=[12])
    found = {(record["method"], record["lead_hours"]) for record in study.evaluate()["scores"]}
    assert found == {("model", 0), ("oi", 0), ("model", 12), ("oi", 12)}


def test_a_crop_and_a_baseline_with_fewer_channels(study):
    crop, grid = study.truth[:, :, 2:14, 3:19], GRID.crop(slice(2, 14), slice(3, 19))
    study.add({"model": crop[:, [2, 0]] + 1}, domain=grid, channels=[CHANNELS[2], CHANNELS[0]])
    study.write(study.baseline("lapse"), crop[:, :1] + 2, domain=grid, channels=CHANNELS[:1])
    metrics = study.evaluate()
    assert find(metrics["scores"], method="model", variable="msl", metric="rmse")["value"] == pytest.approx(1)
    assert {record["variable"] for record in metrics["scores"] if record["method"] == "lapse"} == {"t"}
    assert find(metrics["comparisons"], metric="rmse")["change"] == pytest.approx(-0.5, abs=1e-4)
    assert [field["field"] for field in metrics["verdicts"][0]["fields"]] == ["t500"]


def test_constant_and_absent_truth_and_perfect_predictions_stay_finite(tmp_path, capsys):
    def spoil(fields):
        fields[:, 0], fields[:, 1], fields[:, 3] = 250, np.nan, 0

    study = Study(tmp_path, edit=spoil, test_end="2020-03-23")
    metrics = study.add({"model": study.truth, "same": study.truth}).evaluate()
    assert {record["level"] for record in metrics["scores"]} == {500, None}
    assert {"acc", "r2"}.isdisjoint(record["metric"] for record in metrics["scores"] if record["level"])
    assert "no baseline" in capsys.readouterr().out


def test_seeds_give_a_spread(study):
    for seed, offset in enumerate([1, 2, 3]):
        study.add({"model": study.truth + offset}, f"main.seed{seed}", family="main", seed=seed)
    record = find(study.evaluate()["seeds"], family="main", variable="msl", metric="rmse")
    assert (record["seeds"], record["mean"], record["std"]) == ([0, 1, 2], pytest.approx(2), pytest.approx(1))


def test_a_variant_is_paired_with_its_model(study, capsys):
    for name, offset in (("main", 2), ("main.wide", 1)):
        study.add({"model": study.truth + offset, "oi": study.truth + 4}, name, task="assimilate")
    [variant] = study.evaluate()["variants"]
    assert (variant["model"], variant["change"]) == ("main.wide", pytest.approx(-0.5, abs=1e-4))
    assert "main.wide: Its RMSE against main is 50.0% lower" in capsys.readouterr().out


def test_an_input_that_is_both_simulated_and_coarsened_is_called_both(tmp_path, capsys):
    study = Study(tmp_path, origin="simulated", test_end="2020-03-22")
    study.add({"model": study.noisy(0.1), "bilinear": study.noisy(0.2)}).evaluate()
    assert "a separate source" in capsys.readouterr().out
    shutil.copytree(study.layout.store("truth"), study.layout.store("coarse"))
    study.entries[0].sources["coarse"] = "coarsened"
    study.evaluate()
    printed = capsys.readouterr().out
    assert "Simulated data (truth, coarse)" in printed and "Coarsened data (coarse)" in printed
    assert "untested" in printed and "too short for an interval" in printed


def holed(study):
    values = study.truth.copy()
    values[5, 2, 1, 1] = np.nan
    return values, {}


FAULTS = {
    "msl is missing or infinite at 42°N -10°E, 2020-03-23 06:00": holed,
    "no prediction at 2020-03-22 00:00": lambda study: (study.truth[1:], {"times": study.test_times[1:]}),
    "no prediction at 2020-03-22": lambda study: (study.truth, {"times": study.test_times + 3600}),
    "its grid": lambda study: (study.truth, {"domain": Grid(GRID.y + 0.5, GRID.x)}),
    "negative spread": lambda study: ({"mean": study.truth, "spread": -study.truth}, {}),
}


@pytest.mark.parametrize("victim", ["model", "oi"])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_missing_or_misplaced_prediction_is_refused(study, victim, cause):
    study.add({"model": study.truth, "oi": study.truth})
    values, changed = FAULTS[cause](study)
    study.write(
        study.layout.prediction("main") if victim == "model" else study.baseline("oi"), values, **changed
    )
    with pytest.raises(IsoplethError, match=rf"(\.zarr|'{victim}') cannot be scored: .*{cause}"):
        study.evaluate()
    assert not study.layout.metrics.exists() and not study.layout.sums.exists()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "metrics.json").write_text('{"format": 99}')
    with pytest.raises(IsoplethError, match="format 99"):
        print_table(tmp_path / "metrics.json")


def test_means_over_areas_are_scored_apart(study, capsys):
    boxes = {"west": [-13, 39, -1, 51], "east": [9, 39, 19, 51]}
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": shapely.geometry.mapping(shapely.box(*box)),
        }
        for name, box in boxes.items()
    ]
    path = study.layout.root / "areas.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    stripes = np.float32(5) * (-1) ** np.arange(len(GRID.x)) * (GRID.x < 0)  # which cancel in the west
    study.add({"model": study.truth + stripes + np.where(GRID.x < 0, 1, 3), "ridge": study.truth + 4})
    study.entries[0] = study.entries[0].model_copy(update={"areas": path})
    metrics = study.evaluate()
    rmse = [find(metrics["areas"], area=name, variable="t", level=500)["value"] for name in boxes]
    assert rmse == pytest.approx([1, 3], rel=1e-4)
    assert metrics["area_verdicts"][0]["change"] == pytest.approx(5**0.5 / 4 - 1, abs=1e-3)
    assert find(metrics["area_scores"], method="ridge", metric="wettest_day")["truth"] > 0
    assert "over areas" in capsys.readouterr().out and (study.layout.root / "areas.csv").exists()


def test_an_input_that_training_found_to_be_block_means_is_called_so(tmp_path, capsys):
    study = Study(tmp_path, test_end="2020-03-22")
    study.add({"model": study.noisy(0.1), "bilinear": study.noisy(0.2)})
    coarse = shutil.copytree(study.layout.store("truth"), study.layout.store("coarse"))
    study.entries[0] = study.entries[0].model_copy(
        update={"shown_input": coarse, "sources": {"coarse": "grid"}}
    )
    write_tensors(study.entries[0].model_dir / "model.safetensors", {"input_origin": "coarsened"}, {})
    study.evaluate()
    printed = capsys.readouterr().out
    assert "Coarsened data (coarse)" in printed and "a separate source" not in printed
