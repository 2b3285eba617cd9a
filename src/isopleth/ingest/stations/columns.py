"""Which columns hold a report's time, station and position: by the settings where they say, else by the heading."""

import re
from collections.abc import Iterable

from isopleth.config.observations import Columns, StationSource
from isopleth.errors import IsoplethError, MissingSettingError, suggest
from isopleth.ingest.stations.cells import words
from isopleth.ingest.stations.spellings import ROLES, plain, role_of, split_heading
from isopleth.ingest.stations.table import RawTable

NO_COLUMNS = Columns()

_NAMES_OF_UTC = {"utc", "gmt", "z", "ut", "etcutc", "0000", "0", "utc0", "gmt0", "utc0000"}
_ZONE_LIKE = re.compile(r"^[A-Z]{1,4}[TZ]$|[Ll]ocal|^lst$|(UTC|GMT) ?[+-]|^[A-Z][a-z]+/[A-Z]")


class ColumnFinder:
    """The columns of one table by their roles. `named` holds the user's choices, which are under `setting`."""

    def __init__(self, table: RawTable, named: Columns = NO_COLUMNS, setting: str = "columns") -> None:
        self.table = table
        self.named = named
        self.setting = setting
        self.headings = [heading for heading in table.headings if heading]
        self._chosen = {role: name for role, name in vars(named).items() if isinstance(name, str)}
        reserved = {heading for name in self._chosen.values() for heading in self.matching(name)}
        self._by_name: dict[str, list[str]] = {}
        for heading in self.headings:
            if heading in reserved:
                continue
            for name in {split_heading(heading).name, plain(table.standard_names.get(heading, ""))}:
                self._by_name.setdefault(name, []).append(heading)

    def column(self, role: str) -> str | None:
        if self._chosen.get(role):
            return self._named(self._chosen[role], f"{self.setting}.{role}")
        for spelling in ROLES[role]:
            if spelling not in self._by_name:
                continue
            headings = self._by_name[spelling]
            if len(headings) == 1 or role == "since":  # SMHI heads both ends of a period alike
                return headings[0]
            key = role if role in Columns.model_fields else "time"
            return self.only(headings, role, f"{self.setting}.{key}")
        return None

    def required(self, role: str) -> str:
        heading = self.column(role)
        if heading is None:
            raise IsoplethError(f"{self.lacks(f'{role} column')} Set `{self.setting}.{role}`.")
        return heading

    def time(self) -> list[str]:
        """The columns that make up the time, from the largest part to the smallest. There may be none."""
        if self.named.time:
            return [self._named(name, f"{self.setting}.time") for name in self.named.time]
        stamp = self.column("stamp")
        if stamp:
            return [stamp]
        clock = self._time_of_day()
        date = self.column("date")
        if date:
            return [date, *clock]
        year = self.column("year")
        month = year and self.column("month")
        if year and month:
            day = self.column("day")
            if day:
                return [year, month, day, *clock]
            if not clock:
                return [year, month]
        alone = self.column("time") or self.column("until")
        return [alone] if alone else []

    def _time_of_day(self) -> list[str]:
        time = self.column("time")
        if time:
            return [time]
        hour = self.column("hour")
        if hour is None:
            return []
        minute = self.column("minute")
        return [hour, minute] if minute else [hour]

    def bounds(self) -> list[str]:
        """The columns of the start and end of each row's interval, or none."""
        since = self.column("since")
        until = self.column("until")
        return [since, until] if since and until else []

    def units(self, heading: str) -> str | None:
        return self.table.units.get(heading) or split_heading(heading).units

    def matching(self, name: str) -> list[str]:
        return matching(name, self.headings)

    def _named(self, name: str, setting: str) -> str:
        headings = self.matching(name)
        if not headings:
            raise IsoplethError(
                f"{self.table.origin} has no column '{name}', which `{setting}` names. {suggest(name, self.headings)}"
            )
        return self.only(headings, name, setting)

    def only(self, headings: list[str], meaning: str, setting: str) -> str:
        """The one heading that has a meaning. Several are refused."""
        if len(headings) == 1:
            return headings[0]
        remedy = f"Choose one with `{setting}`." if len(set(headings)) > 1 else "Rename or remove one."
        raise IsoplethError(
            f"{self.table.origin}: the columns {listed(headings)} could each be {meaning}. {remedy}"
        )

    def lacks(self, what: str) -> str:
        return f"{self.table.origin} has no {what} among {listed(self.headings)}."

    def refuse_local_times(self, time_columns: list[str], source: StationSource, by_custom: bool) -> None:
        """Refuse to read as UTC what the table marks as something else, or what is local by its producer's custom."""
        if source.time_zone != "UTC":
            return
        marks: list[str] = []
        for heading in time_columns:
            remarks = re.findall(r"\(([^()=]{1,24})\)", self.table.descriptions.get(heading, ""))
            marks += filter(_ZONE_LIKE.search, [self.units(heading) or "", *remarks])
            if "local" in heading.lower():
                marks.append("local")
        if by_custom:
            marks.append("local, by its producer's custom")
        for table in filter(None, (self.table, self.table.title)):
            for heading in table.headings:
                if role_of(heading) == "zone":
                    marks += words(table, heading).texts
        for mark in marks:
            if plain(mark) and plain(mark) not in _NAMES_OF_UTC:
                raise MissingSettingError(
                    f"{self.table.origin} marks its times as '{mark}'. Set `time_zone`, for example to "
                    "Europe/Paris, or to Etc/UTC if the times are in UTC or state their offsets.",
                    "time_zone",
                    "Etc/GMT-1",
                )


def matching(name: str, headings: Iterable[str]) -> list[str]:
    """The headings that a name stands for: exactly, or else without regard to case, punctuation and units."""
    wanted = plain(name)
    alike = [heading for heading in headings if wanted in (plain(heading), split_heading(heading).name)]
    return [heading for heading in alike if heading == name] or alike


def listed(names: Iterable[str], most: int = 12) -> str:
    """Names in quotes, for a message."""
    quoted = [f"'{name[:40]}'" for name in names]
    text = ", ".join(quoted[:most])
    if len(quoted) > most:
        text += f" and {len(quoted) - most} more"
    return text
