"""The records of metrics.json, from the sums. A score that is undefined has no record."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from isopleth.data.variables import Channel
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.change import changes, totals
from isopleth.verify.distribution import quantiles
from isopleth.verify.indices import INDICES
from isopleth.verify.metrics import Metric
from isopleth.verify.metrics_file import Record
from isopleth.verify.pooled import TRUTH
from isopleth.verify.score_sums import ScoreSums

PLOTTED = (0.001, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
SEASONS = ("djf", "mam", "jja", "son")


def _metrics(scored: ScoreSums, method: str, only: Collection[str] | None = None) -> dict[str, Metric]:
    return {name: metric for name, metric in scored.metrics[method].items() if only is None or name in only}


def scores(scored: ScoreSums, only: Collection[str] | None = None) -> Iterator[Record]:
    for method, sums in scored.sums.items():
        total = totals(sums)
        for name, metric in _metrics(scored, method, only).items():
            with np.errstate(all="ignore"):
                values = metric.formula(total)
                observed = metric.truth(total) if metric.truth else None
            for k, channel in enumerate(scored.channels):
                if not np.isfinite(values[k]) or not metric.takes(channel):
                    continue
                record = scored.record(method, channel, name, values[k], metric.units)
                record["times"] = int(total["times"][k])
                if observed is not None:
                    record["truth"] = float(observed[k])
                if name in ("psnr", "ssim"):
                    record["range"] = [float(scored.low[k]), float(scored.high[k])]
                yield record


def comparisons(
    scored: ScoreSums, resampling: Resampling | None, only: Collection[str] | None = None
) -> Iterator[Record]:
    """The model against every other method."""
    references = [method for method in scored.sums if method != "model"]
    for reference in references:
        for name, metric in _metrics(scored, "model", only).items():
            if not metric.better or name not in scored.metrics[reference]:
                continue
            stations = scored.at_stations("model", reference) if metric.by_station else None
            by_channel = changes(metric, scored.sums["model"], scored.sums[reference], resampling, stations)
            for channel, change in zip(scored.channels, by_channel, strict=True):
                if change and metric.takes(channel):
                    yield scored.comparison(reference, channel, name) | change


def quarters(scored: ScoreSums) -> dict[str, ScoreSums]:
    """The sums cut into calendar quarters."""
    index = scored.months() // 3
    return {
        f"{quarter // 4}-Q{quarter % 4 + 1}": scored.during(index == quarter) for quarter in np.unique(index)
    }


def seasonal_biases(scored: ScoreSums) -> Iterator[Record]:
    """The bias in each season over all years, if the period reaches into more than one."""
    season_of_time = (scored.months() + 1) % 12 // 3
    seasons = np.unique(season_of_time)
    if len(seasons) < 2:
        return
    for season in seasons:
        for record in scores(scored.during(season_of_time == season), ["bias"]):
            yield record | {"metric": f"bias_{SEASONS[season]}"}


def _by_channel(
    scored: ScoreSums, by_method: Mapping[str, np.ndarray], angles: bool = False
) -> Iterator[tuple[Channel, dict[str, np.ndarray]]]:
    """From each method's (channel, ...), each channel's values by the methods that have it."""
    has_channel = {method: scored.has(method) for method in by_method}
    for k, channel in enumerate(scored.channels):
        values = {method: array[k] for method, array in by_method.items() if has_channel[method][k]}
        if values and (angles or channel.quantity.kind != "angle"):
            yield channel, values


def _quantiles(scored: ScoreSums, shares: Sequence[float]) -> dict[str, np.ndarray]:
    histograms = scored.pooled.sums.get("histogram", {})
    return {method: quantiles(counts, shares).T for method, counts in histograms.items()}


def _indices(scored: ScoreSums) -> dict[str, np.ndarray]:
    """By method, (channel, index)."""
    by_method = {}
    for method in scored.pooled.years:
        sums = scored.pooled.indices(method)
        with np.errstate(all="ignore"):
            ratios = [sums[above] / sums[below] for above, below, _ in INDICES.values()]
        by_method[method] = np.full((len(scored.channels), len(INDICES)), np.nan)
        by_method[method][scored.pooled.daily] = np.transpose(ratios)
    return by_method


def _beside_truth(
    scored: ScoreSums, by_method: Mapping[str, np.ndarray], labels: Sequence[tuple[str, str | None]]
) -> Iterator[Record]:
    """From each method's (channel, metric), and the metrics' names and units."""
    for channel, methods in _by_channel(scored, by_method):
        observed = methods.pop(TRUTH)
        for method, values in methods.items():
            for (name, units), value, true in zip(labels, values, observed, strict=True):
                if not np.isfinite(value):
                    continue
                record = scored.record(method, channel, name, value, units)
                if np.isfinite(true):
                    record["truth"] = float(true)
                yield record


def pooled_scores(scored: ScoreSums, shares: Sequence[float]) -> Iterator[Record]:
    """Quantiles and climate indices, each with the truth's."""
    yield from _beside_truth(scored, _quantiles(scored, shares), [(f"q{100 * q:g}", None) for q in shares])
    yield from _beside_truth(scored, _indices(scored), [(name, index[2]) for name, index in INDICES.items()])


def _rounded(values: Mapping[str, Any], digits: int = 4) -> dict[str, list[float]]:
    return {name: [float(f"{value:.{digits}g}") for value in row] for name, row in values.items()}


def spectra(scored: ScoreSums) -> Iterator[Record]:
    times = scored.sums["model"]["times"].sum(0).clip(min=1)[:, None]
    mean_power = {method: total / times for method, total in scored.pooled.sums.get("power", {}).items()}
    for channel, power in _by_channel(scored, mean_power):
        record = {"model": scored.model, **scored.place(channel), "units": f"({channel.units})^2 km"}
        yield record | _rounded({"wavelength_km": scored.pooled.wavelength_km}) | {"power": _rounded(power)}


def quantile_plots(scored: ScoreSums) -> Iterator[Record]:
    for channel, values in _by_channel(scored, _quantiles(scored, PLOTTED)):
        record = {"model": scored.model, **scored.place(channel), "units": channel.units}
        yield record | {"shares": list(PLOTTED), "quantiles": _rounded(values, 6)}


def rank_histograms(scored: ScoreSums) -> Iterator[Record]:
    for channel, by_method in _by_channel(scored, scored.pooled.sums.get("ranks", {}), angles=True):
        shares = {method: counts / counts.sum() for method, counts in by_method.items()}
        yield {"model": scored.model, **scored.place(channel), "shares": _rounded(shares)}


def coverage(scored: ScoreSums) -> Record:
    """The methods, and how many true values were left out for all of them, by the reason."""
    left_out = {reason: int(count[0]) for reason, count in scored.pooled.sums.get("left_out", {}).items()}
    return {"methods": list(scored.sums), "members": scored.members, "left_out": left_out}


def seed_spread(records: list[Record], models: dict[str, Record]) -> Iterator[Record]:
    """Each score's mean and sample standard deviation over the runs that differ only in their seed."""
    keys = ("variable", "level", "lead_hours", "metric", "units")
    groups: dict[tuple, dict[int, float]] = defaultdict(dict)
    for record in records:
        if record["method"] == "model":
            model = models[record["model"]]
            groups[model["family"], *(record[key] for key in keys)][model["seed"]] = record["value"]
    for (family, *place), by_seed in groups.items():
        values = list(by_seed.values())
        if len(values) > 1:
            yield {
                "family": family,
                **dict(zip(keys, place, strict=True)),
                "seeds": list(by_seed),
                "values": values,
                "mean": float(np.mean(values)),
                "std": float(np.std(values, ddof=1)),
            }
