"""The weights with which places read their nearest reports, and the error that is left."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from isopleth.data.places import distinct_rows
from isopleth.model.covariance import LEAST_NOISE, covariance
from isopleth.model.positive import solve_positive

VALUES_AT_ONCE = 2**19  # of the covariance, so that they stay in the cache
MOST_TABULATED = 2**11  # stations
ROUNDING = 1e-5  # of the diagonal, which keeps a system of precise reports positive in single precision


class Kriging(NamedTuple):
    """What reports say of each place. The variances hold no error of a report there."""

    weights: np.ndarray  # (place, neighbour)
    variance: np.ndarray  # (place,): of the estimate's error
    prior_variance: np.ndarray  # (place,): and without the reports


class _Stations:
    """The distinct places of the reports that some neighbourhoods hold, and the covariance among them."""

    def __init__(self, parameters: Tensor, reports: np.ndarray, row: np.ndarray) -> None:
        is_read = np.zeros(len(reports), bool)
        is_read[row] = True
        read = reports[is_read]
        first, inverse = distinct_rows(read)
        self.parameters = parameters
        self.places = read[first]
        self.of_report = np.zeros(len(reports), np.int32)
        self.of_report[is_read] = inverse

        # Neighbourhoods mostly overlap, so that a table of all pairs is far smaller than theirs together.
        self.table = None
        if len(first) <= MOST_TABULATED and len(first) ** 2 < row.size * row.shape[1]:
            everywhere = torch.from_numpy(self.places)
            rows = everywhere.split(max(1, VALUES_AT_ONCE // len(first)))
            self.table = np.vstack([covariance(parameters, part[None], everywhere[None])[0] for part in rows])

    def among(self, station: np.ndarray) -> Tensor:
        """(place, neighbour, neighbour)."""
        if self.table is None:
            places = torch.from_numpy(self.places[station])
            return covariance(self.parameters, places, places).contiguous()
        return torch.from_numpy(self.table.take(station[:, :, None] * len(self.table) + station[:, None]))

    def with_places(self, place: np.ndarray, station: np.ndarray) -> Tensor:
        """(place, 1 + neighbour): of each place with itself, and with its neighbours."""
        others = torch.from_numpy(np.concatenate([place[:, None], self.places[station]], 1))
        return covariance(self.parameters, others[:, :1], others)[:, 0].contiguous()


@torch.no_grad()
def krige(
    parameters: np.ndarray,
    place: np.ndarray,
    reports: np.ndarray,
    row: np.ndarray,
    precision: np.ndarray,
    ages: np.ndarray | None = None,
    persistence: np.ndarray | None = None,
) -> Kriging:
    """Each `place` (place, column) reads the rows `row` (place, neighbour) of the places of `reports`.

    `precision` is like `row`: one over each report's error variance, and zero for no report. `ages` (place,
    1 + neighbour) are in steps, and `persistence` is the correlation of departures that are so many steps apart.
    """
    ages = np.zeros((len(row), 1 + row.shape[1]), np.int16) if ages is None else ages
    stations = _Stations(torch.from_numpy(parameters), reports, row)
    station = stations.of_report[row]
    # A place mostly has the same neighbours from one time to the next, so each neighbourhood is solved once.
    first, inverse = distinct_rows(place, station, precision, ages)
    parts = []
    for part in np.array_split(first, 1 + len(first) * row.shape[1] ** 2 // VALUES_AT_ONCE):
        among = stations.among(station[part])
        with_place = stations.with_places(place[part], station[part])
        if persistence is not None:
            aged = np.flatnonzero(ages[part].any(1))
            steps = ages[part][aged]
            kept = torch.from_numpy(persistence[np.abs(steps[:, :, None] - steps[:, None])])
            among[aged] *= kept[:, 1:, 1:]
            with_place[aged] *= kept[:, 0]
        parts.append(_solve(among, with_place, torch.from_numpy(precision[part]).float()))
    return Kriging(*(torch.cat(column).numpy()[inverse] for column in zip(*parts, strict=True)))


def _solve(among: Tensor, with_place: Tensor, precision: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The system is scaled by the roots of the precisions, so that one of zero does no harm. It overwrites `among`."""
    prior = with_place[:, 0]
    with_reports = with_place[:, 1:]
    root = precision.sqrt()
    system = among.mul_(root[:, None]).mul_(root[:, :, None])
    system.diagonal(0, 1, 2).mul_(1 + ROUNDING).add_(1)
    weights = root * solve_positive(system, (root * with_reports)[..., None])[..., 0]
    variance = prior - (weights * with_reports).sum(1)
    return weights, variance.clamp(min=LEAST_NOISE), prior.clamp(min=LEAST_NOISE)
