"""The reports of the time before the test, as rows to fit and to train on. Of a long record it is a sample."""

from typing import NamedTuple

import numpy as np

from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.kriging.estimate import Observed
from isopleth.assimilation.kriging.fit import LONGEST_LAG, MOST_LAGS
from isopleth.assimilation.kriging.model import KrigingModel
from isopleth.assimilation.kriging.predictors import Predictors
from isopleth.model.period import blocks_of

MOST_REPORTS = 2**19
MOST_CELLS = 2**26  # × times
FEWEST_TIMES = 64


class Record(NamedTuple):
    times: np.ndarray  # of the slots, in order
    observed: Observed
    in_validation: np.ndarray  # (slot,)


def some_runs(times: np.ndarray, most: int, length: int) -> np.ndarray:
    """At most so many times, in evenly spread runs, which show how long a departure lasts."""
    if len(times) <= most:
        return times
    length = min(length, most)
    starts = np.linspace(0, len(times) - length, most // length).astype(int)
    return times[np.unique(starts[:, None] + np.arange(length))]


def read_record(model: KrigingModel, data: AnalysisData, most_reports: int = MOST_REPORTS) -> Record:
    """From the training and the validation split, each in proportion to its length."""
    training = data.every_time("train")
    validation = data.every_time("validation")
    most_times = min(most_reports // max(len(model.known_places), 1), MOST_CELLS // data.grid.area.size)
    fraction = max(most_times, FEWEST_TIMES) / (len(training) + len(validation))
    length = int(np.clip(2 * LONGEST_LAG // data.step, 8, min(2 * MOST_LAGS, max(most_times // 16, 8))))
    validation = some_runs(validation, max(round(fraction * len(validation)), 1), length)
    times = np.union1d(some_runs(training, max(round(fraction * len(training)), 1), length), validation)

    parts = []
    done = 0
    present_alone = model.with_card(history=[])
    for block in blocks_of(data.feed, times):
        inputs = data.feed.inputs(block)
        observed = model.reader.observed(inputs, present_alone.evidence(inputs))
        observed = observed.take(np.flatnonzero(np.isfinite(observed.departure).any(1)))
        parts.append(observed._replace(slot=observed.slot + done))
        done += len(block)
    slot, station, predictors, departure, added_noise = zip(*parts, strict=True)
    joined = Observed(
        np.concatenate(slot),
        np.concatenate(station),
        Predictors(*map(np.concatenate, zip(*predictors, strict=True))),
        np.concatenate(departure),
        np.concatenate(added_noise),
    )
    return Record(times, joined, np.isin(times, validation))
