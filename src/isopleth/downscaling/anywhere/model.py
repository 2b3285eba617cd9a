"""The part of a downscaler of stations that predicts at any other place."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.data.domain import Domain, Points
from isopleth.data.fitted import Fitted
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import positions
from isopleth.data.series import in_parts
from isopleth.data.variables import Channel
from isopleth.downscaling.anywhere.head import KRIGING, Head
from isopleth.downscaling.anywhere.reading import Reader, Sites
from isopleth.downscaling.anywhere.regression import FOLDS, Coefficients, Stations, Terms, Weights
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.model import member_streams
from isopleth.downscaling.quantiles.copula import REMEMBERED_STEPS, Copula
from isopleth.downscaling.quantiles.distribution import values_at
from isopleth.downscaling.station_lattice import StationLattice
from isopleth.model.predictor import Inputs

FEWEST_STATIONS = 8  # two in each fold
FEWEST_VALUES = 30  # of a station that counts
CASES_AT_ONCE = 2**12  # times × places
_TIMES_AT_ONCE = 32
_SCORES = torch.linspace(-4, 4, 33)  # at which a mean and a spread are summed


def estimates_of(predictors: Tensor, terms: Terms) -> Tensor:
    """(time, place, 3), as `Head` reads them, from predictors (time, place, predictor)."""
    coefficients = torch.from_numpy(terms.coefficients)
    constant = coefficients[:, 1, :1].expand(len(predictors), -1, -1)
    return torch.cat([torch.einsum("tpf,pef->tpe", predictors, coefficients), constant], 2)


class ChannelModel(Fitted):
    """The method for one channel. Each fold's regressions and weights never saw that fold's stations."""

    channel: Channel
    numbers: np.ndarray  # (station,): of its stations, among the model's
    folds: np.ndarray  # (station,)
    stations: Stations
    coefficients: list[Coefficients]  # without each fold, and then with all
    state: dict[str, np.ndarray]  # of its `Head`

    @cached_property
    def head(self) -> Head:
        with torch.random.fork_rng(devices=[]):
            head = Head(self.channel, self.coefficients[0].own.shape[1], len(self.state["centre"]))
        head.load_state_dict({name: torch.from_numpy(value) for name, value in self.state.items()})
        return head.eval().requires_grad_(False)

    def weights(self, described: np.ndarray, fold: int = FOLDS) -> Weights:
        return self.stations.weights(described, np.flatnonzero(self.folds != fold))

    def quantiles(
        self,
        predictors: Tensor,
        described: np.ndarray,
        usual: np.ndarray,
        weights: Weights,
        fold: int = FOLDS,
    ) -> dict[str, Tensor]:
        """By method, (time, place, level) before calibration: without a fold's stations, or by default with all."""
        terms = self.stations.terms(described, weights, self.coefficients[fold])
        by_place = (torch.from_numpy(x).expand(len(predictors), *x.shape) for x in (terms.features, usual))
        cases = [x.flatten(0, 1) for x in (predictors, estimates_of(predictors, terms), *by_place)]
        by_fold = self.head(*(x.expand(FOLDS, *x.shape) for x in cases))
        learnt, classical = (
            (x.mean(0) if fold == FOLDS else x[fold]).unflatten(0, predictors.shape[:2]) for x in by_fold
        )
        return {"model": torch.lerp(classical, learnt, self.head.network_weight), KRIGING: classical}

    def values(self, quantiles: Tensor, scores: Tensor, method: str = "model") -> Tensor:
        """The calibrated quantile function at standard normal scores, (..., n) or (n,)."""
        read = self.head.calibrations[method](scores[..., None, :])[..., 0, :]
        return values_at(quantiles, read.expand(*quantiles.shape[:-1], -1)).clamp(*self.head.bounds)

    def mean_and_spread(self, quantiles: Tensor, method: str = "model") -> tuple[Tensor, Tensor]:
        values = self.values(quantiles, _SCORES, method)
        probabilities = (-(_SCORES**2) / 2).softmax(0)
        mean = values @ probabilities
        return mean, ((values - mean[..., None]).square() @ probabilities).sqrt()


class Anywhere(Fitted):
    """A model file carries it. A channel that has too few stations has no model, and if none has there is no reader."""

    station_counts: dict[str, int]  # by channel
    reader: Reader | None = None
    models: list[ChannelModel] = []
    copula_state: dict[str, np.ndarray] = {}

    @cached_property
    def copula(self) -> Copula:
        copula = Copula(len(self.models))
        copula.load_state_dict({name: torch.from_numpy(x) for name, x in self.copula_state.items()})
        return copula

    def shortage(self) -> str:
        """A sentence on the channels that have too few stations, or nothing."""
        few = [
            f"{name} has {count}" for name, count in self.station_counts.items() if count < FEWEST_STATIONS
        ]
        if not few:
            return ""
        return (
            f"There are too few stations to learn how places differ: {', '.join(few)}, and that takes "
            f"{FEWEST_STATIONS} at different places with {FEWEST_VALUES} values each."
        )


@dataclass(frozen=True)
class _Part:
    """Some of the points of an output, by their numbers."""

    numbers: np.ndarray
    sites: Sites
    weights: list[Weights]  # by model


class AtPlaces:
    """Predicts at points, which may be the cells of a grid: members if they are asked for, else a mean and a spread.

    A point outside the part of the input that the model reads gets missing values.
    """

    def __init__(self, anywhere: Anywhere, points: Points, domain: Domain) -> None:
        assert anywhere.reader is not None
        self.anywhere = anywhere
        self.reader = anywhere.reader
        self.points = points
        self.domain = domain
        self.inside = np.flatnonzero(~np.isnan(positions(self.reader.layout.source, points)[0]))
        self.parts = [self._part(numbers) for numbers in in_parts(self.inside, 1, CASES_AT_ONCE)]

    def reading(self, feed: CoarseFeed) -> CoarseFeed:
        """A feed of the model's own stations, turned to the points that lie inside."""
        return replace(feed, lattice=StationLattice.of(feed.source, self._some(self.inside)))

    def _some(self, numbers: np.ndarray) -> Points:
        return Points(**{name: values[numbers] for name, values in vars(self.points).items()})

    def _part(self, numbers: np.ndarray) -> _Part:
        sites = self.reader.sites(self._some(numbers))
        return _Part(numbers, sites, [model.weights(sites.described) for model in self.anywhere.models])

    def _pieces(self, times: int) -> Iterator[tuple[np.ndarray, _Part]]:
        for part in self.parts:
            size = max(len(part.numbers), CASES_AT_ONCE // _TIMES_AT_ONCE)
            for rows in in_parts(np.arange(times), size, CASES_AT_ONCE):
                yield rows, part

    @torch.no_grad()
    def predict(self, inputs: Inputs) -> Prediction:
        card = self.reader.card
        departures = self.reader.departures(inputs.fields)
        keys = member_streams(inputs, card.step, REMEMBERED_STEPS)
        shape = (len(inputs.times), keys.shape[2], len(card.channels), *self.points.shape)
        values = np.full(shape, np.nan, np.float32)
        spread = None if inputs.members else values.copy()
        for rows, part in self._pieces(len(inputs.times)):
            sites = part.sites
            predictors = self.reader.predictors(
                departures[rows], inputs.calendar, inputs.times[rows], sites, np.arange(len(sites))
            )
            if spread is None:
                scores = self.anywhere.copula(keys[rows], torch.from_numpy(sites.places.positions))
            for number, (model, weights) in enumerate(zip(self.anywhere.models, part.weights, strict=True)):
                k = [channel.name for channel in card.channels].index(model.channel.name)
                quantiles = model.quantiles(predictors, sites.described, sites.usual[:, k], weights)["model"]
                cells = (rows[:, None], slice(None), k, part.numbers)
                if spread is None:
                    values[cells] = model.values(quantiles, scores[:, :, number])
                else:
                    values[cells], spread[cells] = (x[..., None] for x in model.mean_and_spread(quantiles))
        return self._prediction(inputs, values, spread)

    def _prediction(self, inputs: Inputs, values: np.ndarray, spread: np.ndarray | None) -> Prediction:
        """On the output's domain. The `inputs` are those of the points that lie inside."""
        card = self.reader.card
        assert inputs.unknown is not None
        unknown = np.zeros((len(values), 1, *self.points.shape), bool)
        unknown[..., self.inside] = inputs.unknown
        inputs = replace(inputs, unknown=unknown.reshape(len(values), 1, *self.domain.shape))
        if isinstance(self.domain, Points):
            inputs = replace(inputs, sites=self.domain)
        else:
            inputs = replace(inputs, sites=None, grid=self.domain)
        return inputs.prediction(
            card.channels, values, card.input_channels, spread=spread, members=inputs.members
        )

    def notes(self) -> dict[str, Any]:
        return {}
