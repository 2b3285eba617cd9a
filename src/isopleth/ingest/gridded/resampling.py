"""One channel's values at the store's step: sampled, or the sum, mean or extreme of the records that fill it."""

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.config.intervals import Method, Stamp, seconds_in
from isopleth.data.calendar import DAY, HOUR, commonest, duration, in_months
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded.accumulations import CONVENTIONS, Increments, increments
from isopleth.ingest.gridded.intervals import RecordSeries
from isopleth.ingest.gridded.merging import UNKNOWN, Merger

# A channel at the time numbered `row` is the sum, or the extreme, of that row's records times their weights.
TERM = np.dtype([("row", "i4"), ("layer", "i4"), ("record", "i4"), ("weight", "f4")])


def _terms(rows: np.ndarray, records: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    terms = np.empty(len(rows), TERM)
    terms["row"] = rows
    terms["layer"] = records["layer"]
    terms["record"] = records["record"]
    terms["weight"] = weights
    return terms


def wanted_method(series: RecordSeries, source: GridSource) -> Method | None:
    """What the store holds of a series: what is asked for, or that its name implies, or else what it is."""
    field = series.field
    every = seconds_in(source.every) if source.every else 0
    if field.aggregate or not (series.step and series.step < every):
        return field.aggregate or series.method
    if series.method in ("sum", "minimum", "maximum") or (series.method == "mean" and series.step >= DAY):
        return series.method
    if field.implied_method or series.over_interval or field.may_be_total or field.categorical:
        return field.implied_method or series.method
    if isinstance(source.aggregate, str):
        return source.aggregate
    return "mean" if in_months(every) else series.method


class Resampled:
    """`increments` holds the intervals that fill the steps; a series that is sampled has none."""

    def __init__(self, merger: Merger, series: RecordSeries) -> None:
        self.merger = merger
        self.source = merger.inputs.source
        self.calendar = merger.calendar
        self.series = series
        self.field = series.field
        self.method = wanted_method(series, self.source)
        self.period: int | None = None
        self.increments: Increments | None = None
        self.stamp: Stamp | None = series.stamp
        every = seconds_in(self.source.every) if self.source.every else 0
        self.longer = bool(series.step and series.step < every)
        self._check_method()
        if (series.records["end"] > series.records["start"]).any():
            self.increments = increments(
                merger, series.layers, series.records, differenced=series.method in ("sum", "mean")
            )
        elif self.method != series.method:
            self.increments = self._slots()
            self.stamp = "start"
        if self.stamp and self.longer and self.method != "sum" and every >= DAY:
            self.stamp = "start"  # a day is known by its date
        self.records = series.records if self.increments is None else self.increments.totals
        if self.increments is None or series.over_interval:
            self.records = self._at_lead(self.records)
        self.ends = np.unique(self.records["end"])

    def _check_method(self) -> None:
        field = self.field
        wanted = self.method
        if wanted != self.series.method and not self.longer:
            raise IsoplethError(
                f"{field} has no times within a step of {self.source.every}, so their {wanted} cannot be taken for "
                f"{field.name}. Give finer data, or say what its values are with `cell_methods`."
            )
        if field.categorical and self.longer and wanted in ("mean", "sum"):
            raise IsoplethError(
                f"{field} holds class codes, which have no {wanted} over {self.source.every}. Leave it out with "
                f"`variables`, or sample it with `cell_methods` (--cell-methods {field.name}=point)."
            )
        no_total = wanted == "sum" and self.series.method != "sum"
        if no_total or (field.component and wanted in ("sum", "minimum", "maximum")):
            what = "an angle" if field.component else "not a total"
            raise IsoplethError(
                f"{field} is {what}, so it has no {wanted}. Change `aggregate` or `cell_methods`."
            )

    def _at_lead(self, table: np.ndarray) -> np.ndarray:
        if self.source.lead is None or not table.size:
            return table
        ahead = table["end"] - table["origin"]
        keep = (table["origin"] == UNKNOWN) | (ahead == seconds_in(self.source.lead))
        if not keep.any():
            leads = ", ".join(f"{lead / HOUR:g}h" for lead in np.unique(ahead)[:12])
            raise IsoplethError(
                f"{self.field} has no lead time {self.source.lead}. Set `lead` to one of {leads}."
            )
        return table[keep]

    def _slots(self) -> Increments:
        """Each instant stands for the time until the next, so a day's mean is that of 00 to 23 h."""
        table = self.merger.without_repeats(
            self.series.layers, self._at_lead(self.series.records), by_origin=False
        )
        steps = np.full(len(self.series.layers), commonest(np.diff(table["end"])) or 1)
        for k in np.flatnonzero(np.bincount(table["layer"]) > 2):  # files may differ in their steps
            steps[k] = commonest(np.diff(table["end"][table["layer"] == k]))
        step = steps[table["layer"]]
        table["start"] -= (table["start"] - round(self.source.day_start * HOUR)) % step
        table["end"] = table["start"] + step
        table = table[np.unique(table["end"], return_index=True)[1]]
        return Increments(table, table)

    def length(self, times: np.ndarray) -> int:
        """What a record that ends at one of these times usually covers; 0 for instants."""
        if self.increments is None:
            return 0
        ending = self.increments[np.isin(self.increments.ends, times)]
        return commonest(self.calendar.lengths(ending.starts, ending.ends)) or 0

    def touched(self, time: int, step: int) -> np.ndarray:
        """The ends of the steps, in phase with `time`, in which it has any record."""
        count = int(np.ptp(self.ends) // step) + 2
        ends = self.calendar.shift(np.full(2 * count, time), step, np.arange(-count, count))
        return ends[np.unique(np.searchsorted(ends, self.ends).clip(max=len(ends) - 1))]

    def whole(self, times: np.ndarray, step: int) -> np.ndarray:
        """The times whose steps it fills; or all, if each of its means or extremes covers another `period`."""
        assert self.increments
        guessed = [period for period in self.series.guessed if period < step]
        if guessed:
            raise MissingSettingError(
                f"{self.field} does not say whether a value is the total of all {duration(guessed[0])} since the "
                f"last, so it cannot be summed over {duration(step)}. {CONVENTIONS}",
                "accumulation",
                f"{guessed[0]}s",
            )
        whole = times[np.unique(self.increments.windows(times, step, self.calendar)[0])]
        if whole.size:
            return whole
        ending = self.increments[np.isin(self.increments.ends, times)]
        lengths = np.unique(self.calendar.lengths(ending.starts, ending.ends))
        if (self.method != "sum" or self.source.lead) and len(lengths) == 1 and not self.longer:
            self.period = int(lengths[0])
            return times
        raise IsoplethError(
            f"{self.field} has values that cover {duration(self.length(times))} each, and they fill no whole step of "
            f"{duration(step)}. Give it at all its times and set `every`, correct `accumulation`, or leave it out "
            "with `variables`."
        )

    def labels(self, times: np.ndarray) -> np.ndarray | None:
        """The file's own stamps, if each time is one of its records."""
        if self.increments is None or self.longer:
            return None
        return self.increments.totals["label"][np.searchsorted(self.increments.ends, times)]

    def terms(self, times: np.ndarray, step: int | None) -> np.ndarray:
        """Sorted by row."""
        field = self.field
        if self.increments is None or step is None:
            sampled = self.series.step and step and self.series.step < step
            if step and sampled and field.may_be_total and self.method is None:
                raise MissingSettingError(
                    f"{field} is in {field.units}, and does not say whether it is a total, to be summed over the step "
                    f"of {duration(step)}, or a state. Set `cell_methods` "
                    f"(--cell-methods {field.name}=sum, or =point).",
                    f"cell_methods.{field.name}",
                    "sum",
                )
            table = self.records[np.isin(self.records["end"], times)]
            table = self.merger.without_repeats(self.series.layers, table, by_origin=False)
            return _terms(np.arange(len(times)), table)
        rows, parts = self.increments.windows(times, self.period or step, self.calendar)
        filling = self.increments[parts]
        summed = self.series.method == "sum"
        extreme = self.method in ("minimum", "maximum")
        if extreme and filling.running.any():
            raise IsoplethError(
                f"{field} runs from a common start. Ingest it first, and take the {self.method} of that."
            )
        rate = np.array([layer.field.rate for layer in self.series.layers])
        factor = np.ones(len(times))
        if self.method == "mean":  # of totals, the mean total; of all else, weighted by time
            factor /= np.bincount(rows, None if summed else filling.ends - filling.starts, len(times))

        def weights(at: np.ndarray, records: np.ndarray) -> np.ndarray:
            by_time = rate[records["layer"]] if summed else not extreme
            return np.where(by_time, records["end"] - records["start"], 1) * factor[at]

        running = rows[filling.running]
        bases = filling.bases[filling.running]
        terms = [
            _terms(rows, filling.totals, weights(rows, filling.totals)),
            _terms(running, bases, -weights(running, bases)),
        ]
        return np.sort(np.concatenate(terms), order=["row", "layer", "record"])
