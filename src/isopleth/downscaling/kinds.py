"""The two kinds of downscaler: of tiles, whose methods correct a classical start, and of quantiles at single places."""

from isopleth.config.downscale import DownscaleConfig
from isopleth.config.run import Run
from isopleth.downscaling.base import DownscalingModel
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.model import Downscaler
from isopleth.downscaling.quantiles.model import QuantileDownscaler
from isopleth.downscaling.quantiles.samples import QuantileSamples
from isopleth.downscaling.samples import Downscaling


def training_task(run: Run) -> Downscaling | QuantileSamples:
    assert isinstance(run.model, DownscaleConfig)
    if run.model.method == "quantiles":
        return QuantileSamples(run)
    return Downscaling(run)


def model_of(card: DownscalingCard) -> DownscalingModel:
    """The untrained model that a card describes."""
    if card.folds:
        return QuantileDownscaler(card)
    return Downscaler(card)
