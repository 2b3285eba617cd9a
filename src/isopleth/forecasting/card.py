"""The card of a forecast model."""

from isopleth.data.variables import Channel
from isopleth.model.card import Card, Json


class ForecastCard(Card):
    """`inputs` has the role `initial`."""

    task: str = "forecast"
    step: int

    static: list[str]  # the names of its static fields
    cell_features: int  # learnt for each cell
    daily: bool = True  # whether it reads the time of day
    seasons: bool  # and the time of year
    gaps: list[str] | None  # the channels that had missing values in training; None if any may have

    def main_input(self) -> tuple[str, tuple[Channel, ...], Json]:
        return "--initial", self.channels, self.grid
