"""Every score, as a function of the sums in `sums.py`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from isopleth.verify.bootstrap import Sums
from isopleth.verify.similarity import psnr
from isopleth.verify.sums import COVERAGES, Array


@dataclass(frozen=True)
class Metric:
    formula: Callable[[Sums], Array]
    units: str | None = None  # None: the variable's own
    better: Literal["lower", "higher"] | None = None  # None: not compared between methods
    truth: Callable[[Sums], Array] | None = None  # the same figure for the truth, where it has one


def _mean(name: str) -> Callable[[Sums], Array]:
    return lambda sums: sums[name] / sums["weight"]


def _total(name: str) -> Callable[[Sums], Array]:
    return lambda sums: sums[name] / sums["weight"] * sums["times"]


def _rmse(sums: Sums) -> Array:
    return np.sqrt(sums["squared_error"] / sums["weight"])


def _acc(sums: Sums) -> Array:
    """Σ f′o′ / √(Σ f′² Σ o′²), where 2 f′o′ = f′² + o′² − (f − o)² and ′ marks an anomaly."""
    predicted, true = sums["anomaly_squared"], sums["truth_anomaly_squared"]
    return (predicted + true - sums["squared_error"]) / (2 * np.sqrt(predicted * true))


def _r2(sums: Sums) -> Array:
    variation = sums["truth_centred_squared"] - sums["truth_centred"] ** 2 / sums["weight"]
    constant = variation <= 1e-12 * sums["truth_centred_squared"]
    return np.where(constant, np.nan, 1 - sums["squared_error"] / variation)


def _fss(width: str) -> Callable[[Sums], Array]:
    return lambda sums: 1 - sums[f"fractions_error_{width}"] / sums[f"fractions_worst_{width}"]


RMSE = Metric(_rmse, better="lower")


def metrics_of(names: Collection[str], low: Array, high: Array) -> dict[str, Metric]:
    """The metrics that sums with these names allow. `low` and `high` are each channel's stated range."""
    metrics = {
        "rmse": RMSE,
        "mae": Metric(_mean("absolute_error"), better="lower"),
        "bias": Metric(_mean("error")),
        "acc": Metric(_acc, "1", "higher"),
        "r2": Metric(_r2, "1"),
        "psnr": Metric(lambda sums: psnr(sums["squared_error"] / sums["weight"], low, high), "dB"),
    }
    if "ssim" in names:
        metrics["ssim"] = Metric(lambda sums: sums["ssim"] / sums["ssim_weight"], "1", "higher")
    if "crps" in names:
        metrics["crps"] = Metric(_mean("crps"), better="lower")
    if "variance" in names:
        metrics["spread"] = Metric(lambda sums: np.sqrt(sums["variance"] / sums["weight"]))
        metrics["spread_ratio"] = Metric(lambda sums: np.sqrt(sums["variance"] / sums["squared_error"]), "1")
        metrics |= {f"coverage_{share}": Metric(_mean(f"covered_{share}"), "1") for share in COVERAGES}
    if "rain" in names:
        metrics["total"] = Metric(_total("rain"), truth=_total("true_rain"))
        metrics["wet_share"] = Metric(_mean("wet"), "1", truth=_mean("truly_wet"))
    for name in names:
        if name.startswith("fractions_error_"):
            width = name.removeprefix("fractions_error_")
            metrics[f"fss_{width}"] = Metric(_fss(width), "1", "higher")
    return metrics
