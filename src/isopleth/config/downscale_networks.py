"""The settings of the networks that downscale."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from isopleth.config.model import CustomNetwork, Network

# What `method: quantiles` takes where `train` does not say. Its network adds the steps and the size of a batch.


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


DownscaleNetwork = Annotated[
    StencilNetwork | MLPNetwork | GeoANNetwork | UNetNetwork | DeepESDNetwork | CustomNetwork,
    Field(discriminator="name"),
]
