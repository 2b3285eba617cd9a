"""What the quantile method fits in closed form: before training its scales and ridges, and after it the calibration."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from isopleth.data.series import in_parts, some_of
from isopleth.downscaling.quantiles.copula import Scores
from isopleth.downscaling.quantiles.distribution import scores_of, values_at
from isopleth.downscaling.quantiles.method import MOST_PLACE_VECTORS, QuantileMethod, Standardise
from isopleth.downscaling.quantiles.model import CASES_AT_ONCE
from isopleth.downscaling.quantiles.places import PlaceInputs, block_relief
from isopleth.downscaling.quantiles.record import Record, some_runs
from isopleth.model.positive import solve_positive

_VALUES_AT_ONCE = 2**20
_FITTED_VALUES = 2**23  # of the rings that the components and the ridges are fitted on
_FITTED_PLACES = 16  # at each time
_PENALTIES = torch.logspace(-5, 1, 13, dtype=torch.float64)
_WEAK_COMPONENT = 0.01  # a variance, below which a component is not magnified further
_PRIOR_TIMES = 10  # that speak for the domain's mean rain, and the domain's deviation, at each place
_CALIBRATED_CASES = 2**18
_CALIBRATED_PLACES = 128
_NEIGHBOURS = (1, 2, 7, 25)  # which of its nearest places, itself the first, a calibrated place brings along


@torch.no_grad()
def fit_start(method: QuantileMethod, record: Record) -> None:
    """Set all that the method needs before training."""
    _fit_places(method, record)
    cases = max(_FITTED_VALUES // len(method.components), 2**12)
    rows = some_of(record.learnt, cases // min(len(record.places), _FITTED_PLACES))
    chosen = np.random.default_rng(0).integers(len(record.places), size=(len(rows), 4 * _FITTED_PLACES))
    chosen = chosen[:, : min(cases // len(rows), len(record.places))]
    features = record.model.read(record.weather, rows, record.places, chosen)
    _fit_components(method, features.rings.flatten(0, 1))
    _fit_ridges(method, record, features, rows, chosen)

    learnt = record.times_learnt()
    method.fold_weights.copy_(torch.from_numpy(learnt / learnt.sum()))


def _fold_sums(record: Record, usual: np.ndarray) -> np.ndarray:
    """(4, fold, place, channel): the count, and the sums of departures from `usual`, of their squares, and of the
    domain's mean departure at the same times."""
    sums = np.zeros((4, record.count, *record.truth.shape[1:]))
    for fold in range(record.count):
        for rows in in_parts(np.flatnonzero(record.folds == fold), usual.size, _VALUES_AT_ONCE):
            departures = record.truth[rows] - usual
            known = np.isfinite(departures)
            departures = np.where(known, departures, 0)
            overall = departures.sum(1, keepdims=True) / known.sum(1, keepdims=True).clip(1)
            sums[:, fold] += known.sum(0), departures.sum(0), (departures**2).sum(0), (known * overall).sum(0)
    return sums


def _fit_places(method: QuantileMethod, record: Record) -> None:
    """Each place's mean and standard deviation without each fold, and the scales of all that describes a place.

    A mean is corrected for the weather of the times at which the place reported, as one of winters alone needs.
    """
    counts, totals, _, _ = _fold_sums(record, np.zeros(record.truth.shape[1:])).sum(1)
    domain_mean = totals.sum(0) / counts.sum(0).clip(1)
    usual = np.where(counts > 0, totals / counts.clip(1), domain_mean)
    sums = _fold_sums(record, usual)
    variance = sums[2].sum((0, 1)) / counts.sum(0).clip(1)
    variance = np.where(variance > 0, variance, 1.0)

    counts, totals, squares, weather = sums.sum(1, keepdims=True) - sums
    usual_weather = weather.sum(1, keepdims=True) / counts.sum(1, keepdims=True).clip(1)
    means = usual + (totals - weather) / counts.clip(1) + usual_weather
    usual_rain = np.maximum(domain_mean, 1e-3 * np.sqrt(variance))
    rain_means = (usual * counts + totals + _PRIOR_TIMES * usual_rain) / (counts + _PRIOR_TIMES)
    rain = method.rain.numpy()
    means = np.where(rain, np.maximum(rain_means, 0.02 * usual_rain), means)
    deviations = np.sqrt((squares + _PRIOR_TIMES * variance) / (counts + _PRIOR_TIMES))

    cells = record.places.cells
    method.memory.mean[:, cells] = torch.from_numpy(means).float()
    method.memory.deviation[:, cells] = torch.from_numpy(deviations).float()
    if len(cells) <= MOST_PLACE_VECTORS:
        method.memory.vector_rows[cells] = torch.arange(len(cells), dtype=torch.int16)
    method.scale.copy_(torch.from_numpy(np.sqrt(variance) / np.where(rain, usual_rain, 1)))
    method.loss_unit.copy_(torch.from_numpy(np.sqrt(variance)))
    method.terrain.fit(record.places.terrain)
    method.climate.fit(torch.from_numpy(np.concatenate([means, deviations], 2)).flatten(0, 1))
    # Among few or like places, what differs most is the fold, and that must not be magnified.
    method.climate.scale.clamp_(min=0.05 * method.loss_unit.repeat(2))
    if method.reads_blocks:
        relief = torch.from_numpy(block_relief(record.places.lattice, record.data.feed.terrain)).permute(
            1, 2, 0
        )
        standardise = Standardise(relief.shape[2])
        standardise.fit(relief.flatten(0, 1))
        method.block_terrain.copy_(standardise(relief))


def _fit_components(method: QuantileMethod, rings: Tensor) -> None:
    """The gains take the root of each component's size. Made all alike, the weak ones would be learnt by heart."""
    method.rings.fit(rings)
    standard = method.rings(rings).double()
    variances, vectors = torch.linalg.eigh(standard.T @ standard / len(standard))
    variances = variances.flip(0)[: method.components.shape[1]].clamp(min=0)
    vectors = vectors.flip(1)[:, : len(variances)]
    signs = vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()
    method.components.copy_(vectors * signs * (variances > 1e-8))
    gains = (variances + _WEAK_COMPONENT) ** -0.25
    gains /= ((variances * gains**2).sum() / len(standard.T)).sqrt().clamp(min=0.1)
    method.gains.copy_(gains[: len(method.gains)])


def _mean_fields(record: Record) -> Tensor:
    """(fold, y, x, field): the input's mean without each fold."""
    fields = record.weather.fields
    sums = torch.zeros(record.count, *fields.shape[1:], dtype=torch.float64)
    for fold in range(record.count):
        for rows in in_parts(np.flatnonzero(record.folds == fold), fields[0].numel(), _VALUES_AT_ONCE):
            sums[fold] += fields[rows].sum(0)
    counts = torch.from_numpy(record.times_learnt()).clamp(min=1)
    return ((sums.sum(0) - sums) / counts[:, None, None, None]).float()


def _fit_ridges(
    method: QuantileMethod, record: Record, features: PlaceInputs, rows: np.ndarray, chosen: np.ndarray
) -> None:
    """A ridge without each fold, from the departures of the input and of the truth from their means at each place.

    A channel's penalty is that with the least error on the folds that were left out.
    """
    mean_fields = _mean_fields(record)

    def mean_components(fold: int, places: np.ndarray) -> Tensor:
        rings = record.places.rings(mean_fields, torch.tensor([fold]), torch.from_numpy(places)[None])[0]
        return method.rings(rings) @ method.components

    shared = torch.nn.functional.pad(method.shared_features(features), (0, 1), value=1.0).flatten(0, 1)
    truth = torch.from_numpy(record.truth[rows[:, None], chosen])
    anomalies = method.anomalies(truth, method.memory.mean[:, features.cells]).flatten(1, 2)
    folds = torch.from_numpy(record.folds[rows].repeat(chosen.shape[1]))
    distinct, index = np.unique(chosen.ravel(), return_inverse=True)
    count = method.components.shape[1]
    fits = []
    for fold in range(record.count):
        departures = shared.double()
        departures[:, :count] -= mean_components(fold, distinct)[index]
        fits.append(_ridges(departures, anomalies[fold].double(), folds == fold))
    weights = torch.stack([tried for tried, _ in fits])
    mean_squares = torch.stack([squares for _, squares in fits]).sum(0) / truth.isfinite().sum((0, 1)).clamp(
        min=1
    )
    least, best = mean_squares.min(0)
    method.start_weights.copy_(weights.take_along_dim(best[None, None, None], 1)[:, 0])
    method.start_error.copy_(least.sqrt().clamp(min=1e-4))
    method.loss_unit.mul_(torch.where(method.rain, 1.0, method.start_error))
    for fold, places in product(
        range(record.count), in_parts(np.arange(len(record.places)), 1, CASES_AT_ONCE)
    ):
        offsets = mean_components(fold, places) @ method.start_weights[fold, :count]
        method.memory.start_offset[fold, record.places.cells[places]] = offsets


def _ridges(features: Tensor, targets: Tensor, held_out: Tensor) -> tuple[Tensor, Tensor]:
    """Weights (penalty, feature, channel), and their sums of squared errors (penalty, channel) on the held-out cases.

    The last feature is a constant, and has no penalty to speak of. A target may be missing.
    """
    penalised = torch.diag(torch.tensor([1.0] * (features.shape[1] - 1) + [1e-6])).double()
    weights = features.new_zeros(len(_PENALTIES), features.shape[1], targets.shape[1])
    masks = (targets.isfinite() & ~held_out[:, None]).numpy().T
    known_together: dict[bytes, list[int]] = {}
    for channel, mask in enumerate(masks):
        known_together.setdefault(mask.tobytes(), []).append(channel)
    for channels in known_together.values():
        used = features[masks[channels[0]]]
        count = max(len(used), 1)
        systems = used.T @ used / count + _PENALTIES[:, None, None] * penalised
        moments = used.T @ targets[masks[channels[0]]][:, channels] / count
        weights[..., channels] = solve_positive(systems, moments)
    return weights, (features[held_out] @ weights - targets[held_out]).square().nansum(1)


def _calibrated_places(record: Record) -> np.ndarray:
    """Places from all over the domain, each with some near it, so that pairs lie at all distances."""
    from scipy.spatial import KDTree

    positions = record.places.positions
    if len(positions) <= _CALIBRATED_PLACES:
        return np.arange(len(positions))
    centres = some_of(np.arange(len(positions)), _CALIBRATED_PLACES // len(_NEIGHBOURS))
    return np.unique(KDTree(positions).query(positions[centres], _NEIGHBOURS)[1])


def _out_of_fold(
    method: QuantileMethod, record: Record, rows: np.ndarray, chosen: np.ndarray
) -> Iterator[Tensor]:
    """Quantiles (row, place, channel, level), each from the networks that never saw its row."""
    for part in in_parts(rows, len(chosen), CASES_AT_ONCE):
        features = record.model.read(record.weather, part, record.places, chosen[None])
        features = replace(features, fold_weights=record.held_out_weights(part))
        yield method.quantiles(features.to(method.scale)).float().cpu()


def _fit_light_rain(method: QuantileMethod, quantiles: Tensor, truth: Tensor, cells: np.ndarray) -> None:
    """From one calibrated member of each case. `truth` is (time, place, channel)."""
    scores = torch.randn(*truth.shape, 1, generator=torch.Generator().manual_seed(0))
    scores = method.calibration(scores.to(method.scale)).float().cpu()
    unit = method.rain_unit(torch.from_numpy(cells).to(method.scale.device)).float().cpu()
    members = values_at(quantiles, scores)[..., 0].clamp(min=0) / unit
    for channel in method.rain.nonzero().flatten().tolist():
        known = truth[..., channel].isfinite()
        method.light_rain.fit(channel, members[..., channel][known], (truth / unit)[..., channel][known])


@torch.no_grad()
def calibrate(method: QuantileMethod, record: Record) -> None:
    """Fit the calibration, the tails and the copula to the errors of networks that never saw the times."""
    chosen = _calibrated_places(record)
    rows = some_runs(len(record.times), _CALIBRATED_CASES // len(chosen))
    quantiles = torch.cat(list(_out_of_fold(method, record, rows, chosen)))
    truth = torch.from_numpy(record.truth[rows[:, None], chosen])
    bounds = method.bounds.float().cpu()
    scores = scores_of(quantiles, truth.clamp(*bounds)).numpy()
    for channel, known in enumerate(truth.isfinite().unbind(2)):
        method.calibration.fit(
            channel, quantiles[known][:, channel], truth[known][:, channel], bounds[:, channel]
        )
        scores[..., channel] = method.calibration.true_scores(channel, scores[..., channel])
    _fit_light_rain(method, quantiles, truth, record.places.cells[chosen])
    times = record.times[rows]
    follows = times == record.weather.calendar.shift(np.roll(times, 1), record.model.card.step or 1)
    method.copula.fit(Scores(scores, (truth <= bounds[0]).numpy(), follows, record.places.positions[chosen]))
