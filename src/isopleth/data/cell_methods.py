"""What a CF `cell_methods` attribute says about time."""

import re
from typing import NamedTuple

from isopleth.config.intervals import Method

# Beside CF's own words, those that data loggers and careless writers use.
_WORDS: dict[Method, str] = {
    "point": "point smp sample",
    "mean": "mean avg average",
    "sum": "sum tot",
    "maximum": "maximum max",
    "minimum": "minimum min",
}
METHOD_OF_WORD: dict[str, Method] = {word: method for method in _WORDS for word in _WORDS[method].split()}

_OVER_TIME = re.compile(r"\b(?:\w*time|day|t): *(?:\w+: *)*(\w+)", re.IGNORECASE)
_COMMENT = re.compile(r"\([^()]*\)")
_PERIOD = re.compile(r"over the last (\d+) s")


class CellMethods(NamedTuple):
    words: tuple[str, ...] = ()  # the operations over time, in the order in which they were applied
    period: int | None = None  # seconds, where Isopleth wrote the attribute

    @property
    def method(self) -> Method | None:
        """The last operation. None if there is none, or if it is one such as `median` that a store cannot hold."""
        return METHOD_OF_WORD.get(self.words[-1]) if self.words else None


def parse_cell_methods(text: str) -> CellMethods:
    """`time: area: mean` is a mean. `time: maximum within days time: mean over days` is a mean of maxima."""
    words = _OVER_TIME.findall(_COMMENT.sub("", text).lower())
    period = _PERIOD.search(text)
    return CellMethods(tuple(words), int(period[1]) if period else None)


def format_cell_methods(method: Method, period: int | None = None) -> str:
    """The attribute for a method over `period` seconds, or over the step of the time axis if that is None."""
    if period:
        return f"time: {method} (comment: over the last {period} s)"
    return f"time: {method}"
