"""A projection's change from its historical run: as downscaled, in the run itself, and as corrected."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from isopleth.data.domain import Domain
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import Regridder
from isopleth.data.splits import dated
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.downscaling.adjustment import amounts_among
from isopleth.downscaling.large_scale import Correction, MeanChange, MonthlyMeans, from_nodes
from isopleth.downscaling.projection import ProjectionFeed, from_run
from isopleth.downscaling.series import InputSeries
from isopleth.downscaling.set_aside import SetAside
from isopleth.errors import IsoplethError
from isopleth.model.period import predict_blocks
from isopleth.model.physical import make_possible

# Times × members, which bring the noise of the draws to a few thousandths of the rain.
FIELDS_FOR_A_MEAN = 40_000


class Change:
    """Predicts both runs once for their means, and gives the output the run's large-scale change if `keep` says so.

    `members` are those that are drawn for the input's `member`. Means of as many as are needed are exactly those of
    the output. If they are all needed, the run's blocks go to any `set_aside`.
    """

    def __init__(
        self,
        series: InputSeries,
        feed: ProjectionFeed,
        member: int | None,
        members: Sequence[int],
        keep: bool,
        set_aside: SetAside | None,
    ) -> None:
        assert feed.historical and series.historical
        self.series = series
        self.feed = feed
        self.member = member
        self.past = feed.historical
        self.seasons = np.flatnonzero(feed.trend.counts)
        self.places = feed.lattice.domain
        past = self._predicted(self.past, members, "Predicting the historical run")
        future = self._predicted(feed, members, "Measuring the change", set_aside)
        self.downscaled = {
            channel: MeanChange(past[channel], future[channel], _is_amount(channel, past[channel]))
            for channel in future
        }
        self._interpolation: Regridder | None = None  # from the nodes to the output
        self.unread: dict[str, str] = {}  # why the run's own change of a variable is not known
        self.in_run = dict(self._changes_in_run())
        self.corrections = {
            channel: Correction(change, self.in_run[channel])
            for channel, change in self.downscaled.items()
            if keep
            and channel in self.in_run
            and math.isfinite(change.overall * self.in_run[channel].overall)
        }

    def _predicted(
        self, feed: ProjectionFeed, members: Sequence[int], what: str, set_aside: SetAside | None = None
    ) -> dict[Channel, MonthlyMeans]:
        model = self.series.model
        times = feed.times[np.isin(feed.months(feed.times) % 12, self.seasons)]
        if model.draws:
            feed.members = tuple(members[: math.ceil(FIELDS_FOR_A_MEAN / len(times))])
        feed.seed = self.feed.seed
        model.reading(feed, self.series.new.scratch)
        means: dict[Channel, MonthlyMeans] = {}
        for block in predict_blocks(model, feed, times, what):
            if set_aside and len(block.members or members) == len(members):
                set_aside.add(block)
            months = feed.months(block.times)
            for k, channel in enumerate(block.channels):
                if channel.component:
                    continue
                if channel not in means:
                    means[channel] = MonthlyMeans(feed.source, self.places)
                for month in np.unique(months).tolist():
                    values = block.values[months == month, 0, :, k]
                    means[channel].add(month, values.reshape(-1, *self.places.shape))
        return means

    def _changes_in_run(self) -> Iterator[tuple[Channel, MeanChange]]:
        """Of what the model reads, and of its targets too where the files have them."""
        inputs = [channel for channel in self.feed.channels if not channel.component]
        for channel in dict.fromkeys([*self.downscaled, *inputs]):
            if channel in inputs:
                sources = [(feed.store, channel) for feed in (self.past, self.feed)]
            else:
                try:
                    sources = [self._open(series, channel) for series in self._both_series()]
                except IsoplethError as error:
                    self.unread[channel.name] = str(error)
                    continue
            downscaled = self.downscaled.get(channel)
            known = np.any([change.past.known for change in self.downscaled.values()], 0)
            past, future = (
                self._measured(*source, downscaled.past.known if downscaled else known) for source in sources
            )
            yield (
                channel,
                MeanChange(past, future, downscaled.relative if downscaled else _is_amount(channel, past)),
            )

    def _both_series(self) -> tuple[InputSeries, InputSeries]:
        assert self.series.historical
        return self.series.historical, self.series

    def _open(self, series: InputSeries, target: Channel) -> tuple[Store, Channel]:
        """A run's store of a target that the model does not read, and its channel there, whatever it is called."""
        member = self.member if self.member in series.members else series.members[0]
        needs = series.model.card.needs("input")._replace(variables=[target.meaning])
        store = series.new.main_input(series.role, needs, member, series.leads[0], apart=True)
        for channel in store.channels:
            alike = channel.name == target.name or (channel.meaning, channel.level) == (
                target.meaning,
                target.level,
            )
            if alike and channel.units == target.units:
                from_run(store, self.places)  # which refuses a grid that does not reach
                return store, channel
        raise IsoplethError(f"The run has no {target.name} in '{target.units}'.")

    def _measured(self, store: Store, channel: Channel, known: np.ndarray) -> MonthlyMeans:
        """A run's channel, interpolated to the `known` places of the model."""
        regrid, _ = from_run(store, self.places)
        means = MonthlyMeans(self.feed.source, self.places)
        in_season = np.isin(store.calendar.months(dated(store, store.times)) % 12, self.seasons)
        for times, fields in store.blocks(store.times[in_season], [channel]):
            months = store.calendar.months(dated(store, times))
            for month in np.unique(months).tolist():
                values = fields[months == month, 0].astype(np.float64)
                counts = np.isfinite(values).sum(0)
                mean = regrid(np.nansum(values, 0) / np.where(counts > 0, counts, np.nan))
                means.add(month, np.where(known, mean, np.nan)[None], counts.max())
        return means

    def corrected(self, block: Prediction) -> Prediction:
        """A block of the output, on any domain within the model's input, with the run's large-scale change."""
        if not self.corrections:
            return block
        values = block.values.copy()
        numbers = self.feed.month_numbers(block.times)
        wetter = np.ones(len(numbers))
        for channel, correction in self.corrections.items():
            field = self._at_places(correction.at(numbers), block.domain)[:, None, None]
            k = block.channels.index(channel)
            if correction.relative:
                values[:, :, :, k] *= field
            else:
                values[:, :, :, k] += field
            if channel.rain:
                wetter = np.fmax(wetter, np.fmax.reduce(field.reshape(len(field), -1), 1))
        return make_possible(replace(block, values=values), wetter)

    def _at_places(self, at_nodes: np.ndarray, domain: Domain) -> np.ndarray:
        if self._interpolation is None:
            self._interpolation, _ = from_nodes(self.feed.source, domain)
        return self._interpolation(at_nodes)

    def method(self) -> list[str]:
        """Sentences on what was done to the output."""
        sentences = []
        if self.corrections:
            names = ", ".join(channel.name for channel in self.corrections)
            sentences.append(
                f"The large-scale change of {names} is the run's own, by season; the downscaler adds the local detail."
            )
        others = [channel.name for channel in self.downscaled if channel not in self.corrections]
        if others:
            sentences.append(
                f"The change of {', '.join(others)} is what the downscaler makes of its predictors."
            )
        return sentences + [f"The run's own {name} was not read: {why}" for name, why in self.unread.items()]

    def table(self) -> list[str]:
        """Lines with each variable's mean change."""
        periods = [
            f"{feed.trend.span[0] // 12}–{feed.trend.span[1] // 12}" for feed in (self.past, self.feed)
        ]
        rows = [("", "downscaled", "input", "downscaler alone")]
        for channel in dict.fromkeys([*self.downscaled, *self.in_run]):
            alone = self.downscaled.get(channel)
            in_run = self.in_run.get(channel)
            relative = (alone or self.in_run[channel]).relative
            changes = (self.corrections.get(channel, alone), in_run, alone)
            cells = [
                _in_words(change.overall if change else math.nan, relative, channel) for change in changes
            ]
            rows.append((channel.name, cells[0], cells[1], cells[2]))
        title = f"The mean change from {periods[0]} to {periods[1]}, over the model's domain:"
        return [
            title,
            *(f"  {name:<10}{output:>16}{run:>18}{alone:>20}" for name, output, run, alone in rows),
        ]


def _is_amount(channel: Channel, means: MonthlyMeans) -> bool:
    return bool(
        amounts_among([channel], np.full((1, 1, 1, 1), means.mean), np.full((1, 1, 1), means.least))[0]
    )


def _in_words(change: float, relative: bool, channel: Channel) -> str:
    if math.isnan(change):
        return "-"
    if relative:
        return f"{change - 1:+.1%}"
    return f"{change:+.3g} {channel.units}".removesuffix(" 1")
