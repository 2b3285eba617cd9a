"""Numbers → canonical units. It refuses what no station could measure, and units that the values do not bear out."""

from dataclasses import dataclass, field

import numpy as np

from isopleth.config.observations import StationSource
from isopleth.data.calendar import DAY
from isopleth.data.vocabulary import VARIABLES, Variable
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.negative_rain import is_undershoot
from isopleth.ingest.stations.doubts import doubt_about
from isopleth.ingest.stations.producers import Meaning
from isopleth.ingest.stations.spellings import REPORTED, split_heading
from isopleth.ingest.stations.stated_units import Line, is_rain_rate, line_to
from isopleth.ingest.stations.table import RawTable

# The coordinates of a report, which are converted and bounded as its variables are.
_COORDINATES = {
    "latitude": Variable("degree", "Latitude", reported=(-90, 90)),
    "longitude": Variable("degree", "Longitude", reported=(-360, 360)),
    "height": Variable("m", "Height of the ground", reported=(-500, 9_000), unsaid_units=("ft",)),
    "altitude": Variable("m", "Altitude", reported=(-1_000, 60_000), unsaid_units=("ft",)),
    "pressure_altitude": Variable("m", "Pressure altitude", reported=(-1_000, 60_000), unsaid_units=("ft",)),
    "pressure": Variable("hPa", "Pressure level", reported=(0.1, 1_120), unsaid_units=("Pa",)),
}
_KNOWN = VARIABLES | REPORTED | _COORDINATES
_NINES = {
    "si10": (99, 99.9),
    "tp": (999, 999.9, 999.99),
}  # marks of a missing value that lie within the bounds
_LONG_RAIN = 5  # how many times a day's limit a longer period may have


class Tally:
    """How often each of the commonest numbers of a column has come, in bounded memory."""

    _COMMONEST = 5_000
    _PENDING = 200_000

    def __init__(self) -> None:
        self._numbers = np.empty(0)
        self._counts: np.ndarray = np.empty(0)
        self._pending: list[np.ndarray] = []
        self._pending_size = 0

    def add(self, numbers: np.ndarray) -> None:
        self._pending.append(numbers)
        self._pending_size += len(numbers)
        if self._pending_size > self._PENDING:
            self.counted()

    def counted(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers, and their counts."""
        if self._pending:
            pending = np.concatenate(self._pending)
            numbers, counts = np.unique(pending[~np.isnan(pending)], return_counts=True)
            numbers, places = np.unique(np.r_[self._numbers, numbers], return_inverse=True)
            totals = np.bincount(places, np.r_[self._counts, counts])
            commonest = np.argsort(-totals, kind="stable")[: self._COMMONEST]
            self._numbers = numbers[commonest]
            self._counts = totals[commonest]
            self._pending = []
            self._pending_size = 0
        return self._numbers, self._counts


@dataclass
class Column:
    """All that was read under one heading in one unit, in any file."""

    name: str  # in the store
    meaning: Meaning
    origin: str  # the first file that has it
    units: str | None  # None where nothing states them
    variable: Variable  # its canonical units and its bounds
    tally: Tally = field(default_factory=Tally)

    @property
    def is_rate(self) -> bool:
        return self.meaning.variable == "tp" and is_rain_rate(self.units)

    def line(self) -> Line:
        """The conversion to canonical units, or for a rate of rain to mm a second."""
        wanted = self.variable.units
        if self.units is None or self.units == wanted:
            return 1.0, 0.0
        line = line_to(self.units, "mm s-1" if self.is_rate else wanted)
        if line is None:
            raise self.question(
                f"is in '{self.units}', which cannot be converted to the {wanted} of {self.name}."
            )
        return line

    def question(self, fault: str, example: str | None = None, ending: str = ".") -> IsoplethError:
        """The refusal that asks for this column's units."""
        example = example or self.variable.units
        return MissingSettingError(
            f"{self.origin}: column '{self.meaning.label}' {fault} "
            f"Set `units`, for example {_in_yaml(self.name, example)}{ending}",
            "units",
            {self.name: example},
        )


def _in_yaml(name: str, units: str) -> str:
    if units in ("1", "%"):
        units = f"'{units}'"
    return f"{{{name}: {units}}}"


class UnitConverter:
    """Converts the columns of one source, and remembers what it has seen of each."""

    def __init__(self, source: StationSource) -> None:
        self.source = source
        self.units: dict[str, str] = {}  # in the store, by name
        self.columns: dict[tuple[str, str, str | None], Column] = {}

    def _column(self, table: RawTable, name: str, meaning: Meaning) -> Column:
        """A variable that is not known keeps the units in which it was first seen."""
        units = self.source.units.get(name) or meaning.units
        variable = _KNOWN.get(meaning.variable) or Variable(self.units.get(name, units or "1"), name)
        self.units[name] = variable.units
        return Column(name, meaning, table.origin, units, variable)

    def values(
        self,
        table: RawTable,
        name: str,
        meaning: Meaning,
        numbers: np.ndarray,
        seconds: float | np.ndarray = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values, and which of them are impossible. A rate of rain lasts for `seconds`."""
        column = self._column(table, name, meaning)
        scale, offset = column.line()
        factor = scale * seconds if column.is_rate else scale
        with np.errstate(over="ignore", invalid="ignore"):
            values = meaning.sign * numbers * factor + offset
        low, high = column.variable.reported
        if meaning.variable == "tp":
            if np.any(seconds > DAY):
                high *= _LONG_RAIN
            if self.source.origin == "forecast":
                values[is_undershoot(values)] = 0
        impossible = (values < low) | (values > high) | (np.abs(values) > np.finfo(np.float32).max)
        for nines in _NINES.get(meaning.variable, ()):
            impossible |= np.abs(values - nines) < 1e-5 * nines
        if impossible.any():
            largest = float(np.nanmax(factor)) or 1.0
            bounds = ((low - offset) / largest, (high - offset) / largest)
            self._refuse_impossible(table, column, numbers, impossible, bounds)
        self.columns.setdefault((name, meaning.label, column.units), column).tally.add(numbers)
        return values, impossible

    def _refuse_impossible(
        self, table: RawTable, column: Column, numbers: np.ndarray, impossible: np.ndarray, bounds: Line
    ) -> None:
        """Refuse impossible values, unless they are to be dropped and the units seem right."""
        strict = self.source.impossible == "refuse"
        if not strict and (~np.isnan(numbers)).sum() < 10:
            return
        limits = f"{bounds[0]:g} to {bounds[1]:g}"
        if column.name in _NINES:
            limits += ", and not all nines"
        fault = (
            f"{table.quote(column.meaning.columns[0], impossible)} is impossible for {column.name} in "
            f"{column.units or column.variable.units} ({limits})."
        )
        tally = Tally()
        tally.add(numbers)
        _refuse_other_units(column, tally, fault, fewest_wrong=1 if strict else 2)
        if not strict:
            return
        if column.name == "height":
            fault += " If the reports were made aloft, name the column in `columns.altitude`."
        raise IsoplethError(
            f"{fault} If it marks a missing value, add it to `missing`; "
            "if it is a wrong report, set `impossible: drop`."
        )

    def errors(
        self, table: RawTable, name: str, meaning: Meaning, numbers: np.ndarray, seconds: float | np.ndarray
    ) -> np.ndarray:
        """An error is a difference, so it takes the scale of its units and not their offset."""
        wrong = (numbers <= 0) | np.isinf(numbers)
        if wrong.any() and self.source.impossible == "refuse":
            raise IsoplethError(
                f"{table.quote(meaning.columns[0], wrong)} is no standard deviation. Correct it, or set `errors`."
            )
        column = self._column(table, name, meaning)
        scale, _ = column.line()
        errors = np.where(wrong, np.nan, numbers) * scale
        return errors * seconds if column.is_rate else errors

    def check(self) -> None:
        """Once all is read, refuse units that the values contradict, or that nothing supports."""
        for column in self.columns.values():
            fault = (
                f"{column.origin}: column '{column.meaning.label}' is impossible for {column.name} in "
                f"{column.units or column.variable.units}."
            )
            _refuse_other_units(column, column.tally, fault, fewest_wrong=2)
            if column.name not in self.source.units:
                _refuse_doubtful(column)


def _are_possible(numbers: np.ndarray, line: Line, variable: Variable) -> np.ndarray:
    low, high = variable.reported
    with np.errstate(over="ignore"):
        values = numbers * line[0] + line[1]
    return (values >= low) & (values <= high)


def _refuse_other_units(column: Column, tally: Tally, fault: str, fewest_wrong: int) -> None:
    """Refuse a column of which most is impossible, in at least `fewest_wrong` different numbers."""
    numbers, counts = tally.counted()
    wrong = ~_are_possible(numbers, column.line(), column.variable)
    if wrong.sum() < fewest_wrong or counts[wrong].sum() <= counts.sum() / 2:
        return
    fitting = []
    for units in column.variable.unsaid_units:
        line = line_to(units, column.variable.units)
        if line and counts[_are_possible(numbers, line, column.variable)].sum() > 0.9 * counts.sum():
            fitting.append(units)
    if fitting:
        raise MissingSettingError(
            f"{fault} The values would fit {' or '.join(fitting)}: set `units`, for example "
            f"{_in_yaml(column.name, fitting[0])}.",
            "units",
            {column.name: fitting[0]},
        )
    if wrong.sum() > 2:
        raise IsoplethError(f"{fault} So are most of its values: check `units` and `missing`.")


def _refuse_doubtful(column: Column) -> None:
    variable = column.meaning.variable
    if variable not in _KNOWN:
        return
    numbers, counts = column.tally.counted()
    telling = np.isfinite(numbers)
    if not column.units:  # wrong reports say nothing of the units
        telling &= _are_possible(numbers, (1, 0), column.variable)
    name = split_heading(column.meaning.label).name
    doubt = doubt_about(variable, name, column.units, numbers[telling], counts[telling])
    if doubt:
        ending = "." if column.name in _COORDINATES else ", or leave it out with `variables`."
        raise column.question(f"{doubt.reason}.", doubt.example, ending)
