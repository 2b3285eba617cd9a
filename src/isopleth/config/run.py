"""One training of one model, with all that its stages need to know."""

from pathlib import Path
from typing import Any, Self

from isopleth.config.base import Section
from isopleth.config.downscale import DownscaleConfig
from isopleth.config.layout import Layout
from isopleth.config.model import Experiment
from isopleth.config.sources import STATION_KINDS, Source
from isopleth.config.splits import MergedSplits, Splits
from isopleth.config.tasks import AnyModel

# With `refit`, the model and the folder of fits that have not learnt from validation data.
HOLDOUT = "holdout"
NETWORK = "network"  # with `blend`, the model without a classical method


class Run(Section):
    name: str  # `analysis`, or one derived from it: `analysis.control`, `analysis.wide`, `analysis.seed1`
    base: str  # the model in the config that it comes from
    family: str = ""  # runs that differ only in their seed share this
    differs: dict[str, Any] = {}  # the settings that make it a variant, by dotted key
    model: AnyModel
    seed: int
    control: bool = False  # it sees no observations
    baselines: str  # the run whose classical methods it is compared with
    splits: Splits
    data: dict[str, Source]
    layout: Layout
    files: dict[str, Path] = {}  # `ModelConfig.files()`, and `train.warm_start`, resolved
    networks: dict[str, str] = {}  # by model of the config, the `module:Class` of its custom network
    output_dir: Path | None = None  # where a training by hand writes
    holds_out: bool = False  # it reads the fits that a refit leaves for validation

    @property
    def key(self) -> str:
        """Its place in the config, for messages."""
        return f"models.{self.base}"

    @property
    def folder(self) -> Path:
        return self.output_dir or self.layout.model_dir(self.name)

    def predictions(self) -> dict[str, Path]:
        """Where each exported set of weights puts its predictions: `model`, and those of `train.evaluate`."""
        further = () if self.control else self.model.train.exports()
        if self.model.blends():
            further = [*further, NETWORK]
        return {"model": self.layout.prediction(self.name)} | {
            kept: self.layout.prediction(f"{self.name}@{kept}") for kept in further
        }

    def carries(self) -> list[str]:
        """The fits that its model file holds. A model of quantiles at stations has one for all other places."""
        model = self.model
        if not isinstance(model, DownscaleConfig) or model.method != "quantiles":
            return []
        at_stations = model.target in self.data and self.data[model.target].kind in STATION_KINDS
        return ["anywhere"] if at_stations else []

    def experiments(self) -> dict[str, Experiment]:
        """Those of its config, and those that follow from its data."""
        if not self.carries():
            return self.model.experiments()
        unseen = Experiment("isopleth.downscaling.anywhere.verification:verify", "method", default=True)
        return self.model.experiments() | {"unseen": unseen}

    def fitted(self, name: str) -> Path:
        return self.layout.fitted(self.baselines, f"{HOLDOUT}/{name}" if self.holds_out else name)

    def held_out(self) -> Self:
        """The run before any refit, whose fits have not learnt from validation data."""
        return self.model_copy(update={"holds_out": self.model.refit})

    def refitted(self) -> Self:
        """The run as its exported model learns: with `refit`, training has the times of validation too."""
        if not self.model.refit:
            return self
        return self.model_copy(update={"splits": MergedSplits(**dict(self.splits)), "holds_out": False})

    @property
    def validated(self) -> str:
        """The name of the model file that can be scored on validation data."""
        return HOLDOUT if self.model.refit else "model"

    def store(self, name: str) -> Path:
        """The store of a data source, or of the backgrounds that a forecast model has made."""
        steps = self.model.background_steps()
        return self.layout.store(name) if name in self.data else self.layout.backgrounds(name, steps[name])


class TrainJob(Section):
    """A training, and the hashes that say whether a checkpoint belongs to it."""

    run: Run
    settings_hash: str  # of all that shapes the weights, but for `Train.RESUMABLE`
    data_hash: str  # of the input files and of the settings of the stages before it, but not of their code
    code_hash: str  # of its code and theirs
    settings: dict[str, Any]  # what `settings_hash` covers, to tell a user which key changed
