"""The nearest reports to each place, at its own time."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

APART_KM = 1e6  # between times, along a fourth axis, so that one tree serves them all
FADE = 0.2  # the outer part of a neighbourhood's radius, across which a report fades out


class Neighbours(NamedTuple):
    """(place, neighbour), nearest first."""

    row: np.ndarray  # among the reports; -1 where there are too few
    taper: np.ndarray  # 1 for a report that counts in full, and 0 for none

    def take(self, places: np.ndarray | slice) -> "Neighbours":
        return Neighbours(self.row[places], self.taper[places])


class NeighbourSearch:
    """Among some `rows` of reports, of which each has a `slot`, the number of its time, and a `position` in km.

    A report fades out before a nearer one takes its place. So an analysis has no seams.
    """

    def __init__(self, slot: np.ndarray, position: np.ndarray, rows: np.ndarray, count: int) -> None:
        self.rows = np.append(rows, -1).astype(np.int32)
        self.count = max(1, min(count, np.bincount(slot[rows]).max(initial=0)))
        self.tree = KDTree(_points(slot[rows], position[rows]), balanced_tree=False)

    def __call__(self, slot: np.ndarray, position: np.ndarray, but: np.ndarray | None = None) -> Neighbours:
        """`but` is, for each place, the row of a report that it must not read."""
        wanted = self.count + 1 + (but is not None)
        km, index = self.tree.query(_points(slot, position), wanted, distance_upper_bound=APART_KM / 2)
        row = self.rows[index]
        if but is not None:
            others = np.argsort(row == but[:, None], 1, kind="stable")[:, :-1]
            km = np.take_along_axis(km, others, 1)
            row = np.take_along_axis(row, others, 1)
        radius = km[:, -1:].clip(1e-3, APART_KM)
        taper = ((1 - km[:, :-1] / radius) / FADE).clip(0, 1)
        return Neighbours(row[:, :-1], taper.astype(np.float32))


def _points(slot: np.ndarray, position: np.ndarray) -> np.ndarray:
    return np.column_stack([position, slot * APART_KM])
