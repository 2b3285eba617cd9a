"""The card of an analysis, trained or classical."""

from pydantic import BaseModel

from isopleth.data.calendar import duration
from isopleth.data.variables import Channel, channels_from_json, variables_of
from isopleth.model.card import Card, Json


class Folds(BaseModel):
    """The groups of stations that are left out in turn."""

    count: int
    of_station: list[int]  # for each known station; -1 for one that is in none


class FineTerrain(BaseModel):
    """Static fields on a finer grid than the background's, by which places are described."""

    grid: Json
    fields: list[str]


class AnalysisCard(Card):
    """`inputs` has the role `background`."""

    task: str = "assimilate"
    step: int = 0

    static: dict[str, list[float]]  # each static field's mean and standard deviation
    climate_std: list[list[float]] | None = None  # (month, channel), about a place's usual state
    # (channel, y, x): each region's variance over the whole grid's
    climate_pattern: list[list[list[float]]] | None = None
    daily: bool = True  # whether it reads the time of day
    seasons: bool  # and the time of year
    history: list[int] = []  # seconds back to each earlier background
    tendency: bool  # whether it reads the background's change over the last step

    observations: dict[str, Json]  # the settings of each type's operator
    window: tuple[int, int] = (0, 0)  # seconds before and after the analysis in which a report counts
    departures: bool  # whether the network sees observations less the background
    control: bool  # true if it is given no observations
    target: bool  # false if it learnt from stations alone

    start: Json | None  # the settings of the classical analysis that it starts from
    kriging: Json | None = None  # those of a Gaussian kriging that was itself trained
    folds: Folds | None = None  # of an analysis by regression kriging, and of no other
    fine_terrain: FineTerrain | None = None

    def main_input(self) -> tuple[str, tuple[Channel, ...], Json]:
        return "--background", self.channels, self.grid

    def further_needs(self) -> list[str]:
        sentences = []
        if self.history and self.folds:
            sentences.append(
                f"Given the backgrounds of up to {duration(self.history[-1])} before, it also reads their reports."
            )
        elif self.history:
            lags = ", ".join(map(duration, self.history))
            sentences.append(f"It also reads the backgrounds and reports of {lags} before.")
        if "stations" in self.observations:
            sentences += self._stations(self.observations["stations"])
        if "satellite" in self.observations:
            satellite = self.observations["satellite"]
            bands = ", ".join(satellite["bands"])
            minutes = ", ".join(map(str, satellite["frames"]))
            sentences.append(f"--observations: a satellite's bands {bands}, at {minutes} minutes")
        for source in self.observations.get("products", {}).get("sources", []):
            variables = variables_of(channels_from_json(source["channels"]))
            sentences.append(f"--observations: the gridded {', '.join(variables)}")
        return sentences

    def _stations(self, stations: Json) -> list[str]:
        reported = ", ".join(self.channels[k].name for k in stations["observed"])
        before, after = (f"{seconds / 60:g}" for seconds in self.window)
        sentences = [
            f"--observations: reports of {reported}, from {before} minutes before the analysis to {after} after"
        ]
        for network in stations.get("networks", []):
            sentence = f"It knows the {len(network['stations']['station']):,} stations of '{network['name']}'"
            errors = [
                f"{name} {error:.3g} {network['units'][name]}" for name, error in network["errors"].items()
            ]
            if errors:
                sentence += f", with the errors {', '.join(errors)}"
            sentences.append(f"{sentence}.")
        return sentences
