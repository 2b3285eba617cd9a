"""The records of metrics.json, from a tally."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from isopleth.data.variables import Channel
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.change import changes, overall_change, totals
from isopleth.verify.metrics_file import Record
from isopleth.verify.scan import TRUTH, Lead
from isopleth.verify.scores import Metric, metrics_of
from isopleth.verify.tally import Tally


def whole(number: float) -> int | float:
    """850 rather than 850.0."""
    return int(number) if number == int(number) else float(number)


def _place(tally: Tally, channel: Channel) -> Record:
    level = None if channel.level is None else whole(channel.level)
    return {"variable": channel.variable, "level": level, "lead_hours": whole(tally.lead_hours)}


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
                record = {"model": tally.model, "method": method, **_place(tally, channel), "metric": name}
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
                        place = _place(tally, channel)
                        yield {
                            "model": tally.model,
                            "reference": reference,
                            **place,
                            "metric": name,
                            **change,
                        }


def verdict(tally: Tally, resampling: Resampling | None) -> Record | None:
    """The model's RMSE against that of each field's best baseline, which is picked with hindsight."""
    rivals = [method for method in tally.sums if method != "model" and not method.startswith("checkpoint:")]
    if not rivals:
        return None
    ours, rmse = tally.sums["model"], _metrics(tally, "model")["rmse"]
    errors = np.array([tally.sums[method]["squared_error"] for method in rivals])
    best = np.nan_to_num(errors.sum(1), nan=np.inf).argmin(0)
    theirs = {"weight": ours["weight"], "squared_error": errors[best, :, np.arange(len(best))].T}
    overall = overall_change(rmse, ours, theirs, resampling)
    if overall is None:
        return None
    with np.errstate(all="ignore"):
        values, references = (rmse.formula(totals(sums)).tolist() for sums in (ours, theirs))
    fields = [
        {"field": channel.name, **_place(tally, channel), "units": channel.units, "rmse": values[k]}
        | {"reference": rivals[best[k]], "reference_rmse": references[k], **change}
        for k, (channel, change) in enumerate(
            zip(tally.channels, changes(rmse, ours, theirs, resampling), strict=True)
        )
        if change
    ]
    block_hours = resampling.block_hours if resampling else None
    period = {"lead_hours": whole(tally.lead_hours), "times": len(tally.times), "block_hours": block_hours}
    return {"model": tally.model, **period, **overall, "fields": fields}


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
            record = {"model": tally.model, "method": method, **_place(tally, channel)}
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
            record = {"model": tally.model, **_place(tally, channel), "units": f"({channel.units})2 km"}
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
