"""Places, which are fine cells or stations, and what each reads of the coarse fields and of the terrain."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from isopleth.data.domain import Points
from isopleth.data.grid import cartesian_km
from isopleth.data.regrid import in_blocks, positions
from isopleth.downscaling.lattice import Lattice, fill_gaps

_RADII = (1.0, 2.3)  # of the rings round a place, in coarse cells
_POINTS_A_RING = 8
RING_POINTS = 1 + len(_RADII) * _POINTS_A_RING  # the place itself comes first


def _ring_offsets() -> Tensor:
    """(point, 2) rows and columns. Each ring's points lie between those of the one before."""
    offsets = [np.zeros((1, 2))]
    for number, radius in enumerate(_RADII):
        angles = 2 * np.pi * (np.arange(_POINTS_A_RING) + number / 2) / _POINTS_A_RING
        offsets.append(radius * np.stack([np.sin(angles), np.cos(angles)], 1))
    return torch.from_numpy(np.concatenate(offsets)).float()


_OFFSETS = _ring_offsets()


def interpolate(table: Tensor, times: Tensor, index: Tensor, wraps: bool = False) -> Tensor:
    """Fields (time, y, x, field), bilinearly at rows and columns (sample, ..., 2), and level beyond the edges.

    `times` has each sample's place along the first axis. It gives (sample, ..., field).
    """
    _, height, width, count = table.shape
    below = index.floor()
    down, right = (index - below).unbind(-1)
    row, column = below.long().unbind(-1)
    first_row = times.view(-1, *[1] * (row.ndim - 1)) * height
    top, bottom = ((first_row + (row + step).clamp(0, height - 1)) * width for step in (0, 1))
    if wraps:
        west, east = ((column + step) % width for step in (0, 1))
    else:
        west, east = ((column + step).clamp(0, width - 1) for step in (0, 1))
    corners = torch.stack([top + west, top + east, bottom + west, bottom + east], -1)
    weights = torch.stack(
        [(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right], -1
    )
    values = F.embedding_bag(
        corners.view(-1, 4),
        table.reshape(-1, count),
        mode="sum",
        per_sample_weights=weights.view(-1, 4).to(table),
    )
    return values.view(*row.shape, count)


@dataclass(frozen=True)
class PlaceInputs:
    """What the method reads for some times, which are the samples, and some places at each."""

    rings: (
        Tensor  # (sample, place, point × field): standardised fields at the place, and differences round it
    )
    cycles: Tensor  # (sample, place, 4): cosines and sines of the local time of day and of the year
    patterns: Tensor  # (sample, pattern): the leading EOFs of the whole input
    terrain: Tensor  # (sample, place, feature), as in `Places`
    cells: Tensor  # (sample, place): the numbers under which what was learnt of each place is kept
    positions: Tensor | None = None  # (place, 3) in km, where members are drawn
    blocks: Tensor | None = None  # (sample, y, x, field), for a network that reads whole fields
    block_index: Tensor | None = None  # (sample, place, 2): each place's row and column in those
    fold_weights: Tensor | None = (
        None  # (sample, fold): what each fold's network counts; by default, as exported
    )
    seeds: Tensor | None = None  # (sample,), in training
    changed: "PlaceInputs | None" = (
        None  # in a projection, the same with the climate's change, which these then lack
    )

    def tensors(self) -> dict[str, Tensor]:
        held = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in held.items() if isinstance(value, Tensor)}

    def to(self, like: Tensor) -> Self:
        """On a tensor's device. Values take its type, but positions keep theirs."""
        moved = {name: value.to(like.device) for name, value in self.tensors().items()}
        cast = {
            name: x.to(like) for name, x in moved.items() if x.is_floating_point() and name != "positions"
        }
        changed = None if self.changed is None else self.changed.to(like)
        return replace(self, **(moved | cast), changed=changed)


@dataclass(frozen=True)
class Places:
    """Some cells of a lattice's domain. Arrays have a row for each."""

    lattice: Lattice
    cells: np.ndarray  # their numbers in the flattened domain
    index: Tensor  # (place, 2): the row and the column in the input, which lies on `lattice.surrounded`
    positions: np.ndarray  # (place, 3) in km
    longitude: np.ndarray  # in radians
    terrain: (
        Tensor  # (place, feature): the position, the static fields, and on a grid their slopes and detail
    )

    @classmethod
    def of(cls, lattice: Lattice, static: np.ndarray, cells: np.ndarray) -> Self:
        """`static` is (field, *domain.shape)."""
        domain = lattice.domain
        if isinstance(domain, Points):
            index = np.stack(positions(lattice.surrounded, domain), 1)[cells]
            features = static
        else:
            fine = np.stack(np.divmod(cells, domain.shape[1]), 1)
            index = (fine + lattice.offset + 0.5) / lattice.factor - 0.5 + lattice.reach[::2]
            features = _relief(lattice, static).reshape(-1, domain.weights.size)
        longitude = domain.longitude.ravel()[cells]
        in_space = cartesian_km(domain.latitude.ravel()[cells], longitude)
        terrain = torch.from_numpy(np.hstack([in_space, features[:, cells].T])).float()
        return cls(lattice, cells, torch.from_numpy(index).float(), in_space, np.deg2rad(longitude), terrain)

    def __len__(self) -> int:
        return len(self.cells)

    def rings(self, table: Tensor, times: Tensor, places: Tensor) -> Tensor:
        """`PlaceInputs.rings` at places (sample, place), from standardised fields (time, y, x, field)."""
        values = interpolate(table, times, self.index[places][:, :, None] + _OFFSETS, self.lattice.wraps)
        values[:, :, 1:] -= values[:, :, :1].clone()
        return values.flatten(2)


def terrain_features(statics: int, at_stations: bool) -> int:
    """The width of `Places.terrain`."""
    return 3 + statics * (1 if at_stations else 4)


def _relief(lattice: Lattice, static: np.ndarray) -> np.ndarray:
    """(4 × field, y, x): the static fields, their slopes along each axis, and their departures from blocks' means."""
    filled = fill_gaps(static.copy())
    means = block_relief(lattice, static)[: len(static)]
    detail = filled - lattice.unpad(means.repeat(lattice.factor, 1).repeat(lattice.factor, 2))
    return np.concatenate([filled, *np.gradient(filled, axis=(1, 2)), detail])


def block_relief(lattice: Lattice, static: np.ndarray) -> np.ndarray:
    """(2 × field, block y, block x): each static field's mean in each block, and then its standard deviation."""
    if not len(static):
        return np.zeros((0, *lattice.shape), np.float32)
    blocks = in_blocks(lattice.pad(fill_gaps(static.copy())), lattice.factor)
    return np.concatenate([blocks.mean((-3, -1)), blocks.std((-3, -1))])
