"""The short table with which a run ends."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from isopleth.verify import wording
from isopleth.verify.metrics_file import (
    Record,
    field_name,
    first_seeds,
    headline,
    leading_fields,
    read_metrics,
)

MOST_FIELDS = 5


def columns(rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Rows as aligned plain text, which survives a log file. `right` lists the columns of numbers."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    justify = [str.rjust if k in right else str.ljust for k in range(len(widths))]
    lines = ("  ".join(justify[k](cell, widths[k]) for k, cell in enumerate(row)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def change_cells(record: Record) -> list[str]:
    return [wording.percent(record["change"]), wording.interval(record), record["outcome"]]


def print_table(path: Path) -> None:
    metrics = read_metrics(path)
    print("\n".join(table_lines(metrics, first_seeds(metrics))))
    for _, rows in groupby(metrics["rankings"], lambda row: row["model"]):
        title, cells = wording.ranking_rows(list(rows))
        print(f"\n{title}:\n{columns(cells, range(3, len(cells[0])))}")


def _lone_metric(metrics: Record, name: str) -> str:
    """The score that is shown of a model with no rival."""
    return "crps" if "model" in metrics["models"][name]["members"] else "rmse"


def _units(record: Record, with_metric: bool) -> str:
    return f"{record['units']} ({record['metric'].upper()})" if with_metric else record["units"]


def _lone_rows(metrics: Record, name: str, with_metric: bool) -> Iterator[list[str]]:
    """The rows of a model that has no rival, at its first lead, without the first cell."""
    wanted = (name, "model", _lone_metric(metrics, name))
    scores = [r for r in metrics["scores"] if (r["model"], r["method"], r["metric"]) == wanted]
    by_field = {
        field_name(record): record for record in scores if record["lead_hours"] == scores[0]["lead_hours"]
    }
    for field in leading_fields(list(by_field), MOST_FIELDS):
        record = by_field[field]
        yield [field, wording.number(record["value"]), _units(record, with_metric), *[""] * 5]


def _shown_fields(verdict: Record) -> list[Record]:
    by_name = {field["field"]: field for field in verdict["fields"]}
    return [by_name[name] for name in leading_fields(list(by_name), MOST_FIELDS)]


def _verdict_rows(verdict: Record, with_metric: bool) -> Iterator[list[str]]:
    """A verdict's rows, without the first cell."""
    for field in _shown_fields(verdict):
        ours, theirs = wording.judged_values(field)
        yield [
            field["field"],
            ours,
            _units(field, with_metric),
            field["reference"],
            theirs,
            *change_cells(field),
        ]
    if len(verdict["fields"]) > MOST_FIELDS:
        yield [f"all {len(verdict['fields'])}", "", "", "each field's", "", *change_cells(verdict)]


def _labelled(label: str, rows: Iterable[list[str]]) -> list[list[str]]:
    return [[label if k == 0 else "", *row] for k, row in enumerate(rows)]


def notes_on(metrics: Record, name: str) -> list[str]:
    """What is said of a model under the table: first whether it is realistic, and whether training helped."""
    model = metrics["models"][name]
    verdict = headline(metrics, name)
    notes = [
        wording.realism_line(metrics, name),
        wording.idle_training(metrics, name),
        *wording.other_runs(metrics, name),
        *wording.lost_steps(model, name),
        *wording.caveats(model),
    ]
    if verdict is None:
        notes.append("There is no baseline to compare with.")
    elif any(record["low"] is None for record in (verdict, *_shown_fields(verdict))):
        notes.append(wording.TOO_SHORT)
    return [note for note in notes if note]


def table_lines(metrics: Record, names: Sequence[str]) -> list[str]:
    """Each of these models against its best baseline, and then the notes on them."""
    verdicts = {name: headline(metrics, name) for name in names}
    shown_metrics: set[str] = set()
    for name, verdict in verdicts.items():
        if verdict:
            shown_metrics.update(field["metric"] for field in verdict["fields"])
        else:
            shown_metrics.add(_lone_metric(metrics, name))
    mixed = len(shown_metrics) != 1
    score = "score" if mixed else shown_metrics.pop().upper()

    rows = [["model", "field", score, "", "best baseline", score, "change", "95% interval", ""]]
    models_by_note: dict[str, list[str]] = {}
    for name, verdict in verdicts.items():
        if verdict is None:
            rows += _labelled(name, _lone_rows(metrics, name, mixed))
        else:
            label = f"{name} +{verdict['lead_hours']:g} h" if verdict["lead_hours"] else name
            rows += _labelled(label, _verdict_rows(verdict, mixed))
        over_areas = headline(metrics, name, "area_verdicts")
        if over_areas:
            rows += _labelled("  over areas", _verdict_rows(over_areas, mixed))
        for note in notes_on(metrics, name):
            models_by_note.setdefault(note, []).append(name)
    table = columns(rows, right=(2, 5, 6, 7)).splitlines()
    return table + [f"{', '.join(models)}: {note}" for note, models in models_by_note.items()]
