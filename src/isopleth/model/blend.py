"""Never worse than the classical method: for each channel the network, a baseline, or a blend of the two.

The choice is made on validation data, by a network and baselines that have not learnt from it.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from isopleth.config.run import HOLDOUT, NETWORK, Run
from isopleth.data.draws import member_keys
from isopleth.data.prediction import Prediction
from isopleth.data.series import some_of
from isopleth.data.tensors import read_tensors, write_tensors
from isopleth.files import write_json
from isopleth.model.card import CLASSICAL, Choice
from isopleth.model.fitting import load_baseline, open_data
from isopleth.model.loaded import open_model
from isopleth.model.period import blocks_of
from isopleth.model.predictor import Inputs, Predictor
from isopleth.model.run_data import RunData
from isopleth.model.tasks import TASKS

log = logging.getLogger(__name__)

CHOICE_FILE = "choice.json"
_CHOICE_VALUES = 2**20  # of the truth that the choice is made on
_FEWEST_TIMES = 32
_MEMBERS = 8
_BLENDS = (0.75, 0.5, 0.25)  # the network's weights that are tried
_WORTHWHILE = 0.99  # a blend must score below this fraction of the better of its two methods
_NARROWEST = 0.9  # a blend's spread over its error
_STRETCH = 32  # steps for which a member of a blend stays with one method


def blended(
    network: Prediction,
    classical: Mapping[str, Prediction],
    choice: Mapping[str, Choice],
    inputs: Inputs,
    step: int,
) -> np.ndarray:
    """The values of a blend: a weighted mean, or for an ensemble whole fields of one method or the other."""
    values = network.values.copy()
    for index, channel in enumerate(network.channels):
        chosen = choice[channel.name]
        if chosen.baseline is None:
            continue
        other = classical[chosen.baseline]
        theirs = other.values[:, :, :, other.channels.index(channel)]
        weight = np.array(chosen.network_weight, np.float32)
        if network.members:
            from_network = _draws(inputs, step) < weight
            weight = from_network.reshape(len(values), 1, -1, *[1] * len(network.domain.shape)).astype(
                np.float32
            )
        ours = values[:, :, :, index]
        values[:, :, :, index] = np.where(np.isnan(theirs), ours, weight * ours + (1 - weight) * theirs)
    return values


def _draws(inputs: Inputs, step: int) -> np.ndarray:
    """(time, member) numbers from 0 to 1. Each lasts for a stretch, and members' stretches end at different times."""
    assert inputs.members
    columns = [
        member_keys(inputs.seed, [member], (inputs.times // step + 13 * member) // _STRETCH, use=5)
        for member in inputs.members
    ]
    return np.hstack(columns) / 2**31


def _mean_apart(one: np.ndarray, other: np.ndarray, power: int) -> np.ndarray:
    """Of ensembles (time, member, ...). Members of one number may share their draws, so each meets the next."""
    return (np.abs(one - np.roll(other, 1, 1)) ** power).mean(1)


def _distance(one: np.ndarray, other: np.ndarray, power: int) -> np.ndarray:
    """Between forecasts (time, member, ...): half the energy distance, or for power 2 that of their means, squared.

    From the truth, as an ensemble of one, the first is the fair CRPS.
    """
    within = _mean_apart(one, one, power) + _mean_apart(other, other, power)
    return _mean_apart(one, other, power) - within / 2


def _mixed(weight: float, network: float, baseline: float, between: float) -> float:
    """A blend's distance from the truth, which follows exactly from those of its two methods and between them."""
    return weight * network + (1 - weight) * baseline - weight * (1 - weight) * between


@dataclass
class _Sums:
    """Weighted sums for one channel and one baseline, over the values that both methods and the truth have.

    Each array is of the network, of the baseline, and of what lies between the two.
    """

    weight: float = 0.0
    crps: np.ndarray = field(default_factory=lambda: np.zeros(3))
    squares: np.ndarray = field(default_factory=lambda: np.zeros(3))
    variances: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def add(self, network: np.ndarray, baseline: np.ndarray, truth: np.ndarray, areas: np.ndarray) -> None:
        pairs = [(network, truth), (baseline, truth), (network, baseline)]
        squares = [_distance(*pair, power=2) for pair in pairs]
        weights = areas * np.isfinite(squares).all(0)
        self.weight += float(weights.sum())
        self.squares += [np.nansum(square * weights) for square in squares]
        self.crps += [np.nansum(_distance(*pair, power=1) * weights) for pair in pairs]
        self.variances += [np.nansum(_mean_apart(x, x, 2) / 2 * weights) for x in (network, baseline)]

    def score(self, weight: float, ensemble: bool) -> float:
        """The CRPS or the RMSE of the blend that gives the network that weight."""
        if ensemble:
            return max(_mixed(weight, *self.crps), 0.0) / self.weight
        return math.sqrt(max(_mixed(weight, *self.squares), 0.0) / self.weight)

    def spread_ratio(self, weight: float) -> float:
        """A blend's spread over the error of its mean."""
        network, baseline = self.variances
        variance = _mixed(weight, network, baseline, -self.squares[2])
        return math.sqrt(max(variance, 0) / max(_mixed(weight, *self.squares), 1e-30))

    def keeps_spread(self, weight: float) -> bool:
        """Members of two methods lie further apart than those of either, which the CRPS hardly minds.

        There is no leeway upwards: the exported network learns from more data than this one, so its error is smaller.
        """
        alone = self.spread_ratio(min((1, 0), key=lambda end: self.score(end, ensemble=True)))
        return min(_NARROWEST, alone) <= self.spread_ratio(weight) <= max(1, alone)


def _best(sums: Mapping[str, _Sums], ensemble: bool) -> Choice:
    """For one channel, from its sums by baseline."""
    metric = "crps" if ensemble else "rmse"
    sums = {name: totals for name, totals in sums.items() if totals.weight}
    if not sums:
        return Choice(metric=metric)
    fullest = max(sums.values(), key=lambda totals: totals.weight)
    scores = {NETWORK: fullest.score(1, ensemble)}
    scores |= {name: totals.score(0, ensemble) for name, totals in sums.items()}
    alone = min(scores, key=scores.__getitem__)
    blends = {
        (name, weight): totals.score(weight, ensemble)
        for name, totals in sums.items()
        for weight in _BLENDS
        if not ensemble or totals.keeps_spread(weight)
    }
    if min(blends.values(), default=math.inf) < _WORTHWHILE * scores[alone]:
        baseline, weight = min(blends, key=blends.__getitem__)
        scores["model"] = blends[baseline, weight]
        return Choice(baseline=baseline, network_weight=weight, metric=metric, scores=scores)
    scores["model"] = scores[alone]
    if alone == NETWORK:
        return Choice(metric=metric, scores=scores)
    return Choice(baseline=alone, network_weight=0, metric=metric, scores=scores)


def choose(data: RunData, network: Predictor, baselines: Mapping[str, Predictor]) -> dict[str, Choice]:
    """By channel. An ensemble is blended only with ensembles, and one answer with single answers."""
    areas = data.domain.weights
    times = some_of(data.times("validation"), max(_CHOICE_VALUES // areas.size, _FEWEST_TIMES))
    sums: dict[str, dict[str, _Sums]] = {channel.name: {} for channel in data.channels}
    rivals = dict(baselines)
    for part in blocks_of(data.feed, times):
        inputs = data.feed.inputs(part)
        if inputs.members:
            inputs = replace(inputs, members=tuple(range(_MEMBERS)))
        truth = np.concatenate([fields for _, fields in data.truth_blocks(part)])[:, None]
        ours = network.predict(inputs)
        for name, baseline in list(rivals.items()):
            theirs = baseline.predict(inputs)
            if theirs.members != ours.members:
                del rivals[name]
                continue
            for column, channel in enumerate(theirs.channels):
                index = data.channels.index(channel)
                totals = sums[channel.name].setdefault(name, _Sums())
                totals.add(
                    ours.values[:, 0, :, index], theirs.values[:, 0, :, column], truth[:, :, index], areas
                )
    return {name: _best(by_baseline, bool(ours.members)) for name, by_baseline in sums.items()}


def export_blend(run: Run) -> None:
    """Make a run's model: its network's file, with the choice and the baselines that it needs."""
    data = open_data(run.held_out())
    names = [name for name in TASKS[run.model.task].rivals if data.run.fitted(name).exists()]
    tried = run.folder / f"{HOLDOUT if run.model.refit else NETWORK}.safetensors"
    network = open_model(tried, run.model.network.custom, run.model.compute.device)
    choice = choose(data, network, {name: load_baseline(data, name) for name in names})
    header, arrays = read_tensors(run.folder / f"{NETWORK}.safetensors")
    header["choice"] = {name: chosen.model_dump() for name, chosen in choice.items()}
    for name in sorted({chosen.baseline for chosen in choice.values() if chosen.baseline}):
        described, fitted = read_tensors(run.fitted(name))
        header.setdefault(CLASSICAL, {})[name] = described
        arrays |= {f"{CLASSICAL}/{name}{key}": array for key, array in fitted.items()}
    write_tensors(run.folder / "model.safetensors", header, arrays)
    write_json(run.folder / CHOICE_FILE, header["choice"])
    for name, chosen in choice.items():
        log.info("%s: %s.", name, chosen)
