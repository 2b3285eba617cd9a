"""A model's card: all that applying it needs, apart from its tensors. It is stored as JSON in the model file."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from isopleth.data.variables import Channel, channels_from_json, channels_to_json
from isopleth.ingest.command_inputs import InputNeeds


def _as_channels(entries: Any) -> tuple[Channel, ...]:
    if all(isinstance(entry, Channel) for entry in entries):
        return tuple(entries)
    return channels_from_json(entries)


Channels = Annotated[tuple[Channel, ...], PlainValidator(_as_channels), PlainSerializer(channels_to_json)]
Json = dict[str, Any]
# Under this a model file has a blend's baselines: in its header, and among its arrays.
CLASSICAL = "classical"
CARRIED = "carried"  # likewise, the fits that a model needs beside its network


class Timing(BaseModel):
    """When training and validation read the main input."""

    step: int | None  # seconds between its times
    stamped: bool  # whether its intervals were known
    months: list[int]  # 1 to 12
    hours: list[int]  # UTC


class Choice(BaseModel):
    """What a model gives for one channel: its network, a classical method, or a blend of the two."""

    baseline: str | None = None
    network_weight: float = 1.0
    metric: str
    scores: dict[
        str, float
    ] = {}  # out of sample: of the `network`, of each baseline, and of the chosen `model`

    def __str__(self) -> str:
        if self.baseline is None:
            return "the network"
        if not self.network_weight:
            return self.baseline
        return f"{self.network_weight:.0%} the network and {1 - self.network_weight:.0%} {self.baseline}"


class Card(BaseModel):
    """What the cards of all tasks hold. Each task has a subclass, in its `card.py`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str
    channels: Channels  # of the output
    grid: Json  # the output's domain, as `domain_from_json` reads it
    tied_to_grid: bool = True  # false if the model can move to another domain
    network: Json | None = None  # that section of the config; None for a classical method
    method: str | None = None  # the name of a classical method
    step: int | None = None  # seconds between times
    inputs: dict[str, list[str]] = {}  # the variables that it reads, by role
    timing: Timing | None = None
    reading: Json = {}  # by role, the settings with which training's files were read
    paired_by_label: bool = False  # training paired the times that its stores show, and not their intervals
    choice: dict[str, Choice] = {}  # by channel, if the network was weighed against classical methods
    provenance: Json = {}  # the seed, the step and the hashes of its training
    format: int | None = None  # of the file that it was read from

    def changed(self, **fields: Any) -> Self:
        """A checked copy, with other values in some fields."""
        return type(self)(**dict(self) | fields)

    def to_json(self) -> Json:
        return self.model_dump(mode="json")

    @property
    def custom_network(self) -> str | None:
        """The `module:Class` of a user's network."""
        if self.network and self.network["name"] == "custom":
            return self.network["path"]
        return None

    @property
    def input_step(self) -> int | None:
        """Seconds between the times of the main input."""
        return self.step

    def needs(self, role: str) -> InputNeeds:
        """What must be read from the files of a role, such as `background`."""
        return InputNeeds(self.inputs[role], self.input_step, self.paired_by_label)

    def main_input(self) -> tuple[str, tuple[Channel, ...], Json]:
        """The option that names the main input, its channels, and its grid."""
        raise NotImplementedError

    def further_needs(self) -> list[str]:
        """Sentences on what the model reads beside its main input."""
        return []

    def further_outputs(self) -> list[str]:
        """Sentences on what the model gives beside its fields."""
        return []
