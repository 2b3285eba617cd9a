"""The forecast task's data: what it trains on, and the states from which it predicts."""

from collections.abc import Sequence

import numpy as np

from isopleth.config.forecast import ForecastConfig
from isopleth.config.run import Run
from isopleth.config.splits import Period, SplitName
from isopleth.data.calendar import HOUR, in_months
from isopleth.data.series import span_of
from isopleth.data.splits import dated, sample_times
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs
from isopleth.model.run_data import RunData


def offsets(store: Store, steps: int) -> list[int]:
    """Seconds from a start to the end of each step."""
    if not store.step:
        raise IsoplethError(f"{store.path} has fewer than two times, so there is nothing to forecast.")
    if in_months(store.step):
        raise IsoplethError(f"{store.path} is monthly, and a forecast needs steps of one length.")
    return [store.step * step for step in range(1, steps + 1)]


def times_in(store: Store, period: Period | None) -> np.ndarray:
    """The store's times within a period. Refuses a period that has none."""
    if period is None:
        return store.times
    first, last = span_of(store.calendar, period)
    dates = dated(store, store.times)
    times = store.times[(dates >= first) & (dates <= last)]
    if not len(times):
        held = " to ".join(dict.fromkeys(store.calendar.text(time) for time in store.labels[[0, -1]]))
        raise IsoplethError(
            f"--period: {store.path} has no time from {period.start} to {period.end}. It holds {held}."
        )
    return times


def refuse_new_gaps(store: Store, times: np.ndarray, channels: Sequence[Channel], masked: np.ndarray) -> None:
    """Refuse NaN, except where training had it too. `masked` broadcasts to (channel, y, x)."""
    if masked.all():
        return
    for part, fields in store.blocks(times, channels):
        counts = (np.isnan(fields) & ~masked).sum((2, 3))
        if counts.any():
            time, k = np.argwhere(counts)[0]
            raise IsoplethError(
                f"{store.path}: {channels[k].name} is missing (NaN) at {store.calendar.text(part[time])}, in "
                f"{counts[time, k]:,} of the cells that always had a value in training. Mend the file, or "
                "keep to other times with --period."
            )


class StateFeed:
    """A store's states, each the start of a forecast that goes `leads` seconds ahead."""

    def __init__(self, store: Store, channels: Sequence[Channel], leads: Sequence[int]) -> None:
        self.store = store
        self.channels = tuple(channels)
        self.grid = store.grid
        self.calendar = store.calendar
        self.times = store.times
        self.lead_hours = tuple(lead / HOUR for lead in leads)
        self.size = self.grid.area.size * -(-len(leads) // 4)  # long forecasts come in smaller blocks

    def inputs(self, times: np.ndarray) -> Inputs:
        fields = self.store.read(times, self.channels)
        return Inputs(
            times, self.calendar, self.grid, fields, lead_hours=self.lead_hours, unknown=np.isnan(fields)
        )


class ForecastData(RunData):
    feed: StateFeed

    def __init__(self, run: Run) -> None:
        assert isinstance(run.model, ForecastConfig)
        self.run = run
        self.config = run.model
        self.truth = self.gridded("data")
        self.grid = self.truth.grid
        self.channels = self.bounded(self.truth.select(self.config.variables))
        self.feed = StateFeed(self.truth, self.channels, offsets(self.truth, self.config.lead_steps))

    def times(self, split: SplitName) -> np.ndarray:
        """The times from which a whole rollout stays within the split and meets no gap."""
        reach = offsets(self.truth, 1 if split == "test" else self.config.rollout_steps)
        return sample_times(self.truth, self.run.splits, split, reach=reach)

    def check(self) -> None:
        self.static_fields()
        super().check()


def check(run: Run, _runs: object = None) -> None:
    ForecastData(run).check()


def require_same(
    model: object, names: Sequence[str], step: float, channels: Sequence[Channel], data_step: int
) -> None:
    """Refuse a model whose channels, in any order, or whose time step are not the analysis's."""
    wanted = [channel.name for channel in channels]
    misfits = {
        "lacks": [name for name in wanted if name not in names],
        "also needs": [name for name in names if name not in wanted],
        "names twice": [name for name in wanted if names.count(name) > 1],
    }
    faults = [f"{fault} {', '.join(which)}" for fault, which in misfits.items() if which]
    if faults:
        raise IsoplethError(
            f"The forecast model {model} must have the analysis's channels, but it {' and '.join(faults)}. "
            "Give both the same `variables`."
        )
    if step != data_step:
        raise IsoplethError(
            f"The forecast model {model} steps {step / HOUR:g} h, but the data's step is {data_step / HOUR:g} h."
        )
