"""The forecast task's config."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from isopleth.config.base import Name, Strings
from isopleth.config.model import CustomNetwork, ModelConfig, Network


class UNet(Network):
    """A compact U-Net that predicts the change over one time step."""

    TARGET: ClassVar[str] = "isopleth.forecasting.networks:ForecastNetwork"

    name: Literal["unet"] = Field(description="The built-in forecast network.")
    width: int = Field(32, ge=2, le=4096, multiple_of=2, description="Features of each 2×2 patch of cells.")
    depth: int = Field(2, ge=1, le=64, description="Blocks in each of its three stages.")

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        return (20 + 57 * self.depth) * self.width**2, 45 + (0.6 + 1.9 * self.depth) * self.width


ForecastNetwork = Annotated[UNet | CustomNetwork, Field(discriminator="name")]


class ForecastConfig(ModelConfig):
    """A model that steps a gridded source forward by its own time step."""

    NOT_TRAINING: ClassVar[frozenset[str]] = frozenset({"lead_steps"})
    NOT_BASELINES: ClassVar[frozenset[str]] = frozenset({"rollout_steps", "cell_features"})

    task: Literal["forecast"] = Field(description="Forecast the next state from the present one.")
    data: Name = Field(description="The gridded source to forecast.")
    variables: Strings = Field([], description="Variables (`t`) or channels (`t850`). Empty takes all.")
    terrain: Name | None = Field(
        None, description="A source with static fields on the same grid, if `data` has none."
    )
    network: ForecastNetwork = Field(UNet(name="unet"), description="The network.")
    cell_features: int = Field(4, ge=0, le=256, description="Learned numbers that describe each cell.")
    rollout_steps: int = Field(1, ge=1, le=100, description="The loss is the mean over this many steps.")
    lead_steps: int = Field(4, ge=1, le=400, description="How many steps ahead the test forecasts go.")

    def truth(self) -> str:
        return self.data

    def sources(self) -> dict[str, str]:
        return {"data": self.data} | ({"terrain": self.terrain} if self.terrain else {})

    def shown_input(self) -> str:
        return self.data
