"""The card of a downscaler, trained or classical."""

from isopleth.data.alignment import Alignment
from isopleth.data.calendar import DAY, HOUR, duration
from isopleth.data.variables import Channel
from isopleth.model.card import Card, Channels, Json


class DownscalingCard(Card):
    """`inputs` has the roles `input` and `terrain`. `step` is the output's."""

    task: str = "downscale"

    input_channels: Channels
    input_grid: Json
    input_origin: str  # real, simulated, coarsened or forecast
    alignment: Alignment | None = None  # how the input is read, if its times are not the target's
    neighbours: list[int] = []  # the further steps of the input that are read
    shift: int = 0  # steps by which the input's times are moved
    whole_field: bool = False  # whether patterns of the whole input are read
    gaps: Json | None = None  # where the input was missing in training
    mean_month: float | None = None  # the middle of the training period, in the calendar's count of months
    years: list[int] = []  # of training and validation, if they are known

    # The lattice of blocks, each of `factor` × `factor` fine cells.
    factor: int
    offset: tuple[int, int]
    reach: tuple[int, int, int, int] = (0, 0, 0, 0)

    # The cycles that training covered. `weeks` lists those of a record that has only some seasons.
    daily: bool
    seasonal: bool
    weeks: list[int] = []

    conserve: bool  # whether each block's mean is the input's
    ensemble: bool = False
    learning: str = "correction"  # or `flow`; or `custom`, where `network` names a user's method
    sampler_steps: int = 0  # of flow matching
    start: str = "interpolation"  # the classical answer that the network corrects
    patterns: int = 0  # the leading EOFs of the input that it reads
    folds: int = 0  # of a model of quantiles, which has a network for each; 0 for any other

    input_grid_is_cut: bool = True  # to the cells that the lattice reads
    prunes_features: bool = True  # of the local regression, to those that can matter
    centres_every_block: bool = (
        False  # in the detail that the network sees; else only targets that are inputs
    )
    masks_unseen_cells: bool = True  # those that never had a target
    knows_climate: bool = True  # whether the file has the input's monthly climate and extremes
    knows_quantiles: bool = False  # and its quantiles too

    @property
    def at_stations(self) -> bool:
        return "station" in self.grid

    @property
    def input_step(self) -> int | None:
        return self.alignment.input_step if self.alignment else self.step

    def main_input(self) -> tuple[str, tuple[Channel, ...], Json]:
        return "--input", self.input_channels, self.input_grid

    def further_needs(self) -> list[str]:
        sentences = []
        if self.alignment:
            sentences.append(
                f"It reads that input in and next to each interval of {duration(self.alignment.step)} that it "
                f"predicts. One starts at {self.alignment.phase % DAY / HOUR:g} UTC."
            )
        if self.neighbours:
            steps = ", ".join(f"{count:+}" for count in self.neighbours)
            sentences.append(f"It also reads that input {steps} steps away.")
        return sentences

    def further_outputs(self) -> list[str]:
        return ["As many members as --members asks for."] if self.ensemble else []
