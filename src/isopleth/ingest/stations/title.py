"""What the lines above a header say: the station and its position, a legend, the mark of a missing value."""

import html
import re
from collections.abc import Callable

from isopleth.ingest.stations.header import Header, names_in
from isopleth.ingest.stations.spellings import role_of
from isopleth.ingest.stations.stated_units import units_in_legend
from isopleth.ingest.stations.table import RawTable, from_texts

_FACT_ROLES = ("station", "latitude", "longitude", "height", "zone")

_LEGEND = re.compile(r"(?:\d+- ?\d+\s+)?(?P<heading>\S+)\s*[:=]\s*(?P<text>.+)")
_BADC_LEGEND = re.compile(r"long_name,(?P<heading>\w+),(?P<text>.+)")
_MISSING = re.compile(
    r"(?:missing|no.?data|fill.?value)[a-z_ ]{0,24}[:=,]?\s*(-?\d+(?:\.\d+)?)(?![\d%])", re.I
)
_ECAD_STATION = re.compile(r"\(STAID: *(\d+)\)")
_BETWEEN_PAIRS = re.compile(
    r"(?<=[\w°])(?:\s*[,;|]\s*|\s+)(?=(?:lat|lon|elev|alt|height)[a-z]*\s*[:=])", re.IGNORECASE
)
_QUALIFIER = re.compile(r"(?i)station|site|sensor|instrument|anemometer|mast|gauge|measur\w+")
_PAIR = re.compile(r"(?P<key>[^\W\d][^:=,;\t]*?)\s*(?:[:=][,;\t]?|,G,|[,;\t])\s*(?P<text>.*?)[\s,;]*")
_PLACE = re.compile(r"(-?\d+\.\d+\W*[NS]?)[,; ]+(-?\d+\.\d+\W*[EW]?)")
_LENGTH = re.compile(r"(?P<number>[+−-]?\d[\d.,]*?)[\s,]*(?P<units>(?:m|ft|feet).*)", re.IGNORECASE)
_AFTER_DEGREES = re.compile(r"(?i)\s*(deg(rees?)?)?\s*(\([^()]*\))?$")
_KEY_AND_VALUE = re.compile(r"[:=]\s*[^\s,;](?![^()]*\))")  # outside brackets
_LONGEST_FACT = 500  # characters of a line


def read_title(origin: str, lines: list[str], header: Header) -> RawTable:
    """A table with no cells, that holds what the title says."""
    described = from_texts([], [], origin, "line")
    lines = [html.unescape(line[:_LONGEST_FACT]).lstrip("#\ufeff \t").replace('"', "") for line in lines]
    columns, lines_of_tables = _small_tables(lines, header.separator)
    facts: dict[str, str] = {}
    for number, line in enumerate(lines):
        legend = _LEGEND.fullmatch(line)
        badc_legend = _BADC_LEGEND.fullmatch(line)
        mark = _MISSING.search(line)
        if legend and legend["heading"] in header.names:
            described.descriptions[legend["heading"]] = legend["text"]
            units = units_in_legend(legend["text"])
            if units:
                described.units[legend["heading"]] = units
        elif badc_legend and badc_legend["heading"] in header.names:
            described.descriptions[badc_legend["heading"]] = badc_legend["text"]
        elif mark and (mark[1].startswith("-") or "99" in mark[1]):
            described.missing.append(mark[1])
        elif number not in lines_of_tables:
            facts |= _facts_in(line)
        station = _ECAD_STATION.search(line)
        if station:
            facts["STAID"] = station[1]

    columns = {key: [text] for key, text in facts.items()} | columns
    if columns:
        row_count = max(map(len, columns.values()))
        filled = [cells + cells[-1:] * (row_count - len(cells)) for cells in columns.values()]
        described.title = from_texts(list(columns), filled, origin, "title, row")
    return described


def _pairs_in(line: str) -> list[str]:
    """`Lat = 50.5, Lon = 4.25` is two pairs, and `Station Height: 62 m` is one."""
    pairs: list[str] = []
    for part in _BETWEEN_PAIRS.split(line):
        last_word = pairs[-1].split()[-1] if pairs and pairs[-1].strip() else ""
        if _QUALIFIER.fullmatch(last_word):
            pairs[-1] = pairs[-1].removesuffix(last_word).rstrip(" ,;|")
            part = f"{last_word} {part}"
        pairs.append(part)
    return pairs


def _facts_in(line: str) -> dict[str, str]:
    """By heading, the text of `Latitude: 50.5`, `Elevation,12 m` or `location,G,50.5,4.25`."""
    facts = {}
    for pair in map(_PAIR.fullmatch, _pairs_in(line)):
        if not pair or not pair["text"]:
            continue
        key = pair["key"]
        text = pair["text"]
        role = role_of(key)
        place = _PLACE.fullmatch(text)
        length = _LENGTH.fullmatch(text)
        if place and key.lower() in ("location", "position", "coordinates", "lat/lon"):
            facts["latitude"] = place[1]
            facts["longitude"] = place[2]
        elif role == "height" and length:
            name = re.split(r"[(\[]", key)[0]
            units = re.sub(r"[()\[\]]", "", length["units"])
            facts[f"{name} ({units})"] = length["number"]
        elif role in ("station", "zone"):
            facts[key] = text
        elif role in _FACT_ROLES and re.match(r"[NSEW+− -]*\d", text):
            facts[key] = _AFTER_DEGREES.sub("", text)
    return facts


def _split_at_spaces(line: str) -> list[str]:
    return re.sub(r"(?<=\d):(?=\s)", "", line).split()  # KNMI ends a station's number with a colon


def _small_tables(lines: list[str], separator: str) -> tuple[dict[str, list[str]], set[int]]:
    """The columns of all small tables of stations in the title, and the numbers of their lines."""
    columns: dict[str, list[str]] = {}
    taken: set[int] = set()
    splitters: list[Callable[[str], list[str]]] = [lambda line: names_in(line, separator), _split_at_spaces]
    for number, line in enumerate(lines):
        for split in splitters:
            if number in taken or _KEY_AND_VALUE.search(line):
                continue
            names = split(line)
            roles = [role_of(name) for name in names]
            if sum(role in _FACT_ROLES for role in roles) < 2:
                continue
            rows = _rows_under(lines[number + 1 :], split, roles)
            if not rows:
                continue
            taken.update(range(number, number + len(rows) + 1))
            for place, name in enumerate(names):
                if roles[place] in (*_FACT_ROLES, "since"):
                    columns.setdefault(name, [row[place] for row in rows])
    return columns, taken


def _rows_under(
    lines: list[str], split: Callable[[str], list[str]], roles: list[str | None]
) -> list[list[str]]:
    """The first lines, for as long as they are rows with a number, and with one under any latitude."""
    rows = []
    for cells in map(split, lines):
        numeric = [re.match(r"[NSEW+-]?\d", cell) is not None for cell in cells]
        if len(cells) < len(roles) or not any(numeric):
            break
        if "latitude" in roles and not numeric[roles.index("latitude")]:
            break
        rows.append(cells)
    return rows
