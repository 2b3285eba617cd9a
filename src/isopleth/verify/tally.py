"""The sums of some methods over a share of a split, in files that join across periods and across methods."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.config.evaluation import Evaluation, ScoredModel
from isopleth.config.splits import SplitName
from isopleth.data.areas import AreaMeans, Polygons
from isopleth.data.climatology import Climatology
from isopleth.data.domain import Domain
from isopleth.data.joining import joined_notes
from isopleth.data.series import open_series
from isopleth.data.statistics import Statistics
from isopleth.errors import IsoplethError
from isopleth.files import atomic, read_json, write_json
from isopleth.progress import track
from isopleth.shares import PeriodShare
from isopleth.verify.aligned import AlignedPredictions, Predictions
from isopleth.verify.daily import DailySample
from isopleth.verify.indices import Days
from isopleth.verify.metrics import Metric, metrics_for
from isopleth.verify.pooled import Pooled
from isopleth.verify.score_sums import ScoreSums, dated_interval
from isopleth.verify.scorer import Scorer, in_degrees
from isopleth.verify.verdicts import mismatch

log = logging.getLogger(__name__)

NOTES = "notes.json"  # what the methods recorded
KEPT = "kept.json"  # the steps whose weights a training kept
AREAS = "areas"  # the folder for the sums of means over areas
ON_VALIDATION = ("rmse", "mae", "bias", "crps", "spread_ratio")


def study_polygons(entry: ScoredModel) -> Polygons | None:
    """Those of `evaluation.areas`, if there are any."""
    if entry.areas is None:
        return None
    from isopleth.ingest.polygons import read_polygons  # GDAL is slow to load

    return read_polygons(entry.areas)


def _reached_leads(entry: ScoredModel, aligned: AlignedPredictions, split: SplitName) -> list[float]:
    reached = [hours for k, hours in enumerate(aligned.leads) if aligned.scored[:, k].any()]
    if not reached:
        raise IsoplethError(
            f"{aligned.model.path} cannot be scored: none of its times is both in splits.{split} and in the truth."
        )
    for hours in aligned.leads:
        if hours not in reached and aligned.first == "model":
            log.warning(
                "%s is not scored at %g h: no such forecast ends in splits.%s.", entry.name, hours, split
            )
    return reached


def _scorers(
    entry: ScoredModel, aligned: AlignedPredictions, settings: Evaluation, split: SplitName, onward: bool
) -> list[Scorer]:
    """One for each lead. `onward` is true of the forecasts that start from the entry's own predictions."""
    truth = aligned.truth
    reached = _reached_leads(entry, aligned, split)
    climatology = Climatology.load(entry.climatology)
    never_seen = np.isnan(in_degrees(climatology.mean[None], aligned.channels))
    left_out = {"never_seen": lambda _: never_seen} if entry.adds_detail else {}
    labels = truth.calendar, aligned.channels, settings
    if split != "test":
        return [Scorer(aligned.domain, *labels, left_out=left_out, only=ON_VALIDATION) for _ in aligned.leads]

    statistics = Statistics.read(entry.statistics)
    statistics = statistics.select([c for c in aligned.truth_channels if c.component != "cos"])
    days = None
    if entry.adds_detail:
        days = Days.of(truth, aligned.channels, aligned.valid_times[aligned.scored].min())
    common: dict[str, Any] = {"statistics": statistics, "days": days, "interval": dated_interval(truth)}

    def sample(domain: Domain, usable: np.ndarray) -> DailySample | None:
        return DailySample.of(truth, aligned.channels, domain, usable) if entry.adds_detail else None

    has_checkpoints = any(method.startswith("checkpoint:") for method in aligned.methods)
    polygons = study_polygons(entry)
    scorers = []
    for hours in aligned.leads:
        is_first = not onward and hours == reached[0]
        costly = {
            "detail": is_first and (entry.adds_detail or has_checkpoints),
            "quantiles": entry.adds_detail,
            "spectra": not onward and hours in (reached[0], reached[-1]),
            "ranks": is_first,
            "maps": is_first,
        }
        wanted = [name for name in costly if costly[name]]
        areas = None
        if polygons and is_first:
            means = AreaMeans(polygons, aligned.domain)
            of_areas = sample(means.areas, np.ones(means.areas.shape, bool))
            areas = means, Scorer(means.areas, *labels, sample=of_areas, wanted=wanted, **common)
        scorers.append(
            Scorer(
                aligned.domain,
                *labels,
                climatology=climatology,
                left_out=left_out,
                sample=sample(aligned.domain, ~never_seen.all((0, 1))),
                areas=areas,
                wanted=wanted,
                **common,
            )
        )
    return scorers


def tally(
    entry: ScoredModel,
    sets: Sequence[Mapping[str, Path | Predictions]],
    settings: Evaluation,
    split: SplitName,
    out: Path,
    share: PeriodShare,
) -> None:
    """Write the sums of each lead. A second set holds the forecasts that start from the first."""
    truth = open_series(entry.store, entry.window)
    alignments = [AlignedPredictions(methods, truth, entry.splits, split) for methods in sets]
    scorers = [_scorers(entry, aligned, settings, split, k > 0) for k, aligned in enumerate(alignments)]
    size = max(aligned.size for aligned in alignments)
    stretches = share.of(alignments[0].stretches(size, scorers[0][0].day_shift))
    blocks = [rows for stretch in stretches for rows in stretch]
    for rows in track(blocks, f"Scoring {entry.name}"):
        for aligned, by_lead in zip(alignments, scorers, strict=True):
            aligned.add(by_lead, rows)
    out.mkdir(parents=True, exist_ok=True)
    for aligned, by_lead in zip(alignments, scorers, strict=True):
        for hours, scorer in zip(aligned.leads, by_lead, strict=True):
            if scorer.times:
                _save(scorer.sums(entry.name, hours), out)


def _save(sums: ScoreSums, folder: Path) -> None:
    sums.write(folder)
    sums.pooled.save(sums.path(folder, sums.model, sums.lead_hours).with_suffix(".safetensors"))
    if sums.areas:
        (folder / AREAS).mkdir(exist_ok=True)
        _save(sums.areas, folder / AREAS)


def _load(path: Path, table: Mapping[str, Metric]) -> ScoreSums:
    of_areas = path.parent / AREAS / path.name
    return replace(
        ScoreSums.read(path, table),
        pooled=Pooled.load(path.with_suffix(".safetensors")),
        areas=_load(of_areas, table) if of_areas.exists() else None,
    )


def in_time(periods: Iterable[ScoreSums]) -> ScoreSums:
    """Consecutive periods as one, for the methods that all have. What they have pooled is used up."""
    periods = iter(periods)
    first = next(periods)
    parts = [first]
    for part in periods:
        first.pooled.extend(part.pooled)
        parts.append(replace(part, pooled=Pooled()))

    sums = {}
    station_sums = {}
    for method, names in first.sums.items():
        if any(part.sums.get(method, {}).keys() != names.keys() for part in parts):
            continue
        sums[method] = {name: np.concatenate([part.sums[method][name] for part in parts]) for name in names}
        if first.station_sums:
            station_sums[method] = {
                name: np.sum([part.station_sums[method][name] for part in parts], 0)
                for name in first.station_sums[method]
            }
    first.pooled.keep_only(set(sums))
    return replace(
        first,
        sums=sums,
        station_sums=station_sums,
        times=np.concatenate([part.times for part in parts]),
        checksums=np.concatenate([part.checksums for part in parts]),
        areas=in_time(part.areas for part in parts if part.areas) if first.areas else None,
    )


def beside(first: ScoreSums, other: ScoreSums) -> ScoreSums:
    """With the methods of `other` too, which must have been scored against the same values."""
    cause = "other fields" if first.channels != other.channels else mismatch(first, other)
    if cause:
        raise IsoplethError(
            f"{first.model} and its {', '.join(other.sums)} were not scored alike: there is {cause}."
        )
    first.pooled.include(other.pooled)
    return replace(
        first,
        sums=first.sums | other.sums,
        station_sums=first.station_sums | other.station_sums,
        metrics=first.metrics | other.metrics,
        members=first.members | other.members,
        areas=beside(first.areas, other.areas) if first.areas and other.areas else first.areas,
    )


def read_tallies(folders: Iterable[Path], settings: Evaluation) -> dict[float, ScoreSums]:
    """By lead. Folders that have the same methods hold consecutive periods."""
    table = metrics_for(settings)
    files: dict[float, dict[tuple, list[Path]]] = defaultdict(dict)  # by lead and by methods
    for folder in folders:
        for path in folder.glob("[!.]*.npz"):
            header = ScoreSums.header(path)
            files[header["lead_hours"]].setdefault(tuple(header["metrics"]), []).append(path)

    def whole_period(paths: list[Path]) -> ScoreSums:
        return in_time(_load(path, table) for path in paths)

    return {hours: reduce(beside, map(whole_period, files[hours].values())) for hours in sorted(files)}


def read_notes(folders: Iterable[Path]) -> dict[str, Any]:
    """By method, its `notes`, and those that it had when `fresh`."""
    by_method: dict[str, list[Any]] = defaultdict(list)
    for folder in folders:
        for method, recorded in read_json(folder / NOTES).items():
            by_method[method].append(recorded)
    return {
        method: parts[0] | {"notes": joined_notes([part["notes"] for part in parts], parts[0]["fresh"])}
        for method, parts in by_method.items()
    }


def join_tallies(folders: Sequence[Path], settings: Evaluation, out: Path) -> None:
    with atomic(out) as whole:
        write_json(whole / NOTES, read_notes(folders))
        for sums in read_tallies(folders, settings).values():
            _save(sums, whole)
