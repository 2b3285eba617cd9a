"""The assimilate task's config."""

from typing import Literal

from isopleth.config.model import CustomNetwork, ModelConfig


class AssimilateConfig(ModelConfig):
    task: Literal["assimilate"]
    network: CustomNetwork
