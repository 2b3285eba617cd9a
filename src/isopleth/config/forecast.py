"""The forecast task's config."""

from typing import Literal

from isopleth.config.model import CustomNetwork, ModelConfig


class ForecastConfig(ModelConfig):
    task: Literal["forecast"]
    network: CustomNetwork
