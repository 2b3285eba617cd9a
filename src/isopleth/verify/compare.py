"""`isopleth compare`: how runs differ in their settings, and in their scores on the same test data."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.config.evaluation import Evaluation
from isopleth.config.layout import Layout
from isopleth.errors import IsoplethError
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.change import changes, overall_change, totals
from isopleth.verify.metrics_file import TOO_SHORT, Record, caveats, number, read_metrics
from isopleth.verify.scores import metrics_of
from isopleth.verify.table import change_cells, columns
from isopleth.verify.tally import Tally

HEADER = ("model", "lead", "field", "RMSE A", "RMSE B", "", "change", "95% interval", "B is")


class Results:
    """A finished run, given by its folder or its metrics.json."""

    def __init__(self, path: Path) -> None:
        layout = Layout(root=path.parent if path.is_file() else path)
        self.root = layout.root
        if not layout.metrics.exists():
            inside = [str(found.parent) for found in sorted(self.root.glob("*/metrics.json"))]
            hint = f"Did you mean {' or '.join(inside)}?" if inside else "Give a finished run's folder."
            raise IsoplethError(f"{self.root} has no metrics.json. {hint}")
        self.metrics = read_metrics(layout.metrics)
        tallies = sorted(map(Tally.read, layout.sums.glob("*.npz")), key=lambda t: (t.model, t.lead_hours))
        self.tallies = {(tally.model, tally.lead_hours): tally for tally in tallies}
        if not self.tallies:
            raise IsoplethError(f"{layout.sums} is missing or empty. Run the workflow again to make it.")
        self.config: Record = self.metrics["provenance"].get("config", {})


def compare(roots: Sequence[Path]) -> None:
    """Print each later run against the first, or nothing if any of them is refused."""
    if len(roots) < 2:
        raise IsoplethError("Give at least two runs to compare, each as <results_dir>/<name>.")
    first, *others = map(Results, roots)
    print("\n\n".join([_compared(first, other) for other in others]))


def _compared(a: Results, b: Results) -> str:
    pairs = _pairs(a, b)
    rows = [row for ours, theirs in pairs for row in _score_rows(a, b, ours, theirs)]
    if not rows:
        raise IsoplethError(f"{a.root} and {b.root} have no model, lead and field in common.")
    lines = [
        f"A: {a.root}",
        f"B: {b.root}",
        "",
        _settings(a, b),
        "",
        columns([HEADER, *rows], (1, 3, 4, 6, 7)),
    ]
    for side, (label, run) in enumerate({"A": a, "B": b}.items()):
        paired = {pair[side].model for pair in pairs}
        if alone := [name for name in run.metrics["models"] if name not in paired]:
            lines.append(f"Only in {label}: {', '.join(alone)}.")
        lines += [note for name in sorted(paired) for note in caveats(run.metrics["models"][name])]
    if any(row[-1] == "untested" for row in rows):
        lines.append(TOO_SHORT)
    lines.append("Intervals cover the choice of test period, not the training seed.")
    return "\n".join(line for k, line in enumerate(lines) if not line or line not in lines[:k])


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from _flat(inner, f"{key}.{name}" if key else str(name))
    elif value != {}:
        yield key, json.dumps(value, ensure_ascii=False)


def _settings(a: Results, b: Results) -> str:
    ours, theirs = (
        dict(_flat(run.config | {"(code hash)": str(run.metrics["provenance"].get("code_hash"))[:12]}))
        for run in (a, b)
    )
    rows = [(key, ours.get(key, "(absent)"), theirs.get(key, "(absent)")) for key in ours | theirs]
    different = [row for row in rows if row[1] != row[2]]
    return columns([("setting", "A", "B"), *different]) if different else "Settings and code are the same."


def _pairs(a: Results, b: Results) -> list[tuple[Tally, Tally]]:
    """Models pair by name, or else if each run has only one."""
    ours, theirs = list(a.metrics["models"]), list(b.metrics["models"])
    partner = {name: name for name in ours if name in theirs}
    if len(ours) == len(theirs) == 1:
        partner = {ours[0]: theirs[0]}
    return [
        (tally, b.tallies[partner[model], lead])
        for (model, lead), tally in a.tallies.items()
        if (partner.get(model), lead) in b.tallies
    ]


def _period(tally: Tally) -> str:
    first, last = map(tally.calendar.text, tally.times[[0, -1]])
    return f"{len(tally.times)} times from {first} to {last}"


def _score_rows(a: Results, b: Results, ours: Tally, theirs: Tally) -> Iterator[list[str]]:
    channels = [channel for channel in ours.channels if channel in theirs.channels]
    left, right = ([tally.channels.index(channel) for channel in channels] for tally in (ours, theirs))
    refusal = f"{a.root} and {b.root} were scored on different test data: {ours.model}"
    if ours.calendar != theirs.calendar or not np.array_equal(ours.times, theirs.times):
        cause = f"has {_period(ours)} in one, and {_period(theirs)} in the other"
        raise IsoplethError(f"{refusal} {cause}. Give both the same splits.test and the same inputs.")
    if len(differing := np.argwhere(ours.checksums[:, left] != theirs.checksums[:, right])):
        time, k = differing[0]
        cause = f"has another true {channels[k].name} field at {ours.calendar.text(ours.times[time])}"
        raise IsoplethError(
            f"{refusal} {cause}. Give both the same files and region, and if simulated, seed."
        )

    before, after = (
        {name: tally.sums["model"][name][:, index] for name in ("weight", "squared_error")}
        for tally, index in ((ours, left), (theirs, right))
    )
    settings = Evaluation.model_validate(a.config.get("evaluation", {}))
    resampling = Resampling.of(ours.times, settings, a.metrics["provenance"].get("seed", 0))
    rmse = metrics_of(before, ours.low, ours.high)["rmse"]
    label = ours.model if ours.model == theirs.model else f"{ours.model} → {theirs.model}"
    start = [label, f"{ours.lead_hours:g} h"]
    first_lead = ours.lead_hours == min(lead for model, lead in a.tallies if model == ours.model)
    if first_lead or len(channels) == 1:
        with np.errstate(all="ignore"):
            values = np.transpose([rmse.formula(totals(sums)) for sums in (before, after)])
        for channel, pair, change in zip(
            channels, values, changes(rmse, after, before, resampling), strict=True
        ):
            if change:
                yield [*start, channel.name, *map(number, pair), channel.units, *change_cells(change)]
    if len(channels) > 1 and (overall := overall_change(rmse, after, before, resampling)):
        yield [*start, f"all {len(channels)}", "", "", "", *change_cells(overall)]
