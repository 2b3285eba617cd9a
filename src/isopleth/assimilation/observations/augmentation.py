"""Random changes to a training sample's observations.

They teach a network that any station may be absent or new, and that there may be none at all.
"""

from dataclasses import dataclass

import numpy as np

THINNED = 0.08  # the share of samples that lose stations; about a quarter of these lose all observations
LATE = 0.01  # the chance of losing the present reports alone
LONE = 0.05  # and of losing the background's tendency
HIDDEN = 0.2  # without a target, the share of the stations that a sample must predict
FORGETFUL = 0.02  # the chance of losing each earlier time, and again of losing them all
BLIND_WEIGHT = 0.15  # of a sample with no observations, whose large errors would otherwise rule the gradient


@dataclass(frozen=True)
class Augmentation:
    """By default, no change."""

    kept: float = 1.0  # the share of the stations
    remembered: np.ndarray | bool = True  # whether each time is read, the analysis time first
    fresh: bool = False  # the reports are drawn anew from the target
    rng: np.random.Generator | None = None  # for the draws that depend on the observations
    late: bool = False  # there are no reports but the earlier ones
    lone: bool = False  # the background has no tendency

    @classmethod
    def draw(cls, rng: np.random.Generator, times: int, fresh_share: float) -> "Augmentation":
        kept = max(0.0, rng.uniform(-0.3, 1)) if rng.random() < THINNED else 1.0
        remembered = (rng.random(times) >= FORGETFUL) & (rng.random() >= FORGETFUL)
        remembered[0] = True
        fresh = rng.random() < fresh_share
        late = times > 1 and rng.random() < LATE
        lone = rng.random() < LONE
        return cls(kept, remembered, fresh, rng, late, lone)

    def without_losses(self) -> "Augmentation":
        """The same, but with every observation and every time."""
        return Augmentation(fresh=self.fresh, rng=self.rng)

    def hides(self, stations: int) -> np.ndarray:
        assert self.rng is not None
        return self.rng.permutation(stations) < max(1, round(HIDDEN * stations))

    @property
    def weight(self) -> float:
        return BLIND_WEIGHT + (1 - BLIND_WEIGHT) * self.kept * (not self.late)
