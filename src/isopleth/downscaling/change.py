"""A projection's change from its historical run: as downscaled, and in the input."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from isopleth.data.prediction import Prediction
from isopleth.data.regrid import bilinear
from isopleth.data.splits import dated
from isopleth.data.variables import Channel
from isopleth.downscaling.projection import ProjectionFeed, to_source
from isopleth.downscaling.series import InputSeries
from isopleth.errors import IsoplethError
from isopleth.model.period import predict_blocks
from isopleth.model.predictor import Predictor

_MEMBERS = 4  # so many are enough for a mean over years and cells


class _Means:
    """Of each channel, over time and the domain."""

    def __init__(self) -> None:
        self.sums: dict[Channel, np.ndarray] = {}

    def add(self, channels: Iterable[Channel], values: np.ndarray, weights: np.ndarray) -> None:
        """`values` have channels along their first axis, and end in the domain."""
        for channel, own in zip(channels, values, strict=True):
            found = np.array([np.nansum(own * weights), (np.isfinite(own) * weights).sum()])
            self.sums[channel] = self.sums.get(channel, 0) + found

    def change(self, past: "_Means", channel: Channel) -> str:
        if not all(channel in one.sums and one.sums[channel][1] for one in (self, past)):
            return "-"
        now, then = (one.sums[channel][0] / one.sums[channel][1] for one in (self, past))
        if channel.rain and then:
            return f"{now / then - 1:+.1%}"
        return f"{now - then:+.3g} {channel.units}".removesuffix(" 1")


class Change:
    """It watches the first members of a run as they are written, and then predicts the same of the historical run."""

    def __init__(self, series: InputSeries, feed: ProjectionFeed, predictor: Predictor) -> None:
        self.series, self.feed, self.predictor, self.downscaled = series, feed, predictor, _Means()

    @staticmethod
    def _add(means: _Means, block: Prediction) -> None:
        means.add(block.channels, np.moveaxis(block.values[:, 0, :_MEMBERS], 2, 0), block.domain.weights)

    def watching(self, blocks: Iterable[Prediction]) -> Iterator[Prediction]:
        for block in blocks:
            self._add(self.downscaled, block)
            yield block

    def _in_files(self, series: InputSeries, months: np.ndarray) -> _Means:
        """Over the output's cells: what the model reads, and the targets too if the files have them."""
        model, means, layout = series.model, _Means(), series.training_domain.layout
        domain, read = layout.lattice.domain, model.card.inputs["input"]
        weights, sample = domain.weights * series.training_domain.seen.any(0), bilinear(layout.source, domain)
        others = [
            [name]
            for name in dict.fromkeys(channel.variable for channel in layout.channels)
            if name not in read
        ]
        for variables in (read, *others):
            with suppress(IsoplethError):
                needs = model.card.needs("input")._replace(variables=variables)
                store = series.new.main_input(
                    series.role, needs, series.members[0], series.leads[0], apart=True
                )
                regrid, own = to_source(store, layout.source)[0], store.select(variables)
                times = store.times[np.isin(store.calendar.months(dated(store, store.times)) % 12, months)]
                for _, fields in store.blocks(times, own):
                    means.add(own, sample(regrid(fields).mean(0, dtype=float)), weights * len(fields))
        return means

    def lines(self) -> list[str]:
        series, feed, before = self.series, self.feed, _Means()
        past, months = feed.historical, np.flatnonzero(feed.trend.counts)
        assert past is not None and series.historical is not None
        times = past.times[np.isin(past.months(past.times) % 12, months)]
        past.members, past.seed = feed.members and feed.members[:_MEMBERS], feed.seed
        series.model.reading(past, series.new.scratch)
        for block in predict_blocks(self.predictor, past, times, "Predicting the historical run"):
            self._add(before, block)
        now, then = (self._in_files(one, months) for one in (series, series.historical))
        periods = [f"{one.trend.span[0] // 12}–{one.trend.span[1] // 12}" for one in (past, feed)]
        rows = [("", "downscaled", "input")] + [
            (channel.name, self.downscaled.change(before, channel), now.change(then, channel))
            for channel in dict.fromkeys([*self.downscaled.sums, *now.sums])
            if not channel.component
        ]
        title = f"The mean change from {periods[0]} to {periods[1]}, over the model's domain:"
        return [title, *(f"  {name:<10}{ours:>18}{theirs:>20}" for name, ours, theirs in rows)]
