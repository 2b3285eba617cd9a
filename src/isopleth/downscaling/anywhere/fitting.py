"""Learning how places differ. Each station is predicted from the others, at times that their regressions never saw."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from isopleth.data.domain import Points
from isopleth.data.grid import cartesian_km
from isopleth.data.series import in_parts, some_of
from isopleth.data.spill import spilled
from isopleth.downscaling.anywhere.head import KRIGING, Head
from isopleth.downscaling.anywhere.model import (
    FEWEST_STATIONS,
    FEWEST_VALUES,
    Anywhere,
    ChannelModel,
    estimates_of,
)
from isopleth.downscaling.anywhere.reading import Reader, Sites
from isopleth.downscaling.anywhere.regression import FOLDS, Coefficients, Solver, Stations, Sums
from isopleth.downscaling.data import DownscalingData
from isopleth.downscaling.quantiles.copula import Copula, Scores
from isopleth.downscaling.quantiles.distribution import crps, scores_of
from isopleth.downscaling.quantiles.record import deal, some_runs
from isopleth.model.covariance import USUAL_PARAMETERS

_MOST_CASES = 2**21  # times × stations
_FEWEST_TIMES = 512  # that are held, however many the stations
_CASES_AT_ONCE = 2**14
_SAME_PLACE_KM = 1.0  # or a tenth of the usual distance between stations, if that is less
_BATCH = 384
_PASSES = 8
_STEPS = (60, 4000)  # the fewest and the most
_LEARNING_RATE = 6e-3
_WEIGHT_DECAY = 0.1
_PLACE_NOISE = 0.3  # added to the features of a place, so that none is learnt by heart. Few stations get more
_CALIBRATED_CASES = 2**14  # in each fold
_SPENT_STATIONS = 4  # settings are chosen on the stations that calibrate, so few stations flatter the errors
_NETWORK_WEIGHTS = (0.0, 0.5, 1.0)
_COPULA_STATIONS = 256
_COPULA_TIMES = 512


@dataclass(frozen=True)
class _Record:
    """The times and stations that are learnt from."""

    reader: Reader
    sites: Sites
    times: np.ndarray
    time_folds: np.ndarray
    predictors: np.ndarray  # (time, station, predictor)
    truth: np.ndarray  # (time, channel, station)


class FittedAnywhere(Anywhere):
    @classmethod
    def fit(cls, data: DownscalingData) -> Self:
        """With `refit` it learns from validation data at once, since it is tuned on folds of its own."""
        return cls(**_fitted_parts(DownscalingData(data.run.refitted())))


def _fitted_parts(data: DownscalingData) -> dict[str, Any]:
    """The fields of an `Anywhere`."""
    assert isinstance(data.domain, Points)
    times = data.times("train")
    times = times[some_runs(len(times), max(_MOST_CASES // len(data.domain.station), _FEWEST_TIMES))]
    truth = np.concatenate([values for _, values in data.truth_blocks(times)])
    positions = cartesian_km(data.domain.latitude, data.domain.longitude)
    usable = [_usable(counts, positions) for counts in np.isfinite(truth).sum(0)]
    station_counts = {c.name: len(numbers) for c, numbers in zip(data.channels, usable, strict=True)}
    if max(station_counts.values()) < FEWEST_STATIONS:
        return {"station_counts": station_counts}

    feed = data.feed
    reader = Reader.of(data, times)
    sites = reader.sites(data.domain)
    everywhere = np.arange(len(sites))
    parts = [rows for part in feed.parts(times) for rows in in_parts(part, len(sites), _CASES_AT_ONCE)]
    blocks = (
        reader.predictors(reader.departures(feed.read(part)), feed.calendar, part, sites, everywhere).numpy()
        for part in parts
    )
    predictors = spilled(blocks, len(times), data.run.layout.root)
    record = _Record(reader, sites, times, deal(times, FOLDS), predictors, truth)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        fits = [
            _ChannelFit(record, k, numbers)
            for k, numbers in enumerate(usable)
            if len(numbers) >= FEWEST_STATIONS
        ]
        models = [fit.model() for fit in fits]
        copula = _copula(data, record, fits)
    return {
        "station_counts": station_counts,
        "reader": reader,
        "models": models,
        "copula_state": _state(copula),
    }


def _state(module: torch.nn.Module) -> dict[str, np.ndarray]:
    return {name: value.numpy() for name, value in module.state_dict().items()}


def _usable(counts: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The stations with enough values. Of two at one place the shorter is dropped, for it would give the other away."""
    numbers = np.flatnonzero(counts >= FEWEST_VALUES)
    if len(numbers) < 2:
        return numbers
    numbers = numbers[np.argsort(-counts[numbers], kind="stable")]
    distinct = np.unique(positions[numbers], axis=0)
    usual_km = np.median(KDTree(distinct).query(distinct, 2)[0][:, 1])
    pairs = KDTree(positions[numbers]).query_pairs(min(_SAME_PLACE_KM, usual_km / 10), output_type="ndarray")
    return np.sort(np.delete(numbers, pairs[:, 1]))


class _ChannelFit:
    """The weights of fold k learn neither from its stations nor from its times, so both together can judge them."""

    def __init__(self, record: _Record, index: int, numbers: np.ndarray) -> None:
        self.record = record
        self.numbers = numbers
        self.channel = record.reader.card.channels[index]
        self.truth = torch.from_numpy(record.truth[:, index, numbers])
        self.usual = torch.from_numpy(record.sites.usual[numbers, index])
        self.folds = np.random.default_rng(0).permutation(len(numbers)) % FOLDS
        self.stations = Stations(
            described=record.sites.described[numbers],
            counts=self.truth.isfinite().sum(0).numpy(),
            covariances=np.stack([USUAL_PARAMETERS] * 2),
        )
        terrain = self.stations.terrain(self.stations.described)
        self.head = Head(self.channel, record.predictors.shape[2], terrain.shape[1] + 2)
        departures = (self.truth - self.usual).numpy()
        self.head.unit.fill_(float(np.nanstd(departures, dtype=float)) or 1.0)
        self.target = self.head.target(self.truth, self.usual)

    def model(self) -> ChannelModel:
        coefficients = self._regress()
        self._train()
        self._calibrate()
        return ChannelModel(
            channel=self.channel,
            numbers=self.numbers,
            folds=self.folds,
            stations=self.stations,
            coefficients=coefficients,
            state=_state(self.head),
        )

    def _regress(self) -> list[Coefficients]:
        """The coefficients of all times. It also sets what the head learns from."""
        record = self.record
        rows_of = [np.flatnonzero(record.time_folds == fold) for fold in range(FOLDS)]
        sums = [Sums.of(record.predictors, self.numbers, self.target.numpy(), rows) for rows in rows_of]
        described = self.stations.described
        solver = Solver(sums, self.stations.terrain(described), self.folds, len(record.reader.layout.inputs))
        final = solver.coefficients(FOLDS)
        self.stations = self.stations.tuned(final[FOLDS], record.predictors[:, self.numbers[0]])

        itself = np.arange(len(self.numbers))
        weights = [
            self.stations.weights(described, itself[self.folds != fold], itself) for fold in range(FOLDS)
        ]
        self.estimates = torch.empty(FOLDS, *self.truth.shape, 3)
        features = []
        for time_fold, rows in enumerate(rows_of):
            coefficients = solver.coefficients(time_fold)
            terms = [self.stations.terms(described, weights[k], coefficients[k]) for k in range(FOLDS)]
            features.append([one.features for one in terms])
            for part in in_parts(rows, len(itself), _CASES_AT_ONCE):
                predictors = torch.from_numpy(record.predictors[part][:, self.numbers])
                self.estimates[:, part] = torch.stack([estimates_of(predictors, one) for one in terms])
        self.features = torch.from_numpy(np.array(features))  # (time fold, station fold, station, feature)
        self.head.centre.copy_(self.features.mean((0, 1, 2)))
        errors = self.estimates[..., :2].sum(3) - self.target
        self.head.error.copy_(errors.square().nanmean().sqrt().clamp(min=1e-4))
        return final

    def _quantiles(self, rows: np.ndarray, stations: np.ndarray, noise: float = 0) -> tuple[Tensor, Tensor]:
        """The head's, at cases (fold, case)."""
        folds = np.arange(FOLDS)[:, None]
        features = self.features[self.record.time_folds[rows], folds, stations]
        return self.head(
            torch.from_numpy(self.record.predictors[rows, self.numbers[stations]]),
            self.estimates[folds, rows, stations],
            features + noise * torch.randn_like(features),
            self.usual[stations],
        )

    def _cases(self, fold: int, held_out: bool) -> np.ndarray:
        """The flat numbers of the values that are in a fold by both time and station, or by neither."""
        known = self.truth.isfinite().numpy()
        by_station = known & ((self.folds == fold) == held_out)
        by_both = by_station & ((self.record.time_folds == fold) == held_out)[:, None]
        # Short records may all lie on the other side in time.
        return np.flatnonzero(by_both if by_both.any() else by_station)

    def _crps(self, quantiles: Tensor, truth: Tensor) -> Tensor:
        return crps(quantiles[..., None, :], truth[..., None], self.head.bounds).mean()

    def _train(self) -> None:
        head = self.head.train()
        cases = [self._cases(fold, held_out=False) for fold in range(FOLDS)]
        steps = int(np.clip(_PASSES * len(cases[0]) // _BATCH, *_STEPS))
        noise = _PLACE_NOISE + 8 / len(self.numbers)
        groups = [
            {"params": head.network.parameters(), "weight_decay": _WEIGHT_DECAY},
            {"params": head.classical.parameters(), "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        random = np.random.default_rng(0)
        for step in range(steps):
            rate = _LEARNING_RATE * (1 - step / steps)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.param_groups[1]["lr"] = rate * 4  # it has few weights, and far to go
            rows, stations = np.divmod([random.choice(one, _BATCH) for one in cases], len(self.numbers))
            with torch.enable_grad():
                quantiles = torch.stack(self._quantiles(rows, stations, noise))
                loss = self._crps(quantiles, self.truth[rows, stations]) / (head.unit * head.error)
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        head.eval().requires_grad_(False)

    def _calibrate(self) -> None:
        """Choose the network's weight, and calibrate both methods."""
        head = self.head
        cases = [self._cases(fold, held_out=True) for fold in range(FOLDS)]
        count = min(max(map(len, cases)), _CALIBRATED_CASES)
        rows, stations = np.divmod(
            [np.resize(some_of(one, count), count) for one in cases], len(self.numbers)
        )
        learnt, classical = (x.flatten(0, 1) for x in self._quantiles(rows, stations))
        truth = self.truth[rows, stations].flatten()
        best = min(
            _NETWORK_WEIGHTS,
            key=lambda weight: self._crps(torch.lerp(classical, learnt, weight), truth).item(),
        )
        head.network_weight.fill_(best)
        for method, quantiles in {"model": torch.lerp(classical, learnt, best), KRIGING: classical}.items():
            head.calibrations[method].fit(0, quantiles, truth, head.bounds[:, 0])
            if not self.channel.rain:  # whose mean would grow with its spread
                head.calibrations[method].knots *= np.sqrt(1 + _SPENT_STATIONS / len(self.numbers))

    def scores(self, rows: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Scores.values` and `Scores.censored`, (row, station), at some of the model's stations."""
        values = np.full((len(rows), len(numbers)), np.nan, np.float32)
        censored = np.zeros(values.shape, bool)
        bounds = self.head.bounds
        for column in np.flatnonzero(np.isin(numbers, self.numbers)):
            station = np.searchsorted(self.numbers, numbers[column])
            by_fold = self._quantiles(np.tile(rows, (FOLDS, 1)), np.full((FOLDS, len(rows)), station))
            learnt, classical = (x[self.folds[station]] for x in by_fold)
            truth = self.truth[rows, station]
            scores = scores_of(torch.lerp(classical, learnt, self.head.network_weight), truth.clamp(*bounds))
            values[:, column] = self.head.calibrations["model"].true_scores(0, scores.numpy())
            censored[:, column] = truth <= bounds[0]
        return values, censored


def _copula(data: DownscalingData, record: _Record, fits: list[_ChannelFit]) -> Copula:
    """Of the errors at stations that the folds never saw."""
    numbers = some_of(np.unique(np.concatenate([fit.numbers for fit in fits])), _COPULA_STATIONS)
    rows = some_runs(len(record.times), _COPULA_TIMES)
    values, censored = (
        np.stack(x, 2) for x in zip(*(fit.scores(rows, numbers) for fit in fits), strict=True)
    )
    times = record.times[rows]
    follows = times == data.feed.calendar.shift(np.roll(times, 1), record.reader.card.step or 1)
    copula = Copula(len(fits))
    copula.fit(Scores(values, censored, follows, record.sites.places.positions[numbers]))
    return copula
