"""A network as a method of a tiled analysis. It reads stations as an image, or as points."""

from typing import Any

import torch
from torch import Tensor

from isopleth.assimilation.analyser import Analyser
from isopleth.assimilation.methods.classical import plans_among
from isopleth.assimilation.methods.tiles import AnalysisMethod, TileBatch, moments
from isopleth.assimilation.networks.stations import sample_bilinear
from isopleth.assimilation.observations.encoder import CLOCK, Encoder
from isopleth.config.model import Network
from isopleth.model.compiled import stored
from isopleth.model.method import RandomGenerator
from isopleth.model.saved import build_network

LOG_ERROR_RANGE = (-8, 2.5)  # a few cells far above it would rule the calibration of all


class NetworkMethod(AnalysisMethod):
    """The network also reads the increment of a classical start, if the model has one."""

    def __init__(self, analyser: Analyser, settings: Network, as_images: list[Encoder]) -> None:
        super().__init__()
        self.analyser = analyser
        self.as_images = as_images
        card = analyser.card
        channels = len(card.channels)
        context = channels * len(card.history) + len(card.static) + CLOCK
        images = sum(encoder.size for encoder in as_images)
        if card.start is not None:
            images += channels
        self.network = build_network(settings, **self.shape(channels, context, images))

    def shape(self, channels: int, context: int, images: int) -> dict[str, Any]:
        """What the network is built with, for so many maps of each kind."""
        raise NotImplementedError

    def run(self, batch: TileBatch, state: Tensor, background: Tensor, images: list[Tensor]) -> Any:
        """The network's increment, or that and the log of its error. `background` begins with the `state`."""
        raise NotImplementedError

    def predict(self, features: TileBatch, random: RandomGenerator) -> Tensor:
        analyser = self.analyser
        backgrounds = features.backgrounds
        assert backgrounds is not None
        state = backgrounds[:, 0].nan_to_num()
        in_steps = analyser.scaling.scale / analyser.scaling.step_scale / 2
        changes = (backgrounds[:, 1:] - backgrounds[:, :1]) * in_steps
        background = torch.cat([state, changes.nan_to_num().flatten(1, 2), features.inputs["context"]], 1)
        images = [encoder(features.inputs, backgrounds, analyser.error) for encoder in self.as_images]
        if features.start is not None:
            images.append(features.start)
        output = self.run(features, state, background, images)
        if isinstance(output, Tensor):
            return moments(output, None)
        increment, log_error = map(stored, output)
        return moments(increment, log_error.to(state.dtype).clamp(*LOG_ERROR_RANGE).exp())


class ImageMethod(NetworkMethod):
    def __init__(self, analyser: Analyser, settings: Network) -> None:
        super().__init__(analyser, settings, list(analyser.encoders.values()))

    def shape(self, channels: int, context: int, images: int) -> dict[str, Any]:
        return {"channels": channels, "context": context, "observation_channels": images}

    def run(self, batch: TileBatch, state: Tensor, background: Tensor, images: list[Tensor]) -> Any:
        return self.network(background, torch.cat(images, 1) if len(images) > 1 else images[0])


class PointMethod(NetworkMethod):
    """After a classical start, the stations' departures are those from its analysis."""

    def __init__(self, analyser: Analyser, settings: Network) -> None:
        images = [encoder for encoder in analyser.encoders.values() if encoder not in analyser.reporting]
        super().__init__(analyser, settings, images)

    def shape(self, channels: int, context: int, images: int) -> dict[str, Any]:
        observer = self.analyser.reporting[0].observer
        return {
            "channels": channels,
            "context": channels + context + images,
            "shape": self.analyser.grid.shape,
            "observed": observer.observed,
            "groups": observer.groups,
            "times": 1 + len(self.analyser.history),
            "length_km": max(observer.length_km),
        }

    def run(self, batch: TileBatch, state: Tensor, background: Tensor, images: list[Tensor]) -> Any:
        encoder = self.analyser.reporting[0]
        stations = encoder.points(batch.inputs)
        field = state / self.analyser.error
        if batch.start is not None:
            explained = sample_bilinear(batch.start[:, encoder.observed].permute(0, 2, 3, 1), stations.cell)
            present = (stations.departure[:, :, :1] - explained[:, :, None]) * (
                stations.inverse_error[:, :, :1] > 0
            )
            stations = stations._replace(departure=torch.cat([present, stations.departure[:, :, 1:]], 2))
            field = field + batch.start
        plans = plans_among(batch.inputs, "network", max(len(encoder.observer.groups), 1))
        context = torch.cat([background, *images], 1)
        return self.network(field, context, batch.inputs["position"], batch.inputs["cell"], stations, plans)
