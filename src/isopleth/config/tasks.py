"""The tasks that a model can have."""

from typing import Annotated

from pydantic import Field

from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.downscale import DownscaleConfig
from isopleth.config.forecast import ForecastConfig

AnyModel = Annotated[ForecastConfig | AssimilateConfig | DownscaleConfig, Field(discriminator="task")]
