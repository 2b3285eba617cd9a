"""What is done round every method of a tiled analysis: scaling, a classical start, and calibration.

Each reads its factors from the buffers of the `analyser`, so that they move and are saved with the model.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from isopleth.assimilation.analyser import Analyser, Tensors
from isopleth.assimilation.methods.classical import Interpolation
from isopleth.assimilation.methods.tiles import TileBatch, increment_and_spread, moments
from isopleth.model.method import Wrapper


@dataclass
class Standardised(Wrapper[TileBatch]):
    analyser: Analyser

    def before(self, features: TileBatch) -> TileBatch:
        backgrounds = torch.cat([features.inputs["background"][:, None], features.inputs["earlier"]], 1)
        return replace(features, backgrounds=self.analyser.scaling(backgrounds))


@dataclass
class ClassicalStart(Wrapper[TileBatch]):
    """The method corrects a classical analysis. Its error is in units of that analysis's, and perhaps its increment."""

    analyser: Analyser
    start: Interpolation
    scales_increment: bool

    def before(self, features: TileBatch) -> TileBatch:
        with torch.no_grad():
            return replace(features, start=self.start.solve(features.inputs, spread=False)[0])

    def after(self, prediction: Tensor, features: TileBatch) -> Tensor:
        assert features.start is not None
        increment, spread = increment_and_spread(prediction)
        start_error = self.analyser.get_buffer("left")
        if self.scales_increment:
            increment = increment * start_error
        return moments(features.start + increment, None if spread is None else spread * start_error)


@dataclass
class Calibrated(Wrapper[TileBatch]):
    """Applies the factors of calibration.py, and leaves alone the channels that are not analysed."""

    analyser: Analyser

    def after(self, prediction: Tensor, features: TileBatch) -> Tensor:
        increment, spread = increment_and_spread(prediction)
        factor = self.analyser.get_buffer
        inputs = dict(features.inputs)
        increment = increment * (
            torch.where(self._any_seen(inputs), 1, factor("blind_gain")) * factor("analysed")
        )
        if spread is None:
            return moments(increment, None)
        if "station_inverse_error" in inputs:  # earlier reports do not count here
            inputs["station_inverse_error"] = inputs["station_inverse_error"][:, :, :1]
        blind = torch.where(self._any_seen(inputs), 1, factor("blind_spread"))
        return moments(increment, spread * factor("calibration") * blind)

    def _any_seen(self, inputs: Tensors) -> Tensor:
        seen = [encoder.seen(inputs) for encoder in self.analyser.encoders.values()]
        return torch.stack(seen).any(0)[:, None, None, None]


@dataclass
class FollowingReportErrors(Wrapper[TileBatch]):
    """Reports that are worse than in training move a network's error towards the background's, which is one."""

    analyser: Analyser

    def after(self, prediction: Tensor, features: TileBatch) -> Tensor:
        increment, spread = increment_and_spread(prediction)
        if spread is None or "station_doubt" not in features.inputs:
            return prediction
        observed = self.analyser.reporting[0].observed
        doubt = features.inputs["station_doubt"]
        variance = spread[:, observed].square()
        variance = variance + doubt * torch.where(doubt > 0, (1 - variance).clamp(min=0), variance)
        return moments(increment, spread.index_copy(1, observed, variance.sqrt()))


@dataclass
class InPhysicalUnits(Wrapper[TileBatch]):
    """Gives the analysis in place of the increment. A channel that is not analysed has no spread."""

    analyser: Analyser

    def after(self, prediction: Tensor, features: TileBatch) -> Tensor:
        increment, spread = increment_and_spread(prediction)
        scaling = self.analyser.scaling
        error = self.analyser.error
        analysis = scaling.restore(scaling(features.inputs["background"]).nan_to_num() + increment * error)
        if spread is not None:
            spread = torch.where(
                self.analyser.get_buffer("analysed"), spread * error * scaling.scale, torch.nan
            )
            spread = torch.where(scaling.rain, spread * (1 + analysis), spread)
        return moments(analysis, spread)
