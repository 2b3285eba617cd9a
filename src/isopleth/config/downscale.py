"""The downscale task's config."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, PositiveInt, Tag, field_validator, model_validator

from isopleth.config.base import Name, Strings
from isopleth.config.custom import CustomMethod, shipped_or_own
from isopleth.config.model import CustomNetwork, ModelConfig, Network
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


class StencilNetwork(Network):
    """Isopleth's own network. It has weights for each coarse cell, so it is tied to its grid."""

    TARGET: ClassVar[str] = "isopleth.downscaling.networks.stencil:StencilNet"
    usual_start: ClassVar[str] = "ridge"

    name: Literal["stencil"] = Field(description="A shared gated MLP between weights of each coarse cell.")
    width: int = Field(96, ge=4, le=4096, description="Features of each coarse cell.")
    depth: int = Field(2, ge=1, le=64, description="Gated layers.")
    radius: int = Field(2, ge=1, le=8, description="How many coarse cells it reads to each side.")
    dropout: float = Field(0.1, ge=0, le=0.9, description="The share of features dropped in training.")
    own_weights: Literal["all", "output", "none"] | None = Field(
        None,
        description="Which weights each coarse cell adds to the shared ones: input and output, output alone, or none, "
        "when it reads the terrain instead. Default: the first that needs at most 2²⁴; not `all` in an ensemble.",
    )

    def cell_weights(self, inputs: int, outputs: int) -> int:
        sizes = {"all": inputs * (2 * self.radius + 1) ** 2 + 2 * outputs, "output": outputs}
        return (sizes.get(self.own_weights or "none", 0) + self.depth + 1) * self.width

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        weights = 6 * self.depth * self.width**2 + (self.depth + 1) * self.width * cells
        if self.own_weights != "none" and values * self.width <= 2**24:
            weights += min(4 * values * self.width, 2**24)
        return weights, 7 * self.depth * self.width


class MLPNetwork(Network):
    """The network of `method: quantiles`, whose weights all places share."""

    TARGET: ClassVar[str] = "isopleth.downscaling.networks.place_mlp:PlaceMLP"
    places_a_sample: ClassVar[int] = 4
    quantile_training: ClassVar[dict[str, int]] = {"steps": 2400, "batch_size": 128}

    name: Literal["mlp"] = Field(
        description="A perceptron that reads the input at a place and on two rings round it."
    )
    width: int = Field(128, ge=4, le=4096, description="Features of each layer.")
    depth: int = Field(2, ge=0, le=16, description="Hidden layers.")
    dropout: float = Field(0.1, ge=0, le=0.9, description="The fraction of features dropped in training.")
    noise: float = Field(
        0.3,
        ge=0,
        le=10,
        description="The standard deviation of the noise on its inputs in training, which have 1.",
    )

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        return 4 * self.width * (300 + self.depth * self.width), 0


class GeoANNetwork(Network):
    """GeoAN (Song et al. 2025). A trained one can move to another domain with cells of the same size."""

    TARGET: ClassVar[str] = "isopleth.downscaling.networks.geoan:GeoAN"
    gains_from_compiling: ClassVar[bool] = True
    needs_terrain: ClassVar[bool] = True
    needs_grid: ClassVar[bool] = True
    places_a_sample: ClassVar[int] = 16  # with `method: quantiles`
    quantile_training: ClassVar[dict[str, int]] = {"steps": 1000, "batch_size": 32}

    name: Literal["geoan"] = Field(description="Attention from terrain to weather.")
    width: int = Field(18, ge=3, le=4096, description="Channels of each stream; 108 in the paper.")
    windows: list[Annotated[int, Field(ge=2, le=64)]] = Field(
        [2, 4],
        min_length=1,
        max_length=128,
        description="One block for each entry, with attention windows of that side. "
        "The paper has six each of 2, 5 and 10.",
    )
    heads: int = Field(1, ge=1, description="Heads in each of the three attention branches; 3 in the paper.")
    expansion: int = Field(1, ge=1, le=16, description="How much the feed-forward layers widen.")
    own_weights: bool = Field(
        False,
        description="Give each coarse cell features and output weights of its own, which tie the model to its grid. "
        "The paper has none.",
    )

    def cell_weights(self, inputs: int, outputs: int) -> int:
        return (2 + outputs) * self.width * self.own_weights

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        blocks = len(self.windows) * self.width
        shared = blocks * self.width * (20 + 140 * self.expansion)
        return shared + values * self.width * self.own_weights, blocks * (14 + self.expansion)

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if 2 * self.width % (3 * self.heads):
            raise ValueError(
                f"twice the width ({self.width}) is split among 3 branches of {self.heads} heads, "
                f"so it must be a multiple of {3 * self.heads}"
            )
        return self


class UNetNetwork(Network):
    """A U-Net (Ronneberger et al. 2015) on the fine grid. Like GeoAN, a trained one can move to another domain."""

    TARGET: ClassVar[str] = "isopleth.downscaling.networks.unet:UNet"
    needs_grid: ClassVar[bool] = True

    name: Literal["unet"] = Field(description="Convolutions at several scales, with skip connections.")
    width: int = Field(16, ge=2, le=1024, description="Channels at the finest scale; 64 in the paper.")
    depth: int = Field(
        3, ge=1, le=6, description="How often the grid is halved and the channels doubled; 4 in the paper."
    )

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        return 30 * 4**self.depth * self.width**2, 24 * self.width * values / cells


class DeepESDNetwork(Network):
    """DeepESD (Baño-Medina et al. 2022). It reads the whole domain at once, and is tied to it."""

    TARGET: ClassVar[str] = "isopleth.downscaling.networks.deepesd:DeepESD"
    needs_grid: ClassVar[bool] = True

    name: Literal["deepesd"] = Field(description="Convolutions of the input, and one dense layer.")
    filters: list[PositiveInt] = Field(
        [50, 25, 10],
        min_length=1,
        max_length=16,
        description="The channels of each convolution. The paper ends with 10 for temperature, and 1 for rain.",
    )

    def bulk(self, cells: int, values: int) -> tuple[float, float]:
        return self.filters[-1] * cells * values, 2 * sum(self.filters)


MethodChoice = Annotated[
    Annotated[Literal["correction", "quantiles", "flow"], Tag("shipped")]
    | Annotated[CustomMethod, Tag("own")],
    Discriminator(shipped_or_own),
]
Start = Literal["interpolation", "ridge", "plain_ridge"]
DownscaleNetwork = Annotated[
    StencilNetwork | MLPNetwork | GeoANNetwork | UNetNetwork | DeepESDNetwork | CustomNetwork,
    Field(discriminator="name"),
]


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
