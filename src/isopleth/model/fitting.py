"""Fitting a run's classical methods once, and loading them."""

from pathlib import Path
from pkgutil import resolve_name

from isopleth.config.run import Run
from isopleth.data.fitted import Fitted
from isopleth.data.tensors import read_tensors, write_tensors
from isopleth.files import remove
from isopleth.model.baseline import Baseline
from isopleth.model.card import CARRIED
from isopleth.model.run_data import RunData
from isopleth.model.tasks import RIVALS, TASKS, fitted_for_blend


def open_data(run: Run) -> RunData:
    return TASKS[run.model.task].load("data")(run)


def fit(data: RunData, name: str) -> None:
    """Fit and save one of the task's fits or baselines. One that does not apply leaves no file.

    With `refit` it is saved twice: as it was tuned, and after it has learnt from validation data too.
    """
    run = data.run
    spec = TASKS[run.model.task]
    kind = resolve_name({**spec.baselines, **spec.fits}[name])
    tuned = kind.fit(data.held_out)
    if tuned is None:
        remove(run.held_out().fitted(name))
        remove(run.fitted(name))
        return
    tuned.save(run.held_out().fitted(name), task=run.model.task, method=name)
    if run.model.refit:
        tuned.refit(data.refitted).save(run.fitted(name), task=run.model.task, method=name)


def load_fit(run: Run, name: str) -> Fitted:
    return resolve_name(TASKS[run.model.task].fits[name]).load(run.fitted(name))


def carry_fits(run: Run, path: Path) -> None:
    """Add to a model file the fits that its run carries."""
    for name in run.carries():
        header, arrays = read_tensors(path)
        described, fitted = read_tensors(run.fitted(name))
        header.setdefault(CARRIED, {})[name] = described
        write_tensors(path, header, arrays | {f"{CARRIED}/{name}{key}": x for key, x in fitted.items()})


def fit_alone(run: Run, name: str) -> None:
    """The stage of one fit, or that of all the `RIVALS`."""
    data = open_data(run)
    for fitted in fitted_for_blend(run) if name == RIVALS else [name]:
        fit(data, fitted)


def fit_baselines(data: RunData) -> dict[str, Baseline]:
    """All the baselines, of which it fits those that no earlier stage has."""
    spec = TASKS[data.run.model.task]
    for name in spec.baselines:
        if name not in (*spec.fits, *fitted_for_blend(data.run)):
            fit(data, name)
    return load_baselines(data)


def load_baseline(data: RunData, name: str) -> Baseline:
    return resolve_name(TASKS[data.run.model.task].baselines[name]).load(data.run.fitted(name)).attach(data)


def load_baselines(data: RunData) -> dict[str, Baseline]:
    names = TASKS[data.run.model.task].baselines
    return {name: load_baseline(data, name) for name in names if data.run.fitted(name).exists()}
