"""`isopleth downscale`, and its Python function."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from isopleth.data.calendar import HOUR
from isopleth.data.domain import Points
from isopleth.data.prediction import LEFT_MISSING, Prediction
from isopleth.data.series import in_parts
from isopleth.downscaling.base import MEMBERS, DownscalingModel
from isopleth.downscaling.change import Change
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.projection import OUTSIDE, ProjectionFeed
from isopleth.downscaling.series import InputSeries
from isopleth.errors import IsoplethError
from isopleth.ingest.given import NewData
from isopleth.model.apply import Application, AtSites, Data, in_memory, write_blocks
from isopleth.model.loaded import ModelSource
from isopleth.model.period import BLOCK_CELLS
from isopleth.model.predictor import Predictor
from isopleth.progress import track

log = logging.getLogger(__name__)

MOST_MEMBERS = 100_000
_MEMBERS_AT_ONCE, _CELLS_AT_ONCE = 24, 2**22  # the second is of all those members


class _Output:
    """What a model makes of new input: `draws` members for each of the input's own, at each of its leads."""

    def __init__(self, model: DownscalingModel, new: NewData, draws: int | None, seed: int) -> None:
        self.model, self.series, self.seed = model, InputSeries(model, new), seed
        own, leads = self.series.members, self.series.leads
        self.draws = draws or (MEMBERS if model.draws and own == [None] else 1)
        self.members = self.draws * len(own) if model.draws or own != [None] else None
        self.feeds = self.series.feeds(own[0])
        first = self.feeds[0]
        if isinstance(first.lattice.domain, Points) and new.given.get("at"):
            raise IsoplethError("--at needs a model of a grid. This one predicts at its own stations.")
        self.sites = new.sites(first.grid)
        self.domain = self.sites or first.lattice.domain
        self.predictor: Predictor = AtSites(model, self.sites) if self.sites else model
        shift = model.card.shift * (model.card.step or 0)
        self.leads = [0 if lead is None else lead - shift for lead in leads]
        self.lead_hours = None if leads == [None] else tuple(lead / HOUR for lead in self.leads)
        self.times = reduce(
            np.union1d, (feed.times - lead for feed, lead in zip(self.feeds, self.leads, strict=True))
        )
        self.axis = first.store.axis.at(self.times)
        if self.lead_hours:  # the times are then when forecasts start
            self.axis = replace(self.axis, stamp=None, labels=None)
        self.said: list[str] = []
        self.marked = np.zeros(len(self.times), bool)
        self.left_missing = np.zeros(len(self.times), int)

    def coords(self) -> dict[str, Any]:
        """The input's own members, and its leads where no two forecasts are valid at one time."""
        coords: dict[str, Any] = {}
        if self.series.members != [None]:
            described = (
                {"standard_name": "realization"} if self.draws == 1 else {"long_name": "The input's member"}
            )
            numbers = np.repeat(np.array(self.series.members, np.int32), self.draws)
            coords["member" if self.draws == 1 else "input_member"] = (
                "member",
                numbers,
                described | {"units": "1"},
            )
        ahead = self.series.contents.lead_at
        if not self.lead_hours and not self.model.card.shift and ahead.keys() >= {*self.times.tolist()}:
            described = {"standard_name": "forecast_period", "units": "hours"}
            coords["lead_of_input"] = (
                "time",
                [ahead[time] / HOUR for time in self.times.tolist()],
                described,
            )
        return coords

    def attrs(self) -> dict[str, str]:
        attrs = self.model.origin() | ({"seed": str(self.seed)} if self.model.draws else {})
        if isinstance(feed := self.feeds[0], ProjectionFeed):
            notes = ["The input was adjusted by cell and month from its historical run, keeping its change."]
            if feed.beyond_edge:
                notes.append(
                    f"{feed.beyond_edge} cells that the model reads lie beyond the input's edge, and take its value."
                )
            self.said += notes
            attrs["comment"] = " ".join(notes)
        return attrs

    def _of(self, feeds: list[CoarseFeed], members: range) -> Iterator[Prediction]:
        for feed in feeds:
            feed.members, feed.seed = tuple(members) if self.model.draws else None, self.seed
        for times in track(in_parts(self.times, feeds[0].size * len(feeds), BLOCK_CELLS), "Downscaling"):
            parts = []
            for feed, lead in zip(feeds, self.leads, strict=True):
                self.model.reading(feed, self.series.new.scratch)
                parts.append(self.predictor.predict(feed.inputs(times + lead)))
            counts = {name: np.sum([part.counts[name] for part in parts], 0) for name in parts[0].counts}
            self.marked[np.searchsorted(self.times, times)] |= counts.get(OUTSIDE, 0) > 0
            rows = np.searchsorted(self.times, times)
            self.left_missing[rows] = np.maximum(self.left_missing[rows], counts.get(LEFT_MISSING, 0))
            yield replace(
                parts[0],
                times=times,
                values=np.concatenate([part.values for part in parts], 1),
                lead_hours=self.lead_hours,
                members=tuple(members) if self.members else None,
                counts=counts,
            )

    def warn_of_gaps(self) -> None:
        rows = np.flatnonzero(self.left_missing)
        if len(rows):
            first = self.axis.calendar.text(self.axis.shown(self.model.card.channels, as_given=True)[rows[0]])
            log.warning(
                "The input has gaps, so %s values are left missing, at %s of the %s times. The first is %s.",
                *(f"{count:,}" for count in (self.left_missing.sum(), len(rows), len(self.times))),
                first,
            )

    def _is_historical(self) -> bool:
        own, past = (self.series.new.given[role] for role in ("input", "historical"))
        return all(isinstance(item, str) for item in own + past) and own == past

    def blocks(self) -> Iterator[Prediction]:
        """A few members at a time, so that memory does not grow with their number."""
        at_once = int(np.clip(_CELLS_AT_ONCE // self.feeds[0].lattice.inside.size, 1, _MEMBERS_AT_ONCE))
        for k, member in enumerate(self.series.members):
            feeds = self.series.feeds(member) if k else self.feeds
            for first in range(k * self.draws, (k + 1) * self.draws, at_once):
                blocks = self._of(feeds, range(first, min(first + at_once, (k + 1) * self.draws)))
                if first == 0 and isinstance(feeds[0], ProjectionFeed) and not self._is_historical():
                    change = Change(self.series, feeds[0], self.predictor)
                    yield from change.watching(blocks)
                    self.said += change.lines()
                else:
                    yield from blocks
        if isinstance(self.feeds[0], ProjectionFeed):
            self.said.append(f"{OUTSIDE} marks {self.marked.sum():,} of the {len(self.times):,} times.")


def write_downscaled(
    application: Application, out: Path, members: int | None = None, seed: int = 0
) -> list[str]:
    """Gives what a user should be told of a projection."""
    if not (members is None or 1 <= members <= MOST_MEMBERS) or not 0 <= seed < 2**63:
        raise IsoplethError(
            f"The members must number 1 to {MOST_MEMBERS:,}, and the seed cannot be negative or huge."
        )
    with application.opened("downscale", out) as (model, new):
        assert isinstance(model, DownscalingModel)
        if members and not model.draws:
            raise IsoplethError(
                f"{model.path} gives one answer, so it has no members. "
                "Train it with `ensemble: true`, or leave out --members."
            )
        output = _Output(model, new, members, seed)
        described = {"members": output.members, "coords": output.coords(), "attrs": output.attrs()}
        write_blocks(out, model, output.domain, output.axis, output.blocks(), **described)
    output.warn_of_gaps()
    return output.said


def downscale(
    model: ModelSource,
    input: Data,
    terrain: Data = None,
    *,
    at: Data = None,
    members: int | None = None,
    seed: int = 0,
    historical: Data = None,
    tile: int | None = None,
    network: str | None = None,
    settings: Mapping[str, Any] | None = None,
    extrapolate: bool = False,
    other_times: bool = False,
) -> xr.Dataset:
    """Fine fields at each time of the coarse `input`, a Dataset or paths.

    `terrain` moves a model that is not tied to its grid to another domain. An ensemble draws `members` with `seed`.
    With `historical`, the input is a climate model's run, and the attribute `change` tells how it differs from that
    one. The rest is as for `assimilate`.
    """
    inputs = {"input": input, "terrain": terrain, "at": at, "historical": historical}
    allowed, said = {"extrapolate": extrapolate, "other_times": other_times}, list[str]()
    application = Application(model, inputs, settings, network, tile, allowed=allowed)
    result = in_memory(lambda out: said.extend(write_downscaled(application, out, members, seed)))
    return result.assign_attrs({"change": "\n".join(said)} if said else {})
