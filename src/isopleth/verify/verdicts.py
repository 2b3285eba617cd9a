"""Verdicts: a model's error against its best baseline's or another model's, overall and field by field.

An ensemble is judged by its CRPS wherever a rival has members or a spread. All else is judged by RMSE.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from isopleth.verify.bootstrap import FEWEST_STATIONS, Resampling, Sums
from isopleth.verify.change import changes, overall_change, totals
from isopleth.verify.metrics import RMSE, Metric
from isopleth.verify.metrics_file import Record
from isopleth.verify.score_sums import ScoreSums


def _common_channels(first: ScoreSums, second: ScoreSums) -> tuple[list[int], list[int]]:
    channels = [channel for channel in first.channels if channel in second.channels]
    return [first.channels.index(c) for c in channels], [second.channels.index(c) for c in channels]


def _period(sums: ScoreSums) -> str:
    return f"{len(sums.times)} times from {' to '.join(sums.period())}"


def mismatch(first: ScoreSums, second: ScoreSums) -> str | None:
    """How the test data of two sums differs, if it does."""
    if first.calendar != second.calendar or not np.array_equal(first.times, second.times):
        return f"{_period(first)} in one, and {_period(second)} in the other"
    in_first, in_second = _common_channels(first, second)
    differences = np.argwhere(first.checksums[:, in_first] != second.checksums[:, in_second])
    if not len(differences):
        return None
    row, k = differences[0]
    return f"another true {first.channels[in_first[k]].name} field at {first.label(first.times[row])}"


def against_model(scored: ScoreSums, reference: ScoreSums, resampling: Resampling | None) -> Record | None:
    """In the fields that both have, for sums with no `mismatch`."""
    ours, theirs = _common_channels(scored, reference)

    def in_our_channels(sums: Sums) -> Sums:
        moved = {}
        for name, values in sums.items():
            moved[name] = np.full((len(values), len(scored.channels)), np.nan)
            moved[name][:, ours] = values[:, theirs]
        return moved

    by_time = {reference.model: in_our_channels(reference.sums["model"])}
    by_station = {}
    if reference.station_sums:
        by_station[reference.model] = in_our_channels(reference.station_sums["model"])
    return _verdict(scored, "model", by_time, by_station, resampling)


def against_best_baseline(
    scored: ScoreSums, resampling: Resampling | None, method: str = "model"
) -> Record | None:
    """Each field's best baseline is picked with hindsight. The model's other checkpoints and its network are none."""
    baselines = {
        name: sums
        for name, sums in scored.sums.items()
        if name not in ("model", "network") and not name.startswith("checkpoint:")
    }
    if not baselines:
        return None
    return _verdict(scored, method, baselines, scored.station_sums, resampling)


def _crps(sums: Sums) -> np.ndarray:
    """That of a single answer is its absolute error, by which a sharp one may beat every ensemble."""
    return sums["crps"] if "variance" in sums else sums["absolute_error"]


def _judged_sums(
    methods: Sequence[Sums], chosen: np.ndarray, by_crps: np.ndarray, weight: np.ndarray
) -> Sums:
    """In each channel, the sums of the method that is `chosen` for it. `judged` is its CRPS or squared error."""
    channels = np.arange(len(chosen))
    squared_error = np.array([sums["squared_error"] for sums in methods])[chosen, :, channels].T
    crps = np.array([_crps(sums) for sums in methods])[chosen, :, channels].T
    return {
        "weight": weight,
        "squared_error": squared_error,
        "judged": np.where(by_crps, crps, squared_error),
    }


def _verdict(
    scored: ScoreSums,
    method: str,
    rivals: Mapping[str, Sums],
    rivals_by_station: Mapping[str, Sums],
    resampling: Resampling | None,
) -> Record | None:
    squared_errors = np.array([sums["squared_error"].sum(0) for sums in rivals.values()])
    crps = np.array([_crps(sums).sum(0) for sums in rivals.values()])
    is_uncertain = ["variance" in sums for sums in rivals.values()]
    by_crps = np.asarray(np.isfinite(crps[is_uncertain]).any(0) & (method in scored.members))
    best = np.nan_to_num(np.where(by_crps, crps, squared_errors), nan=np.inf).argmin(0)

    def both_sides(model: Sums, others: Mapping[str, Sums]) -> tuple[Sums, Sums]:
        weight = model["weight"]
        ours = _judged_sums([model], np.zeros_like(best), by_crps, weight)
        return ours, _judged_sums([others[name] for name in rivals], best, by_crps, weight)

    ours, theirs = both_sides(scored.sums[method], rivals)
    stations = None
    if scored.station_sums and rivals_by_station:
        stations = both_sides(scored.station_sums[method], rivals_by_station)

    power = np.where(by_crps, 1, 0.5)
    judged = Metric(RMSE.sums, lambda sums: (sums["judged"] / sums["weight"]) ** power, better="lower")
    overall = overall_change(judged, ours, theirs, resampling, stations)
    if overall is None:
        return None

    def value(metric: Metric, sums: Sums, k: int) -> float:
        with np.errstate(all="ignore"):
            return float(metric.formula(totals(sums))[k])

    fields = []
    for k, change in enumerate(changes(judged, ours, theirs, resampling, stations)):
        if change is None:
            continue
        channel = scored.channels[k]
        name = "crps" if by_crps[k] else "rmse"
        fields.append(
            {
                "field": channel.name,
                **scored.place(channel),
                "units": channel.units,
                "metric": name,
                "rmse": value(RMSE, ours, k),
                name: value(judged, ours, k),
                "reference": list(rivals)[best[k]],
                "reference_rmse": value(RMSE, theirs, k),
                f"reference_{name}": value(judged, theirs, k),
                **change,
            }
        )
    verdict = {
        "model": scored.model,
        "lead_hours": fields[0]["lead_hours"],
        "times": len(scored.times),
        "block_hours": resampling.block_hours if resampling else None,
    }
    station_count = int(stations[0]["weight"].any(1).sum()) if stations else 0
    if station_count >= FEWEST_STATIONS:
        verdict["stations"] = station_count
    return verdict | overall | {"fields": fields}
