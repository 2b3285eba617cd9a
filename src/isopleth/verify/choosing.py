"""Records for choosing among checkpoints, seeds and variants. They hold validation scores alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from isopleth.config.evaluation import ScoredModel
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.metrics_file import Record
from isopleth.verify.score_sums import ScoreSums
from isopleth.verify.verdicts import against_best_baseline, against_model, mismatch


def by_step(sums: ScoreSums, exported: int, resampling: Resampling | None) -> Iterator[Record]:
    """A verdict on each step that was scored, and on the exported one."""
    methods = {
        int(method.partition(":")[2]): method for method in sums.sums if method.startswith("checkpoint:")
    }
    methods[exported] = "model"
    for step in sorted(methods):
        verdict = against_best_baseline(sums, resampling, methods[step])
        if verdict:
            yield {"step": step, "exported": step == exported} | verdict


def _against(sums: ScoreSums, base: ScoreSums) -> Record | None:
    """At the times that both have."""
    ours = sums.during(np.isin(sums.times, base.times))
    theirs = base.during(np.isin(base.times, sums.times))
    if not len(ours.times) or mismatch(ours, theirs):
        return None
    return against_model(ours, theirs, None)


def _family_row(seeds: Sequence[ScoredModel], verdicts: Sequence[Record], summaries: Record) -> Record:
    """Means over the runs that differ only in their seed."""
    trainings = [summaries.get(entry.name, {}) for entry in seeds]
    fields = []
    for by_seed in zip(*(verdict["fields"] for verdict in verdicts), strict=True):
        labels = {key: by_seed[0][key] for key in ("field", "units", "metric")}
        fields.append(labels | {"value": float(np.mean([field[field["metric"]] for field in by_seed]))})
    return {
        "family": seeds[0].family,
        "settings": seeds[0].differs,
        "fields": fields,
        "seeds": [entry.seed for entry in seeds],
        "changes": [verdict["change"] for verdict in verdicts],
        "seconds": float(np.mean([summary.get("seconds", 0) for summary in trainings])),
        "parameters": trainings[0].get("parameters", {}).get("trainable"),
    }


def ranking(
    entries: Sequence[ScoredModel], validated: Mapping[str, ScoreSums], summaries: Record
) -> Iterator[Record]:
    """A model, which comes first, and its variants, by the change in their score from the mean over its seeds.

    The score is the CRPS only if all are ensembles. A variant with another truth has no rank.
    """
    base = entries[0].name
    runs = {entry.name: validated[entry.name] for entry in entries}
    if not all("model" in sums.members for sums in runs.values()):
        runs = {name: replace(sums, members={}) for name, sums in runs.items()}
    rows: list[Record] = []
    for family in dict.fromkeys(entry.family for entry in entries):
        seeds = [entry for entry in entries if entry.family == family]
        verdicts = [_against(runs[entry.name], runs[base]) for entry in seeds]
        rows.append({"model": base} | _family_row(seeds, [v for v in verdicts if v], summaries))
    of_base = 1 + np.mean(rows[0]["changes"] or [0])
    for row in rows:
        row["changes"] = [float((1 + change) / of_base - 1) for change in row["changes"]]
        row["change"] = float(np.mean(row["changes"])) if row["changes"] else None
    comparable = sorted((row for row in rows if row["changes"]), key=lambda row: row["change"])
    yield from ({"rank": rank} | row for rank, row in enumerate(comparable, 1))
    yield from ({"rank": None} | row for row in rows if not row["changes"])
