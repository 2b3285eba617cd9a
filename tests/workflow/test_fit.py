"""`isopleth.fit`, and the notebook that shows it."""

import contextlib
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import isopleth
from isopleth import IsoplethError
from isopleth.config.load import load_config, read_yaml
from isopleth.workflow import standalone
from isopleth.workflow.execute import execute
from isopleth.workflow.given_objects import as_files
from isopleth.workflow.plan import Plan

pytestmark = pytest.mark.slow

NOTEBOOK = Path(__file__).parents[2] / "examples/fit.ipynb"
TRAIN = {"steps": 20}


@contextlib.contextmanager
def in_this_process():
    """Gives the list of the stages that run."""
    stages = []

    def run(plan, stage):
        stages.append(stage)
        execute(plan, stage, 1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(standalone, "run_alone", run)
        patch.setattr(standalone, "fork_server", contextlib.nullcontext)
        yield stages


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    """The notebook's variables after its last cell."""
    cells = json.loads(NOTEBOOK.read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    variables = {}
    with contextlib.chdir(tmp_path_factory.mktemp("notebook")):
        with in_this_process():
            exec(code.replace('"steps": 200', '"steps": 20').replace("plt.show()", ""), variables)
        plt.close(variables["figure"])
        yield variables


def test_the_notebook_gives_a_model_its_verdict_and_a_plot(notebook):
    model = notebook["model"]
    assert model.scores.verdict[["model", "field"]].values.tolist() == [["downscaler", "t2m"]]
    assert "<table" in model._repr_html_()
    assert notebook["rmse"]["model"] < 0.5 * notebook["rmse"]["bilinear"]
    assert len(notebook["axes"][3].patches) == len(notebook["rmse"])
    assert model.card == isopleth.load_model(model.results / "models/downscaler/model.safetensors").card


def test_the_same_datasets_run_nothing_and_nor_would_the_workflow(notebook):
    coarse = notebook["coarse"].copy(deep=True)
    with in_this_process() as stages:
        isopleth.fit(input=coarse, target=notebook["fine"].copy(deep=True), train=TRAIN)
    assert stages == []
    assert Plan(load_config("results/fit/given/config.yaml")).why == {}


def test_samples_take_a_dict(notebook):
    samples = isopleth.samples(read_yaml(Path("results/fit/given/config.yaml")), "downscaler", "test")
    assert samples.channels == ["t2m"]


def test_wrong_arguments_are_named(notebook):
    data = {"input": notebook["coarse"], "target": notebook["fine"], "name": "wrong"}
    with pytest.raises(IsoplethError, match=r"trian is not a known key. Did you mean 'train'"):
        isopleth.fit(**data, trian=TRAIN)
    with pytest.raises(IsoplethError, match="Give the target as a Dataset"):
        isopleth.fit(target=np.zeros(3))
    with pytest.raises(IsoplethError, match=r"'\.\./x' is not a name"):
        isopleth.fit(**data | {"name": "../x"})


def test_a_module_that_no_file_holds_is_trained_by_real_jobs(notebook, capsys):
    class Slope(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Conv2d(2, 1, 1)

        def forward(self, *, terrain, **_):
            return self.layer(terrain)

    network = Slope()
    arguments = {"input": notebook["coarse"], "target": notebook["fine"], "network": network, "train": TRAIN}
    model = isopleth.fit(**arguments, name="module")
    assert "] train/downscaler" in capsys.readouterr().err
    assert isinstance(model.network, Slope)
    assert not torch.equal(model.network.layer.weight, network.layer.weight)
    with in_this_process() as stages:
        isopleth.fit(**arguments, name="module")
    assert stages == []
    with pytest.raises(IsoplethError, match="needs the custom network"):
        isopleth.load_model(model.results / "models/downscaler/model.safetensors")


def test_an_own_method_and_flow_matching_get_verdicts(notebook, monkeypatch):
    monkeypatch.syspath_prepend(NOTEBOOK.parent)
    from gaussian_errors import GaussianErrors

    flow = {"method": "flow", "network": {"name": "unet", "width": 4, "depth": 1}, "sampler_steps": 2}
    data = {"input": notebook["coarse"], "target": notebook["fine"], "name": "own", "members": 4}
    with in_this_process() as stages:
        model = isopleth.fit(
            **data, method=GaussianErrors, blend=False, train=TRAIN, variants={"flow": flow}, seeds=[0, 1]
        )
    assert [stage for stage in stages if stage.startswith("baselines/")] == ["baselines/downscaler"]
    verdict = model.scores.verdict
    assert {"downscaler", "downscaler.flow"} < set(verdict.model) and verdict.value.is_unique
    assert (verdict.metric == "crps").all() and (verdict.value < 2 * verdict.reference_value).all()
    assert isopleth.downscale(model, notebook["coarse"].isel(time=slice(4)), members=3).sizes["member"] == 3
    assert any("ealistic in" in line for line in model.card["verdict"])

    past = notebook["coarse"]
    future = past.assign(t2m=past.t2m.copy(data=past.t2m.values + 3))
    cold, warm = (isopleth.downscale(model, run, historical=past, members=2).t2m for run in (past, future))
    assert float((warm - cold).mean()) == pytest.approx(3, rel=0.02)


def test_an_analysis_is_fitted_from_a_dataset_and_a_dataframe(notebook):
    truth = notebook["fine"][["t2m"]]
    rng = np.random.default_rng(0)
    background = truth.assign(
        t2m=truth.t2m.copy(data=truth.t2m.values + rng.normal(0, 2, (len(truth.time), 1, 1)))
    )
    at = {axis: ("station", rng.choice(truth[axis].values, 20)) for axis in ("latitude", "longitude")}
    reports = truth.sel(dict(xr.Dataset(at))).to_dataframe().reset_index().rename(columns={"t2m": "t2m (K)"})
    with in_this_process():
        model = isopleth.fit(background=background, observations=reports, name="stations", train=TRAIN)
    assert model.scores.verdict.value.item() < 0.3
    assert float(abs(isopleth.assimilate(model, background, reports).t2m - truth.t2m).mean()) < 0.3


def test_our_own_counts_are_not_taken_for_fields_to_score(notebook, caplog):
    past = notebook["coarse"]
    output = isopleth.downscale(notebook["model"], past, historical=past)
    assert "inputs_outside_training_range" in output
    caplog.clear()
    assert set(isopleth.score(output, notebook["fine"]).scores.variable) == {"t2m"}
    assert "inputs_outside" not in caplog.text


def test_objects_keep_their_values_in_files(tmp_path):
    packed = xr.Dataset({"t2m": ("x", [280.0, 9000.125], {"units": "K", "note": None})})
    packed.t2m.encoding = {"dtype": "int16", "scale_factor": 0.01}
    table = pd.DataFrame({"station": ["07005"], "t2m": [280.5]}, pd.DatetimeIndex(["2020-01-01"]))
    grid_file, table_file = as_files([packed, table], "target", tmp_path)
    assert xr.load_dataset(grid_file).t2m.values.tolist() == [280.0, 9000.125]
    assert packed.t2m.encoding["dtype"] == "int16" and "note" in packed.t2m.attrs
    assert pd.read_parquet(table_file).iloc[0].tolist() == [pd.Timestamp("2020-01-01"), "07005", 280.5]

    assert as_files(packed + 1, "target", tmp_path) == [grid_file]
    assert xr.load_dataset(grid_file).t2m[0] == 281
