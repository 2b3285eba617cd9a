"""The table of metrics. Each is a function of sums that add over times, so each has intervals for free."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from isopleth.config.custom import Own
from isopleth.config.evaluation import Evaluation
from isopleth.custom import blaming_own, load_own
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.verify import sums as summing
from isopleth.verify.bootstrap import Sums
from isopleth.verify.pair import Array, Pair, Truth
from isopleth.verify.similarity import psnr

# `statistics` and `climate`: the truth's range and its climatology are at hand. `uncertainty`: the method has a
# spread or members. `detail`: the fine structure is judged. `places`: there are several, to take a mean over.
# A metric that needs `rain` is given those channels alone.
Need = Literal[
    "grid", "places", "rain", "spread", "members", "uncertainty", "statistics", "climate", "detail"
]


@dataclass(frozen=True)
class Metric:
    sums: Callable[[Pair], Sums]
    formula: Callable[[Sums], Array]  # it also has `weight` and `times`: the area and the times scored
    units: str | None = None  # None: the variable's own
    better: Literal["lower", "higher"] | None = None  # None: not compared between methods
    needs: tuple[Need, ...] = ()
    truth: Callable[[Sums], Array] | None = None  # the same figure for the truth, where it has one
    field: str | None = None  # the one variable or field that it is for

    def takes(self, channel: Channel) -> bool:
        """Whether it scores a channel. An angle has errors, but neither a mean nor a range."""
        if channel.quantity.kind == "angle" and {"grid", "places", "statistics", "climate"} & {*self.needs}:
            return False
        if "rain" in self.needs and not channel.rain:
            return False
        return self.field in (None, channel.variable, channel.name)

    @property
    def by_station(self) -> bool:
        """Whether its sums can be taken for each station apart."""
        return "places" not in self.needs


def ratio(name: str, to: str = "weight") -> Callable[[Sums], Array]:
    return lambda sums: sums[name] / sums[to]


def root(name: str, to: str = "weight") -> Callable[[Sums], Array]:
    return lambda sums: np.sqrt(sums[name] / sums[to])


def _acc(sums: Sums) -> Array:
    """Σ f′o′ / √(Σ f′² Σ o′²), where 2 f′o′ = f′² + o′² − (f − o)² and ′ marks an anomaly."""
    predicted = sums["anomaly_squared"]
    true = sums["truth_anomaly_squared"]
    return (predicted + true - sums["squared_error"]) / (2 * np.sqrt(predicted * true))


def _r2(sums: Sums) -> Array:
    variation = sums["truth_centred_squared"] - sums["truth_centred"] ** 2 / sums["weight"]
    constant = variation <= 1e-12 * sums["truth_centred_squared"]
    return np.where(constant, np.nan, 1 - sums["squared_error"] / variation)


def _psnr(sums: Sums) -> Array:
    return psnr(sums["squared_error"] / sums["squared_range"], 0, 1)


def _rain_metrics(settings: Evaluation) -> dict[str, Metric]:
    rain = partial(summing.rain, threshold=settings.wet_threshold)

    def total(name: str) -> Callable[[Sums], Array]:
        return lambda sums: sums[name] / sums["weight"] * sums["times"]

    def fss(width: int) -> Metric:
        error = ratio(f"fractions_error_{width}", f"fractions_worst_{width}")
        fractions = partial(summing.fractions, threshold=settings.wet_threshold, width=width)
        return Metric(fractions, lambda sums: 1 - error(sums), "1", "higher", ("rain", "grid"))

    return {
        "total": Metric(rain, total("rain"), needs=("rain",), truth=total("true_rain")),
        "wet_share": Metric(rain, ratio("wet"), "1", needs=("rain",), truth=ratio("truly_wet")),
    } | {f"fss_{width}": fss(width) for width in settings.fractions_windows}


def _ensemble_metrics(settings: Evaluation) -> dict[str, Metric]:
    def pooled(maxima: bool, *needs: Need) -> Metric:
        formula = ratio("block_maxima" if maxima else "block_means", "block_weight")
        blocks = partial(summing.pooled, width=settings.pool_width, maxima=maxima)
        return Metric(blocks, formula, better="lower", needs=("members", "grid", *needs))

    return {"crps_pooled": pooled(False), "crps_pooled_max": pooled(True, "rain")}


def _brier_scores(settings: Evaluation) -> dict[str, Metric]:
    scores = {}
    for field, thresholds in settings.thresholds.items():
        for threshold in thresholds:
            name = f"brier_{field}_{threshold:g}"
            events = partial(summing.brier, threshold=threshold, name=name)
            scores[name] = Metric(events, ratio(name), "1", "lower", ("uncertainty",), field=field)
    return scores


CRPS = Metric(summing.distribution, ratio("crps"), better="lower", needs=("uncertainty",))
RMSE = Metric(summing.errors, root("squared_error"), better="lower")

# An entry is a metric, or a function that gives several from the settings.
METRICS: dict[str, Metric | Callable[[Evaluation], dict[str, Metric]]] = {
    "rmse": RMSE,
    "mae": Metric(summing.errors, ratio("absolute_error"), better="lower"),
    "bias": Metric(summing.errors, ratio("error")),
    "acc": Metric(summing.anomalies, _acc, "1", "higher", ("climate",)),
    "r2": Metric(summing.variation, _r2, "1", needs=("statistics",)),
    "psnr": Metric(summing.variation, _psnr, "dB", needs=("statistics",)),
    "ssim": Metric(
        summing.similarity, ratio("ssim", "ssim_weight"), "1", "higher", ("grid", "statistics", "detail")
    ),
    "crps": CRPS,
    "pooled": _ensemble_metrics,
    "rmse_area": Metric(summing.area_errors, root("area_error", "times"), better="lower", needs=("places",)),
    "crps_area": Metric(
        summing.area_crps, ratio("area_crps", "times"), better="lower", needs=("places", "members")
    ),
    "spread": Metric(summing.distribution, root("variance"), needs=("uncertainty",)),
    "spread_ratio": Metric(
        summing.distribution, root("variance", "squared_error"), "1", needs=("uncertainty",)
    ),
    **{
        f"coverage_{share}": Metric(summing.coverage, ratio(f"covered_{share}"), "1", needs=("spread",))
        for share in summing.COVERAGES
    },
    "brier": _brier_scores,
    "rain": _rain_metrics,
}


def _own_metric(name: str, custom: Own) -> Metric:
    """A whole `Metric`; or a function that gives the error at each cell, whose mean is the score."""
    function = load_own(custom.path, "metric")
    if isinstance(function, Metric):
        return function

    def sums(pair: Pair) -> Sums:
        truth = pair.truth
        with blaming_own(custom.path, "metric"), np.errstate(all="ignore"):
            predicted = np.where(truth.valid, pair.mean, np.nan)
            errors = np.asarray(function(predicted, truth.raw.copy(), **custom.options), float)
        if errors.shape != truth.raw.shape:
            raise IsoplethError(
                f"The metric {custom.path} gave the shape {errors.shape}, where {truth.raw.shape} is wanted: "
                "a value for each time, channel and cell, as in its arguments."
            )
        return {f"own_{name}": truth.total(truth.masked(errors))}

    return Metric(sums, ratio(f"own_{name}"), "", "lower")


def try_own_metrics(settings: Evaluation) -> None:
    """On a few made-up values, so that a fault shows before anything is trained."""
    values = np.random.default_rng(0).uniform(1, 2, (2, 2, 1, 8, 8)).astype(np.float32)
    for name, metric in metrics_for(settings).items():
        if name in settings.metrics and not metric.needs:
            with blaming_own(settings.metrics[name].path, "metric"):
                metric.sums(Pair(Truth(values[0], np.ones((8, 8))), values[1:]))


def metrics_for(settings: Evaluation) -> dict[str, Metric]:
    table = {}
    for name, entry in METRICS.items():
        if isinstance(entry, Metric):
            table[name] = entry
        else:
            table |= entry(settings)
    for name, custom in settings.metrics.items():
        if name in table:
            raise IsoplethError(f"evaluation.metrics: '{name}' is built in. Give yours another name.")
        table[name] = _own_metric(name, custom)
    return table
