"""The analysis from stations alone, at the cells of a grid or at any sites."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.assimilation.analyser import Evidence
from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.kriging.correction import NEIGHBOUR_FEATURES, count_place_features, surroundings
from isopleth.assimilation.kriging.estimate import (
    NEIGHBOURS,
    Fit,
    Local,
    Observed,
    RegressionKriging,
    Residuals,
    faded,
    search_space,
)
from isopleth.assimilation.kriging.fit import blank_fit
from isopleth.assimilation.kriging.predictors import TERRAIN_FEATURES, WEATHER, Predictors, companion
from isopleth.assimilation.kriging.reading import Reader, latest_rows
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.networks.neighbours import ALL, NeighbourNetwork, Surroundings
from isopleth.config.assimilate import KrigingNetwork
from isopleth.data.calendar import HOUR
from isopleth.data.domain import Points
from isopleth.data.heights import at_stations
from isopleth.data.places import COLUMNS, HEIGHT
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import positions
from isopleth.data.series import in_parts
from isopleth.model.neighbours import NeighbourSearch
from isopleth.model.predictor import Inputs

CLASSICAL = ("oi", "mos_oi")
ROWS_AT_ONCE = 2**11  # places × times
CACHED_PLACES = 480  # × members, for which the network's activations stay in a CPU's cache


class KrigingModel(AnalysisModel):
    """Regression kriging, and in a trained model a network that corrects it.

    It holds a fit on all stations, and one without each fold of them, by which it is scored. The network has a member
    for each fold that never learnt to predict its stations. An analysis takes the mean of the members.
    """

    known_places: Tensor  # (station, column)
    has_lasting: Tensor  # like a fit's `lasting`, without its waves
    out_of_sample: Tensor  # (classical method, variable): the RMSE at the folds, in background errors
    start: Tensor  # (variable,): which of the classical methods it uses
    # For the network, by variable: the weights of its correction and of its spread, a factor for that, and the RMSE at
    # the folds of the classical start, the network alone, and the two as weighed.
    network_weight: Tensor
    spread_weight: Tensor
    calibration: Tensor
    trained_scores: Tensor

    def __init__(self, card: AnalysisCard) -> None:
        super().__init__(card)
        assert card.folds is not None
        self.folds = card.folds.count
        self.fold: int | None = None  # the one that it goes without
        self.reader = Reader(self)
        self.scale = np.array(self.reporting[0].observer.scale, np.float32)
        self._places: list[tuple[Points, np.ndarray, list[Local]]] = []  # those that were analysed last

        variables = len(self.observed)
        stations = len(card.folds.of_station)
        waves = self.reader.waves
        columns = (waves + TERRAIN_FEATURES) * (waves + 2 * WEATHER) + self.reader.image_features
        self.blank = blank_fit(stations, waves, columns)
        self.fits = nn.Module()  # each buffer is (classical method, fold or all, variable, ...)
        leading = (len(CLASSICAL), self.folds + 1, variables)
        for name, part in self.blank._asdict().items():
            self.fits.register_buffer(name, torch.zeros(*leading, *part.shape))
        self.register_buffer("has_lasting", torch.zeros(*leading, stations + 1, dtype=torch.bool))
        self.register_buffer("known_places", torch.zeros(stations, COLUMNS))
        self.register_buffer("out_of_sample", torch.ones(len(CLASSICAL), variables))
        self.register_buffer("start", torch.zeros(variables, dtype=torch.int64))

        self.neighbours = NEIGHBOURS
        if card.network is not None:
            settings = KrigingNetwork.model_validate(card.network)
            self.neighbours = settings.stations_per_solve
            shape = (self.folds, count_place_features(waves), NEIGHBOUR_FEATURES, settings.width)
            self.network = nn.ModuleList(NeighbourNetwork(*shape) for _ in range(variables))
            for name in ("network_weight", "spread_weight", "calibration"):
                self.register_buffer(name, torch.ones(variables))
            self.register_buffer("trained_scores", torch.ones(3, variables))

    def with_card(self, **fields: Any) -> Self:
        """A model with the same fits, and other values in some fields of its card."""
        other = type(self)(self.card.changed(**fields))
        other.load_state_dict(self.state_dict(), strict=False)
        return other

    def without_fold(self, fold: int) -> Self:
        view = copy.copy(self)
        view.fold = fold
        view._places = []
        return view

    def method(self, variable: int, fit: Fit) -> RegressionKriging:
        channel = self.observed[variable]
        other = companion(self.channels, channel)
        return RegressionKriging(
            fit,
            variable,
            fields=[self.reader.channels.index(k) for k in (channel, other)],
            companion=self.observed.index(other) if other in self.observed and other != channel else None,
            stations=self.known_places.float().cpu().numpy(),
            step=self.card.step,
        )

    def fitted(self, variable: int, classical: int | None = None) -> RegressionKriging:
        """One of the `CLASSICAL` methods; by default, the one that the model uses."""
        classical = int(self.start[variable]) if classical is None else classical
        index = (classical, self.folds if self.fold is None else self.fold, variable)
        fit = Fit(*(self.fits.get_buffer(name)[index].float().cpu().numpy() for name in Fit._fields))
        lasting = np.where(self.has_lasting[index].cpu().numpy()[:, None], fit.lasting, np.float32("nan"))
        return self.method(variable, fit._replace(lasting=lasting))

    def store_fit(self, classical: int, fold: int, variable: int, fit: Fit) -> None:
        """`fold` is the number of folds, for the fit on all stations."""
        self.has_lasting[classical, fold, variable] = torch.from_numpy(np.isfinite(fit.lasting[:, 0]))
        for name, part in fit._asdict().items():
            self.fits.get_buffer(name)[classical, fold, variable] = torch.tensor(np.nan_to_num(part))

    def correction(self, variable: int, read: Surroundings) -> tuple[Tensor, Tensor]:
        """Each member's change to the increment, and its factor for the spread: (member, place).

        Without a fold, the model has that fold's member alone.
        """
        members = ALL if self.fold is None else slice(self.fold, self.fold + 1)
        correction, log_factor = self.network[variable](read, members)
        log_factor = (log_factor + self.calibration[variable].log()) * self.spread_weight[variable]
        change = correction * read.unit * self.network_weight[variable]
        return change * read.gate, (log_factor * read.gate).exp()

    @torch.no_grad()
    def corrections(self, variable: int, read: Surroundings) -> np.ndarray:
        """The same as one array, (2, member, place), for what was read on the host."""
        members = self.folds if self.fold is None else 1
        at_once = CACHED_PLACES // members if self.error.is_cpu else ROWS_AT_ONCE
        pieces = zip(*(part.to(self.error).split(at_once) for part in read), strict=True)
        corrected = [torch.stack(self.correction(variable, Surroundings(*piece))) for piece in pieces]
        return torch.cat(corrected, 2).float().cpu().numpy()

    def predict(self, inputs: Inputs) -> Prediction:
        """Analyses and their errors. With `lead_hours`, `extra["later"]` has the backgrounds of those times."""
        evidence = self.evidence(inputs)
        values, spread = self._analyse(inputs, evidence, self.reader.observed(inputs, evidence), None)
        self._record(inputs, evidence, values)
        return inputs.prediction(self.channels, values, spread=spread, counts=self.counts(evidence))

    def predict_at(self, inputs: Inputs, sites: Points) -> Prediction:
        """The feedback's analysis is that of the grid, which is made only for a feedback file and the first fold."""
        evidence = self.evidence(inputs)
        observed = self.reader.observed(inputs, evidence)
        values, spread = self._analyse(inputs, evidence, observed, sites)
        if (self.fold == 0 and self.card.network) or self.reporting[0].feedback.sink:
            present = replace(inputs, lead_hours=None)
            self._record(present, evidence, self._analyse(present, evidence, observed, None)[0])
        elif not self.fold:
            self.record(evidence, np.full(inputs.fields.shape, np.nan, np.float32))
        at_sites = replace(inputs, sites=sites, unknown=None)
        return at_sites.prediction(self.channels, values, spread=spread, counts=self.counts(evidence))

    def _record(self, inputs: Inputs, evidence: Evidence, values: np.ndarray) -> None:
        increment = np.full(inputs.fields.shape, np.nan, np.float32)
        if not inputs.lead_hours or inputs.lead_hours[0] == 0:
            increment = values[:, 0].reshape(inputs.fields.shape) - inputs.fields
        self.record(evidence, increment)

    def _described(self, inputs: Inputs, sites: Points) -> tuple[np.ndarray, list[Local]]:
        """Sites as places, and what does not change there for each variable."""
        for earlier, place, local in self._places:
            if earlier is sites:
                return place, local
        place = self.reader.describe(inputs, sites)
        local = [self.fitted(variable).local(place) for variable in range(len(self.observed))]
        self._places = [*self._places[-1:], (sites, place, local)]
        return place, local

    def _analyse(
        self, inputs: Inputs, evidence: Evidence, observed: Observed, sites: Points | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Values and spreads (time, lead, channel, place), at the sites or else at the grid's cells."""
        grid = inputs.grid
        points = sites or self.reader.cells(grid)
        place, local = self._described(inputs, points)
        cell = np.stack(positions(grid, points), -1)
        # A height under the sea is that of its surface.
        heights = np.where(
            points.height < 0, np.maximum(points.height, 1000 * place[:, HEIGHT]), points.height
        )
        leads = [round(hours * HOUR / self.card.step) for hours in inputs.lead_hours or [0]]
        values = np.zeros((len(inputs.times), len(leads), len(self.channels), len(place)), np.float32)
        spread = np.full_like(values, np.nan)

        methods = [self.fitted(variable) for variable in range(len(self.observed))]
        reports = [self._reports(method, observed, evidence) for method in methods]
        for k, lead in enumerate(leads):
            background, previous = self.reader.backgrounds(inputs, evidence, k)
            if sites is None:
                values[:, k] = background.reshape(values[:, k].shape)
            else:
                at_surface = replace(sites, height=heights)
                values[:, k] = at_stations(background, self.channels, grid, self.height(inputs), at_surface)
            time, site = np.nonzero(np.isfinite(values[:, k, self.observed]).any(1))
            rows = time, place[site], cell[site]
            predictors = self.reader.at_places(inputs, evidence, lead, background, previous, *rows)
            for variable, (channel, method) in enumerate(zip(self.observed, methods, strict=True)):
                increment, error = self._increments(
                    method, predictors, local[variable].take(site), time, *reports[variable], lead
                )
                is_lone = np.isnan(previous[:, channel]).all((1, 2))
                error *= np.where(is_lone, method.fit.lone_spread, 1)[time]
                values[time, k, channel, site] += increment * self.scale[variable]
                spread[time, k, channel, site] = error * self.scale[variable]
        return values, spread + 0 * values

    def _reports(
        self, method: RegressionKriging, observed: Observed, evidence: Evidence
    ) -> tuple[Residuals, NeighbourSearch]:
        """For each analysis, every station's latest report."""
        rows, analysis, age = latest_rows(evidence, observed, method.variable)
        residuals = method.residuals(observed).take(rows)._replace(age=np.append(age, 0).astype(np.int16))
        position = search_space(residuals.place[:-1])
        return residuals, NeighbourSearch(analysis, position, np.arange(len(rows)), self.neighbours)

    def _increments(
        self,
        method: RegressionKriging,
        predictors: Predictors,
        local: Local,
        analysis: np.ndarray,
        residuals: Residuals,
        search: NeighbourSearch,
        lead: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The increment and the spread in background errors, at rows of places that each belong to an `analysis`."""
        increment, spread = np.zeros((2, len(analysis)), np.float32)
        by_place = np.argsort(predictors.place[:, 0], kind="stable")  # so that equal neighbourhoods meet
        for part in in_parts(by_place, 1, ROWS_AT_ONCE):
            here = predictors.take(part)
            neighbours = search(analysis[part], search_space(here.place))
            estimate = method.estimate(here, local.take(part), residuals, neighbours, lead)
            increment[part] = estimate.increment
            spread[part] = estimate.spread
            if self.card.network is not None:
                read = surroundings(method, here, estimate, residuals, neighbours, lead)
                change, factor = self.corrections(method.variable, read).mean(1)
                increment[part] += change
                spread[part] *= factor
        return faded(increment, spread, local)

    def choice(self, state: Mapping[str, Tensor]) -> dict[str, Any]:
        """By variable, which classical method and how much of the network a `state` uses, and their errors."""
        choices = {}
        for variable, channel in enumerate(self.observed):
            start = CLASSICAL[int(state["start"][variable])]
            errors = (state["trained_scores"][:, variable] * float(self.scale[variable])).tolist()
            choices[self.channels[channel].name] = {
                "baseline": start,
                "network_weight": round(float(state["network_weight"][variable]), 2),
                "metric": "rmse",
                "scores": dict(zip((start, "network", "model"), errors, strict=True)),
            }
        return choices

    def export(self, path: Path, state: Mapping[str, Tensor] | None = None, **provenance: Any) -> None:
        choice = self.choice(state or self.state_dict())
        self.card = self.card.changed(choice=choice)
        super().export(path, state, **provenance)
