"""The records of metrics.json, from a tally."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from isopleth.verify.bootstrap import Resampling
from isopleth.verify.change import changes, totals
from isopleth.verify.metrics_file import Record
from isopleth.verify.scan import TRUTH, Lead
from isopleth.verify.scores import Metric, metrics_of
from isopleth.verify.tally import Tally


def _metrics(tally: Tally, method: str, only: Collection[str] | None = None) -> dict[str, Metric]:
    metrics = metrics_of(tally.sums[method], tally.low, tally.high)
    return {name: metric for name, metric in metrics.items() if only is None or name in only}


def scores(tally: Tally, only: Collection[str] | None = None) -> Iterator[Record]:
    """A score that is undefined, such as the correlation of a constant field, has no record."""
    for method, sums in tally.sums.items():
        total = totals(sums)
        for name, metric in _metrics(tally, method, only).items():
            with np.errstate(all="ignore"):
                values, true = metric.formula(total), metric.truth(total) if metric.truth else None
            for k in np.flatnonzero(np.isfinite(values)):
                channel = tally.channels[k]
                record = {"model": tally.model, "method": method, **tally.place(channel), "metric": name}
                record |= {"value": float(values[k]), "units": metric.units or channel.units}
                record["times"] = int(total["times"][k])
                if true is not None:
                    record["truth"] = float(true[k])
                if name in ("psnr", "ssim"):
                    record["range"] = [float(tally.low[k]), float(tally.high[k])]
                yield record


def comparisons(
    tally: Tally, resampling: Resampling | None, only: Collection[str] | None = None
) -> Iterator[Record]:
    """The model against every other method."""
    for reference in (method for method in tally.sums if method != "model"):
        for name, metric in _metrics(tally, "model", only).items():
            if metric.better and name in _metrics(tally, reference):
                found = changes(metric, tally.sums["model"], tally.sums[reference], resampling)
                for channel, change in zip(tally.channels, found, strict=True):
                    if change:
                        place = tally.place(channel)
                        yield {
                            "model": tally.model,
                            "reference": reference,
                            **place,
                            "metric": name,
                            **change,
                        }


def quarters(tally: Tally) -> dict[str, Tally]:
    """The tally cut into calendar quarters, if it reaches into more than one."""
    index = tally.calendar.months(tally.times) // 3
    parts = {f"{quarter // 4}-Q{quarter % 4 + 1}": index == quarter for quarter in np.unique(index)}
    return {
        label: replace(
            tally,
            times=tally.times[inside],
            checksums=tally.checksums[inside],
            sums={method: {name: own[name][inside] for name in own} for method, own in tally.sums.items()},
        )
        for label, inside in parts.items()
        if len(parts) > 1
    }


def quantiles(tally: Tally, lead: Lead, shares: list[float]) -> Iterator[Record]:
    found = {method: histogram.quantiles(shares) for method, histogram in lead.histograms.items()}
    true = found.pop(TRUTH, np.zeros(0))
    for method, values in found.items():
        for row, k in np.argwhere(np.isfinite(values) & lead.aligned.has[method]):
            channel = tally.channels[k]
            record = {"model": tally.model, "method": method, **tally.place(channel)}
            record |= {"metric": f"q{100 * shares[row]:g}", "value": float(values[row, k])}
            yield record | {"units": channel.units, "truth": float(true[row, k])}


def spectra(tally: Tally, lead: Lead) -> Iterator[Record]:
    def short(values: np.ndarray) -> list[float]:
        return [float(f"{value:.4g}") for value in values]

    times = tally.sums["model"]["times"].sum(0)
    for k, channel in enumerate(tally.channels):
        if lead.rings and times[k]:
            power = {
                method: short(total[k] / times[k])
                for method, total in lead.power.items()
                if method == TRUTH or lead.aligned.has[method][k]
            }
            record = {"model": tally.model, **tally.place(channel), "units": f"({channel.units})^2 km"}
            yield record | {"wavelength_km": short(lead.rings.wavelength_km), "power": power}


def seed_spread(records: list[Record], models: dict[str, Record]) -> Iterator[Record]:
    """Each score's mean and sample standard deviation over the runs that differ only in their seed."""
    keys = ("variable", "level", "lead_hours", "metric", "units")
    groups: dict[tuple, dict[int, float]] = defaultdict(dict)
    for record in records:
        if record["method"] == "model":
            model = models[record["model"]]
            groups[model["family"], *(record[key] for key in keys)][model["seed"]] = record["value"]
    for (family, *place), by_seed in groups.items():
        if len(values := list(by_seed.values())) > 1:
            record = {"family": family, **dict(zip(keys, place, strict=True))}
            record |= {"seeds": list(by_seed), "values": values}
            yield record | {"mean": float(np.mean(values)), "std": float(np.std(values, ddof=1))}
