"""`isopleth downscale`, and its Python function."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from isopleth.data.calendar import HOUR
from isopleth.data.prediction import LEFT_MISSING, Prediction
from isopleth.data.series import in_parts
from isopleth.downscaling.anywhere.output import other_places
from isopleth.downscaling.base import MEMBERS, DownscalingModel
from isopleth.downscaling.change import Change
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.projection import OUTSIDE, ProjectionFeed
from isopleth.downscaling.series import InputSeries
from isopleth.downscaling.set_aside import SetAside
from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model.apply import Application, AtSites, Data, in_memory
from isopleth.model.loaded import ModelSource
from isopleth.model.output_form import Output, OutputForm, write_blocks
from isopleth.model.period import BLOCK_CELLS
from isopleth.model.predictor import Inputs, Predictor
from isopleth.prefetch import beside_gpu
from isopleth.progress import track

log = logging.getLogger(__name__)

MOST_MEMBERS = 100_000
_MEMBERS_AT_ONCE = 24
_CELLS_AT_ONCE = 2**22  # of all those members
_ADJUSTMENT = (
    "In each cell and season, the input was given the distribution of training's input by detrended quantile mapping "
    "from its historical run, which keeps its change."
)


class _Output:
    """What a model makes of new input: `draws` members for each of the input's own, at each of its leads."""

    def __init__(
        self,
        model: DownscalingModel,
        new: CommandInputs,
        draws: int | None,
        seed: int,
        keep_change: bool,
        over_areas: bool,
    ) -> None:
        self.model = model
        self.seed = seed
        self.places = other_places(model, new)
        if self.places:
            new = replace(new, by_role={**new.by_role, "at": [], "terrain": []})
        self.series = series = InputSeries(model, new)
        has_members = series.members != [None]
        # Members cost a large grid dearly. But a spread says too little of rain, and nothing of a mean over an area.
        needs_members = draws or has_members or over_areas or any(channel.rain for channel in model.channels)
        self.is_drawn = model.draws and bool(needs_members or not self.places)
        self.draws = draws or (MEMBERS if self.is_drawn and not has_members else 1)
        self.members = self.draws * len(series.members) if self.is_drawn or has_members else None
        self.feeds = self._feeds(series.members[0])
        first = self.feeds[0]
        self.sites = new.sites(first.grid)
        self.domain = self.sites or first.lattice.domain
        self.predictor: Predictor = AtSites(model, self.sites) if self.sites else model
        if self.places:
            self.domain = self.places.domain
            self.predictor = self.places

        shift = model.card.shift * (model.card.step or 0)
        self.leads = [0 if lead is None else lead - shift for lead in series.leads]
        self.lead_hours = None if series.leads == [None] else tuple(lead / HOUR for lead in self.leads)
        starts = [feed.times - lead for feed, lead in zip(self.feeds, self.leads, strict=True)]
        self.times = np.unique(np.concatenate(starts))
        self.axis = first.store.axis.at(self.times)
        if self.lead_hours:  # the times are then when forecasts start
            self.axis = replace(self.axis, stamp=None, labels=None)
        self.counts = {
            name: np.zeros(len(self.times), int) for name in (OUTSIDE, LEFT_MISSING)
        }  # of any member

        self.keep_change = keep_change and not self.lead_hours
        self.set_aside = SetAside(new.scratch)
        self.change = self._change(first, 0)

    def _feeds(self, member: int | None) -> list[CoarseFeed]:
        feeds = self.series.feeds(member)
        return [self.places.reading(feed) for feed in feeds] if self.places else feeds

    def _members_of(self, k: int) -> range:
        """Those that are drawn for the input's `k`th member."""
        return range(k * self.draws, (k + 1) * self.draws)

    @property
    def _at_once(self) -> int:
        """A few members at a time, so that memory does not grow with their number."""
        return int(np.clip(_CELLS_AT_ONCE // self.feeds[0].lattice.inside.size, 1, _MEMBERS_AT_ONCE))

    def _change(self, feed: CoarseFeed, k: int) -> Change | None:
        """That of the input's `k`th member, if it is a climate run other than the historical one."""
        if not isinstance(feed, ProjectionFeed) or self._is_historical():
            return None
        feed.seed = self.seed
        members = self._members_of(k)[: self._at_once]
        is_output = self.predictor is self.model and not self.lead_hours
        set_aside = self.set_aside if is_output else None
        return Change(self.series, feed, self.series.members[k], members, self.keep_change, set_aside)

    def _is_historical(self) -> bool:
        run, past = (self.series.new.by_role[role] for role in ("input", "historical"))
        return all(isinstance(item, str) for item in run + past) and run == past

    def coords(self) -> dict[str, Any]:
        """The input's own members, and its leads where no two forecasts are valid at one time."""
        coords: dict[str, Any] = {}
        if self.series.members != [None]:
            numbers = np.repeat(np.array(self.series.members, np.int32), self.draws)
            if self.draws == 1:
                coords["member"] = ("member", numbers, {"standard_name": "realization", "units": "1"})
            else:
                coords["input_member"] = (
                    "member",
                    numbers,
                    {"long_name": "The input's member", "units": "1"},
                )
        lead_at = self.series.contents.lead_at
        if not self.lead_hours and not self.model.card.shift and lead_at.keys() >= {*self.times.tolist()}:
            hours = [lead_at[time] / HOUR for time in self.times.tolist()]
            coords["lead_of_input"] = ("time", hours, {"standard_name": "forecast_period", "units": "hours"})
        return coords

    def _method(self) -> list[str]:
        """Sentences on how a climate run was treated."""
        feed = self.feeds[0]
        if not isinstance(feed, ProjectionFeed):
            return []
        sentences = [_ADJUSTMENT]
        if feed.beyond_edge:
            sentences.append(
                f"{feed.beyond_edge} cells that the model reads lie beyond the input's edge, and take its value."
            )
        return sentences + (self.change.method() if self.change else [])

    def attrs(self) -> dict[str, str]:
        attrs = dict(self.model.origin())
        if self.is_drawn:
            attrs["seed"] = str(self.seed)
        if self._method():
            attrs["comment"] = " ".join(self._method())
        if self.change:
            attrs["change"] = "\n".join(self.change.table())
        return attrs

    def blocks(self) -> Iterator[Prediction]:
        for k, member in enumerate(self.series.members):
            feeds = self._feeds(member) if k else self.feeds
            change = self._change(feeds[0], k) if k and self.keep_change else self.change
            members = self._members_of(k)
            for first in range(0, self.draws, self._at_once):
                for block in self._predicted(feeds, members[first : first + self._at_once]):
                    yield change.corrected(block) if change else block

    def _predicted(self, feeds: list[CoarseFeed], members: range) -> Iterator[Prediction]:
        for feed in feeds:
            feed.members = tuple(members) if self.is_drawn else None
            feed.seed = self.seed

        def read(times: np.ndarray) -> tuple[np.ndarray, list[Inputs]]:
            return times, [feed.inputs(times + lead) for feed, lead in zip(feeds, self.leads, strict=True)]

        blocks = track(in_parts(self.times, feeds[0].size * len(feeds), BLOCK_CELLS), "Downscaling")
        for times, inputs_by_lead in beside_gpu(map(read, blocks)):
            by_lead = []
            for feed, inputs in zip(feeds, inputs_by_lead, strict=True):
                if not self.places:
                    self.model.reading(feed, self.series.new.scratch)
                by_lead.append(self.set_aside.take(inputs) or self.predictor.predict(inputs))
            counts = {name: np.sum([part.counts[name] for part in by_lead], 0) for name in by_lead[0].counts}
            rows = np.searchsorted(self.times, times)
            for name, most in self.counts.items():
                most[rows] = np.maximum(most[rows], counts.get(name, 0))
            spreads = [part.spread for part in by_lead if part.spread is not None]
            yield replace(
                by_lead[0],
                spread=np.concatenate(spreads, 1) if spreads else None,
                times=times,
                values=np.concatenate([part.values for part in by_lead], 1),
                lead_hours=self.lead_hours,
                members=tuple(members) if self.members else None,
                counts=counts,
            )

    def warn_of_gaps(self) -> None:
        missing = self.counts[LEFT_MISSING]
        rows = np.flatnonzero(missing)
        if len(rows):
            labels = self.axis.shown(self.model.card.channels, as_given=True)
            log.warning(
                "The input has gaps, so %d values are left missing, at %d of the %d times. The first is %s.",
                missing.sum(),
                len(rows),
                len(self.times),
                self.axis.calendar.text(labels[rows[0]]),
            )

    def summary(self) -> list[str]:
        """Lines on a projection, once it is written."""
        if not isinstance(self.feeds[0], ProjectionFeed):
            return []
        marked = (
            f"{OUTSIDE} marks {np.count_nonzero(self.counts[OUTSIDE]):,} of the {len(self.times):,} times."
        )
        return [*self._method(), *(self.change.table() if self.change else []), marked]


def write_downscaled(
    application: Application,
    out: Output,
    members: int | None = None,
    seed: int = 0,
    keep_change: bool = True,
    form: OutputForm | None = None,
) -> list[str]:
    """Gives what a user should be told of a projection. CSV has no attributes, so that is also written beside it."""
    if not (members is None or 1 <= members <= MOST_MEMBERS) or not 0 <= seed < 2**63:
        raise IsoplethError(
            f"The members must number 1 to {MOST_MEMBERS:,}, and the seed cannot be negative or huge."
        )
    if form and form.over and application.inputs.get("at") is not None:
        raise IsoplethError("Give --at for sites or --over for areas, not both.")
    notes = []
    if isinstance(out, Path) and out.suffix == ".csv" and application.inputs.get("historical") is not None:
        notes.append(out.with_name(f"{out.stem}.change.txt"))
    with application.opened("downscale", out, *notes) as (model, new):
        assert isinstance(model, DownscalingModel)
        if members and not model.draws:
            raise IsoplethError(
                f"{model.path} gives one answer, so it has no members. "
                "Train it with `ensemble: true`, or leave out --members."
            )
        output = _Output(model, new, members, seed, keep_change, bool(form and form.over))
        described: dict[str, Any] = {
            "members": output.members,
            "coords": output.coords(),
            "attrs": output.attrs(),
        }
        write_blocks(out, model, output.domain, output.axis, beside_gpu(output.blocks()), form, **described)
        for path in notes:
            with atomic(path) as scratch:
                scratch.write_text("\n".join(output.summary()) + "\n", "utf-8")
    output.warn_of_gaps()
    return output.summary()


def downscale(
    model: ModelSource,
    input: Data,
    terrain: Data = None,
    *,
    at: Data = None,
    over: Path | str | None = None,
    as_target: bool = False,
    members: int | None = None,
    seed: int = 0,
    historical: Data = None,
    keep_change: bool = True,
    tile: int | None = None,
    network: str | None = None,
    settings: Mapping[str, Any] | None = None,
    extrapolate: bool = False,
    other_times: bool = False,
) -> xr.Dataset:
    """Fine fields at each time of the coarse `input`, a Dataset or paths.

    `terrain` moves a model that is not tied to its grid to another domain. An ensemble draws `members` with `seed`.
    A model of stations predicts `at` other sites, or on the grid of a `terrain`.
    With `historical`, the input is a climate model's run, and the attribute `change` tells how it differs from that
    one. A variable that the run has too keeps the run's large-scale change, unless `keep_change` is false.

    `over` is a file of polygons, over which each member is averaged. With `as_target`, the variables have the names
    and units of the target's own files. The rest is as for `assimilate`.
    """
    inputs = {"input": input, "terrain": terrain, "at": at, "historical": historical}
    application = Application(
        model,
        inputs,
        settings=settings,
        network=network,
        tile=tile,
        extrapolate=extrapolate,
        other_times=other_times,
    )
    form = OutputForm(over, as_target)
    summary: list[str] = []
    result = in_memory(
        lambda out: summary.extend(write_downscaled(application, out, members, seed, keep_change, form))
    )
    return result.assign_attrs({"change": "\n".join(summary)} if summary else {})
