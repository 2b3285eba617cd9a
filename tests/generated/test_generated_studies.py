"""Every study trains and predicts finite, possible values, or is refused by name.

`ISOPLETH_STUDIES=300` draws that many in place of the few that every run of the tests draws.
"""

import os

import numpy as np
import pytest
import yaml
from drawn_studies import draw_config, shrink_budgets
from studies import build

import isopleth
from isopleth.config.load import load_config
from isopleth.downscaling.baselines import linear_quantiles

MANY = int(os.environ.get("ISOPLETH_STUDIES", "0"))
USUAL = [1, 2, 3, 4, 7, 10]


def assert_possible(prediction, record):
    """`record` is the most rain in the study's files."""
    for name in prediction.keys() & {"t2m", "d2m", "tasmin", "tasmax", "t", "msl", "r2", "si10", "tp"}:
        values = prediction[name].values
        assert not np.isinf(values).any()
        assert np.isfinite(values).mean() > 0.5, f"{name} is mostly missing"
        low, high = {"msl": (9e4, 1.1e5), "r2": (0, 100), "si10": (0, 60), "tp": (0, 20 * record)}.get(
            name, (200, 330)
        )
        assert low <= np.nanmin(values) and np.nanmax(values) <= high, name
    for lower, upper in (("tasmin", "t2m"), ("t2m", "tasmax"), ("tasmin", "tasmax"), ("d2m", "t2m")):
        if lower in prediction and upper in prediction:
            assert not (prediction[lower] > prediction[upper]).any()


def applied(config, folder):
    """The model's output for the study's own files, as a user would ask for it."""
    model = config.models["model"]
    path = config.layout.model("model")
    anywhen = {"other_times": True, "extrapolate": True}
    test = [config.splits.test.start, config.splits.test.end]
    if model.task == "downscale":
        return isopleth.downscale(path, folder / "coarse.nc", **anywhen)
    if model.task == "forecast":
        return isopleth.forecast(path, folder / "states.nc", 2, period=test, **anywhen)
    observations = [*folder.glob("stations.csv"), *folder.glob("product.nc")]
    return isopleth.assimilate(path, folder / "background.nc", observations, period=test, **anywhen)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(MANY) or USUAL)
def test_a_drawn_study_predicts_possible_values(seed, tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(draw_config(seed, tmp_path)))
    monkeypatch.setattr(linear_quantiles, "_STEPS", 20)
    if seed % 2:
        shrink_budgets(np.random.default_rng(seed), monkeypatch)
    try:
        config = load_config(tmp_path / "config.yaml")
        build(config, through="evaluate")
    except isopleth.IsoplethError as refusal:
        assert MANY, f"the usual studies are sound, but one is refused: {refusal}"
        pytest.skip(f"refused: {refusal}")
    layout = config.layout
    stores = [isopleth.open_store(layout.store(name)) for name in config.data]
    record = max([1, *(float(store.tp.max()) for store in stores if "tp" in store)])
    predictions = [layout.prediction("model"), *layout.root.glob("predictions/*.baselines/*.zarr")]
    assert len(predictions) > 1
    for path in predictions:
        assert_possible(isopleth.open_store(path).load(), record)
    assert_possible(applied(config, tmp_path), record)
