"""Analysis, forecast, analysis: after its first background, a cycle sees nothing but observations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from isopleth.data.predictor import Inputs, Predictor
from isopleth.errors import IsoplethError
from isopleth.tasks.assimilate.feed import AnalysisFeed, read_or_missing


class DivergedError(IsoplethError):
    """A cycle's state has stopped being finite."""


@dataclass(frozen=True)
class Cycler:
    feed: AnalysisFeed
    forecast: Predictor  # one step ahead
    step: int  # seconds

    def run(
        self, method: Predictor, starts: np.ndarray, length: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]]:
        """Times, backgrounds and the method's outputs, for `length` steps of one cycle from each start."""
        feed, lags = self.feed, self.feed.history // self.step
        background = feed.background.read(starts, feed.channels)
        masked, unknown = np.isnan(background), np.full_like(background, np.nan)
        past: list[np.ndarray] = [unknown] * int(lags.max(initial=0))  # the latest first
        for times in starts + self.step * np.arange(length)[:, None]:
            extra = dict(feed.static)
            if len(lags):  # never the feed's own earlier backgrounds, which descend from the target
                extra["earlier"] = np.stack([past[lag - 1] for lag in lags], 1)
                past = [background, *past[:-1]]
            if feed.satellite is not None:
                extra["satellite"] = read_or_missing(feed.satellite, times)
            reach = feed.history.max(initial=0) + feed.window
            reports = feed.reports and feed.reports.between(times.min() - reach, times.max())
            outputs = method(Inputs(times, feed.calendar, feed.grid, background, reports, extra))
            if not (np.isfinite(outputs["mean"]) | masked).all():
                raise DivergedError(
                    f"The cycle diverged at {feed.calendar.text(times[0])}. Train the forecast model with more "
                    "`rollout_steps`, or the analysis on a longer `background_lead`."
                )
            yield times, background, outputs
            ahead = self.forecast(Inputs(times, feed.calendar, feed.grid, outputs["mean"]))["mean"][:, 0]
            background = np.where(masked, np.float32("nan"), ahead)
