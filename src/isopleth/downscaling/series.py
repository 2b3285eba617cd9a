"""A downscaler's new input as feeds: one for each of its members and leads, and perhaps as a climate projection."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from isopleth.data.calendar import DAY
from isopleth.data.series import shifted
from isopleth.downscaling.base import DownscalingModel
from isopleth.downscaling.coarse import CoarseFeed
from isopleth.downscaling.new_data import feed_for
from isopleth.downscaling.projection import ProjectionFeed
from isopleth.errors import IsoplethError
from isopleth.ingest.given import NewData


class InputSeries:
    """`members` and `leads` are the input's own, or [None]. A lead counts seconds."""

    def __init__(self, model: DownscalingModel, new: NewData, role: str = "input") -> None:
        self.model, self.new, self.role, self.training_domain = model, new, role, model.training_domain
        self.contents = contents = new.contents(role, model.card.needs("input"))
        self.members: list[int | None] = [*contents.members] or [None]
        self.leads: list[int | None] = [*contents.leads] if contents.overlapping else [None]
        if contents.overlapping and model.card.alignment:
            raise IsoplethError(
                "The input holds forecasts that overlap, and the model reads several of a forecast's times for each "
                "of its own. Give one forecast at a time."
            )
        if new.given.get("historical") and self.training_domain.climate is None:
            raise IsoplethError(
                f"{model.path} does not hold the climate that it was trained on. Train it again."
            )

    @cached_property
    def historical(self) -> "InputSeries | None":
        """Its seasons need not be the model's, since only those of the input are used."""
        if self.role != "input" or not self.new.given.get("historical"):
            return None
        return InputSeries(self.model, replace(self.new, other_times=True), "historical")

    def feeds(self, member: int | None) -> list[CoarseFeed]:
        """One for each lead. They last until the next call, whose stores take the place of theirs."""
        card = self.model.card
        stores = {
            lead: self.new.main_input(self.role, card.needs("input"), member, lead) for lead in self.leads
        }
        past: dict[int | None, CoarseFeed] = {}
        if other := self.historical:
            found = other.feeds(member if member in other.members else other.members[0])
            past = dict(zip(other.leads, found, strict=True))
        feeds = []
        for lead, store in stores.items():
            feed = feed_for(self.training_domain, store, self.new)
            if lead is not None:  # its neighbours are other leads of the same forecast
                others = {count: stores.get(lead + count * (card.step or 0)) for count in card.neighbours}
                feed.other_leads = {count: one and shifted(one, card.shift) for count, one in others.items()}
            if self.new.given.get("historical"):
                before = past.get(lead) or next(iter(past.values()), None)
                feed = ProjectionFeed.of(
                    feed, self.training_domain, before if isinstance(before, ProjectionFeed) else None
                )
            feeds.append(feed)
        self._refuse_lone_times(feeds)
        return feeds

    def _refuse_lone_times(self, feeds: list[CoarseFeed]) -> None:
        feed = feeds[0]
        for other in feeds:
            for count in other.neighbours:
                store = other.other_leads.get(count, other.store)
                if (
                    store
                    and np.isin(
                        other.calendar.shift(other.times, other.step or DAY, count), store.times
                    ).any()
                ):
                    return
        if feed.neighbours:
            raise IsoplethError(
                f"The model also reads the steps {[*feed.neighbours]} from each time, "
                f"and no time of {feed.store.path} has any of them. Give it consecutive times."
            )
