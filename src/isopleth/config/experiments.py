"""Experiments on a trained assimilation model. None of them changes its weights or its classical methods."""

from typing import Annotated, Literal

from pydantic import Field

from isopleth.config.base import Name, Section
from isopleth.config.model import Experiment, ModelConfig

EXPERIMENT_FIELDS = frozenset({"cycling", "withheld", "diagnostics"})


class Cycling(Section):
    """Feed each analysis through the model's `forecast` into the next background, for the whole test period."""

    validation_times: int = Field(
        default=384,
        ge=2,
        description="Every method is also cycled over this many validation times, in stretches. The "
        "baselines `oi` and `mos_oi` are tuned again on them, and your own settings can be chosen by them.",
    )


class Withheld(Section):
    """Apply the model to other reports, and score it at stations that it is not given."""

    observations: Name = Field(description="The source of station reports, which need not be the training's.")
    folds: int = Field(default=5, ge=2, le=1000, description="The stations are withheld in this many groups.")


class Diagnostics(Section):
    """What the target `diagnostics` measures."""

    split: Literal["test", "validation"] = Field(default="test", description="The period that is studied.")
    times: int = Field(default=120, ge=1, description="At most this many times, spread over the period.")
    shares: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        default=[0, 0.25, 0.5, 0.75, 0.9, 1],
        min_length=1,
        description="Shares of the observations to withhold.",
    )
    folds: int = Field(default=5, ge=2, le=1000, description="The stations are withheld in this many groups.")
    position: tuple[Annotated[float, Field(ge=-90, le=90)], float] | None = Field(
        default=None,
        description="Latitude and longitude of the single observation. By default, the middle of the grid "
        "or of the satellite's view.",
    )


class ExperimentalConfig(ModelConfig):
    """The part of an assimilation model's config that names its experiments."""

    cycling: Cycling | None = Field(default=None, description="Cycle the model. `{}` takes the defaults.")
    withheld: Withheld | None = Field(default=None, description="Score it on other reports.")
    diagnostics: Diagnostics = Field(
        default=Diagnostics(), description="Settings of the target `diagnostics`."
    )

    def experiments(self) -> dict[str, Experiment]:
        by_name = {
            "diagnostics": Experiment(
                "isopleth.assimilation.experiments.sensitivity:diagnose",
                "diagnostics",
                control=self.has_control(),
            )
        }
        if self.cycling:
            by_name["cycling"] = Experiment(
                "isopleth.assimilation.experiments.cycling:cycle", "cycling", default=True, scored=True
            )
        if self.withheld:
            by_name["withheld"] = Experiment(
                "isopleth.assimilation.experiments.withheld:apply",
                "withheld",
                default=True,
                sources=[self.withheld.observations],
            )
        return by_name
