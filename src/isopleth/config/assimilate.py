"""The assimilation task's config."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from isopleth.config.base import Name, Section, Strings
from isopleth.config.experiments import EXPERIMENT_FIELDS, ExperimentalConfig
from isopleth.config.model import CustomNetwork, Experiment, Network


class FuxiDa(Network):
    """The three-stream network of FuXi-DA, which reads observations on the grid."""

    TARGET: ClassVar[str] = "isopleth.assimilation.networks.fuxi_da:FuXiDA"
    gains_from_compiling: ClassVar[bool] = True
    usual_start: ClassVar[str] = "mos_oi"

    name: Literal["fuxi_da"] = Field(description="FuXi-DA.")
    width: int = Field(32, ge=2, le=2048, description="Features of a stream; 256 in the paper.")
    detail: int = Field(
        48,
        ge=0,
        le=2048,
        multiple_of=2,
        description="Features of a further path at the grid's own resolution; the paper has none.",
    )
    refine: bool = Field(False, description="Follow the analysis with two residual U-Nets.")

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        return 1700 * self.width**2 * (1 + self.refine), (160 + 16 * self.width) * (
            1 + self.refine
        ) + 13 * self.detail


class Covariance(Network):
    """A network that predicts the covariance for an optimal interpolation of stations."""

    TARGET: ClassVar[str] = "isopleth.assimilation.networks.covariance:LearnedCovariance"
    reads_points: ClassVar[bool] = True

    name: Literal["covariance"] = Field(description="Learned covariance.")
    width: int = Field(32, ge=2, le=1024, description="Features of each cell in its U-Net.")
    rank: int = Field(4, ge=1, le=64, description="Error patterns for each of its four kernels.")
    cell_features: int = Field(
        16,
        ge=0,
        le=256,
        description="Learned numbers that describe each cell. 0 frees the model from its grid.",
    )
    stations_per_solve: int = Field(128, ge=16, le=1024, description="The most stations in one local solve.")

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        return 350 * self.width**2 + self.cell_features * cells, 500 + 13 * self.width


class KrigingNetwork(Network):
    """A small network that corrects regression kriging at any place, and learns from stations alone."""

    TARGET: ClassVar[str] = "isopleth.assimilation.networks.neighbours:NeighbourNetwork"
    reads_points: ClassVar[bool] = True
    usual_start: ClassVar[str] = "mos_oi"
    STEPS: ClassVar[int] = 800
    TRAIN: ClassVar[dict[str, Any]] = {  # its defaults
        "batch_size": 32,
        "learning_rate": 0.02,
        "betas": [0.9, 0.98],
        "weight_decay": 0.1,
        "schedule": "linear",
        "loss": "mse",
        "export": "latest",  # its correction and its spread are then each weighed on their own
    }

    name: Literal["kriging"] = Field(description="Learned kriging.")
    width: int = Field(
        32, ge=1, le=1024, description="Features of the network that weighs the nearest reports."
    )
    stations_per_solve: int = Field(
        48, ge=16, le=1024, description="The nearest reports that each place reads."
    )

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        return 25 * self.width**2, 0


Minutes = Annotated[float, Field(ge=0, le=1440)]
AssimilationNetwork = Annotated[
    FuxiDa | Covariance | KrigingNetwork | CustomNetwork, Field(discriminator="name")
]


class Quality(Section):
    """Checks of station reports, for the model and for optimal interpolation alike."""

    gross: PositiveFloat | None = Field(
        10.0,
        description="Reject a report this many expected departures from the background. null turns it off.",
    )
    buddy: PositiveFloat | None = Field(
        4.0,
        description="Reject a report this many standard errors from what its neighbours and the background "
        "imply. null turns it off.",
    )
    stuck: bool = Field(True, description="Reject the values of a stuck sensor or a frozen feed.")
    drift: bool = Field(
        True, description="Let a station's bias follow it when it drifts from that of training."
    )


class ForecastLabel(Section):
    """What an exported forecast model takes. The file may say so itself, in its extra file `isopleth.json`."""

    channels: list[str] = Field(description="Channel names in the model's order, such as t850 and t2m.")
    step_hours: float = Field(gt=0, description="How far one call goes.")


class AssimilateConfig(ExperimentalConfig):
    """A model that turns a background and observations into an analysis."""

    NOT_TRAINING: ClassVar[frozenset[str]] = EXPERIMENT_FIELDS | {"lead_steps", "control"}
    NOT_BASELINES: ClassVar[frozenset[str]] = EXPERIMENT_FIELDS | {
        "control",
        "departures",
        "drop_observations",
        "forecast_steps",
        "fresh_reports",
        "start",
    }

    task: Literal["assimilate"] = Field(description="Correct a background with observations.")
    target: Name | None = Field(
        None,
        description="The gridded source that analyses should match, such as ERA5. Without one, the model "
        "learns to predict stations that it is not shown.",
    )
    withhold: Annotated[float, Field(gt=0, le=0.5)] | Annotated[Strings, Field(min_length=1)] = Field(
        0.2,
        description="Without a target, the stations that are left out together, and scored without their reports: a "
        "fraction of the first source's, or a list. With a fraction, `kriging` is scored at every fold in turn.",
    )
    background: Name = Field(
        description="A forecast model that makes the backgrounds, or a gridded source of them by valid time."
    )
    background_lead: int = Field(
        1, ge=1, le=400, description="How many time steps ahead the backgrounds are forecast."
    )
    observations: Strings = Field(
        min_length=1, description="Sources of station reports, and at most one of satellite images."
    )
    variables: Strings = Field(
        [],
        description="Variables (`t`) or channels (`t850`) to analyse. Empty takes all of the background's.",
    )
    terrain: Name | None = Field(
        None,
        description="A source with static fields, such as orog and lsm. Those two may be finer, on any grid.",
    )
    network: AssimilationNetwork = Field(
        FuxiDa(name="fuxi_da"), description="The network. Without a target the default is `kriging`."
    )
    start: Literal["none", "regression", "mos_oi"] | None = Field(
        None,
        description="The analysis that the network corrects: the baseline `mos_oi`, its first "
        "`regression` alone, or `none`, as published. With a target, the first two tie the model to its "
        "grid. Default: `mos_oi` for `fuxi_da` and `kriging`.",
    )
    departures: bool = Field(
        False,
        description="Give the network observation − background in place of the observations themselves. "
        "The covariance network always reads stations so, and a network with a `start` reads everything so.",
    )
    history: list[PositiveInt] = Field(
        [],
        max_length=16,
        description="Earlier times whose backgrounds and reports are also read, in time steps, such as [1, 2, 4].",
    )
    window_minutes: Minutes | tuple[Minutes, Minutes] = Field(
        30.0,
        description="How old a report may be; or [before, after], how far it may lie on each side of the "
        "analysis time. Of a station's reports in this window, the nearest is used.",
    )
    quality: Quality = Field(Quality(), description="Quality control of station reports.")
    drop_observations: bool = Field(
        True,
        description="Now and then a training sample loses some or all of its observations, so that a network on tiles "
        "learns to do without them. The published FuXi-DA always has them all.",
    )
    fresh_reports: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The share of training samples whose reports are drawn anew from the target with their "
        "stated errors, some at new places. They lack the biases of real reports.",
    )
    forecast: str | None = Field(
        None, description="The frozen forecast model: one in this config, or a `torch.export` file (.pt2)."
    )
    forecast_label: ForecastLabel | None = Field(None, description="For a .pt2 file that has no label.")
    forecast_steps: int = Field(
        0, ge=0, le=100, description="The loss adds the mean error of this many steps of that model."
    )
    lead_steps: int = Field(
        4,
        ge=1,
        le=400,
        description="Forecasts from the test analyses, or corrections of later backgrounds, go so many steps ahead.",
    )
    control: bool = Field(
        True, description="Also train the same network without observations. Off without a target."
    )

    @model_validator(mode="before")
    @classmethod
    def _defaults_without_target(cls, settings: Any) -> Any:
        if not isinstance(settings, dict) or settings.get("target"):
            return settings
        settings = {"network": {"name": "kriging"}, "control": False} | settings
        network = settings["network"]
        train = settings.get("train", {})
        if isinstance(network, dict) and network.get("name") == "kriging" and isinstance(train, dict):
            length = {} if train.get("epochs") else {"steps": KrigingNetwork.STEPS}
            settings["train"] = KrigingNetwork.TRAIN | length | train
        return settings

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kriging = isinstance(self.network, KrigingNetwork)
        if kriging and self.target:
            raise ValueError(
                "the kriging network learns from stations alone; remove `target`, or take `covariance`"
            )
        if not self.target and self.start == "regression":
            raise ValueError("without a `target`, `start` is `mos_oi` or `none`")
        if kriging and (self.start == "none" or self.history):
            raise ValueError("the kriging network always starts from `mos_oi`, and reads no `history`")
        for key in ("forecast", "fresh_reports", "cycling") if not self.target else ():
            if getattr(self, key):
                raise ValueError(f"`{key}` needs `target`, a gridded truth")
        if self.forecast is None and (self.forecast_steps or self.cycling):
            needs = "forecast_steps" if self.forecast_steps else "cycling"
            raise ValueError(f"`{needs}` needs `forecast`, the model that makes the forecasts")
        if self.history != sorted(set(self.history)):
            raise ValueError("`history` must rise, with each step once")
        if len(set(self.observations)) < len(self.observations):
            raise ValueError("`observations` names a source twice")
        return self

    def _forecast_is_file(self) -> bool:
        return self.forecast is not None and any(mark in self.forecast for mark in "./")

    def truth(self) -> str:
        return self.target or self.observations[0]

    @property
    def window(self) -> tuple[int, int]:
        """Seconds before the analysis time, and after it."""
        before, after = (
            self.window_minutes if isinstance(self.window_minutes, tuple) else (self.window_minutes, 0)
        )
        return round(60 * before), round(60 * after)

    def truth_window(self) -> tuple[int, int]:
        return self.window

    @property
    def by_folds(self) -> bool:
        """Whether it learns from all stations, and is scored by its fits without each fold of them."""
        return isinstance(self.network, KrigingNetwork)

    def baseline_settings(self) -> dict[str, Any]:
        return super().baseline_settings() | self._folds_setting()

    def fit_settings(self) -> dict[str, Any]:
        return super().fit_settings() | self._folds_setting()

    def experiments(self) -> dict[str, Experiment]:
        experiments = super().experiments()
        if self.by_folds:
            entry = "isopleth.assimilation.experiments.leads:score_leads"
            experiments["leads"] = Experiment(entry, "lead_steps", default=True)
        return experiments

    def _folds_setting(self) -> dict[str, Any]:
        """The one way in which the network shapes the classical methods."""
        return {"by_folds": True} if self.by_folds else {}

    @property
    def classical_start(self) -> str:
        return self.start or ("mos_oi" if self.network.usual_start == "mos_oi" else "none")

    def sources(self) -> dict[str, str]:
        named = {"target": self.target, "background": self.background, "terrain": self.terrain}
        named |= {f"observations.{k}": name for k, name in enumerate(self.observations)}
        named["forecast"] = None if self._forecast_is_file() else self.forecast
        return {key: name for key, name in named.items() if name}

    def shown_input(self) -> str:
        return self.background

    def files(self) -> dict[str, str]:
        return {"forecast": self.forecast} if self.forecast and self._forecast_is_file() else {}

    def background_steps(self) -> dict[str, int]:
        return {self.background: self.background_lead}

    def starts_from(self) -> list[str]:
        if self.target and self.classical_start == "none":
            return ["background_errors"]
        return ["background_errors", "first_guess"]

    def fit_needs(self, name: str) -> list[str]:
        return ["background_errors"] if name == "first_guess" else []

    def has_control(self) -> bool:
        return self.control
