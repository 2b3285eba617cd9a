"""Analysis, forecast, analysis: after its first background, a cycle sees nothing but observations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from isopleth.assimilation.data import AnalysisFeed
from isopleth.data.prediction import Prediction
from isopleth.errors import IsoplethError
from isopleth.model.physical import runs_away
from isopleth.model.predictor import Inputs, Predictor


class DivergedError(IsoplethError):
    """A cycle's state has stopped being finite, or has passed all world records."""


@dataclass(frozen=True)
class Cycler:
    feed: AnalysisFeed
    forecast: Predictor  # one step ahead
    step: int  # seconds
    stops_at_limits: bool = True  # those that no weather reaches

    @property
    def depth(self) -> int:
        """How many steps back an analysis reads."""
        return int(self.feed.lags.max()) // self.step

    def run(
        self, method: Predictor, starts: np.ndarray, length: int, first: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Prediction]]:
        """Backgrounds and analyses, for `length` steps of one cycle from each start.

        `first` (start, step, channel, y, x) has each one's first background and any before it, the latest first.
        """
        feed = self.feed
        lags = feed.lags // self.step
        if first is None:
            first = feed.store.read(starts, feed.channels)[:, None]
        background, *past = first.swapaxes(0, 1)
        masked = np.isnan(background)
        past = [*past, *[np.full_like(background, np.nan)] * self.depth][: self.depth]  # the latest first
        for times in starts + self.step * np.arange(length)[:, None]:
            # Never the feed's own earlier backgrounds, which descend from the target.
            earlier = np.stack([past[lag - 1] for lag in lags], 1)
            past = [background, *past[:-1]]
            analysis = method.predict(feed.with_backgrounds(times, background, earlier))
            is_finite = (np.isfinite(analysis.mean()) | masked).all()
            if not is_finite or (self.stops_at_limits and runs_away(background, feed.channels)):
                raise DivergedError(
                    f"The cycle diverged at {feed.calendar.text(times[0])}. Train the forecast model with more "
                    "`rollout_steps`, or the analysis on a longer `background_lead`."
                )
            yield background, analysis
            ahead = self.forecast.predict(Inputs(times, feed.calendar, feed.grid, analysis.mean())).mean()
            background = np.where(masked, np.float32("nan"), ahead)
