"""What the readers of a method's or the truth's files share."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from isopleth.data.calendar import DAY
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.series import Series
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs, InputItem
from isopleth.remote import public

SPREAD = "_spread"
# What our own outputs hold beside their fields.
BOOKKEEPING = re.compile(r"\w+_(used|missing)|\w*outside_\w+|input_member|lead_of_input|covered_share")


class Terrain(NamedTuple):
    grid: Grid
    height: np.ndarray  # m


@dataclass(frozen=True)
class MethodSeries:
    """One method at one lead, or the truth. Times are those at which the values are valid."""

    name: str  # for messages
    members: list[Series]  # one, unless it is an ensemble
    spread: Series | None = None  # its channels are in the order of the members'
    terrain: Terrain | None = None

    @property
    def first(self) -> Series:
        return self.members[0]


@dataclass
class Input:
    """The files or objects of one method, or of the truth. `role` is their section of the settings."""

    items: list[InputItem]
    role: str
    new: CommandInputs
    stamp: str | None  # for days and longer steps, where the files do not say

    def __str__(self) -> str:
        first = self.items[0]
        if not isinstance(first, str):
            return f"the {self.role}"
        if len(self.items) > 1:
            return f"{public(first)} and the other files"
        return public(first)

    def meanings(self) -> dict[str, str]:
        """What each variable is, by its name, if that is known before any value is read."""
        return {}

    def leads(self, meanings: Collection[str]) -> list[int]:
        """In seconds, if it holds forecasts that are scored lead by lead."""
        return []

    def open(
        self, held: ExitStack, meanings: Collection[str], lead: int | None, places: Points | None
    ) -> MethodSeries:
        """At least those of the variables that it has. `places` gives positions to a table that has none."""
        raise NotImplementedError

    def with_stamp(self, read: Callable[[Mapping[str, Any]], Series]) -> tuple[Series, dict[str, Any]]:
        """What `read` gives, with `stamp` among its settings only if that is needed; and those settings."""
        if not self.stamp:
            return read({}), {}
        try:
            series = read({})
            if series.stamp or (series.step or 0) < DAY:
                return series, {}
        except IsoplethError:
            pass  # a refusal that a stamp does not answer comes again
        return read({"stamp": self.stamp}), {"stamp": self.stamp}

    @contextmanager
    def naming_settings(self) -> Iterator[None]:
        """Ingest's refusals name its own options, which this command takes from a file."""
        try:
            yield
        except IsoplethError as error:
            without_options = re.sub(r" \(--[^)]*\)", "", str(error))
            raise IsoplethError(
                f"{without_options} Keys for reading go in --settings, under `{self.role}`."
            ) from None


def meanings_of(series: Series) -> dict[str, str]:
    return {channel.variable: channel.meaning for channel in series.channels}


def is_named(name: str, variables: Sequence[str]) -> bool:
    """Whether --variables names a variable, by itself or at a level."""
    return any(re.fullmatch(rf"{re.escape(name)}_?[\d.]*", variable) for variable in variables)
