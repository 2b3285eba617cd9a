"""The text of one time → a datetime. Only spellings with one possible reading are taken without a format."""

import re
from datetime import UTC, datetime, timedelta

# For each format that counts from an epoch, the epoch and the seconds in one count.
_EPOCHS = {"unix": (datetime(1970, 1, 1, tzinfo=UTC), 1), "excel": (datetime(1899, 12, 30), 86_400)}
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905

_YEAR = r"(?P<year>\d{4})"
_MONTH_NAME = r"(?P<month>[a-z]{3,9})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
_CLOCK = (
    r"(?:(?:t|_|,?\s+(?:at\s+)?)(?P<hour>\d\d?)"
    r"(?:(?:[:h.]|(?<=\d\d)|(?=\d\d(?!\d)))(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,]\d+)?)?|h)?"
    r"\s*(?P<half>[ap]m)?)?"
)
_ZONE = r"\s*(?P<zone>z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<east>\d\d?)(?::?(?P<east_minutes>\d\d))?)?"
_DIGITS_ONLY = (
    r"(?P<year>(?:19|20|1[78](?=\d{6}$))\d\d)(?P<month>\d\d)(?P<day>\d\d)"
    r"(?:[t_ ]?(?P<hour>\d\d):?(?P<minute>\d\d)?:?(?P<second>\d\d)?)?(?:\.0+)?"
)
_SPELLINGS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"{_YEAR}[-/. ](?P<month>\d\d?|[a-z]{{3,9}})[-/. ]{_DAY}{_CLOCK}{_ZONE}",
        _DIGITS_ONLY + _ZONE,
        rf"{_WEEKDAY}{_DAY}[-/. ]*{_MONTH_NAME}[-/., ]*{_YEAR}{_CLOCK}{_ZONE}",
        rf"{_WEEKDAY}{_MONTH_NAME}[-/. ]+{_DAY}[-/., ]+{_YEAR}{_CLOCK}{_ZONE}",
        rf"{_YEAR}-(?P<month>\d\d)",
    )
]
_DAY_AND_MONTH_FIRST = re.compile(
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)(?!\d)(?P<clock>.*)"
)
_LONGEST = 80  # characters


def _parts(text: str) -> dict[str, str]:
    for spelling in _SPELLINGS:
        match = spelling.fullmatch(text.lower()) if len(text) <= _LONGEST else None
        if match:
            return {name: part for name, part in match.groupdict().items() if part}
    raise ValueError(text)


def parse_time(text: str, time_format: str | None) -> datetime:
    """The time, with a zone if the text gives an offset. Raises ValueError or OverflowError if it is none."""
    if time_format in _EPOCHS:
        epoch, seconds = _EPOCHS[time_format]
        return epoch + timedelta(seconds=round(float(text.replace(",", ".")) * seconds))
    if time_format:
        try:
            return datetime.strptime(text, time_format)
        except re.error:  # the format names a part twice
            raise ValueError(text) from None

    parts = _parts(text)
    hour, minute, second = (int(parts.get(name, 0)) for name in ("hour", "minute", "second"))
    if "half" in parts and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    elif parts.get("half") == "am":
        raise ValueError(text)
    moment = datetime(int(parts["year"]), _month(parts["month"]), int(parts.get("day", 1)))
    if (hour, minute, second) == (24, 0, 0):
        moment += timedelta(days=1)
    else:
        moment = moment.replace(hour=hour, minute=minute, second=second)
    if "zone" not in parts:
        return moment
    return (moment - _offset(parts)).replace(tzinfo=UTC)


def _month(text: str) -> int:
    for number, name in enumerate(_MONTHS, 1):
        if name.startswith(text):
            return number
    return int(text)


def _offset(parts: dict[str, str]) -> timedelta:
    """How far the clock is ahead of UTC."""
    hours = int(parts.get("east", 0))
    minutes = int(parts.get("east_minutes", 0))
    if "sign" in parts and ("hour" not in parts or hours > 14 or minutes > 59):
        raise ValueError("no offset")  # in 2024-12-01-06, the 06 is more likely the hour
    offset = timedelta(hours=hours, minutes=minutes)
    return -offset if parts.get("sign") == "-" else offset


def has_time_of_day(text: str, time_format: str | None) -> bool:
    """Whether a time that can be read is more than a date."""
    if time_format == "excel":
        return re.search(r"[.,]\d", text) is not None
    if time_format:
        return re.search("%[HIXcT]|unix", time_format) is not None
    return "hour" in _parts(text)


def remedy_for(text: str, texts: list[str], time_format: str | None) -> tuple[str, str | None]:
    """The end of a message about a time that cannot be read, and a format that may fit it and the other `texts`."""
    if time_format:
        return f"does not fit `time_format` ('{time_format}'). Correct the one or the other.", None
    match = _DAY_AND_MONTH_FIRST.fullmatch(text)
    if match:
        remedy = "does not say which is the day and which the month. Set `time_format`"
        formats = _likely_formats(match, texts)
        if not formats:
            return f"{remedy}.", None
        quoted = " or ".join(f'"{one}"' for one in formats)
        return f"{remedy}, probably to {quoted}.", formats[0]
    if re.fullmatch(r"\d+([.,]\d+)?", text):
        return (
            "is a bare number. Set `time_format` to `unix` for seconds since 1970, to `excel` for a "
            "spreadsheet's days, or to a format such as %y%m%d%H."
        ), None
    if re.search(r"\d\s*(?![AP]M$)[A-Z]{2,5}$", text):
        return (
            "ends in an abbreviation, which does not fix a zone. Write an offset such as +01:00, or set "
            "`time_zone` and a `time_format` that ends in those letters."
        ), None
    return (
        "is not a date and time that can be read. Write it as 2024-12-31 18:00, or set `time_format`.",
        None,
    )


def _likely_formats(match: re.Match[str], texts: list[str]) -> list[str]:
    """Day first, month first or both: whichever leaves no month over 12."""
    clock = re.sub(r"\d\d?:\d\d:\d\d", "%H:%M:%S", match["clock"])
    clock = re.sub(r"\d\d?:\d\d", "%H:%M", clock)
    if clock.lower().endswith(("am", "pm")):
        clock = clock[:-2].replace("%H", "%I") + "%p"
    year = "%Y" if len(match["year"]) == 4 else "%y"
    dates = list(filter(None, map(_DAY_AND_MONTH_FIRST.fullmatch, texts)))
    formats = []
    if all(int(date["second"]) <= 12 for date in dates):
        formats.append(match["mark"].join(["%d", "%m", year]) + clock)
    if all(int(date["first"]) <= 12 for date in dates):
        formats.append(match["mark"].join(["%m", "%d", year]) + clock)
    return formats
