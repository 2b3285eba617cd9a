"""Tasks and classical methods of a run whose stores were made by hand, so that no `fit` stage has run."""

import copy
from dataclasses import replace

import numpy as np

from isopleth.assimilation.observations.stations import StationReports
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model.fitting import fit, fit_baselines, open_data
from isopleth.model.tasks import TASKS, fitted_for_blend


def _data_with(run, names):
    data = open_data(run)
    for name in names:
        if not run.fitted(name).exists():
            fit(data, name)
    return data


def prepare(run):
    _data_with(run, run.model.starts_from())
    return TASKS[run.model.task].load("training")(run)


def baselines(run):
    return fit_baselines(_data_with(run, [*TASKS[run.model.task].baselines_need, *fitted_for_blend(run)]))


def check(run, *others):
    TASKS[run.model.task].load("check")(run, {other.name: other for other in others})


def new_data(extrapolate=False, other_grid=False, other_times=False, **stores):
    """Stores, or their paths, as the inputs of a command."""
    given = {role: [str(getattr(store, "path", store)) for store in found] for role, found in stores.items()}
    return CommandInputs({"terrain": []} | given, {}, None, extrapolate, other_grid, other_times)


def reports_of(holder):
    """Of a feed, or of inputs."""
    return holder.observations["stations"].between(-(2**40), 2**40)


def with_reports(inputs, reports):
    others = {name: found for name, found in inputs.observations.items() if name != "stations"}
    return replace(
        inputs, observations=others | ({} if reports is None else {"stations": StationReports([reports])})
    )


def plain(oi, std, length_km):
    """Optimal interpolation with no biases, one error everywhere and one length."""
    analyser, state = oi.analyser, oi.state
    lengths = {name[6:]: [length_km] for name in state if name.endswith(".length")}
    card = copy.deepcopy(oi.card)
    card.observations["stations"]["networks"] = []
    ones = np.ones_like(state["start.gain"])
    std = std / (analyser.error * analyser.scaling.scale).numpy() + 0 * state["start.std"]
    return oi.model_copy(update={"card": card}).changed(
        gain=0 * ones, inflation=ones, stretch=ones, std=std, **lengths
    )
