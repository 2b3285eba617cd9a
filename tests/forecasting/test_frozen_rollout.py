import io
import json
import zipfile

import numpy as np
import pytest
import torch
from fitted import check
from torch import nn

from isopleth.assimilation.data import AnalysisData
from isopleth.data.calendar import HOUR
from isopleth.data.statistics import Statistics
from isopleth.errors import IsoplethError
from isopleth.forecasting.exported import check_exported
from isopleth.forecasting.forecaster import forecast
from isopleth.forecasting.frozen import forecaster, open_rollout
from isopleth.model.predictor import Inputs
from isopleth.model.scaling import Scaling

TIMES = np.array([12, 20]) * 6 * HOUR
OURS, THEIRS = {"forecast": "forecast"}, {"forecast": "own.pt2"}
LABEL = {"channels": ["t2m", "msl", "tp"], "step_hours": 6}


class Eastward(nn.Module):
    """The exact model of the study's data. On a tile, what it brings in at the western edge is wrong."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, state):
        return self.gain * state.roll(1, -1)


class Computes(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(path, model, *shapes, label=LABEL, dynamic=None):
    program = torch.export.export(model, tuple(map(torch.ones, shapes)), dynamic_shapes=dynamic)
    torch.export.save(
        program, path / "own.pt2", extra_files={"isopleth.json": json.dumps(label)} if label else None
    )


def start(run, store, shape, origins, steps=3):
    """A rollout, the true states from which it starts, and its part of a batch."""
    scaling = Scaling(store.channels).fit(Statistics.read(run.layout.statistics("world")))
    scaling.centre += scaling.scale / 3  # an analysis need not be scaled like the forecast model
    scaling.scale *= 2
    rollout, origins = open_rollout(run, store, scaling, shape, steps), np.array(origins)
    state = scaling(torch.from_numpy(store.read_tiles(TIMES, origins, shape))).requires_grad_()
    return rollout, scaling, state, *rollout.sample(TIMES, origins)


def test_the_rollout_is_the_models_own_forecast_in_any_order_of_channels(study, untrained):
    runs, store = study(analysis=OURS, variables=["tp", "t2m", "msl"])
    model = untrained(runs["forecast"]).model
    rollout, scaling, state, inputs, _, weights = start(runs["analysis"], store, (16, 20), [[0, 0]] * 2)
    own = Inputs(
        TIMES,
        store.calendar,
        store.grid,
        store.read(TIMES, model.channels),
        lead_hours=(6, 12, 18),
    )
    expected = model.predict(own).values[:, 2, 0, [1, 2, 0]]
    before_ceiling = forecast(model, own, 3)[:, 2, [1, 2, 0]]
    np.testing.assert_allclose(
        scaling.restore(rollout(state, inputs)["step3"].detach()), before_ceiling, rtol=1e-3, atol=1e-3
    )
    predictor = forecaster(runs["analysis"])
    predicted = predictor.predict(Inputs(TIMES, store.calendar, store.grid, store.read(TIMES))).values[
        :, :, 0
    ]
    np.testing.assert_allclose(predicted[:, 2], expected, rtol=1e-5)
    assert predictor.lead_hours == (6, 12, 18, 24) and sum(rollout.terms.values()) == pytest.approx(1)
    np.testing.assert_allclose(weights["step3"][0, 0], store.grid.weights, rtol=1e-6)


def test_gradients_pass_through_the_model_and_not_into_it(study, untrained):
    runs, store = study(analysis=OURS)
    untrained(runs["forecast"])
    rollout, _, state, inputs, _, _ = start(runs["analysis"], store, (8, 8), [[2, 3], [8, 12]])
    rollout.double()
    inputs = {name: value.double() if value.is_floating_point() else value for name, value in inputs.items()}
    assert torch.autograd.gradcheck(lambda x: rollout(x, inputs)["step3"], state.double(), fast_mode=True)
    assert not any(weight.requires_grad for weight in rollout.parameters())


def test_activation_checkpointing_keeps_less_and_changes_nothing(study, untrained):
    gradients, kept = [], []
    for checkpointing in (False, True):
        runs, store = study(analysis=OURS | {"train": {"activation_checkpointing": checkpointing}})
        untrained(runs["forecast"])
        rollout, _, state, inputs, _, _ = start(runs["analysis"], store, (12, 12), [[2, 3], [0, 0]])
        kept.append([])
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept[-1].append(x.numel()) or x, lambda x: x):
            loss = sum(step.sum() for step in rollout(state, inputs).values())
        gradients += torch.autograd.grad(loss, state)
    assert torch.equal(*gradients) and sum(kept[1]) < sum(kept[0]) / 3


@pytest.mark.parametrize("periodic", [False, True])
def test_the_boundary_rule_makes_an_exact_model_exact_on_tiles(study, tmp_path, periodic):
    runs, store = study(periodic=periodic, analysis=THEIRS)
    export(tmp_path, Eastward(), (3, 3, 8, 8))
    rollout, _, state, inputs, targets, weights = start(
        runs["analysis"], store, (8, 8), [[4, 5], [0, 12]], 10
    )
    outputs = rollout(state, inputs)
    for term in rollout.terms:
        assert ((outputs[term] - rollout.scaling(targets[term])) * weights[term]).abs().max() < 1e-3
    scored = np.zeros((2, 8, 8), bool)
    scored[0, 2:6, 2:6] = scored[1, :6, 2 : 6 if periodic else 8] = True
    np.testing.assert_array_equal(weights["step10"][:, 0] > 0, scored)
    assert torch.autograd.grad(outputs["step2"][0, 0, 3, 4], state)[0][0, 0, 3, 2] == pytest.approx(1)


def test_an_exported_model_gets_physical_units_in_its_own_order_and_the_time(study, tmp_path):
    runs, store = study(analysis=THEIRS)
    warms = Computes(
        lambda state, time: torch.cat([state[:, :2], state[:, 2:] + time[:, 1, None, None, None]], 1)
    )
    free = torch.export.Dim.DYNAMIC
    dynamic = [({0: free, 2: free, 3: free}, {0: free})]
    export(
        tmp_path,
        warms,
        (2, 3, 6, 7),
        (2, 4),
        label=LABEL | {"channels": ["msl", "tp", "t2m"]},
        dynamic=dynamic,
    )
    check_exported(runs["analysis"], store, store.channels, (8, 8))
    fields = store.read(TIMES)
    predicted = (
        forecaster(runs["analysis"])
        .predict(Inputs(TIMES, store.calendar, store.grid, fields))
        .values[:, :, 0]
    )
    np.testing.assert_allclose(
        predicted[:, :, 0] - fields[:, None, 0],
        np.ones((2, 1, 16, 20)) * np.reshape([0, 1, 1, 0], (4, 1, 1)),
        atol=1e-3,
    )
    np.testing.assert_allclose(predicted[:, 3, 1:], fields[:, 1:], rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_an_exported_model_keeps_its_own_precision(study, tmp_path, dtype):
    runs, store = study(analysis=THEIRS)
    identity = nn.Conv2d(3, 3, 1, bias=False)
    nn.init.dirac_(identity.weight)
    export(tmp_path, identity, (1, 3, 16, 20))
    rollout, _, state, inputs, _, _ = start(runs["analysis"], store, (16, 20), [[0, 0]] * 2)
    if dtype == torch.float64:
        rollout, state = rollout.eval().double(), state.double()
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        torch.testing.assert_close(rollout(state, inputs)["step3"], state, atol=1e-4, rtol=0)


def test_the_order_and_the_step_are_stated_by_the_file_or_the_config(study, tmp_path):
    def tried(label, **stated):
        runs, store = study(analysis=THEIRS | stated)
        export(tmp_path, Eastward(), (1, 3, 16, 20), label=label)
        check_exported(runs["analysis"], store, store.channels, (16, 20))

    tried(None, forecast_label=LABEL)
    with pytest.raises(IsoplethError, match=r"set `forecast_label`, such as \{channels: \[t2m, msl, tp\]"):
        tried(None)
    with pytest.raises(IsoplethError, match="disagrees"):
        tried(LABEL, forecast_label=LABEL | {"step_hours": 3})


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_in_an_exported_file_is_unpickled(study, tmp_path):
    runs, store = study(analysis=THEIRS)
    export(tmp_path, Eastward(), (1, 3, 16, 20))
    with zipfile.ZipFile(tmp_path / "own.pt2") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    torch.save([Touches(tmp_path / "touched")], pickled := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "own.pt2", "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, pickled.getvalue() if "sample_inputs" in name else content)
    check_exported(runs["analysis"], store, store.channels, (16, 20))  # its example inputs are not read
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("function", "shape", "label", "cause"),
    [
        (
            torch.abs,
            (1, 3, 16, 20),
            LABEL | {"channels": ["t2m", "msl", "z500"]},
            "lacks tp and also needs z500",
        ),
        (torch.abs, (1, 3, 16, 20), LABEL | {"step_hours": 12}, "steps 12 h, but the data's step is 6 h"),
        (torch.abs, (1, 3, 16, 20), {"chanels": []}, "isopleth.json must look like"),
        (torch.abs, (1, 5, 16, 20), LABEL, "takes 5 channels, but the analysis has 3: t2m, msl, tp"),
        (torch.abs, (1, 3, 32, 32), LABEL, "takes 32×32 cells .* the domain of 16×20"),
        (torch.abs, (1, 2, 3, 16, 20), LABEL, r"must take a state \(sample, channel, y, x\)"),
        (lambda x: x[:, :2], (1, 3, 16, 20), LABEL, r"into \(2, 16, 20\)"),
        (lambda x: (x + 1, x + 2), (1, 3, 16, 20), LABEL, "one tensor"),
        (torch.exp, (1, 3, 16, 20), LABEL, "physical units"),
        (lambda x: x.detach() + 1, (1, 3, 16, 20), LABEL, "No gradient"),
    ],
)
def test_an_exported_model_that_does_not_fit_is_refused_by_name(
    study, tmp_path, function, shape, label, cause
):
    runs, store = study(analysis=THEIRS)
    export(tmp_path, Computes(function), shape, label=label)
    with pytest.raises(IsoplethError, match=cause) as refusal:
        check_exported(runs["analysis"], store, store.channels, (16, 20))
    assert "own.pt2" in str(refusal.value)


@pytest.mark.parametrize("write", [lambda path: path.write_text("<html>"), lambda path: torch.save({}, path)])
def test_another_kind_of_file_is_refused_without_a_traceback(study, tmp_path, capfd, write):
    runs, store = study(analysis=THEIRS)
    write(tmp_path / "own.pt2")
    with pytest.raises(IsoplethError, match=r"torch\.export\.save"):
        check_exported(runs["analysis"], store, store.channels, (16, 20))
    assert "Traceback" not in capfd.readouterr().err


def test_our_own_model_with_other_channels_is_refused(study, untrained):
    runs, _ = study(analysis=OURS, variables=["t2m"])
    untrained(runs["forecast"])
    with pytest.raises(IsoplethError, match=r"'forecast' .* lacks msl, tp"):
        forecaster(runs["analysis"])


@pytest.mark.parametrize(
    ("analysis", "cause"),
    [
        (OURS, "'forecast' of models.analysis .* lacks msl, tp"),
        ({"background": "forecast", "variables": ["msl"]}, "'forecast' does not forecast msl"),
    ],
)
def test_our_own_model_is_checked_before_it_is_trained(study, analysis, cause, monkeypatch):
    monkeypatch.setattr(AnalysisData, "open_observations", lambda *_: {})
    runs = study(analysis=analysis)[0]
    check(runs["analysis"], runs["forecast"])
    runs = study(analysis=analysis, variables=["t2m"])[0]
    with pytest.raises(IsoplethError, match=cause):
        check(runs["analysis"], runs["forecast"])
