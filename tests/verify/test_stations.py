"""Stations as the truth, and what is left out for every method."""

import numpy as np
import pandas as pd
import pytest
from verify.toy_study import COLUMNS, ROWS, STATIONS, Study, find

from isopleth.data.domain import Points
from isopleth.errors import IsoplethError


def gaps(fields):
    """The last station opens after training, and the first has no temperature on two days of the test."""
    fields[:70, :, ROWS[5], COLUMNS[5]] = np.nan
    fields[100:108, 1, ROWS[0], COLUMNS[0]] = np.nan


def test_stations_are_paired_by_id_and_count_equally(tmp_path):
    study, order = Study(tmp_path, edit=gaps, stations=True), [5, 1, 0]
    some, values = (
        Points(*(x[order] for x in vars(STATIONS).values())),
        np.nan_to_num(study.truth[..., order]),
    )
    errors = np.float32([1, 2, 3])
    metrics = study.add(
        {"model": values + errors, "oi": values + 4}, task="assimilate", domain=some
    ).evaluate()
    rmse = find(metrics["scores"], method="model", variable="t2m", metric="rmse")["value"]
    assert rmse == pytest.approx(np.average(errors**2, weights=[100, 100, 92]) ** 0.5, rel=1e-4)
    first = find(metrics["stations"], station="007", variable="t2m")
    assert (first["times"], first["reference"], first["latitude"]) == (92, "oi", 42)
    assert [first["bias"], first["value"], first["reference_value"]] == pytest.approx([3, 3, 4], rel=1e-4)
    assert set(pd.read_csv(tmp_path / "stations.csv", dtype=str).station) == {"007", "'=1+1", "e"}
    assert list(pd.read_csv(tmp_path / "scores.csv").value) == pytest.approx(
        [r["value"] for r in metrics["scores"]]
    )


@pytest.mark.parametrize("stations", [True, False])
def test_what_training_never_saw_is_left_out_for_all_and_counted(tmp_path, capsys, stations):
    study = Study(tmp_path, edit=gaps, stations=stations)
    late = np.s_[..., 5] if stations else np.s_[..., ROWS[5], COLUMNS[5]]
    ours, theirs = study.truth + 1, study.truth + 2
    ours[late], theirs[late] = np.nan, 1e6
    metrics = study.add({"model": ours, "bilinear": theirs}).evaluate()
    assert metrics["verdicts"][0]["change"] == pytest.approx(-0.5, abs=1e-4)
    count = 100 * len(study.channels)
    assert metrics["models"]["main"]["left_out"] == {"never_seen": count}
    assert f"{count} true values at places that training never saw" in capsys.readouterr().out

    ours[3, 1, 2] = np.nan
    study.write(study.layout.prediction("main"), ours)
    with pytest.raises(
        IsoplethError, match=f"is missing or infinite at {'station b' if stations else '44°N'}"
    ):
        study.evaluate()


def test_a_win_at_one_station_alone_is_not_clear(tmp_path, capsys):
    study = Study(tmp_path, stations=True)
    theirs = study.truth + np.float32([1, 1, 1, 1, 1, 3])
    metrics = study.add({"model": study.truth + np.float32(1.01), "oi": theirs}, task="assimilate").evaluate()
    [verdict] = metrics["verdicts"]
    assert (verdict["stations"], verdict["outcome"]) == (6, "unclear") and verdict["change"] < -0.3
    assert find(metrics["comparisons"], variable="t2m", metric="mae")["outcome"] == "unclear"
