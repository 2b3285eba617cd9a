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
        self.merger = merger
        self.source = merger.inputs.source
        self.calendar = merger.calendar
        self.every = seconds_in(self.source.every) if self.source.every else None
        series = self._placed(self._series(layers))
        self.channels = {channel: Resampled(merger, one) for channel, one in series.items()}
        self.stamp = self._stamp()
        times, self.step = self._common()
        self.times = self._whole(times)
        breaks = gaps(self.times, self.step, self.calendar)
        if breaks:
            listed = "; ".join(breaks[:3])
            if len(breaks) > 3:
                listed += f", and {len(breaks) - 3} more"
            log.warning(
                "%s has gaps in time, which no sample will cross: %s.",
                merger.inputs,
                listed,
                extra={"concerns_training": True},
            )

    def _series(self, layers: dict[Channel, list[Layer]]) -> dict[Channel, RecordSeries]:
        """Beside daily values, which need it, `stamp` is not meant for hourly totals, which end at their times."""
        lone_step = self.every if self.every and self.every >= DAY else None
        steps = {channel: step_of(self.merger, layers[channel]) or lone_step for channel in layers}
        stamped = {channel for channel, step in steps.items() if (step or 0) >= DAY} or steps.keys()
        series = {}
        for channel, step in steps.items():
            stamp = self.source.stamp if channel in stamped else None
            series[channel] = series_of(self.merger, layers[channel], step, stamp, means=False)
        return series

    def _placed(self, series: dict[Channel, RecordSeries]) -> dict[Channel, RecordSeries]:
        """Place by `stamp`, or by its neighbours, what says nothing of its intervals; else refuse if it matters."""
        setting = self.source.stamp
        shortest_step = min((one.step for one in series.values() if one.step), default=None)
        placed = [one for one in series.values() if one.stamp]
        stamps_in_files = {(one.field.variable.file, one.step): one.stamp for one in placed}
        for channel, one in series.items():
            if one.stamp or one.method == "point":
                continue
            neighbours = stamps_in_files.get((one.field.variable.file, one.step))
            if neighbours == "end" and not (one.method or setting):
                continue  # beside totals that end with it, a value needs no interval to be in its place
            step = one.step or self.every or shortest_step
            matters = bool(placed) or self._is_combined(one)
            # Daily values that say nothing are as likely to be means as instants; others are instants.
            doubtful = one.over_interval or (step or 0) >= DAY
            assumed = None
            if doubtful:
                assumed = setting or neighbours or one.field.variable.stamp
                if matters and not assumed:
                    assumed = evident_stamp(one.records["label"], step, self.calendar)
            elif neighbours == "middle":
                assumed = neighbours
            elif not placed:
                assumed = setting
            if assumed:
                series[channel] = series_of(self.merger, one.layers, step, assumed, means=True)
            elif doubtful and matters and one.step:
                raise self._stamp_needed(one, placed)
        return series

    def _is_combined(self, series: RecordSeries) -> bool:
        """Whether several of its values make one of the store's."""
        if not (series.step and self.every and series.step < self.every):
            return False
        return wanted_method(series, self.source) in ("mean", "minimum", "maximum") or bool(
            in_months(self.every)
        )

    def _stamp_needed(self, series: RecordSeries, placed: list[RecordSeries]) -> MissingSettingError:
        purpose = f"paired with {placed[0].field}" if placed else f"brought to a step of {self.source.every}"
        return MissingSettingError(
            f"{series.field} does not say what period each value covers, so it cannot be {purpose}. {STAMPS}. If "
            f"its values are instants, set `cell_methods` (--cell-methods {series.field.name}=point).",
            "stamp",
            "start",
        )

    def _stamp(self) -> Stamp | None:
        """That of the user's files. A sum has least to say, since it is always shown at its end."""
        covering = [one for one in self.channels.values() if one.increments]
        if not covering or not all(one.stamp for one in covering):
            return None
        return min(covering, key=lambda one: one.method == "sum").stamp

    def _in_period(self, times: np.ndarray, step: int | None) -> np.ndarray:
        """A day or a month lies in the period that holds its middle, however it is stamped."""
        if self.source.period is None:
            return times
        place = times
        methods = {one.method for one in self.channels.values()}
        if self.stamp and step and methods.isdisjoint({None, "point"}):
            if step >= DAY:
                place = self.calendar.stamps(times, step, "middle")
            elif "sum" not in methods:
                place = self.calendar.stamps(times, step, self.stamp)
        first = self.calendar.span(self.source.period.start)[0]
        after = self.calendar.span(self.source.period.end)[1]
        return times[(place >= first) & (place < after)]

    def _span(self, channel: Channel, times: np.ndarray) -> str:
        span = "no time"
        if times.size:
            span = f"{self.calendar.text(times[0])} to {self.calendar.text(times[-1])}"
        return f"{channel.name} ({self.channels[channel].field.variable.file}) has {span}"

    def _on_step(self, times: np.ndarray, common: np.ndarray) -> np.ndarray:
        """The times at which steps of `every` end: from the day's start, unless the data is offset, as at 00:30."""
        if self.every is None:
            return times
        usual = self.calendar.step(common) or self.every
        months = in_months(self.every)
        tick = int(np.gcd.reduce(np.diff(common))) or self.every
        if in_months(usual):
            uneven = self.every % usual
        elif months:
            uneven = DAY % tick
        else:
            uneven = self.every % tick
        if self.every < usual or uneven:
            raise IsoplethError(
                f"`every` is {self.source.every}, but {self.merger.inputs} has a time every {duration(usual)}. "
                "Make it a multiple of that."
            )
        start = round(self.source.day_start * HOUR)
        if not months:
            return times[(times - start) % self.every == (common[0] - start) % tick]
        if usual == self.every:  # they are its steps already, wherever in the month or year they lie
            return times
        tick = min(tick, DAY)
        clock = times - start - ((common[0] - start + tick // 2) % tick - tick // 2)
        month = self.calendar.months(clock)
        return times[(self.calendar.month_starts(month) == clock) & (month % months == 0)]

    def _common(self) -> tuple[np.ndarray, int | None]:
        distinct: dict[bytes, tuple[Channel, np.ndarray]] = {}  # most channels have the same times
        for channel, one in self.channels.items():
            distinct.setdefault(one.ends.tobytes(), (channel, one.ends))
        common = functools.reduce(np.intersect1d, (ends for _, ends in distinct.values()))
        spans = "; ".join(self._span(*entry) for entry in list(distinct.values())[:4])
        if not common.size:
            raise IsoplethError(
                f"The variables have no time in common: {spans}. Choose some with `variables`."
            )
        step = self.every or self.calendar.step(common)
        lengths = {one.length(common) for one in self.channels.values()}
        sums = {one.length(common) for one in self.channels.values() if one.method == "sum"}
        of_months = len(lengths) == 1 and in_months(max(lengths))
        if step is None or (not self.every and of_months and max(lengths) < step):
            step = max(sums or lengths) or None  # a lone time, or one month or season a year
        times = self._in_period(self._on_step(common, common), step)
        if not times.size:
            raise IsoplethError(f"No time is left by `period` and `every`: {spans}.")
        anywhere = np.unique(np.concatenate([ends for _, ends in distinct.values()]))
        unshared = len(self._in_period(self._on_step(anywhere, common), step)) - len(times)
        if unshared:
            log.warning("%d times are dropped because some variable lacks them: %s.", unshared, spans)
        return times, step

    def _whole(self, times: np.ndarray) -> np.ndarray:
        """The times whose steps every channel fills."""
        for channel, one in list(self.channels.items()):
            if not (one.increments and self.step):
                continue
            whole = one.whole(times, self.step)
            step = duration(self.step)
            extreme = one.series.method in ("minimum", "maximum")
            spare = extreme and len(self.channels) > 1 and not self.source.variables
            if spare and len(whole) < len(times) - 2:  # GFS's extremes cover 1 to 6 h by turns
                log.warning("%s is left out: its values do not each cover a step of %s.", one.field, step)
                del self.channels[channel]
                continue
            touched = self._in_period(one.touched(whole[0], self.step), self.step) if one.longer else times
            partial = len(np.setdiff1d(touched, whole))
            if partial:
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
        layers = {}
        terms = {}
        labels = []
        for channel, one in self.channels.items():
            # A value that is sampled at the end of a day must not be taken for that day's mean.
            sampled = self.stamp and (one.series.step or DAY) < DAY <= (self.step or 0)
            method = one.method or ("point" if sampled else None)
            channel = dataclasses.replace(channel, method=method, period=one.period)
            layers[channel] = one.series.layers
            terms[channel] = one.terms(self.times, self.step)
            labels.append(one.labels(self.times))
        agree = len({None if stamps is None else stamps.tobytes() for stamps in labels}) == 1
        axis = TimeAxis(self.calendar, self.times, self.step, self.stamp, labels[0] if agree else None)
        return axis, layers, terms
