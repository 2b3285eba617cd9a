"""The background's errors over the training split: their mean, size and correlation length.

The operators that compare each type of observation with a background are fitted with them.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np

from isopleth.assimilation.baselines.climate import measure_climate
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.observations.base import Operator
from isopleth.assimilation.observations.buddy_check import correlation
from isopleth.assimilation.observations.departures import Departures
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.observer import Comparison, Observer
from isopleth.assimilation.observations.quality_control import USED
from isopleth.config.assimilate import Quality
from isopleth.config.splits import SplitName
from isopleth.data.fitted import Fitted
from isopleth.data.grid import cartesian_km
from isopleth.data.regrid import interpolate, spacing
from isopleth.data.series import some_of
from isopleth.model.run_data import SPLITS

MOST_VALUES = 2**27  # read for these statistics; on a large grid that is a sample of the times
FEWEST_TIMES = 64
MOST_REPORTS = 2**17
MOST_PAIRS = 2**14
SHIFTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # cells between the pairs whose correlation is fitted
PRIOR_TIMES = 2  # a cell's variance is drawn towards the domain's, as if by so many times


class BackgroundErrors(Fitted):
    """Of target - background, in canonical units and for rain in log1p. Without a target, of report - background."""

    bias: np.ndarray  # (channel, y, x); zero for rain, so that it can be added to a background
    std: np.ndarray  # (channel, y, x)
    scale: np.ndarray  # (channel,): root mean square over the domain, never zero
    growth: np.ndarray  # (channel,): that on validation data over that in training
    length_km: np.ndarray  # (channel,)
    masked: np.ndarray  # (channel, y, x): where a background had a gap, and was not missing altogether
    operators: dict[str, Operator]  # by type of observation
    climate_std: list[list[float]] | None = None  # the two parts of a `Climate`
    climate_pattern: list[list[list[float]]] | None = None

    @classmethod
    def fit(cls, data: AnalysisData) -> Self:
        feed = data.feed
        times = data.times("train")
        bias, std, scale, km, later = _from_target(data) if data.config.target else _from_reports(data)
        arguments = times, feed.backgrounds, scale, km, data.config
        operators = {name: observations.fit(*arguments) for name, observations in feed.observations.items()}
        if "stations" in operators and data.config.target:
            observer = _with_biases(data, Observer.model_validate(operators["stations"].settings))
            operators["stations"] = Operator(observer.model_dump(mode="json"))
        masked = np.zeros(bias.shape, bool)
        for _, fields in feed.store.blocks(_sample(data, "train"), feed.channels):
            gaps = np.isnan(fields)
            masked |= (gaps & ~gaps.all((2, 3), keepdims=True)).any(0)
        growth = np.where(later > 0, later / scale, 1)
        climate = measure_climate(data)
        return cls(
            bias=bias,
            std=std,
            scale=scale,
            growth=growth,
            length_km=km,
            masked=masked,
            operators=operators,
            climate_std=climate.std,
            climate_pattern=climate.pattern,
        )


def _sample(data: AnalysisData, split: SplitName) -> np.ndarray:
    size = len(data.channels) * data.grid.area.size * (1 if split == "train" else 8)
    return some_of(data.times(split), max(FEWEST_TIMES, MOST_VALUES // size))


def _errors(data: AnalysisData, times: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Times, their backgrounds, and the errors of these."""
    rain = [channel.rain for channel in data.channels]
    for part, truth in data.target.blocks(times, data.channels):
        background = data.feed.store.read(part, data.channels)
        error = truth - background
        error[:, rain] = np.log1p(truth[:, rain].clip(min=0)) - np.log1p(background[:, rain].clip(min=0))
        yield part, background, error


def _from_target(data: AnalysisData) -> tuple[np.ndarray, ...]:
    grid = data.grid
    channels = len(data.channels)
    pairs = [
        (np.moveaxis(np.arange(grid.area.size).reshape(grid.shape), axis, 0), shift)
        for axis in (0, 1)
        for shift in SHIFTS
        if shift < grid.shape[axis]
    ]
    every = 1 + grid.area.size // MOST_PAIRS
    ends = [(cells[shift:].flat[::every], cells[:-shift].flat[::every]) for cells, shift in pairs]
    moments = np.zeros((2, 3, channels, *grid.shape))
    products = np.zeros((len(ends), 2, channels))
    for (count, total, squares), split in zip(moments, SPLITS, strict=False):
        for _, _, error in _errors(data, _sample(data, split)):
            known = np.isfinite(error)
            error = np.nan_to_num(error)
            count += known.sum(0)
            total += error.sum(0, np.float64)
            squares += np.square(error).sum(0, np.float64)
            some, seen = (x[::5].reshape(-1, channels, grid.area.size) for x in (error, known))
            for sums, (here, there) in zip(products, ends, strict=True) if split == "train" else ():
                a = some[..., here] * seen[..., there]
                b = some[..., there] * seen[..., here]
                sums += [(a * b).sum((0, 2), np.float64), (a * a + b * b).sum((0, 2), np.float64) / 2]

    weighted = (moments * grid.weights).sum((3, 4))
    scale, later = np.sqrt(weighted[:, 2] / weighted[:, 0].clip(min=1e-9))
    scale = np.where(scale > 0, scale, 1)
    count, total, squares = moments[0]
    position = cartesian_km(grid.latitude, grid.longitude).reshape(-1, 3)
    km = np.array([np.linalg.norm(position[here] - position[there], axis=-1).mean() for here, there in ends])
    lengths = _fit_lengths(km, products[:, 0] / np.where(products[:, 1] > 0, products[:, 1], np.nan))
    bias = total / count.clip(min=1)
    variance = ((squares - count * bias**2).clip(min=0) + PRIOR_TIMES * scale[:, None, None] ** 2) / (
        count + PRIOR_TIMES
    )
    bias[[channel.rain for channel in data.channels]] = 0
    return bias, np.sqrt(variance), scale, lengths, later


def _fit_lengths(km: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """For each column of correlations at those distances, the length that fits them best."""
    candidates = np.geomspace(km.min() / 4, km.max(), 80)
    misfit = [
        np.nansum(np.square(measured - correlation(km[:, None] ** 2, length)), 0) for length in candidates
    ]
    return candidates[np.argmin(misfit, 0)]


def _report_times(data: AnalysisData, observer: Observer, split: SplitName) -> np.ndarray:
    most = max(FEWEST_TIMES, MOST_REPORTS // max(len(observer.known.station), 1))
    return some_of(_sample(data, split), most)


def _departures(data: AnalysisData, observer: Observer, times: np.ndarray, fields: np.ndarray) -> Departures:
    stations = data.stations()
    scene = Scene(times, fields, data.grid, data.feed.static.get("orog"))
    return stations.compare(Comparison(observer, data.channels), scene)[0]


def _with_biases(data: AnalysisData, observer: Observer) -> Observer:
    """Each station's mean difference from the target, drawn towards zero as far as chance could explain them all."""
    count, total, squares = np.zeros((3, len(observer.known.station) + 1, len(observer.observed)))
    unchecked = observer.changed(quality={"gross": observer.quality.gross, "buddy": None})
    for times, fields, error in _errors(data, _report_times(data, observer, "train")):
        departures = _departures(data, unchecked, times, fields)
        true = interpolate(
            error[:, observer.observed], departures.slot, np.nan_to_num(departures.cell), data.grid.periodic
        )
        left = np.where(departures.verdict == USED, departures.value * observer.scale - true, np.nan)
        for k, column in enumerate(left.T):
            known = np.isfinite(column)
            if known.any():  # the gross errors that were let through must not count
                known &= np.abs(column) <= 3 * np.quantile(np.abs(column[known]), 0.95)
                for sums, terms in ((count, 1), (total, column[known]), (squares, column[known] ** 2)):
                    np.add.at(sums[:, k], departures.number[known], terms)
    mean_square = squares.sum(0) / count.sum(0).clip(min=1)
    new_error = np.where(count.sum(0) > 0, np.sqrt(mean_square), observer.site_error())
    mean = total / count.clip(min=1)
    seen = count[:-1] > 0
    noise = (squares - count * mean**2).sum(0) / (count - 1).clip(min=0).sum(0).clip(min=1)
    chance = noise / count.clip(min=1)
    between = (((mean**2 - chance)[:-1] * seen).sum(0) / seen.sum(0).clip(min=1)).clip(min=0)
    bias = np.where((count > 1) & (between > 0), mean * between / (between + chance).clip(min=1e-30), np.nan)
    names = [data.channels[k].name for k in observer.observed]
    return observer.changed(
        networks=observer.known.with_table("biases", names, bias), new_error=new_error.tolist()
    )


def _from_reports(data: AnalysisData) -> tuple[np.ndarray, ...]:
    """The scale is robust to gross errors. A channel that nothing observes has no known error."""
    feed = data.feed
    size = len(data.channels)
    scale = np.ones(size)
    later = np.zeros(size)
    km = np.full(size, 4 * spacing(data.grid) / 1000)
    observer = data.stations().observer(data.times("train"), feed.backgrounds, scale, km, data.config)
    observer = observer.changed(quality=Quality(gross=None, buddy=None))
    for split, sizes in zip(SPLITS[1::-1], (later, scale), strict=True):
        blocks = feed.store.blocks(_report_times(data, observer, split), data.channels)
        parts = [_departures(data, observer, times, fields) for times, fields in blocks]
        parts = [part.take(~data.is_withheld(part.number)) for part in parts]
        values = np.concatenate([part.value for part in parts])
        for k, column in zip(observer.observed, values.T, strict=True):
            column = np.abs(column[np.isfinite(column)])
            if len(column):
                sizes[k] = np.sqrt(np.mean(column[column <= 4 * np.quantile(column, 0.95)] ** 2)) or 1

    rng = np.random.default_rng(0)
    distances = []
    products = []
    for part in parts:  # pairs of reports at one time
        first, last = (np.searchsorted(part.slot, part.slot, side) for side in ("left", "right"))
        other = rng.integers(first, last)
        standardised = (part.value / scale[observer.observed]).clip(-4, 4)
        distances.append(np.linalg.norm(part.position - part.position[other], axis=-1))
        products.append(standardised * standardised[other])
    apart = np.concatenate(distances)
    product = np.concatenate(products)
    order = np.flatnonzero(apart > 0)[np.argsort(apart[apart > 0])]
    bins = [pairs for pairs in np.split(order, len(order) >> np.arange(8, 0, -1)) if len(pairs) >= 16]
    if bins:
        measured = np.array(
            [np.ma.masked_invalid(product[standardised]).mean(0).filled(np.nan) for standardised in bins]
        )
        km[observer.observed] = _fit_lengths(
            np.array([apart[standardised].mean() for standardised in bins]), measured
        )
    std = np.full((size, *data.grid.shape), np.nan)
    std[observer.observed] = scale[observer.observed, None, None]
    return np.zeros_like(std), std, scale, km, later
