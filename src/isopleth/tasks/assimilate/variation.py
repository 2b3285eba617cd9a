"""Random changes to a training sample's observations.

They teach a network that any station may be absent or new, and that there may be none at all.
"""

from dataclasses import dataclass

import numpy as np

from isopleth.tasks.assimilate.departures import Sites
from isopleth.tasks.assimilate.points import interpolate

THINNED = 0.08  # the share of samples that lose stations; about a quarter of these lose all observations
FORGETFUL = 0.02  # the chance of losing each earlier time, and again of losing them all
MOVED = 0.3  # fresh reports come from new places, for up to this share of the stations
BLIND_WEIGHT = 0.15  # of a sample with no observations, whose large errors would otherwise rule the gradient


@dataclass(frozen=True)
class Variation:
    kept: float  # the share of the stations
    remembered: np.ndarray  # whether each time is read, the analysis time first
    fresh: bool

    @classmethod
    def draw(cls, rng: np.random.Generator, times: int, fresh_share: float) -> "Variation":
        kept = max(0.0, rng.uniform(-0.3, 1)) if rng.random() < THINNED else 1.0
        remembered = (rng.random(times) >= FORGETFUL) & (rng.random() >= FORGETFUL)
        remembered[0] = True
        return cls(kept, remembered, rng.random() < fresh_share)

    @property
    def weight(self) -> float:
        return BLIND_WEIGHT + (1 - BLIND_WEIGHT) * self.kept

    def thin(self, sites: Sites, rng: np.random.Generator) -> Sites:
        chosen = rng.random(len(sites.cell)) < self.kept
        return Sites(*(part[chosen] for part in sites))


def fresh_reports(sites: Sites, errors: np.ndarray, position: np.ndarray, rng: np.random.Generator) -> Sites:
    """New reports with the same gaps and stated errors.

    `errors` (time, observed, y, x) is the target minus the background, and `position` (3, y, x) the tile's.
    """
    count, shape = len(sites.cell), np.array(errors.shape[-2:])
    moved = rng.random((count, 1)) < MOVED * rng.random()
    cell = np.where(moved, rng.random((count, 2)) * (shape - 1), sites.cell)
    maps = np.concatenate([position, errors.reshape(-1, *shape)])
    sampled = interpolate(maps[None], np.zeros(count, int), cell)
    exact = sampled[:, 3:].reshape(sites.trust.shape)
    seen = (sites.trust > 0) & np.isfinite(exact)
    departure = exact + rng.standard_normal(exact.shape) / np.where(seen, sites.trust, 1)
    return Sites(
        cell,
        np.where(moved, sampled[:, :3], sites.position),
        np.where(seen, departure, 0),
        sites.trust * seen,
    )
