"""Overlapping patches of a grid, so that the cost of optimal interpolation is linear in cells and stations.

The grid is halved until a piece has few stations. Each piece is widened, solves with the stations nearest its
centre, and is blended with its neighbours by weights that fade to nothing at its edge. The weights sum to one, so
the result has no seams. All of this is planned on the host, with the batch.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

WHOLE_CELLS = 4096  # up to this size, a grid with few stations needs no plan
RUN = 256  # cells


class Patches(NamedTuple):
    """Arrays or tensors with a first axis of samples. A patch's cells come in runs of one length."""

    sites: Any  # (patch, site): the stations that each solve reads, -1 on padding
    owner: Any  # (run,): the patch of each run
    cells: Any  # (run, cell): flat indices
    weight: Any  # (run, cell): zero on padding

    @classmethod
    def among(cls, inputs: Mapping[str, Any], name: str) -> "Patches | None":
        """None where one solve serves everything."""
        names = [f"{name}_{part}" for part in cls._fields]
        return cls(*(inputs[part] for part in names)) if names[0] in inputs else None


def plan_patches(
    name: str,
    cells: np.ndarray,
    sites: np.ndarray,
    present: np.ndarray,
    limit: int,
    at: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """A batch's `Patches`, by name, for cells (batch, 3, rows, columns) and sites (batch, sites, 3), both Cartesian.

    A solve reads at most `limit` of the sites that are `present` (batch, sites). `at` (batch, points, 2) has the
    fractional rows and columns of points that take the cells' place.
    """
    served = cells[0, 0].size if at is None else at.shape[1]
    if not sites.shape[1] or not served or (sites.shape[1] <= limit and served <= WHOLE_CELLS):
        return {}
    plans = [
        _plan(np.moveaxis(cells[k], 0, -1), sites[k], present[k], limit, None if at is None else at[k])
        for k in range(len(cells))
    ]
    return {
        f"{name}_{part}": _stacked(arrays, -(part == "sites"))
        for part, arrays in zip(Patches._fields, zip(*plans, strict=True), strict=True)
    }


def _stacked(arrays: Sequence[np.ndarray], padding: int) -> np.ndarray:
    batch = np.full((len(arrays), *np.max([x.shape for x in arrays], 0)), padding, arrays[0].dtype)
    for whole, part in zip(batch, arrays, strict=True):
        whole[tuple(map(slice, part.shape))] = part
    return batch


def _plan(
    grid: np.ndarray, sites: np.ndarray, present: np.ndarray, limit: int, at: np.ndarray | None
) -> Patches:
    boxes = np.array([[[0, grid.shape[0]], [0, grid.shape[1]]]])
    chosen = np.flatnonzero(present)
    nearest = chosen[None] if len(chosen) else np.full((1, 1), -1)
    if len(chosen) > limit:
        boxes, nearest = _halved(grid, KDTree(sites[chosen]), boxes, limit)
        nearest = chosen[nearest]
    rows, columns = (_fades(boxes[:, axis], grid.shape[axis]) for axis in (0, 1))
    if at is None:
        spans = [(np.flatnonzero(y), np.flatnonzero(x)) for y, x in zip(rows, columns, strict=True)]
        patch = np.repeat(np.arange(len(boxes)), [len(y) * len(x) for y, x in spans])
        cell = np.concatenate([(y[:, None] * grid.shape[1] + x).ravel() for y, x in spans])
        weight = np.concatenate(
            [np.outer(rows[k, y], columns[k, x]).ravel() for k, (y, x) in enumerate(spans)]
        )
    else:
        y, x = at.round().astype(int).clip(0, np.array(grid.shape[:2]) - 1).T
        shares = rows[:, y] * columns[:, x]
        patch, cell = np.nonzero(shares)
        weight = shares[patch, cell]
    counts = np.bincount(patch, minlength=len(boxes))
    length = RUN if at is None else min(RUN, counts.max())
    runs = -(-counts // length)
    place = np.arange(len(patch)) + (length * (runs.cumsum() - runs) - (counts.cumsum() - counts))[patch]
    cells = np.zeros((runs.sum(), length), np.int64)
    weights = np.zeros((runs.sum(), length), np.float32)
    cells.ravel()[place] = cell
    weights.ravel()[place] = weight / np.bincount(cell, weight)[cell]
    return Patches(nearest, np.repeat(np.arange(len(boxes)), runs), cells, weights)


def _margins(spans: np.ndarray) -> np.ndarray:
    return np.maximum(np.diff(spans) // 4, 1)


def _halved(grid: np.ndarray, tree: KDTree, boxes: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Boxes (patch, axis, start and stop) that hold no more stations than a solve, and those nearest each."""
    done = []
    last = np.array(grid.shape[:2])[:, None] - 1
    while len(boxes):
        middle = (boxes.sum(-1, keepdims=True) - [0, 1]) // 2
        centre = grid[middle[:, 0], middle[:, 1]].mean(1)
        ends = (boxes - [0, 1] + _margins(boxes) * [-1, 1]).clip(0, last)
        radius = np.linalg.norm(grid[ends[:, 0, :, None], ends[:, 1, None]] - centre[:, None, None], axis=-1)
        distance, nearest = tree.query(centre, limit)
        sides = np.diff(boxes)[..., 0]
        crowded = (distance[:, -1] < radius.max((1, 2))) & (sides.max(1) > 1)
        done.append((boxes[~crowded], nearest[~crowded]))
        first = boxes[crowded]
        second = boxes[crowded]
        which = np.arange(crowded.sum())
        axis = sides[crowded].argmax(1)
        first[which, axis, 1] = second[which, axis, 0] = first[which, axis].sum(-1) // 2
        boxes = np.concatenate([first, second])
    return np.concatenate([part for part, _ in done]), np.concatenate([part for _, part in done])


def _fades(spans: np.ndarray, size: int) -> np.ndarray:
    """(patch, size): weights that rise smoothly across each end of a span."""
    margin = _margins(spans)
    index = np.arange(size)
    inward = np.minimum(index - spans[:, :1], spans[:, 1:] - 1 - index) + margin + 0.5
    return np.sin(np.pi / 2 * (inward / (2 * margin)).clip(0, 1)) ** 2
