"""What can become of a station's report, and the check of each against its neighbours."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from isopleth.config.assimilate import Quality

MISSING, USED, GROSS, BUDDY, OUTSIDE, MASKED, NO_HEIGHT, NO_LEVEL = range(8)
IMPOSSIBLE, BLACKLISTED, SUPERSEDED, NOT_ASSIMILATED, UNTIMELY = range(8, 13)
STATUS = {
    USED: "used",
    GROSS: "far from the background",
    BUDDY: "far from its neighbours",
    OUTSIDE: "outside the grid",
    MASKED: "the background has no value there",
    NO_HEIGHT: "it needs the station's height and the model's terrain",
    NO_LEVEL: "not between the model's levels",
    IMPOSSIBLE: "impossible value",
    BLACKLISTED: "blacklisted",
    SUPERSEDED: "another report is nearer in time",
    NOT_ASSIMILATED: "the model does not assimilate this variable",
    UNTIMELY: "outside the window of every analysis",
}
BUDDIES = 8
ROUNDS = 5
MISFIT = 0.02  # variance, in background errors, that the simple correlation below cannot explain
UNREST = 0.2  # the weight of the buddies' median squared departure in the background's local variance
_APART = 1e6  # km between times, along a fourth axis, so that buddies are of one time
_AT_ONCE = 2**11


def correlation(squared_km: np.ndarray, length_km: float) -> np.ndarray:
    """The rational-quadratic correlation 1 / (1 + r² / 2L²) of background errors."""
    reach = 2 * float(length_km) ** 2
    return reach / (reach + squared_km)


def judge(
    slot: np.ndarray,
    position: np.ndarray,
    departure: np.ndarray,
    error: np.ndarray,
    length_km: Sequence[float],
    limits: Quality,
) -> np.ndarray:
    """The buddy check's verdicts. Departures and errors are (report, channel), in background errors.

    A wrong report also makes its buddies look wrong. So each round rejects only suspects that are worse than
    all their buddies, and the other suspects are tried again without them.
    """
    verdicts = np.where(np.isnan(departure), MISSING, USED).astype(np.int8)
    points, searched = np.column_stack([position, slot * _APART]), dict[bytes, np.ndarray]()
    for k, verdict in enumerate(verdicts.T) if limits.buddy else ():
        tried = np.flatnonzero(verdict == USED)
        for left in reversed(range(ROUNDS)):
            if not len(tried):
                break
            among = np.flatnonzero(verdict == USED)
            if (
                key := among.tobytes() + tried.tobytes()
            ) not in searched:  # variables often share their reports
                searched[key] = _nearest(points, among, tried)
            buddies, surprise = (
                searched[key],
                np.zeros(len(slot) + 1),
            )  # the last is a buddy that does not exist
            for start in range(0, len(tried), _AT_ONCE):
                part = slice(start, start + _AT_ONCE)
                surprise[tried[part]] = _surprise(
                    tried[part], buddies[part], position, departure[:, k], error[:, k], length_km[k]
                )
            suspect = surprise[tried] > (limits.buddy or 0)
            worst = suspect & ((surprise[tried] >= surprise[buddies].max(1)) | (left == 0))
            verdict[tried[worst]] = BUDDY
            tried = tried[suspect & ~worst]
    return verdicts


def _nearest(points: np.ndarray, among: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """For each tried report, its nearest others of the same time; -1 where there are too few."""
    tree = KDTree(points[among], balanced_tree=False)
    found = np.append(among, -1)[tree.query(points[tried], BUDDIES + 1, distance_upper_bound=_APART / 2)[1]]
    itself = found == tried[:, None]
    itself[~itself.any(1), -1] = True  # crowded out by others at the very same place
    return found[~itself].reshape(-1, BUDDIES)


def _surprise(
    tried: np.ndarray,
    buddies: np.ndarray,
    position: np.ndarray,
    departure: np.ndarray,
    error: np.ndarray,
    length_km: float,
) -> np.ndarray:
    """|departure - the buddies' optimal interpolation to the report| over that difference's standard error."""
    real = (buddies >= 0).T
    offset = (position.T[:, buddies.T] - position.T[:, None, tried]).astype(np.float32)
    squared, theirs = np.square(offset).sum(0), np.where(real, departure[buddies.T], 0)
    between = squared[:, None] + squared - 2 * np.einsum("dkn,dln->kln", offset, offset)
    # Reports lie along the last axis. Eliminating the buddies from [K k d] leaves -k'K^-1 k and -k'K^-1 d.
    table = np.zeros((BUDDIES + 1, BUDDIES + 2, len(tried)), np.float32)
    table[:-1, :-2], table[:-1, -1] = correlation(between, length_km), theirs
    table[:-1, -2] = table[-1, :-2] = correlation(squared, length_km) * real
    table[range(BUDDIES), range(BUDDIES)] += np.where(real, error[buddies.T] ** 2 + MISFIT, np.inf)
    for k in range(BUDDIES):
        table[k + 1 :, k + 1 :] -= (table[k + 1 :, k] / table[k, k])[:, None] * table[k, k + 1 :]
    # Where most buddies depart far, as in a misplaced storm, the background's errors are larger than usual.
    unrest = 1 + UNREST * (np.sort(theirs.T**2)[:, BUDDIES // 2] - 1)
    variance = unrest * (1 + MISFIT + table[-1, -2]) + error[tried] ** 2
    return np.abs(departure[tried] + table[-1, -1]) / np.sqrt(variance)
