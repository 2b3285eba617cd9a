"""What the headers of well-known producers leave unsaid. The facts are in producers.yaml."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from isopleth.config.intervals import Method
from isopleth.ingest.stations.spellings import split_heading


@dataclass(frozen=True)
class Meaning:
    """What a column, or a long table's label, holds and how it is written."""

    variable: str
    units: str | None = None
    method: Method | None = None
    period: str | None = None  # such as 3h
    ends: str | None = None  # how long after the stamp the period ends
    label: str = ""
    columns: Sequence[str] = ()  # by default, the one that the label names; the first with a value counts
    cell: str | None = None  # a pattern whose group is the number; a cell that does not match is missing
    missing: Sequence[float | str] = ()
    trace: float | None = None  # the code for rain too slight to measure
    flag: str | None = None  # the column of quality flags, with {} for the label
    bad: str = ""  # a pattern for the flags of values to leave out
    sign: int = 1  # -1 for a position that counts south or west as positive


@dataclass(frozen=True)
class Producer:
    """One entry of producers.yaml, whose head explains the fields."""

    name: str = ""
    header: str | None = None
    row: str | None = None
    names: str = ""
    archive: Sequence[str] = ()
    in_archive: dict[str, Any] = field(default_factory=dict)
    ragged: bool = False
    local_until: int = 0
    settings: dict[str, Any] = field(default_factory=dict)
    meanings: Sequence[Meaning] = ()


_UNKNOWN = Producer()
_FIELDS_BETWEEN_BARS = ("variable", "units", "method", "period", "ends")


def _meaning(label: str, entry: str | list[Any], shared: Mapping[str, Any]) -> Meaning:
    """An entry is `t2m | degC`, or that and a mapping of further fields."""
    text, further = (entry, {}) if isinstance(entry, str) else entry
    fields = dict(shared)
    for key, word in zip(_FIELDS_BETWEEN_BARS, text.split("|"), strict=False):
        if word.strip():
            fields[key] = word.strip()
    return Meaning(**fields | further, label=label)


@functools.cache
def _producers() -> list[Producer]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    entries = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), loader)
    producers = []
    for name, facts in entries.items():
        shared = facts.pop("each", {})
        columns = facts.pop("columns", {})
        meanings = [_meaning(str(label), entry, shared) for label, entry in columns.items()]
        producers.append(Producer(name, **facts, meanings=meanings))
    return producers


def producer_of(headings: Iterable[str]) -> Producer:
    """The producer who writes this header, or else one with no name and no facts."""
    names = ",".join(split_heading(heading).name for heading in headings)
    return _producer_of_header(f",{names},")


@functools.lru_cache(1024)
def _producer_of_header(names: str) -> Producer:
    for producer in _producers():
        if producer.header and re.search(producer.header, names):
            return producer
    return _UNKNOWN


def producer_of_archive(members: Sequence[str]) -> Producer:
    for producer in _producers():
        if producer.archive and any(re.search(producer.archive[0], member) for member in members):
            return producer
    return _UNKNOWN


def header_of_rows(line: str) -> list[str]:
    """The names of the columns, if the line is a row of a producer who writes no header."""
    for producer in _producers():
        if producer.row and re.fullmatch(producer.row, line.strip()):
            return producer.names.split()
    return []
