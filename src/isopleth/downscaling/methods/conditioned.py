"""Methods with a loss and a sampler of their own: flow matching, and a user's. They read `Conditions`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from isopleth.config.train import Train
from isopleth.custom import blaming_own, load_own
from isopleth.data.variables import Channel
from isopleth.downscaling.methods.correction import AroundStart
from isopleth.downscaling.methods.tiles import Problem, Tiles
from isopleth.downscaling.networks.cells import CellIndex, side_by_side, trim
from isopleth.downscaling.networks.noise import GridNoise, mix, period_of
from isopleth.errors import IsoplethError
from isopleth.model.losses import Term
from isopleth.model.method import Method, RandomGenerator
from isopleth.model.scaling import without_autocast

FLOW = "isopleth.downscaling.methods.flow:FlowMatching"
_DRY = -0.2  # where no rain lies among the roots: apart from the lightest, so that a near miss is dry too
_TRACE = 0.05  # of rain's standard deviation. Below it, a change of the climate fades out
_SMALLEST_SCALE = 1e-4
_DRY_VARIANCE = 0.4  # of rain's error where the start is dry, over the mean


@dataclass(frozen=True)
class Conditions:
    """A batch of tiles, as a method reads it. A block is the `factor` × `factor` fine cells of one coarse cell."""

    coarse: Tensor  # (sample, inputs, block y, block x), standardised, with rain as log1p first
    time: Tensor  # (sample, 4, block y, block x): cosines and sines of the local time of day and of the year
    terrain: Tensor  # (sample, statics, y, x), standardised
    guess: Tensor  # (sample, outputs, y, x): the classical start, in physical units
    detail: Tensor  # the same without the input's block means, of about unit size
    known: Tensor  # (sample, outputs, y, x): 1 where there is a target, or in prediction ever was one; else 0
    patterns: Tensor | None  # (sample, patterns): the leading EOFs of the whole input

    _owner: "Conditioned"
    _start: Tensor
    _scale: Tensor
    _corners: Tensor  # (sample or 1, 2): each tile's first fine cell

    def residual(self, fields: Tensor) -> Tensor:
        """How physical fields (sample, outputs, y, x) differ from `guess`, at about unit size. Rain is a root."""
        roots = self._owner.to_latent(fields)
        dry = self._owner.rain & (fields < 1e-6 * self._owner.amount)
        return (roots.masked_fill(dry, _DRY) - self._start) / self._scale

    def fields(self, residual: Tensor) -> Tensor:
        """The inverse of `residual`. It takes members too, (sample, member, outputs, y, x)."""
        if residual.ndim == self._start.ndim:
            return self._owner.from_latent(self._start + residual * self._scale)
        return self._owner.from_latent(self._start[:, None] + residual * self._scale.unsqueeze(-4))

    def noise(self, random: RandomGenerator, stream: int = 0) -> Tensor:
        """Standard normal numbers (sample, member, outputs, y, x). A cell has the same in any tile that holds it."""
        keys = mix(mix(random.keys[:, :1]) + stream)
        channels, rows, columns = self.guess.shape[1:]
        memory = self.guess.new_ones(channels, 1)
        period = period_of(self._owner.problem.lattice)
        return self._owner.noise(keys, memory, self._corners, (rows, columns), period, scales=1)[0]


class Conditioned(AroundStart):
    """Holds a `Method[Conditions]` as its `network`, checks what that gives, and adds any change of the climate."""

    amount: Tensor  # (channel, 1, 1): the unit of rain, in mm
    usual_start: Tensor  # likewise: the mean of the start, among the roots

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        card = problem.card
        assert card.network is not None
        sizes: dict[str, Any] = {
            "inputs": len(problem.guess.source.channels),
            "outputs": len(card.channels),
            "statics": 2 * len(card.inputs["terrain"]),
            "patterns": card.patterns * len(problem.guess.design.steps),
            "factor": problem.lattice.factor,
            "shape": problem.lattice.shape,
            "channels": [channel.name for channel in card.channels],
        }
        self.path = card.custom_network or FLOW
        options = card.network.get("options", {"body": card.network, "steps": card.sampler_steps})
        with blaming_own(self.path, "method"):
            self.network = load_own(self.path, "method")(**sizes, **options)
        if not isinstance(self.network, Method):
            raise IsoplethError(f"The method {self.path} must be a subclass of isopleth.Method.")
        if self.network.draws != card.ensemble:
            raise IsoplethError(
                f"The method {self.path} has `draws = {self.network.draws}`, so its model needs "
                f"`ensemble: {str(self.network.draws).lower()}`."
            )
        self.draws = self.network.draws
        self.training_members = self.network.training_members
        self.scores_predictions = self.network.scores_predictions
        self.noise = GridNoise()
        for name in ("amount", "usual_start"):
            self.register_buffer(name, torch.ones(len(card.channels), 1, 1))

    @property
    def rain(self) -> Tensor:
        return self.problem.guess.target.rain

    def to_latent(self, fields: Tensor) -> Tensor:
        """Physical fields standardised, but rain as the square root of so many `amount`s."""
        scaling = self.problem.guess.target
        roots = (fields / self.amount).clamp(min=1e-12).sqrt()
        return torch.where(self.rain, roots, (fields - scaling.centre) / scaling.scale)

    def from_latent(self, latent: Tensor) -> Tensor:
        scaling = self.problem.guess.target
        amounts = latent.relu().square() * self.amount
        return torch.where(self.rain, amounts, latent * scaling.scale + scaling.centre)

    def latent(self, standard: Tensor, tiles: Tiles) -> Tensor:
        return self.to_latent(self.problem.guess.target.restore(standard))

    def _guess(self, tiles: Tiles) -> Tensor:
        assert tiles.guess is not None
        with without_autocast(tiles.guess):
            return self.problem.guess.target.restore(tiles.guess)

    def _error_size(self, start: Tensor, place: CellIndex) -> Tensor:
        """Rain's error grows with the start even as a root. So heavy rain is no outlier among the residuals."""
        heaviness = start.clamp(min=0) / self.usual_start.clamp(min=_SMALLEST_SCALE)
        growth = torch.where(self.rain, (_DRY_VARIANCE + (1 - _DRY_VARIANCE) * heaviness).sqrt(), 1)
        return (self.on_tiles(self.error_scale, place) * growth).clamp(min=_SMALLEST_SCALE)

    def conditions(self, tiles: Tiles) -> Conditions:
        assert tiles.known is not None
        place = self.place(tiles)
        start = self.start(tiles)
        margin = (tiles.coarse.shape[-2] - tiles.blocks[0]) // 2
        corners = torch.zeros(1, 2, dtype=torch.int64, device=start.device)
        if tiles.corners is not None:
            corners = tiles.corners * self.problem.lattice.factor
        return Conditions(
            coarse=side_by_side(self.problem.guess.source(trim(tiles.coarse, margin))),
            time=tiles.time,
            terrain=tiles.terrain.expand(len(start), -1, -1, -1),
            guess=self._guess(tiles),
            detail=self.scaled_detail(start, place),
            known=tiles.known.expand_as(start),
            patterns=tiles.patterns,
            _owner=self,
            _start=start,
            _scale=self._error_size(start, place),
            _corners=corners,
        )

    def loss_terms(self, train: Train, channels: Sequence[Channel], tile: tuple[int, int]) -> dict[str, Term]:
        return self.network.loss_terms(train, channels, tile)

    def loss(self, features: Tiles, target: Tensor, random: RandomGenerator) -> Tensor:
        conditions = self.conditions(features)
        target = target.where(conditions.known > 0, conditions.guess)
        with blaming_own(self.path, "method"):
            losses = self.network.loss(conditions, target, random)
            self._check_shape("loss", losses, target.shape)
        return losses

    def predict(self, features: Tiles, random: RandomGenerator) -> Tensor:
        conditions = self.conditions(features)
        guess = conditions.guess
        needed = (len(guess), random.members, *guess.shape[1:]) if self.draws else guess.shape
        with blaming_own(self.path, "method"):
            prediction = self.network.predict(conditions, random)
            self._check_shape("predict", prediction, needed)
        if features.changed is None:
            return prediction
        return self._changed(prediction, guess, self._guess(features.changed))

    def _changed(self, prediction: Tensor, guess: Tensor, changed_guess: Tensor) -> Tensor:
        """With the change that the classical start shows: a ratio of rain, and a difference of all else."""
        if self.draws:
            guess = guess[:, None]
            changed_guess = changed_guess[:, None]
        trace = _TRACE * self.amount
        ratio = (changed_guess + trace) / (guess + trace)
        return torch.where(self.rain, prediction * ratio, prediction + (changed_guess - guess))

    def _check_shape(self, function: str, values: Tensor, needed: Sequence[int]) -> None:
        if values.shape != tuple(needed):
            raise IsoplethError(
                f"`{function}` of {self.path} gave shape {tuple(values.shape)}, where {tuple(needed)} is needed."
            )
