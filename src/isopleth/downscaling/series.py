"""A downscaler's new input as feeds: one for each of its members and leads, and perhaps as a climate projection."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from isopleth.data.calendar import DAY
from isopleth.data.series import shifted
from isopleth.downscaling.base import DownscalingModel
from isopleth.downscaling.coarse import CoarseFeed, with_names_of
from isopleth.downscaling.new_data import feed_for
from isopleth.downscaling.projection import ProjectionFeed
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import CommandInputs


class InputSeries:
    """The files of a role, `input` or `historical`. `members` and `leads` are their own, or [None].

    A lead counts seconds.
    """

    def __init__(self, model: DownscalingModel, new: CommandInputs, role: str = "input") -> None:
        self.model = model
        self.new = new
        self.role = role
        self.training_domain = model.training_domain
        self.contents = new.contents(role, model.card.needs("input"))
        self.members: list[int | None] = [*self.contents.members] or [None]
        self.leads: list[int | None] = [*self.contents.leads] if self.contents.overlapping else [None]
        if self.contents.overlapping and model.card.alignment:
            raise IsoplethError(
                "The input holds forecasts that overlap, and the model reads several of a forecast's times for each "
                "of its own. Give one forecast at a time."
            )
        if new.by_role.get("historical") and self.training_domain.climate is None:
            raise IsoplethError(
                f"{model.path} does not hold the climate that it was trained on. Train it again."
            )

    @cached_property
    def historical(self) -> "InputSeries | None":
        """The historical run. Its seasons need not be the model's, since only those of the input are used."""
        if self.role != "input" or not self.new.by_role.get("historical"):
            return None
        return InputSeries(self.model, replace(self.new, other_times=True), "historical")

    def feeds(self, member: int | None) -> list[CoarseFeed]:
        """One for each lead. They last until the next call, whose stores take the place of theirs."""
        card = self.model.card
        stores = {
            lead: self.new.main_input(self.role, card.needs("input"), member, lead) for lead in self.leads
        }
        stores = {lead: with_names_of(store, card.input_channels) for lead, store in stores.items()}
        feeds = []
        for lead, store in stores.items():
            feed = feed_for(self.training_domain, store, self.new)
            if lead is not None:  # its neighbours are other leads of the same forecast
                others = {count: stores.get(lead + count * (card.step or 0)) for count in card.neighbours}
                feed.other_leads = {
                    count: other and shifted(other, card.shift) for count, other in others.items()
                }
            feeds.append(feed)
        _refuse_lone_times(feeds)
        if not self.new.by_role.get("historical"):
            return feeds
        return [*self._projections(feeds, member)]

    def _projections(self, feeds: list[CoarseFeed], member: int | None) -> Iterator[ProjectionFeed]:
        """Each feed with the historical run of its member and lead, or else of the first."""
        past = {}
        if self.historical:
            members = self.historical.members
            past_feeds = self.historical.feeds(member if member in members else members[0])
            past = dict(zip(self.historical.leads, past_feeds, strict=True))
        for lead, feed in zip(self.leads, feeds, strict=True):
            historical = past.get(lead) or next(iter(past.values()), None)
            assert historical is None or isinstance(historical, ProjectionFeed)
            if historical:
                historical.refuse_other_years()
            yield ProjectionFeed.of(feed, self.training_domain, historical)


def _refuse_lone_times(feeds: list[CoarseFeed]) -> None:
    first = feeds[0]
    if first.neighbours and not any(
        _has_neighbour(feed, count) for feed in feeds for count in first.neighbours
    ):
        raise IsoplethError(
            f"The model also reads the steps {[*first.neighbours]} from each time, "
            f"and no time of {first.store.path} has any of them. Give it consecutive times."
        )


def _has_neighbour(feed: CoarseFeed, count: int) -> bool:
    """Whether any time has its neighbour `count` steps later."""
    store = feed.other_leads.get(count, feed.store)
    later = feed.calendar.shift(feed.times, feed.step or DAY, count)
    return store is not None and bool(np.isin(later, store.times).any())
