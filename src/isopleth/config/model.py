"""What the config of every model has, whatever its task."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt

from isopleth.config.base import Name, Section
from isopleth.config.compute import Compute
from isopleth.config.custom import Own
from isopleth.config.train import Train


class Network(Section):
    """A network's name and settings. A subclass names its class, which is imported only where it is built."""

    TARGET: ClassVar[str]  # "module:Class"
    gains_from_compiling: ClassVar[bool] = False
    reads_points: ClassVar[bool] = False  # it takes stations as points, and so needs some
    needs_terrain: ClassVar[bool] = False
    needs_grid: ClassVar[bool] = False  # it convolves fine fields, so it cannot correct stations
    usual_start: ClassVar[str] = "interpolation"  # the first guess that it corrects

    @property
    def custom(self) -> str | None:
        """The `module:Class` of a user's own network, which no model file may choose."""
        return None

    def cell_weights(self, inputs: int, outputs: int) -> int:
        """How many weights a downscaler keeps for each coarse cell, which has `outputs` fine values."""
        return 0

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        """Roughly its weights, and what a cell keeps for the backward pass, where `cells` give so many `values`."""
        return 1e6, 1000

    @property
    def target(self) -> str:
        return self.TARGET

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"name"})


class CustomNetwork(Network):
    name: Literal["custom"] = Field(description="A network of your own.")
    path: str = Field(
        pattern=r"^[\w.]+:\w+$",
        description="`module:Class`, importable from the working folder or the environment.",
    )
    options: dict[str, Any] = Field({}, description="Keyword arguments for the class.")

    @property
    def target(self) -> str:
        return self.path

    @property
    def custom(self) -> str | None:
        return self.path

    def arguments(self) -> dict[str, Any]:
        return dict(self.options)


@dataclass(frozen=True)
class Experiment:
    """A stage that studies a trained model: `entry(run, out, evaluation)` fills `out`, with `result.json`."""

    entry: str  # "module:function"
    setting: str  # the field of the model's config that holds its settings
    default: bool = False  # built by the default target, not only by `diagnostics`
    scored: bool = (
        False  # `out` also holds `model.zarr` and `<method>.zarr`, to be scored as `<model>.<name>`
    )
    sources: list[str] = field(default_factory=list)  # data that it reads besides the model's
    models: list[str] = field(default_factory=list)  # other trained models that it reads
    control: bool = False  # it also reads the model's control


class ModelConfig(Section):
    """The subclass of a task adds `task`, `network` and its data, and answers these questions for the workflow."""

    # Fields that cannot change the trained weights, and fields that cannot change the classical methods.
    NOT_TRAINING: ClassVar[frozenset[str]] = frozenset()
    NOT_BASELINES: ClassVar[frozenset[str]] = frozenset()
    ADDS_DETAIL: ClassVar[bool] = False  # so it is also scored by SSIM and quantiles

    train: Train = Field(Train(), description="How it is trained.")
    compute: Compute = Field(Compute(), description="Where it is trained. A change here retrains nothing.")
    refit: bool = Field(
        False,
        description="Once validation data has chosen the settings, let the model and the classical methods learn "
        "from it too. On by default with `method: quantiles`; other methods train twice for it.",
    )
    baselines: dict[Name, Own] = Field(
        {}, description="Classical methods of your own by name, which it must beat as well."
    )
    seeds: list[NonNegativeInt] = Field(
        [], description="More seeds to train it with, for the spread of its scores."
    )
    variants: dict[Name, dict[str, Any]] = Field(
        {}, description="More models, each given by the settings in which it differs from this one."
    )
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, description="A variant for each combination of these values, such as {network.width: [32, 64]}."
    )

    def blends(self) -> bool:
        """Whether its model is chosen among the trained network and the classical methods."""
        return False

    def training_settings(self) -> dict[str, Any]:
        """All that shapes the trained weights."""
        settings = self._settings_but(self.NOT_TRAINING)
        train = self.train.model_dump(mode="json", exclude={*Train.INCIDENTAL, "warm_start"})
        return settings | {"train": train | {"evaluate": self.train.exports()}}

    def prediction_settings(self) -> dict[str, Any]:
        """All that shapes a trained model's predictions."""
        return self._settings_but(
            {"train", *(experiment.setting for experiment in self.experiments().values())}
        )

    def baseline_settings(self) -> dict[str, Any]:
        """All that shapes the classical methods."""
        return self._settings_but({"train", "network", *self.NOT_BASELINES})

    def fit_settings(self) -> dict[str, Any]:
        """All that shapes the fits, which training and the classical methods share."""
        return self._settings_but({"train", "network", *self.NOT_BASELINES, *self.NOT_TRAINING})

    def _settings_but(self, left_out: Iterable[str]) -> dict[str, Any]:
        # Files count by their content, wherever they lie.
        apart = {"compute", "baselines", "seeds", "variants", "sweep"}
        return self.model_dump(mode="json", exclude={*apart, *self.files(), *left_out})

    def truth(self) -> str:
        """The data source that it is scored against."""
        raise NotImplementedError

    def truth_window(self) -> tuple[int, int]:
        """Where the truth is reports: the seconds before a time, and after it, in which one verifies it."""
        return 0, 0

    def sources(self) -> dict[str, str]:
        """Every data source or model that it names, by the key that names it."""
        raise NotImplementedError

    def shown_input(self) -> str | None:
        """The data source or model that maps show as its input."""
        return None

    def files(self) -> dict[str, str]:
        """Files that it names, such as an exported forecast model, by key. `Run.files` has them resolved."""
        return {}

    def background_steps(self) -> dict[str, int]:
        """For a forecast model whose forecasts it reads as data, how many steps ahead they are."""
        return {}

    def starts_from(self) -> list[str]:
        """The fits of its task that its training reads."""
        return []

    def fit_needs(self, name: str) -> list[str]:
        """The other fits that one of them loads."""
        return []

    def has_control(self) -> bool:
        """Whether it is trained a second time, without observations."""
        return False

    def experiments(self) -> dict[str, Experiment]:
        return {}
