"""Methods in which a network corrects the classical start: with one answer, or with members made of noise."""

from collections.abc import Sequence

import torch
from pydantic import TypeAdapter
from torch import Tensor

from isopleth.config.downscale_networks import DownscaleNetwork
from isopleth.config.train import Train
from isopleth.data.variables import Channel
from isopleth.downscaling import crps
from isopleth.downscaling.methods.tiles import Problem, Tiles
from isopleth.downscaling.networks.cells import CellIndex, trim
from isopleth.downscaling.networks.members import LAYERS, Generator
from isopleth.errors import IsoplethError
from isopleth.model.compiled import stored
from isopleth.model.losses import Term, error_terms
from isopleth.model.method import DirectMethod, Method, RandomGenerator
from isopleth.model.saved import build_network
from isopleth.model.scaling import without_autocast


class AroundStart(Method[Tiles]):
    """A method that reads and writes anomalies of about unit size. The buffers say how large they really are.

    After a local regression they are (block, 1, channel, fine cell). Otherwise they are one number a channel, which
    holds on any grid.
    """

    detail_centre: Tensor
    detail_scale: Tensor
    error_scale: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem = problem
        lattice = problem.lattice
        outputs = len(problem.card.channels)
        self.local = problem.guess.regression is not None
        shape = (lattice.longitude.size, 1, outputs, lattice.factor**2) if self.local else (outputs, 1, 1)
        for name in ("detail_centre", "detail_scale", "error_scale"):
            self.register_buffer(name, torch.ones(shape))

    def latent(self, standard: Tensor, tiles: Tiles) -> Tensor:
        """Standardised fine fields, in the units in which the network corrects them."""
        return standard

    def start(self, tiles: Tiles) -> Tensor:
        """The classical start, in the network's units."""
        assert tiles.guess is not None
        with without_autocast(tiles.guess):
            return self.latent(tiles.guess, tiles)

    def detail(self, start: Tensor) -> Tensor:
        """The start without its block means, where the input itself tells those."""
        factor = self.problem.lattice.factor
        every_block = self.problem.card.centres_every_block
        if factor == 1 and not every_block:
            return start
        blocks = start.unflatten(-1, (-1, factor)).unflatten(-3, (-1, factor))
        means = blocks.mean((-3, -1), keepdim=True)
        if not every_block:
            means = means * self.problem.guess.shared[..., None, None]
        return (blocks - means).reshape(start.shape)

    def place(self, tiles: Tiles) -> CellIndex:
        return CellIndex(tiles.corners, tiles.blocks, self.problem.lattice.shape)

    def on_tiles(self, sizes: Tensor, place: CellIndex) -> Tensor:
        """One of the buffers of sizes, as fields."""
        return place.field(sizes, self.problem.lattice.factor) if self.local else sizes

    def scaled_detail(self, start: Tensor, place: CellIndex) -> Tensor:
        """The start's detail, of about unit size."""
        detail = self.detail(start) - self.on_tiles(self.detail_centre, place)
        return detail / self.on_tiles(self.detail_scale, place)


class Correction(AroundStart, DirectMethod[Tiles]):
    """One pass of a network gives the correction to the start."""

    trust: Tensor  # the fraction of each channel's correction that is used
    layers = 1  # that the network gives for each channel

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        card = problem.card
        lattice = problem.lattice
        outputs = len(card.channels)
        self.custom = card.custom_network is not None
        sizes = {"outputs": outputs * self.layers}
        if not self.custom:
            steps = len(problem.guess.design.steps)
            sizes = {"outputs": outputs, "layers": self.layers, "patterns": card.patterns * steps}
        self.network = build_network(
            TypeAdapter(DownscaleNetwork).validate_python(card.network),
            inputs=len(problem.guess.source.channels),
            statics=2 * len(card.inputs["terrain"]),
            factor=lattice.factor,
            shape=lattice.shape,
            **sizes,
        )
        self.register_buffer("trust", torch.ones(outputs, 1, 1))

    def network_input(self, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """Physical coarse fields as the network sees them, and each one's usual contrast between neighbours."""
        return self.problem.guess.source(coarse), self.problem.guess.contrast

    def corrections(self, tiles: Tiles, start: Tensor, place: CellIndex) -> Tensor:
        """The network's output, (sample, layer × channel, y, x)."""
        margin = (tiles.coarse.shape[-2] - tiles.blocks[0]) // 2
        coarse, contrast = self.network_input(trim(tiles.coarse, margin - getattr(self.network, "margin", 0)))
        built_in = {} if self.custom else {"place": place, "patterns": tiles.patterns}
        corrections = self.network(
            coarse=coarse,
            contrast=contrast,
            detail=self.scaled_detail(start, place),
            terrain=tiles.terrain.expand(len(coarse), -1, -1, -1),
            time=tiles.time,
            origins=tiles.origins,
            seeds=tiles.seeds,
            **built_in,
        )
        needed = (len(start), self.layers * start.shape[1], *start.shape[2:])
        if corrections.shape != needed:
            raise IsoplethError(
                f"The network gave shape {tuple(corrections.shape)}, where {needed} is needed."
            )
        return stored(corrections)


class Regression(Correction):
    """One answer, with the least error by `train.loss`."""

    def loss_terms(self, train: Train, channels: Sequence[Channel], tile: tuple[int, int]) -> dict[str, Term]:
        return error_terms(train, {"mean": 1.0})

    def predict(self, features: Tiles, random: RandomGenerator) -> Tensor:
        place = self.place(features)
        corrections = self.corrections(features, self.start(features), place)
        error = self.on_tiles(self.error_scale, place) * self.trust
        standard = self.start(features.actual) + corrections * error
        return self.problem.guess.target.restore_for_training(standard)


class NoiseEnsemble(Correction):
    """Members whose errors are random fields. The network shapes them, and learns by the CRPS."""

    draws = True
    training_members = crps.MEMBERS
    layers = LAYERS

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.generator = Generator(problem.guess, problem.lattice, problem.card.conserve, self.local)

    def loss_terms(self, train: Train, channels: Sequence[Channel], tile: tuple[int, int]) -> dict[str, Term]:
        return crps.crps_terms(crps.views(tile, self.problem.lattice.factor, channels), channels)

    def latent(self, standard: Tensor, tiles: Tiles) -> Tensor:
        guess = self.problem.guess
        return self.generator.latent(standard, guess.target, tiles.block_values(guess))

    def network_input(self, coarse: Tensor) -> tuple[Tensor, Tensor]:
        return self.generator.read(coarse, self.problem.guess.source(coarse)), self.generator.contrast

    def predict(self, features: Tiles, random: RandomGenerator) -> Tensor:
        guess = self.problem.guess
        place = self.place(features)
        start = self.start(features)
        layers = self.corrections(features, start, place).to(start.dtype).unflatten(1, (LAYERS, -1))
        if features.changed is not None:
            start = self.start(features.changed)
        with without_autocast(start):
            errors = self.generator.errors(layers, place, random.keys, features.corners)
            latent = torch.addcmul(
                start[:, None], errors, self.on_tiles(self.error_scale, place).unsqueeze(-4)
            )
            return self.generator(latent, guess.target, features.actual.block_values(guess))
