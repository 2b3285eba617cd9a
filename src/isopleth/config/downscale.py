"""The downscale task's config."""

from typing import Literal

from isopleth.config.model import CustomNetwork, ModelConfig


class DownscaleConfig(ModelConfig):
    task: Literal["downscale"]
    network: CustomNetwork
