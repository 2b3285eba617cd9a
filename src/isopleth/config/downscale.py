"""The downscale task's config."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from isopleth.config.base import Name, Strings
from isopleth.config.custom import CustomMethod, shipped_or_own
from isopleth.config.downscale_networks import (
    DeepESDNetwork,
    DownscaleNetwork,
    GeoANNetwork,
    MLPNetwork,
    StencilNetwork,
    UNetNetwork,
)
from isopleth.config.model import CustomNetwork, ModelConfig
from isopleth.config.train import Train

# What `method: quantiles` takes where `train` does not say. Its network adds the steps and the size of a batch.
QUANTILE_TRAINING = {
    "learning_rate": 3e-3,
    "betas": (0.9, 0.99),
    "weight_decay": 0.7,
    "clip": None,
    "ema": 0.99,
    "log_every": 100,
}


MethodChoice = Annotated[
    Annotated[Literal["correction", "quantiles", "flow"], Tag("shipped")]
    | Annotated[CustomMethod, Tag("own")],
    Discriminator(shipped_or_own),
]
Start = Literal["interpolation", "ridge", "plain_ridge"]


def _set_defaults(section: ModelConfig | Train, defaults: dict[str, Any]) -> None:
    """Other defaults for a section. They still count as unset, so a variant of another method does not take them."""
    vars(section).update(
        {key: value for key, value in defaults.items() if key not in section.model_fields_set}
    )


class DownscaleConfig(ModelConfig):
    """Coarse fields and terrain in, fine fields out."""

    NOT_TRAINING: ClassVar[frozenset[str]] = frozenset({"members"})
    NOT_BASELINES: ClassVar[frozenset[str]] = frozenset({"network", "start", "sampler_steps"})
    ADDS_DETAIL: ClassVar[bool] = True

    task: Literal["downscale"] = Field(description="Turn coarse fields into fine ones.")
    input: Name = Field(description="The coarse source: files of its own, or a `coarsened` one.")
    target: Name = Field(
        description="The fine grid, or a table of stations. What lies outside the input's grid is left out."
    )
    variables: Strings = Field([], description="The target's variables to predict. Default: all.")
    input_variables: Strings = Field([], description="The input's variables to read. Default: all.")
    terrain: Name | None = Field(
        None, description="The source of the static fields, such as orog and lsm. Default: the target."
    )
    factor: int | None = Field(
        None,
        ge=1,
        le=64,
        description="Fine cells along the side of one coarse cell. Default: the nearest whole ratio of the "
        "two grids. Where they do not nest, the input is regridded to cells of this size.",
    )
    shift: int | None = Field(
        None,
        ge=-400,
        le=400,
        description="Pair each target with the input of so many steps later. By default none, and a pair that agrees "
        "clearly better one step apart is refused; 0 confirms it.",
    )
    neighbours: list[Annotated[int, Field(ge=-400, le=400)]] = Field(
        [],
        max_length=32,
        description="Other steps of the input to read too, such as [-1, 1]: the one before and the next.",
    )
    surroundings: int | None = Field(
        None,
        ge=0,
        le=1024,
        description="How many coarse cells round the target may be read, where the input has them. "
        "Default: 4, or 8 with `patterns`.",
    )
    patterns: int | None = Field(
        None,
        ge=0,
        le=256,
        description="How many leading patterns (EOFs) of the whole input the ridge and the network read, beside each "
        "cell's neighbours. Default: 32 if a target is stations or is not among the inputs, else none.",
    )
    method: MethodChoice = Field(
        "correction",
        description="How it learns. With `correction` a network corrects a first guess. With `quantiles` it gives each "
        "place's distribution, from which members are drawn; that method has its own defaults for `train`. "
        "With `flow` it turns noise into the first guess's error. A method of your own brings its own network.",
    )
    sampler_steps: int = Field(
        10,
        ge=1,
        le=1000,
        description="With `method: flow`, the steps to a member. Each runs the network twice.",
    )
    ensemble: bool = Field(
        False,
        description="Predict members, and train them on the CRPS in place of `train.loss`. "
        "The methods `quantiles` and `flow` always give members.",
    )
    members: int = Field(
        20, ge=2, le=1000, description="How many members an ensemble has in the test period."
    )
    network: DownscaleNetwork = Field(
        StencilNetwork(name="stencil"),
        description="The network. With `method: quantiles` the default is `mlp`, and with `flow` it is `unet`.",
    )
    start: Start | None = Field(
        None,
        description="The first guess that the network corrects. `ridge` is the baseline of that name. "
        "`plain_ridge` leaves out its products with the time, which a network learns better from years of data. "
        "Both tie the model to its grid. Default: `ridge` for the stencil network, for `method: flow` and for a "
        "method of your own, else `interpolation`.",
    )
    blend: bool = Field(
        False,
        description="For each variable, export whichever is best on validation data: the network, a classical method "
        "or a blend of the two. On by default with `method: quantiles`.",
    )
    conserve: bool = Field(
        False,
        description="Make the output's area mean over each coarse cell equal the input, "
        "for the variables that are in both.",
    )

    @field_validator("neighbours")
    @classmethod
    def _others(cls, steps: list[int]) -> list[int]:
        return sorted(set(steps) - {0})

    @property
    def learning(self) -> str:
        """The method's name, which is `custom` for a user's own."""
        return self.method if isinstance(self.method, str) else self.method.name

    @property
    def first_guess(self) -> str:
        if self.learning in ("flow", "custom"):
            return self.start or "ridge"
        return self.start or self.network.usual_start

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.input == self.target:
            raise ValueError(
                f"`input` and `target` are both '{self.input}'; "
                f"for a coarse copy, add a source {{kind: coarsened, of: {self.input}, factor: 4}}"
            )
        return self

    @model_validator(mode="after")
    def _has_its_network(self) -> Self:
        if isinstance(
            self.method, CustomMethod
        ):  # it stands as the network, wherever code is named or hashed
            vars(self)["network"] = CustomNetwork(**self.method.model_dump())
        if self.method == "flow":
            _set_defaults(self, {"network": UNetNetwork(name="unet"), "ensemble": True})
            if not isinstance(self.network, UNetNetwork | GeoANNetwork):
                raise ValueError(
                    f"`method: flow` takes the network `unet` or `geoan`, not `{self.network.name}`"
                )
            if not self.ensemble or getattr(self.network, "own_weights", False):
                raise ValueError("`method: flow` takes neither `ensemble: false` nor `network.own_weights`")
        if self.learning in ("flow", "custom") and not isinstance(self.train.loss, str):
            raise ValueError("this method has a loss of its own; add yours under `train.loss_terms`")
        if isinstance(self.network, DeepESDNetwork) and self.train.tile:
            raise ValueError("the network `deepesd` reads the whole domain; leave out `train.tile`")
        return self

    @model_validator(mode="after")
    def _fits_its_method(self) -> Self:
        if self.method != "quantiles":
            if isinstance(self.network, MLPNetwork):
                raise ValueError("the network `mlp` needs `method: quantiles`")
            return self
        _set_defaults(
            self, {"network": MLPNetwork(name="mlp"), "ensemble": True, "refit": True, "blend": True}
        )
        if not isinstance(self.network, MLPNetwork | GeoANNetwork):
            raise ValueError(
                f"`method: quantiles` takes the network `mlp` or `geoan`, not `{self.network.name}`"
            )
        unused = {
            "`ensemble: false`": not self.ensemble,
            "`start`": self.start,
            "`train.tile`": self.train.tile,
            "`network.own_weights`": getattr(self.network, "own_weights", False),
        }
        for setting, is_set in unused.items():
            if is_set:
                raise ValueError(f"{setting} has no meaning with `method: quantiles`; leave it out")
        defaults = QUANTILE_TRAINING | self.network.quantile_training
        if self.train.epochs:
            del defaults["steps"]
        train = self.train.model_copy()
        _set_defaults(train, defaults)
        vars(self)["train"] = train
        return self

    def baseline_settings(self) -> dict[str, Any]:
        return super().baseline_settings() | self._method_of_baselines()

    def fit_settings(self) -> dict[str, Any]:
        return super().fit_settings() | self._method_of_baselines()

    def _method_of_baselines(self) -> dict[str, str]:
        """Only `quantiles` has classical methods of its own, so the other methods share theirs."""
        return {} if self.method == "quantiles" else {"method": "correction"}

    def truth(self) -> str:
        return self.target

    def sources(self) -> dict[str, str]:
        named = {"input": self.input, "target": self.target}
        return named | ({"terrain": self.terrain} if self.terrain else {})

    def starts_from(self) -> list[str]:
        return [] if self.method == "quantiles" else [self.first_guess]

    def blends(self) -> bool:
        return self.blend

    def shown_input(self) -> str:
        return self.input
