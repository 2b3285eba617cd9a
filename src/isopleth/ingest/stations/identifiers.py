"""The stations of a source: one number for each, however its identifier is spelled."""

import itertools
import re
from collections.abc import Container
from pathlib import PurePath

import numpy as np

from isopleth.data.reports import station_key
from isopleth.ingest.stations.cells import words
from isopleth.ingest.stations.table import RawTable, as_text

NO_STATION = -1

# What ships and platforms report under when they hide their call signs. Many share each.
_SHARED_IDENTIFIERS = {
    "SHIP",
    "MASKSTID",
    "MASKED",
    "BUOY",
    "PLAT",
    "RIGG",
    "ANON",
    "UNKNOWN",
    "XXXX",
    "XXXXX",
}
_NO_IDENTIFIER = {"", "nan", "null", "n/a", "#n/a"}  # `NA` and `M` may be real ones
_YEAR_OR_MONTH = re.compile(r"(19|20)\d\d|\d\d?")


class StationIndex:
    def __init__(self) -> None:
        self.names: list[str] = []  # by number
        self.reporting: set[int] = set()  # the stations that a table of reports names
        self.anonymous: set[int] = set()  # one for each position that was reported under a shared identifier
        self._numbers: dict[str, int] = {}
        self._clues: dict[int, list[str]] = {}  # for a file that names no station, the texts that might

    def of_column(self, table: RawTable, heading: str, listed: bool = False) -> np.ndarray:
        """The number of each row's station. `listed` says that the table is a list of positions."""
        codes, texts = words(table, heading, always_missing=_NO_IDENTIFIER)
        return np.array([self.number(text, listed) for text in texts], np.int32)[codes]

    def number(self, text: str, listed: bool = False) -> int:
        """Of the spellings of one identifier, that with the most leading zeros is kept, or else the reports'."""
        if not text:
            return NO_STATION
        name = text.removesuffix(".0") if text.removesuffix(".0").isdigit() else text
        number = self._numbers.setdefault(station_key(name), len(self.names))
        if number == len(self.names):
            self.names.append(name)
        elif len(name) > len(self.names[number]) or (len(name) == len(self.names[number]) and not listed):
            self.names[number] = name
        if not listed:
            self.reporting.add(number)
        return number

    def by_position(self, latitude: np.ndarray, longitude: np.ndarray, prefix: str = "") -> np.ndarray:
        """The numbers of stations without identifiers, which are named after their positions."""
        numbers = np.full(len(latitude), NO_STATION, np.int32)
        placed = ~np.isnan(latitude + longitude)
        points = np.round(latitude[placed], 5) + 1j * np.round(longitude[placed], 5)
        distinct, codes = np.unique(points, return_inverse=True)
        names = [f"{prefix}{as_text(point.real)}N {as_text(point.imag)}E" for point in distinct.tolist()]
        numbers[placed] = np.array([self.number(name) for name in names], np.int32)[codes]
        return numbers

    def tell_apart(self, stations: np.ndarray, latitude: np.ndarray, longitude: np.ndarray) -> None:
        """Renumber reports under a shared identifier by their positions: `SHIP` becomes `SHIP 55N 3E`."""
        for name in sorted(_SHARED_IDENTIFIERS):
            number = self._numbers.get(name.casefold())
            if number is None or self.names[number] != name:
                continue
            rows = (stations == number) & ~np.isnan(latitude + longitude)
            stations[rows] = self.by_position(latitude[rows], longitude[rows], f"{name} ")
            self.anonymous.update(stations[rows].tolist())

    def of_file(self, origin: str, name_in_title: str | None) -> int:
        """A number that stands for a file's one station, until `resolved` can look for it among the listed ones."""
        stem = PurePath(origin).name.partition(".")[0]
        number = self._numbers.setdefault(f"\0{origin}", len(self.names))
        if number == len(self.names):
            self.names.append(name_in_title or stem)
            self._clues[number] = [text for text in (name_in_title, stem) if text]
        return number

    def resolved(self, listed: Container[int]) -> np.ndarray:
        """The lasting number for each number. A file belongs to the one listed station that its name holds."""
        lasting = np.arange(len(self.names), dtype=np.int32)
        for number, clues in self._clues.items():
            for clue in clues:
                identifier = self._listed_in(clue, listed)
                if identifier:
                    lasting[number] = self.number(identifier)
                    break
        return lasting

    def _listed_in(self, text: str, listed: Container[int]) -> str | None:
        """The listed identifier that a text is or holds, if there is just one."""
        edges = [0, *(match.end() for match in re.finditer(r"\d+|[^\W\d_]+|.", text))]
        parts = {text[start:end] for start, end in itertools.combinations(edges, 2)}
        parts = {text} | {part for part in parts if not _YEAR_OR_MONTH.fullmatch(part)}
        matches = {part for part in parts if self._numbers.get(station_key(part), NO_STATION) in listed}
        longest = [part for part in matches if not any(part in other for other in matches - {part})]
        return longest[0] if len(longest) == 1 else None
