"""The training, validation and test periods."""

import calendar
import datetime
import itertools
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from isopleth.config.base import Section

SplitName = Literal["train", "validation", "test"]

_DATE = re.compile(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?(?:Z|\+00:00)?")
_FIRST = (0, 1, 1, 0, 0, 0)
_LAST = (9999, 12, 31, 23, 59, 59)


def date_parts(text: str) -> tuple[int, ...]:
    """Year, month, day, hour, minute and second, as far as `text` gives them."""
    match = _DATE.fullmatch(text.strip())
    parts = tuple(int(part) for part in match.groups() if part is not None) if match else ()
    if not parts or not all(
        low <= part <= high for low, part, high in zip(_FIRST, parts, _LAST, strict=False)
    ):
        raise ValueError(
            f"'{text}' is not a date; write it in UTC as 2020, 2020-06, 2020-06-30 or 2020-06-30T18:00"
        )
    return parts


def _spelled(value: Any) -> str:
    """One spelling for each date, whether or not YAML has already made it a number or a date."""
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC)
    year, *rest = date_parts(str(value))
    if len(rest) > 2:
        rest += [0] * (5 - len(rest))
    return f"{year:04}" + "".join(f"{mark}{part:02}" for mark, part in zip("--T::", rest, strict=False))


# A year, a month or a day stands for all of it. Text, because the calendar is the data's and may have 30 February.
Date = Annotated[str, BeforeValidator(_spelled, json_schema_input_type=str | int)]


class Period(Section):
    start: Date = Field(
        description="The first date, in UTC: `2020`, `2020-06`, `2020-06-30` or `2020-06-30T18:00`."
    )
    end: Date = Field(description="The last date, all of which is included.")

    def bounds(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        start = date_parts(self.start)
        end = date_parts(self.end)
        return start + _FIRST[len(start) :], end + _LAST[len(end) :]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        start, end = self.bounds()
        if end < start:
            raise ValueError(f"it is empty, because it ends ({self.end}) before it starts ({self.start})")
        return self


def _seconds(period: Period | str) -> range:
    """In the usual calendar, where a day that a month lacks lies at its end. Samples are checked in their own."""

    def second(parts: tuple[int, ...], more: int) -> int:
        year, month, day = max(parts[0], 1), *parts[1:3]
        days = calendar.monthrange(year, month)[1]
        rest = (days + 1, 0, 0, 0) if day > days else (*parts[2:5], parts[5] + more)
        return calendar.timegm((year, month, *rest))

    start, end = (Period(start=period, end=period) if isinstance(period, str) else period).bounds()
    return range(second(start, 0), second(end, 1))


class Split(Period):
    exclude: list[Date | Period] = Field(
        [], description="Dates, or periods with `start` and `end`, to leave out. Another split may lie there."
    )
    stride: int = Field(1, ge=1, description="Use every n-th time.")


class Splits(Section):
    MERGED: ClassVar[bool] = False

    train: Split = Field(description="What models, statistics and baselines are fitted on.")
    validation: Split = Field(description="What checkpoints and baselines' settings are chosen on.")
    test: Split = Field(description="What is predicted and scored.")

    @model_validator(mode="after")
    def _apart(self) -> Self:
        for (a, first), (b, second) in itertools.combinations(self, 2):
            both = (_seconds(first), _seconds(second))
            holes = [*map(_seconds, first.exclude + second.exclude)]
            for start in sorted([*(span.start for span in both), *(hole.stop for hole in holes)]):
                if all(start in span for span in both) and not any(start in hole for hole in holes):
                    shared = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=start)
                    raise ValueError(
                        f"{a} ({first.start} to {first.end}) overlaps {b} ({second.start} to {second.end}) "
                        f"from {shared.isoformat(' ', 'minutes')}, which neither has under `exclude`; "
                        "an end date is included whole"
                    )
        return self


class MergedSplits(Splits):
    """The splits of a refit, in which `train` also holds the times of `validation`."""

    MERGED: ClassVar[bool] = True
