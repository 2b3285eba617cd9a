"""The trained assimilation model."""

from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from isopleth.assimilation.analyser import Analyser, Tensors
from isopleth.assimilation.card import AnalysisCard
from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.networks.stations import sample_bilinear
from isopleth.assimilation.new_data import background_of, feed_on
from isopleth.config.assimilate import AssimilationNetwork, KrigingNetwork
from isopleth.config.splits import Period
from isopleth.ingest.given import NewData
from isopleth.model.saved import SavedModel, build_network


class AnalysisModel(Analyser, SavedModel):
    """A network corrects the background, or the analysis of the classical method that it starts from."""

    card: AnalysisCard
    left: Tensor  # (channel, 1, 1): the error of that analysis, in background errors

    def __init__(self, card: AnalysisCard) -> None:
        super().__init__(card)
        network = TypeAdapter[AssimilationNetwork](AssimilationNetwork).validate_python(card.network)
        channels, started = len(self.channels), self.start is not None
        self.register_buffer("left", torch.ones(channels, 1, 1), persistent=started)
        self.as_points, self.pointwise = network.reads_points, isinstance(network, KrigingNetwork)
        self.images = [e for e in self.encoders.values() if not (self.as_points and e in self.reporting)]
        context = channels * len(self.history) + self.shape["context"]
        images = sum(encoder.size for encoder in self.images) + channels * started
        shape: dict[str, Any] = {"channels": channels, "context": context, "observation_channels": images}
        if self.pointwise:
            shape = self.shape | (card.kriging or {})
        elif self.as_points:
            observer = self.reporting[0].observer
            shape = {"channels": channels, "context": channels + context + images, "shape": self.grid.shape}
            shape |= {
                "observed": observer.observed,
                "groups": observer.groups,
                "times": 1 + len(self.history),
            }
            shape["length_km"] = max(observer.length_km)
        self.network = build_network(network, **shape)
        self.solvers += ["network"] * self.as_points
        if self.start is not None:
            self.start.requires_grad_(False)

    def increments(self, inputs: Tensors) -> tuple[Tensor, Tensor | None]:
        if self.pointwise:
            return self.solve("network", inputs)
        backgrounds = self.standardised(inputs)
        state = backgrounds[:, 0].nan_to_num()
        changes = (backgrounds[:, 1:] - backgrounds[:, :1]) * (
            self.scaling.scale / self.scaling.step_scale / 2
        )
        known = torch.cat([state, changes.nan_to_num().flatten(1, 2), inputs["context"]], 1)
        images, guess = [encoder(inputs, backgrounds, self.error) for encoder in self.images], None
        if self.start is not None:
            with torch.no_grad():
                images.append(guess := self.solve("start", inputs, spread=False)[0])
        if self.as_points:
            points, field = self.reporting[0].points(inputs), state / self.error
            if guess is not None:
                explained = sample_bilinear(
                    guess[:, self.reporting[0].observed].permute(0, 2, 3, 1), points.cell
                )
                now = (points.departure[:, :, :1] - explained[:, :, None]) * (points.trust[:, :, :1] > 0)
                points, field = (
                    points._replace(departure=torch.cat([now, points.departure[:, :, 1:]], 2)),
                    field + guess,
                )
            where = inputs["position"], inputs["cell"], points, self.plans("network", inputs)
            output = self.network(field, torch.cat([known, *images], 1), *where)
        else:
            output = self.network(known, torch.cat(images, 1) if len(images) > 1 else images[0])
        increment, log_error = (output, None) if isinstance(output, Tensor) else output
        spread = None if log_error is None else log_error.to(state.dtype).clamp(-8, 8).exp() * self.left
        if guess is None:
            return increment, spread
        return guess + (increment if self.as_points else increment * self.left), spread

    def with_doubt(self, spread: Tensor, inputs: Tensors) -> Tensor:
        """Reports that are worse than in training move the error towards the background's, which is one."""
        if self.pointwise or "station_doubt" not in inputs:
            return spread
        observed, doubt = self.reporting[0].observed, inputs["station_doubt"]
        variance = spread[:, observed].square()
        variance = variance + doubt * torch.where(doubt > 0, (1 - variance).clamp(min=0), variance)
        return spread.index_copy(1, observed, variance.sqrt())

    def feed(self, new: NewData, period: Period | None = None) -> AnalysisFeed:
        """The roles are `background` and `observations`. Backgrounds before the period are read, but not analysed."""
        store, times = background_of(self, new, period)
        feed = feed_on(self, new, store)
        feed.times = times
        return feed
