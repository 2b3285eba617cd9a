"""The store's time axis: the times at which every channel has a value."""

import dataclasses
import functools
import logging

import numpy as np

from isopleth.config.intervals import Stamp, seconds_in
from isopleth.data.calendar import DAY, HOUR, Calendar, duration, in_months
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded.intervals import STAMPS, RecordSeries, evident_stamp, series_of, step_of
from isopleth.ingest.gridded.merging import Layer, Merger
from isopleth.ingest.gridded.resampling import Resampled, wanted_method

log = logging.getLogger(__name__)


def gaps(times: np.ndarray, step: int | None, calendar: Calendar) -> list[str]:
    """Each break in the times, in words."""
    before = np.flatnonzero(np.diff(times) >= 1.5 * (step or np.inf))
    return [f"between {calendar.text(times[k])} and {calendar.text(times[k + 1])}" for k in before]


class Timeline:
    """Its times are the ends of intervals, where those are known."""

    def __init__(self, merger: Merger, layers: dict[Channel, list[Layer]]) -> None:
        self.merger, self.source, self.calendar = merger, merger.inputs.source, merger.calendar
        self.every = seconds_in(self.source.every) if self.source.every else None
        series = self._placed(self._series(layers))
        self.channels = {channel: Resampled(merger, one) for channel, one in series.items()}
        self.stamp = self._stamp()
        times, self.step = self._common()
        self.times = self._whole(times)
        if breaks := gaps(self.times, self.step, self.calendar):
            listed = "; ".join(breaks[:3]) + f", and {len(breaks) - 3} more" * (len(breaks) > 3)
            log.warning("%s has gaps in time, which no sample will cross: %s.", merger.inputs, listed)

    def _series(self, layers: dict[Channel, list[Layer]]) -> dict[Channel, RecordSeries]:
        """Beside daily values, which need it, `stamp` is not meant for hourly totals, which end at their times."""
        lone = self.every if self.every and self.every >= DAY else None
        steps = {channel: step_of(self.merger, own) or lone for channel, own in layers.items()}
        daily = {channel for channel, step in steps.items() if (step or 0) >= DAY} or steps
        return {
            c: series_of(self.merger, own, steps[c], self.source.stamp if c in daily else None, means=False)
            for c, own in layers.items()
        }

    def _placed(self, series: dict[Channel, RecordSeries]) -> dict[Channel, RecordSeries]:
        """Place by `stamp`, or by its neighbours, what says nothing of its intervals; else refuse if it matters."""
        stamp, steps = self.source.stamp, [one.step for one in series.values() if one.step]
        placed = [one for one in series.values() if one.stamp]
        twins = {(one.field.variable.file, one.step): one.stamp for one in placed}
        for channel, one in series.items():
            twin = twins.get((one.field.variable.file, one.step))
            if one.stamp or one.method == "point" or (twin == "end" and not (one.method or stamp)):
                continue  # beside totals that end with it, a value needs no interval to be in its place
            step = one.step or self.every or min(steps, default=None)
            longer = one.step and self.every and one.step < self.every
            combined = wanted_method(one, self.source) in ("mean", "minimum", "maximum") or in_months(
                self.every
            )
            matters = placed or (longer and combined)
            # Daily values that say nothing are as likely to be means as instants; others are instants.
            if doubtful := one.over_interval or (step or 0) >= DAY:
                evident = evident_stamp(one.records["label"], step, self.calendar) if matters else None
                assumed = stamp or twin or one.field.variable.stamp or evident
            else:
                assumed = "middle" if twin == "middle" else None if placed else stamp
            if assumed:
                series[channel] = series_of(self.merger, one.layers, step, assumed, means=True)
            elif doubtful and matters and one.step:
                why = (
                    f"paired with {placed[0].field}"
                    if placed
                    else f"brought to a step of {self.source.every}"
                )
                raise MissingSettingError(
                    f"{one.field} does not say what period each value covers, so it cannot be {why}. {STAMPS}. If "
                    f"its values are instants, set `cell_methods` (--cell-methods {one.field.name}=point).",
                    "stamp",
                    "start",
                )
        return series

    def _stamp(self) -> Stamp | None:
        """That of the user's files. A sum has least to say, since it is always shown at its end."""
        covering = sorted(
            (one for one in self.channels.values() if one.found), key=lambda one: one.method == "sum"
        )
        return covering[0].stamp if covering and all(one.stamp for one in covering) else None

    def _in_period(self, times: np.ndarray, step: int | None) -> np.ndarray:
        """A day or a month lies in the period that holds its middle, however it is stamped."""
        if (period := self.source.period) is None:
            return times
        place, methods = times, {one.method for one in self.channels.values()}
        if (
            self.stamp
            and step
            and methods.isdisjoint({None, "point"})
            and (step >= DAY or "sum" not in methods)
        ):
            place = self.calendar.stamps(times, step, "middle" if step >= DAY else self.stamp)
        return times[
            (place >= self.calendar.span(period.start)[0]) & (place < self.calendar.span(period.end)[1])
        ]

    def _span(self, channel: Channel, times: np.ndarray) -> str:
        held = (
            f"{self.calendar.text(times[0])} to {self.calendar.text(times[-1])}" if times.size else "no time"
        )
        return f"{channel.name} ({self.channels[channel].field.variable.file}) has {held}"

    def _on_step(self, times: np.ndarray, common: np.ndarray) -> np.ndarray:
        """The times at which steps of `every` end: from the day's start, unless the data is offset, as at 00:30."""
        if self.every is None:
            return times
        usual, months = self.calendar.step(common) or self.every, in_months(self.every)
        own = int(np.gcd.reduce(np.diff(common))) or self.every
        uneven = self.every % usual if in_months(usual) else (DAY if months else self.every) % own
        if self.every < usual or uneven:
            raise IsoplethError(
                f"`every` is {self.source.every}, but {self.merger.inputs} has a time every {duration(usual)}. "
                "Make it a multiple of that."
            )
        start = round(self.source.day_start * HOUR)
        if not months:
            return times[(times - start) % self.every == (common[0] - start) % own]
        if usual == self.every:  # they are its steps already, wherever in the month or year they lie
            return times
        own = min(own, DAY)
        clock = times - start - ((common[0] - start + own // 2) % own - own // 2)
        month = self.calendar.months(clock)
        return times[(self.calendar.month_starts(month) == clock) & (month % months == 0)]

    def _common(self) -> tuple[np.ndarray, int | None]:
        held: dict[bytes, tuple[Channel, np.ndarray]] = {}  # most channels have the same times
        for channel, one in self.channels.items():
            held.setdefault(one.ends.tobytes(), (channel, one.ends))
        common = functools.reduce(np.intersect1d, (own for _, own in held.values()))
        spans = "; ".join(self._span(*entry) for entry in list(held.values())[:4])
        if not common.size:
            raise IsoplethError(
                f"The variables have no time in common: {spans}. Choose some with `variables`."
            )
        step = self.every or self.calendar.step(common)
        lengths = {one.length(common) for one in self.channels.values()}
        sums = {one.length(common) for one in self.channels.values() if one.method == "sum"}
        if step is None or (
            not self.every and len(lengths) == 1 and in_months(max(lengths)) and max(lengths) < step
        ):
            step = max(sums or lengths) or None  # a lone time, or one month or season a year
        times = self._in_period(self._on_step(common, common), step)
        if not times.size:
            raise IsoplethError(f"No time is left by `period` and `every`: {spans}.")
        anywhere = np.unique(np.concatenate([own for _, own in held.values()]))
        if unshared := len(self._in_period(self._on_step(anywhere, common), step)) - len(times):
            log.warning("%d times are dropped because some variable lacks them: %s.", unshared, spans)
        return times, step

    def _whole(self, times: np.ndarray) -> np.ndarray:
        """The times whose steps every channel fills."""
        for channel, one in list(self.channels.items()):
            if not (one.found and self.step):
                continue
            whole, step = one.whole(times, self.step), duration(self.step)
            spare = (
                one.series.method in ("minimum", "maximum")
                and len(self.channels) > 1
                and not self.source.variables
            )
            if spare and len(whole) < len(times) - 2:  # GFS's extremes cover 1 to 6 h by turns
                log.warning("%s is left out: its values do not each cover a step of %s.", one.field, step)
                del self.channels[channel]
                continue
            touched = self._in_period(one.touched(whole[0], self.step), self.step) if one.longer else times
            if partial := len(np.setdiff1d(touched, whole)):
                log.warning(
                    "%s: %d whole windows of %s; %d partial ones dropped.",
                    one.field,
                    len(whole),
                    step,
                    partial,
                )
            times = whole
        return times

    def result(self) -> tuple[TimeAxis, dict[Channel, list[Layer]], dict[Channel, np.ndarray]]:
        """The axis, and the layers and terms of each channel, which now says what it covers."""
        layers, terms, labels = {}, {}, []
        for channel, one in self.channels.items():
            # A value that is sampled at the end of a day must not be taken for that day's mean.
            sampled = self.stamp and (one.series.step or DAY) < DAY <= (self.step or 0)
            method = one.method or ("point" if sampled else None)
            channel = dataclasses.replace(channel, method=method, period=one.period)
            layers[channel], terms[channel] = one.series.layers, one.terms(self.times, self.step)
            labels.append(one.labels(self.times))
        own = labels[0] if len({None if one is None else one.tobytes() for one in labels}) == 1 else None
        return TimeAxis(self.calendar, self.times, self.step, self.stamp, own), layers, terms
