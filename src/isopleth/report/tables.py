"""Tables for the page, and those that show any records."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from isopleth.verify.metrics_file import Record
from isopleth.verify.wording import interval, number, percent

MARKS = {"better": "▼ ", "worse": "▲ ", "level": "= "}
SHADE_STEPS = (0.03, 0.1, 0.3)  # of the change, at which a cell's colour deepens
MOST_ROWS = 500


@dataclass(frozen=True)
class Cell:
    text: str = ""
    detail: str = ""  # in small print below
    kind: str = ""  # its CSS classes


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    folded: bool = True


def change_cell(record: Record, with_rival: bool = False) -> Cell:
    """A relative change with its interval, coloured by its outcome."""
    outcome = record["outcome"]
    shade = sum(abs(record["change"]) >= step for step in SHADE_STEPS)
    detail = "no interval" if record["low"] is None else interval(record)
    if with_rival:
        detail += f", {record['reference']}"
    return Cell(MARKS.get(outcome, "") + percent(record["change"]), detail, f"change {outcome} shade{shade}")


def _value_cell(value: Any) -> Cell:
    if value is None:
        return Cell()
    if isinstance(value, str):
        return Cell(value, kind="text")
    if isinstance(value, float):
        return Cell(number(value))
    if isinstance(value, dict | list):
        return Cell(json.dumps(value, ensure_ascii=False), kind="text")
    return Cell(str(value))


def record_table(title: str, records: Sequence[Record], folded: bool = True) -> Table:
    """Any flat records. `change`, `low`, `high` and `outcome` become one cell, as in a scorecard."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    has_change = {"change", "low", "high"} <= set(keys)
    if has_change:
        keys = [key for key in keys if key not in ("low", "high", "outcome")]

    def cell(record: Record, key: str) -> Cell:
        if has_change and key == "change" and record.get(key) is not None:
            return change_cell({"outcome": "untested"} | record)
        return _value_cell(record.get(key))

    rows = [[cell(record, key) for key in keys] for record in records[:MOST_ROWS]]
    if len(records) > MOST_ROWS:
        title += f" (the first {MOST_ROWS} of {len(records)} rows)"
    return Table(title, [key.replace("_", " ") for key in keys], rows, folded)


def note_tables(title: str, notes: Any) -> Iterator[Table]:
    """What a predictor recorded, such as rejected reports by station or its tuned settings."""
    if isinstance(notes, dict) and notes and all(_is_flat(value) for value in notes.values()):
        yield record_table(title, [{"": key, **value} for key, value in notes.items()])
    elif isinstance(notes, list) and all(isinstance(value, dict) for value in notes):
        yield record_table(title, notes)
    elif isinstance(notes, dict):
        nested = {key: value for key, value in notes.items() if _holds_records(value)}
        yield record_table(title, [{"": key, "value": notes[key]} for key in notes if key not in nested])
        for key, value in nested.items():
            yield from note_tables(f"{title}, {key.replace('_', ' ')}", value)


def _holds_records(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict) for item in value)
    return isinstance(value, dict)


def _is_flat(value: Any) -> bool:
    return isinstance(value, dict) and not any(map(_holds_records, value.values()))
