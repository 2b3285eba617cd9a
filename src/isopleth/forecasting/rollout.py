"""Several forecast steps on tiles, as terms of a loss."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from isopleth.data.store import Store
from isopleth.data.tiles import crop
from isopleth.forecasting.data import offsets
from isopleth.forecasting.forecaster import ForecastModel, positions
from isopleth.forecasting.resident import ResidentStore
from isopleth.model.losses import Term
from isopleth.model.scaling import Scaling

RIM = 4  # cells; at most a quarter of the tile

Tensors = dict[str, Tensor]


class Rollout(nn.Module):
    """Runs a model for `steps` from states that `scaling` has standardised, and gives each step in those units.

    The boundary rule is a limited-area model's. Where a tile is cut from a larger domain, the model cannot
    know what blows in, so after each step the rim along that cut is set to the truth, and it is never
    scored. Edges of the domain itself are left to the model, as they are in a real forecast.
    """

    gain: Tensor
    shift: Tensor
    order: Tensor  # to the model's order of channels, and back

    def __init__(
        self,
        stepper: ForecastModel,
        truth: Store,
        scaling: Scaling,
        shape: tuple[int, int],
        steps: int,
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.stepper = stepper
        self.truth = truth
        self.shape = shape
        self.checkpointing = checkpointing
        self.reach = offsets(truth, steps)
        self.terms = {f"step{step}": 1 / steps for step in range(1, steps + 1)}
        self.scaling = copy.deepcopy(scaling)
        self.channels = scaling.channels
        self.resident = ResidentStore(truth, self.channels)
        self.usual = scaling.restore(0 * scaling.centre).numpy()  # stands in for what is missing

        # Both scalings are affine in the same values, so one converts to the other without leaving them.
        theirs = stepper.scaling
        order = positions(theirs.channels, scaling.channels)
        self.reordered = order != sorted(order)
        self.register_buffer("order", torch.tensor([order, np.argsort(order).tolist()]), persistent=False)
        self.register_buffer("gain", scaling.scale[order] / theirs.scale, persistent=False)
        self.register_buffer(
            "shift", (scaling.centre[order] - theirs.centre) / theirs.scale, persistent=False
        )

    def sample(self, times: np.ndarray, origins: np.ndarray) -> tuple[Tensors, Tensors, Tensors]:
        """What a `Batch` needs for rollouts that start at `times`: inputs, targets and weights.

        The targets are most of a batch, so they stay in physical units until they are `on_device`. They are cut there
        if their store fits.
        """
        valid = times[:, None] + self.reach
        wanted = valid.T.ravel(), np.tile(origins, (len(self.reach), 1)), self.shape
        later = self.resident.tiles(*wanted, self.gain.device)
        if later is None:
            later = torch.from_numpy(self.truth.read_tiles(*wanted, self.channels))
        rim = self._rim(origins)
        area = torch.from_numpy(crop(self.truth.grid.weights[None], origins, self.shape) * ~rim).float()
        inputs = {
            "rollout_time": torch.from_numpy(self.truth.calendar.features(valid - self.reach[0])),
            "rollout_origins": torch.tensor(origins),
        }
        targets = dict(zip(self.terms, later.chunk(len(self.reach)), strict=True))
        weights = dict.fromkeys(self.terms, area)
        for term, tiles in targets.items():
            if tiles.is_cpu and np.isnan(tiles.numpy().max()):
                missing = np.isnan(tiles.numpy())
                weights[term] = area * torch.from_numpy(~missing)
                np.copyto(tiles.numpy(), self.usual, where=missing)
        if self.shape != self.truth.grid.shape:
            inputs["rollout_rim"] = torch.from_numpy(rim)
            inputs |= {f"rollout_boundary{k}": targets[f"step{k}"] for k in range(1, len(self.reach))}
        return inputs, targets, weights

    def on_device(
        self, terms: Mapping[str, Term], units: Callable[[Tensor], Tensor] = lambda x: x
    ) -> dict[str, Term]:
        """The same terms for `sample`'s targets, which they standardise and bring to the loss's `units`."""

        def converted(term: Term) -> Term:
            return replace(
                term, score=lambda outputs, target: term.score(outputs, units(self.scaling(target)))
            )

        return {name: converted(term) for name, term in terms.items()}

    def _rim(self, origins: np.ndarray) -> np.ndarray:
        """True, in (tile, 1, y, x), at the cells near an edge that is not the domain's."""
        grid = self.truth.grid
        rows = _near_a_cut(origins[:, :1], self.shape[0], grid.shape[0], wraps=False)
        columns = _near_a_cut(origins[:, 1:], self.shape[1], grid.shape[1], wraps=grid.periodic)
        return rows[:, None, :, None] | columns[:, None, None, :]

    def forward(self, state: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        outputs = {}
        for k, term in enumerate(self.terms):
            if k and "rollout_rim" in inputs:
                state = torch.where(
                    inputs["rollout_rim"], self.scaling(inputs[f"rollout_boundary{k}"]), state
                )
            arguments = state, inputs["rollout_time"][:, k], inputs["rollout_origins"]
            if self.checkpointing and torch.is_grad_enabled():
                state = checkpoint(self._step, *arguments, use_reentrant=False, preserve_rng_state=False)
            else:
                state = self._step(*arguments)
            outputs[term] = state
        return outputs

    def _step(self, state: Tensor, time: Tensor, origins: Tensor) -> Tensor:
        if self.reordered:
            state = state[:, self.order[0]]
        state = (self.stepper(state * self.gain + self.shift, time, origins) - self.shift) / self.gain
        return state[:, self.order[1]] if self.reordered else state


def _near_a_cut(starts: np.ndarray, size: int, whole: int, wraps: bool) -> np.ndarray:
    """Along one axis of `whole` cells, which cells (tile, cell) of tiles that start at `starts` (tile, 1) are rim."""
    cells = np.arange(size)
    width = min(RIM, size // 4) if size < whole else 0
    cut_before = (starts > 0) | wraps
    cut_after = (starts + size < whole) | wraps
    return (cut_before & (cells < width)) | (cut_after & (cells >= size - width))
