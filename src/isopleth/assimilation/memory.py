"""What quality control carries from one call to the next: recent reports, and the stations' departures.

Both are kept by their time, and an analysis reads only those of earlier times. So a call may be repeated, come out
of order, or overlap another, and a series of calls gives what one call over the whole period gives.
"""

import gzip
import hashlib
import logging
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.model import AnalysisModel
from isopleth.assimilation.observations.drift import KEPT_DAYS
from isopleth.assimilation.observations.encoder import Scene
from isopleth.assimilation.observations.stations import StationReports, timely
from isopleth.assimilation.observations.stuck import lookback_for
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.fitted import Fitted
from isopleth.data.reports import PER_REPORT, PER_VALUE, Reports
from isopleth.data.tensors import Damaged
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.files import atomic, scratch_beside
from isopleth.model.period import blocks_of
from isopleth.outputs import guard_output

log = logging.getLogger(__name__)

SUFFIX = ".memory"
RERUN = DAY  # so far back, an analysis can be made again from all that it first read
WAIT_SECONDS = 30  # for another call to finish with the file, which takes it under one


class Memory(Fitted):
    calendar: Calendar
    latest: int = 0  # the time of the latest analysis
    reported: tuple[Channel, ...] = ()
    columns: dict[str, np.ndarray] = {}  # of the reports
    model: str | None = None  # the hash of the model whose stations the departures are of
    departures: dict[int, np.ndarray] = {}  # by time, (station, channel)

    def reports(self) -> Reports | None:
        if not self.columns:
            return None
        columns: dict[str, Any] = self.columns
        return Reports(**columns, channels=self.reported, calendar=self.calendar)

    def with_reports(self, reports: Reports) -> Self:
        columns = {name: getattr(reports, name) for name in PER_REPORT + PER_VALUE}
        return self.model_copy(update={"columns": columns, "reported": reports.channels})


def memory_of(model: AnalysisModel, feed: AnalysisFeed, latest: int) -> Memory:
    """What the analyses after the one of the time `latest` will need of a feed."""
    memory = Memory(calendar=feed.calendar, latest=latest, model=model.sha256)
    stations = feed.observations.get("stations")
    if not isinstance(stations, StationReports):
        return memory
    reports = stations.between(latest - _reach(feed), latest + feed.step + feed.backgrounds.window[1])
    return memory.model_copy(update={"departures": stations.departures or {}}).with_reports(reports)


def _reach(feed: AnalysisFeed) -> int:
    """Seconds back from an analysis to the oldest report that is kept."""
    return lookback_for(feed.step) + int(feed.history.max(initial=0)) + feed.backgrounds.window[0] + RERUN


def recall(memory: Memory | None, model: AnalysisModel, feed: AnalysisFeed, first: int, until: int) -> None:
    """Make the feed ready for analyses in order from the time `first`, with the memory's reports up to `until`."""
    stations = feed.observations.get("stations", StationReports([]))
    assert isinstance(stations, StationReports)
    departures = {}
    if memory and memory.model == model.sha256:
        departures = {time: values for time, values in memory.departures.items() if time < first}
    earlier = memory.reports() if memory and memory.calendar == feed.calendar else None
    if earlier and model.reporting:
        earlier = earlier.between(first - _reach(feed), until).named_like(feed.channels)
        if stations.tables:
            earlier = _not_among(earlier, stations.between(first - _reach(feed), until))
        if len(earlier):
            stations = stations.with_tables([earlier, *stations.tables], feed.backgrounds)
    if stations.tables:
        feed.observations["stations"] = replace(stations, departures=departures)


def _not_among(earlier: Reports, newer: Reports) -> Reports:
    """The earlier reports that are not given again, in the variables that still mean the same."""
    keys = [pd.MultiIndex.from_arrays([table.station, table.time, table.aloft]) for table in (earlier, newer)]
    meaning = {channel.name: (channel, channel.period) for channel in newer.channels}
    same = [c for c in earlier.channels if meaning.get(c.name, (c, c.period)) == (c, c.period)]
    return earlier.take(~keys[0].isin(keys[1])).with_channels(same)


def catch_up(model: AnalysisModel, feed: AnalysisFeed, first: int) -> None:
    """Add the departures from the feed's backgrounds before the time `first`, where they are not remembered."""
    stations = feed.observations.get("stations")
    if not isinstance(stations, StationReports) or stations.departures is None:
        return
    comparison = model.reporting[0].comparison
    if comparison.anomalies is None:
        return
    times = feed.store.times
    times = times[(times < first) & (times >= first - KEPT_DAYS * DAY)]
    times = times[timely(times, stations.times, feed.backgrounds.window[::-1])]
    for part in blocks_of(feed, np.setdiff1d(times, list(stations.departures)).astype(np.int64)):
        inputs = feed.inputs(part)
        stations.compare(comparison, Scene(part, inputs.fields, feed.grid, model.height(inputs)))


@dataclass(frozen=True)
class MemoryFile:
    """A `Memory` as a compressed safetensors file. No fault of it stops an analysis."""

    path: Path
    _said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.path.suffix != SUFFIX:
            raise IsoplethError(f"The memory file {self.path} must end in {SUFFIX}.")

    @classmethod
    def beside(cls, out: Path, model: Path) -> "MemoryFile":
        """One for all the outputs in a folder that a model file makes, however often it is retrained."""
        name = hashlib.sha256(bytes(model.absolute())).hexdigest()[:8]
        return cls(out.with_name(f".isopleth-{name}{SUFFIX}"))

    def read(self, scratch: Path) -> Memory | None:
        unpacked = scratch / "memory.safetensors"
        try:
            unpacked.write_bytes(gzip.decompress(self.path.read_bytes()))
            return Memory.load(unpacked)
        except FileNotFoundError:
            return None
        except (OSError, EOFError, zlib.error, Damaged) as error:
            if str(error) not in self._said:
                log.warning("%s cannot be read (%s), so quality control starts anew.", self.path, error)
            self._said.add(str(error))
            return None

    def add(self, memory: Memory, feed: AnalysisFeed) -> None:
        """Join a call's memory with what the file holds by now, since another call may have written it."""
        try:
            with (
                guard_output(self.path, overwrite=True, wait_seconds=WAIT_SECONDS),
                scratch_beside(self.path) as scratch,
            ):
                stored = self.read(scratch)
                if stored and stored.calendar == memory.calendar:
                    memory = _joined(stored, memory, _reach(feed))
                unpacked = scratch / "memory.safetensors"
                memory.save(unpacked)
                with atomic(self.path) as packed:
                    packed.write_bytes(gzip.compress(unpacked.read_bytes(), compresslevel=3, mtime=0))
        except (IsoplethError, OSError) as error:
            log.warning("Quality control will not remember this call. %s", error)


def _joined(stored: Memory, new: Memory, reach: int) -> Memory:
    """Both, around the latest analysis and around the new one: a series of older times may be running too."""
    latest = max(stored.latest, new.latest)

    def is_near(time: Any, seconds: int) -> Any:
        return (time >= latest - seconds) | (np.abs(time - new.latest) <= seconds)

    departures = new.departures
    if stored.model == new.model:
        both = stored.departures | new.departures
        departures = {time: values for time, values in both.items() if is_near(time, KEPT_DAYS * DAY)}
    joined = new.model_copy(update={"latest": latest, "departures": departures})

    earlier = stored.reports()
    reports = new.reports()
    if earlier is None:
        return joined
    earlier = earlier.take(is_near(earlier.time, reach))
    if reports is None:
        return joined.with_reports(earlier)
    return joined.with_reports(Reports.merged([_not_among(earlier, reports), reports]))
