"""A split's predictions, by a trained model or by the classical methods: written, or made as they are scored."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from isopleth.config.layout import forecasts_from
from isopleth.config.run import Run
from isopleth.config.splits import SplitName
from isopleth.data.joining import join_stores, joined_notes
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import PredictionStore
from isopleth.data.splits import sample_times
from isopleth.data.store import read_header
from isopleth.data.variables import Channel, folded, split_angles
from isopleth.files import atomic, read_json, remove, write_json
from isopleth.model.custom_baselines import OwnBaseline
from isopleth.model.fitting import fit_baselines, open_data
from isopleth.model.period import blocks_of, predict_blocks, write_period
from isopleth.model.predictor import Feed, Inputs, Predictor
from isopleth.model.run_data import RunData
from isopleth.model.tasks import TASKS
from isopleth.shares import ALONE, PeriodShare, Shares


class Computed:
    """Like a `PredictionStore`, but it predicts what is read. `make` gives a new predictor at each call."""

    def __init__(
        self, name: str, make: Callable[[], Predictor], feed: Feed, times: np.ndarray, remember: bool = False
    ) -> None:
        self.path = Path(name)
        self.feed = feed
        self.times = times
        probe = self._predict(make(), times[:1])  # by one of its own, or notes would count that time twice
        self.domain = probe.domain
        self.calendar = probe.calendar
        self.channels = probe.channels
        self.lead_hours = probe.lead_hours
        self.members = probe.members
        self.predictor = make()
        self.last = probe if remember else None
        self.fresh = self.predictor.notes()

    def _predict(self, predictor: Predictor, times: np.ndarray) -> Prediction:
        blocks = list(predict_blocks(predictor, self.feed, times, f"Predicting by {self.path}"))
        return (Prediction.join(blocks) if len(blocks) > 1 else blocks[0]).folded()

    def read(self, times: np.ndarray) -> Prediction:
        prediction = self._predict(self.predictor, times)
        self.last = self.last and prediction
        return prediction

    def recall(self, times: np.ndarray) -> Prediction:
        """Some of the times that were last read, if it was told to `remember` them."""
        assert self.last
        return self.last.at(np.searchsorted(self.last.times, times))


class _Analyses:
    """Analyses, as the feed of a forecast."""

    def __init__(self, read: Callable[[np.ndarray], Prediction], feed: Feed, times: np.ndarray) -> None:
        self.read = read
        self.store = feed.store
        self.grid = feed.grid
        self.calendar = feed.calendar
        self.times = times

    def inputs(self, times: np.ndarray) -> Inputs:
        analyses = self.read(times)
        fields = split_angles(analyses.mean(), analyses.channels)[0]
        return Inputs(times, self.calendar, self.grid, fields, unknown=np.isnan(fields))


def split_times(data: RunData, split: SplitName) -> np.ndarray:
    return sample_times(
        data.truth, data.run.splits, split, data.feed.times, what=f"the input of {data.run.key}"
    )


def _forecaster(run: Run) -> Predictor | None:
    onward = TASKS[run.model.task].onward
    return resolve_name(onward)(run) if onward else None


def _whole(channels: Sequence[Channel], data: RunData) -> bool:
    """A user's baseline may give fewer fields than a forecast starts from."""
    return len(channels) == len(folded(data.channels))


def computed(
    data: RunData, methods: Mapping[str, Callable[[], Predictor]], split: SplitName
) -> list[dict[str, Computed]]:
    """Each method's predictions; then in the test split, any forecasts that start from them."""
    times = split_times(data, split)
    forecaster = _forecaster(data.run) if split == "test" else None

    def scored(name: str) -> Predictor:
        return data.scored(methods[name]())

    by_method = {
        name: Computed(name, partial(scored, name), data.feed, times, bool(forecaster)) for name in methods
    }
    if not forecaster:
        return [by_method]
    return [
        by_method,
        {
            name: Computed(name, lambda: forecaster, _Analyses(analyses.recall, data.feed, times), times)
            for name, analyses in by_method.items()
            if _whole(analyses.channels, data)
        },
    ]


def _write(data: RunData, predictors: Mapping[Path, Predictor], times: np.ndarray) -> None:
    feed = data.feed
    axis = data.truth.axis
    forecaster = _forecaster(data.run)
    for path, predictor in predictors.items():
        attrs: Any = getattr(predictor, "origin", dict)()
        write_period(path, data.scored(predictor), feed, times, attrs, axis)
        if forecaster and _whole(PredictionStore(path).channels, data):
            write_period(
                forecasts_from(path),
                forecaster,
                _Analyses(PredictionStore(path).read, feed, times),
                times,
                None,
                axis,
            )


def predict_model(run: Run, shares: Shares = ALONE) -> None:
    from isopleth.model.loaded import trained_model  # with torch, which most baselines do without

    def work(out: Path, share: PeriodShare) -> None:
        data = open_data(run)
        blocks = share.of(blocks_of(data.feed, split_times(data, "test")))
        if blocks:
            models = {out / path.name: trained_model(run, kept) for kept, path in run.predictions().items()}
            write_json(out / "fresh.json", data.scored(next(iter(models.values()))).notes())
            _write(data, models, np.concatenate(blocks))

    with shares.made(work, run.layout.prediction(run.name)) as folders:
        for path in run.predictions().values() if folders else ():
            for whole in (path, forecasts_from(path)):
                parts = [folder / whole.name for folder in folders if (folder / whole.name).exists()]
                if parts:
                    fresh = read_json(parts[0].with_name("fresh.json"))
                    join_stores(
                        parts, whole, notes=joined_notes([read_header(x)["notes"] for x in parts], fresh)
                    )
                else:
                    remove(whole)


def make_baselines(run: Run, keep: bool) -> None:
    """Fit them, and if asked write their predictions."""
    data = open_data(run)
    kept = run.layout.baselines(run.name)
    methods = dict[str, Predictor](fit_baselines(data))
    if not keep:
        return remove(kept)
    methods |= {name: OwnBaseline.load(data, name) for name in run.model.baselines}
    with atomic(kept) as folder:
        named = {folder / f"{name}.zarr": method for name, method in methods.items()}
        _write(data, named, split_times(data, "test"))
