"""The table with which an ingest ends, for the user to check."""

from collections.abc import Iterable
from textwrap import shorten
from typing import NamedTuple

from isopleth.data.calendar import duration
from isopleth.data.units import conversion
from isopleth.data.variables import Channel


class Row(NamedTuple):
    in_file: str
    channel: Channel
    units_in_file: str
    step: int | None
    least: float | None
    most: float | None
    missing: float  # a fraction
    stamp: str | None = None  # where the file's times lie in their intervals, or `static`
    also: str = ""  # any further step of the conversion

    @property
    def conversion(self) -> str:
        stated = self.units_in_file.replace("**", "")
        wanted = self.channel.units
        if stated == wanted:
            return self.also or "none"
        scale, offset = conversion(stated, wanted) or (1, 0)
        operations = []
        if scale != 1:
            operations.append(f"×{scale:g}")
        if offset != 0:
            operations.append(f"{offset:+g}")
        words = f"{stated or 'no units'} to {wanted}"
        if operations:
            words += f" ({', '.join(operations)})"
        return f"{words}; {self.also}" if self.also else words

    @property
    def interval(self) -> str:
        method = self.channel.method
        if self.channel.over_interval:
            length = self.channel.period or self.step
            what = f"{method} of {duration(length)}" if length else method
            return f"{what}, stamp {self.stamp or 'not stated'}"
        if self.stamp == "static":
            return "static"
        if method:
            return "instant"
        return "dates alone" if self.channel.period else "not stated"

    def cells(self) -> list[str]:
        name = self.channel.variable
        attrs = self.channel.attrs
        meaning = attrs["long_name"] if attrs["long_name"] != name else attrs.get("standard_name", "")
        units = "" if self.channel.units == "1" else self.channel.units
        values = "no value" if self.least is None else f"{self.least:.6g} to {self.most:.6g} {units}"
        taken = f"{name} ({shorten(meaning.replace('_', ' '), 32, placeholder='')})" if meaning else name
        return [self.in_file, taken, self.conversion, self.interval, values, f"{self.missing:.1%}"]


def columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    ]


def render(rows: Iterable[Row]) -> str:
    head = ["In the file", "Taken for", "Conversion", "Interval", "Range", "Missing"]
    return "\n".join(columns([head, *(row.cells() for row in rows)]))
