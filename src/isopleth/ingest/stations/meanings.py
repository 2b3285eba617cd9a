"""Which variable each column holds. A name is only a guess, so the producer, attributes and legend come first."""

import re
from collections.abc import Sequence
from dataclasses import replace

from isopleth.config.intervals import Method
from isopleth.config.observations import StationSource
from isopleth.data.cell_methods import METHOD_OF_WORD, CellMethods
from isopleth.data.vocabulary import VARIABLES
from isopleth.ingest.stations.columns import ColumnFinder, matching
from isopleth.ingest.stations.derived import ingredients_of
from isopleth.ingest.stations.producers import Meaning, Producer
from isopleth.ingest.stations.spellings import REPORTED, SURFACE, period_in, split_heading, variable_of
from isopleth.ingest.stations.stated_units import could_be

_SOMETHING_ELSE = re.compile(
    r"(soil|ground|skin|grass|water|(sea|land).surface|wet.?bulb|potential|virtual|apparent|road|indoor|panel).temp\w*"
    r"|gust\w*|anomal\w*|altimeter|std|(?<= at )(?:[4-9]\d|\d{3,})(?:\.\d+)? m$",
    re.IGNORECASE,
)
_EXTREME = re.compile(r"(?<![a-z])(max|(?<!\d)(?<!\d[ _-])min)(?:imum)?(?![a-z])", re.IGNORECASE)
_EXTREME_TEMPERATURES = {"maximum": "tasmax", "minimum": "tasmin"}
_WEAK_SPELLINGS = ("tg", "tx", "tn", "hu", "pre")  # they mean other things in some tables
RAIN_WITHOUT_UNITS = "it is rain, in no stated units"


class Meanings:
    """The variables among a wide table's headings, or among a long one's labels."""

    def __init__(self, finder: ColumnFinder, labels: Sequence[str], producer: Producer, aloft: bool) -> None:
        self.finder = finder
        self.table = finder.table
        self.labels = labels
        self.aloft = aloft
        self.unread: dict[str, str] = {}  # why, by label
        self.documented = list(filter(None, map(self._documented, producer.meanings)))  # the best first
        claimed = {heading for meaning in self.documented for heading in meaning.columns}
        self.guessed = list(filter(None, (self._guess(label) for label in labels if label not in claimed)))
        self.offered = self.documented + self.guessed

    def _documented(self, fact: Meaning) -> Meaning | None:
        """What a producer documents of a column, fitted to this table. None if the table lacks the column."""
        columns = []
        for name in fact.columns or [fact.label]:
            columns += matching(name, self.labels)[:1]
        if not columns:
            return None
        variable = fact.variable
        if self.aloft and variable in SURFACE:
            variable = SURFACE[variable].aloft or variable
        flags = self.finder.matching(fact.flag.format(fact.label)) if fact.flag else []
        units = fact.units
        if not units or split_heading(columns[0]).units:
            units = self.finder.units(columns[0])
        label = fact.label if fact.columns else columns[0]
        flag = next(iter(flags), None)
        return replace(fact, variable=variable, label=label, columns=columns, flag=flag, units=units)

    def _stated(self, label: str, variable: str) -> Meaning:
        """A column as that variable, with the units and interval that the table states for it."""
        description = self.table.descriptions.get(label, "")
        cell_methods = self.table.cell_methods.get(label, CellMethods())
        units = self.finder.units(label)
        method = cell_methods.method or METHOD_OF_WORD.get(description.lower())
        if not method and re.search(r"mean(?!sea)|avg", split_heading(label).name):
            method = "mean"
        period = period_in(label)
        if cell_methods.period:
            period = f"{cell_methods.period}s"
        if variable == "tp":
            period = period or period_in(description) or period_in(units or "")
        return Meaning(variable, units, method, period, label=label, columns=[label])

    def _guess(self, label: str) -> Meaning | None:
        standard_name = self.table.standard_names.get(label, "")
        description = self.table.descriptions.get(label, "")
        by_name = variable_of(label, self.aloft)
        by_standard_name = variable_of(standard_name, self.aloft)
        by_legend = variable_of(re.split(r"[(\[,;]| in ", description)[0], self.aloft)
        is_short_name = by_name in SURFACE and by_name == split_heading(label).name
        agrees = by_name in VARIABLES and standard_name in (VARIABLES[by_name].standard_name, "air_pressure")
        variable = by_name if is_short_name or agrees else by_standard_name or by_legend or by_name
        if variable is None:
            return None

        meaning = self._stated(label, variable)
        extreme = self._extreme(meaning, in_words=not is_short_name)
        if extreme and variable == "t2m":
            return replace(meaning, variable=_EXTREME_TEMPERATURES[extreme], method=meaning.method or extreme)
        if is_short_name:
            return meaning
        if "_" in standard_name and not (by_standard_name or agrees):
            why_not: str | None = f"it is {standard_name}, not {variable}"
        else:
            why_not = self._why_not(meaning, extreme, of_the_air=bool(by_standard_name))
        if why_not:
            self.unread[label] = why_not
            return None
        return meaning

    def _extreme(self, meaning: Meaning, in_words: bool) -> Method | None:
        """Whether a column is a maximum or a minimum, or a mean of such. `in_words` lets its description say so."""
        operations = self.table.cell_methods.get(meaning.label, CellMethods()).words
        method = METHOD_OF_WORD.get(operations[0]) if operations else meaning.method
        if method is None and in_words:
            match = _EXTREME.search(f"{meaning.label}, {self.table.descriptions.get(meaning.label, '')}")
            method = METHOD_OF_WORD.get(match[1].lower()) if match else None
        return method if method in _EXTREME_TEMPERATURES else None

    def _why_not(self, meaning: Meaning, extreme: Method | None, of_the_air: bool) -> str | None:
        """What in the table belies the guess, if anything."""
        label = meaning.label
        variable = meaning.variable
        other = _SOMETHING_ELSE.search(f"{label}, {self.table.descriptions.get(label, '')}")
        cell_methods = self.table.cell_methods.get(label, CellMethods())
        if other:
            return f"it is described as '{other[0]}', so it is not {variable}"
        if extreme and variable not in _EXTREME_TEMPERATURES.values():
            return f"it is described as '{extreme}', so it is not {variable}"
        if cell_methods.words and not cell_methods.method:
            return f"it is described as '{cell_methods.words[-1]}', so it is not {variable}"
        if variable == "t2m" and not (of_the_air or "air" in label.lower()) and self.finder.matching("depth"):
            return "the table has a depth, so it may not be the air's temperature"
        if meaning.units and not could_be(variable, meaning.units):
            return f"'{meaning.units}' are not the units of {variable}"
        return None

    def choose(self, source: StationSource) -> dict[str, Meaning]:
        """The meaning of each variable to read, by its name in the store. Those that the table lacks are left out."""
        chosen = {}
        for name, label in source.variables.items():
            meaning = self._named(name, label or name) if label or name not in REPORTED else None
            if meaning:
                chosen[name] = meaning
        taken = {meaning.label for name, meaning in chosen.items() if name in REPORTED}
        needed = {part for name in source.variables for part in (name, *ingredients_of(name))}
        free = [m for m in self.offered if m.label not in taken and not source.variables.get(m.variable)]

        for name in dict.fromkeys(meaning.variable for meaning in free):
            if source.variables and name not in needed:
                continue
            rivals = _strongest([meaning for meaning in free if meaning.variable == name])
            if name == "tp" and not source.variables:
                why_not = self._why_rain_needs_asking(rivals, source, alone=len(free) == 1)
                if why_not:
                    self.unread |= {rival.label: f"{why_not}; name it in `variables`" for rival in rivals}
                    continue
            if name == "tp" or rivals[0] not in self.documented:
                self.finder.only([rival.label for rival in rivals], name, "variables")
            chosen[name] = rivals[0]
        return chosen

    def _why_rain_needs_asking(self, rivals: list[Meaning], source: StationSource, alone: bool) -> str | None:
        """Rain is read unasked only if its units and its period are clear, or if the file holds nothing else."""
        rain = rivals[0]
        if len(rivals) > 1:
            return "there are several columns of rain"
        if split_heading(rain.label).name == "tp" or rain in self.documented or "tp" in source.units:
            return None
        if rain.label == self.table.named_variable:
            return None
        if not rain.units:
            return RAIN_WITHOUT_UNITS
        if rain.period or source.accumulation or self.finder.bounds() or alone:
            return None
        return "it is rain, over no stated period"

    def _named(self, name: str, wanted: str) -> Meaning | None:
        """The column that the user has named. It keeps the facts that are known of it."""
        combined = [meaning.label for meaning in self.documented if meaning.label not in self.labels]
        labels = matching(wanted, [*self.labels, *combined])
        if not labels or (name in REPORTED and name not in SURFACE and not self.aloft):
            return None
        label = self.finder.only(labels, name, "variables")
        self.unread.pop(label, None)
        facts = [meaning for meaning in self.offered if label == meaning.label or label in meaning.columns]
        facts.sort(key=lambda meaning: meaning.variable != name)
        meaning = facts[0] if facts else self._stated(label, name)
        if name in REPORTED or name in VARIABLES:
            return replace(meaning, variable=name, method=meaning.method or implied_method(meaning.variable))
        return meaning

    def error_of(self, name: str, meaning: Meaning) -> str | None:
        """The column, such as `t2m_error`, that gives each report its own error."""
        spellings = (f"{name}error", f"{split_heading(meaning.label).name}error")
        return next((label for label in self.labels if split_heading(label).name in spellings), None)


def implied_method(variable: str) -> Method | None:
    return VARIABLES[variable].method if variable in VARIABLES else None


def _strongest(rivals: list[Meaning]) -> list[Meaning]:
    """Of the columns for one variable, those under its short name, or else those under no weak spelling."""
    by_short_name = [rival for rival in rivals if split_heading(rival.label).name == rival.variable]
    strong = [rival for rival in rivals if split_heading(rival.label).name not in _WEAK_SPELLINGS]
    return by_short_name or strong or rivals
