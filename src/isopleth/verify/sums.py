"""Area-weighted sums over a pair, of which every score is a function."""

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.special import ndtr, ndtri

from isopleth.verify.pair import Array, Field, Pair, Truth, fair_crps
from isopleth.verify.similarity import span, ssim_sums

COVERAGES = (50, 90)  # per cent


def errors(pair: Pair) -> dict[str, Array]:
    total = pair.truth.total
    error = pair.error
    return {"error": total(error), "absolute_error": total(np.abs(error)), "squared_error": total(error**2)}


def _area_mean(field: Field, truth: Truth) -> Array:
    return truth.total(field) / np.where(truth.weight > 0, truth.weight, 1)


def area_errors(pair: Pair) -> dict[str, Array]:
    """The squared error of the mean over all places."""
    return {"area_error": _area_mean(pair.error, pair.truth) ** 2}


def area_crps(pair: Pair) -> dict[str, Array]:
    """The fair CRPS of the members' means over all places."""
    members = np.array([_area_mean(member, pair.truth) for member in pair.members])
    crps = fair_crps(members, _area_mean(pair.truth.values, pair.truth))
    return {"area_crps": crps.astype(float)}


def variation(pair: Pair) -> dict[str, Array]:
    truth = pair.truth
    known = truth.statistics
    assert known is not None
    return truth.centred | {"squared_range": truth.weight * span(known.minimum, known.maximum) ** 2}


def anomalies(pair: Pair) -> dict[str, Array]:
    truth = pair.truth
    assert truth.climate is not None
    predicted = truth.total(truth.masked(pair.mean - truth.climate) ** 2)
    return {"truth_anomaly_squared": truth.anomaly_squared, "anomaly_squared": predicted}


def similarity(pair: Pair) -> dict[str, Array]:
    truth = pair.truth
    known = truth.statistics
    assert known is not None
    total, weight = ssim_sums(pair.mean, truth.raw, truth.area, known.minimum, known.maximum)
    return {"ssim": total, "ssim_weight": weight}


def distribution(pair: Pair) -> dict[str, Array]:
    """An ensemble's variance is widened by (M + 1) / M, to the squared error that its mean should have."""
    total = pair.truth.total
    count = len(pair.members)
    if pair.spread is not None:
        return {"crps": total(pair.crps), "variance": total(pair.spread**2)}
    squares = sum(total((member - pair.mean) ** 2) for member in pair.members)
    return {"crps": total(pair.crps), "variance": np.multiply(squares, (count + 1) / (count * (count - 1)))}


def coverage(pair: Pair) -> dict[str, Array]:
    truth = pair.truth
    z = np.abs(pair.z)
    return {f"covered_{s}": truth.total(truth.valid & (z <= float(ndtri(0.5 + s / 200)))) for s in COVERAGES}


def brier(pair: Pair, threshold: float, name: str) -> dict[str, Array]:
    """Of reaching a threshold. An ensemble's is fair: it loses what sampling M members adds (Ferro 2014)."""
    truth = pair.truth
    if pair.spread is None:
        chance = pair.share_over(threshold)
        sampling = chance * (1 - chance) / (len(pair.members) - 1)
    else:
        chance = ndtr((pair.mean - threshold) / np.maximum(pair.spread, 1e-20))
        sampling = np.zeros(())
        chance[pair.spread == 0] = pair.mean[pair.spread == 0] >= threshold
    squared_error = (chance - (truth.values >= threshold)) ** 2 - sampling
    return {name: truth.total(truth.masked(squared_error).clip(min=0))}


def _in_blocks(field: np.ndarray, width: int, combine: np.ufunc) -> Field:
    """Over whole blocks, counted from the first row and column."""
    rows, columns = (size // width * width for size in field.shape[-2:])
    strips = combine.reduce([field[..., k:rows:width, :columns] for k in range(width)])
    return combine.reduce([strips[..., k::width] for k in range(width)])


def pooled(pair: Pair, width: int, maxima: bool = False) -> dict[str, Array]:
    """The fair CRPS of the means or maxima of blocks, over their known cells. Each block weighs its whole area."""
    truth = pair.truth
    name = "block_maxima" if maxima else "block_means"
    known = _in_blocks(truth.valid.astype(np.float32), width, np.add)
    if not known.size:
        return dict.fromkeys((name, "block_weight"), 0 * truth.weight)
    if maxima:  # of rain, so the zeros in missing cells do no harm
        true, *members = (_in_blocks(x, width, np.maximum) for x in (truth.values, *pair.members))
    else:
        true = np.zeros_like(known)
        members = [_in_blocks(x - truth.values, width, np.add) / known.clip(min=1) for x in pair.members]
    blocks = Truth(np.where(known > 0, true, np.nan), _in_blocks(truth.area, width, np.add))
    return {name: blocks.total(fair_crps(np.array(members), true)), "block_weight": blocks.weight}


def rain(pair: Pair, threshold: float) -> dict[str, Array]:
    total = pair.truth.total
    true = pair.truth.values
    wet = {"wet": total(pair.share_over(threshold)), "truly_wet": total(true >= threshold)}
    return {"rain": total(pair.mean), "true_rain": total(true)} | wet


def fractions(pair: Pair, threshold: float, width: int) -> dict[str, Array]:
    """The two sums of the fractions skill score (Roberts and Lean 2008).

    Windows lie wholly inside the field and are centred on a valid cell. A missing cell is dry in both.
    """
    truth = pair.truth
    half = width // 2
    inside = np.zeros(truth.area.shape, bool)
    inside[half : len(inside) - half, half : len(inside.T) - half] = True
    share, true_share = (
        truth.masked(uniform_filter(wet, width, axes=(-2, -1)) * inside)
        for wet in (pair.share_over(threshold), (truth.values >= threshold).astype(np.float32))
    )
    return {
        f"fractions_error_{width}": truth.total((share - true_share) ** 2),
        f"fractions_worst_{width}": truth.total(share**2 + true_share**2),
    }
