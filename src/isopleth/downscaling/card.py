"""The card of a downscaler, trained or classical."""

from isopleth.data.variables import Channel
from isopleth.model.card import Card, Channels, Json


class DownscalingCard(Card):
    """`inputs` has the roles `input` and `terrain`."""

    task: str = "downscale"

    input_channels: Channels
    input_grid: Json
    input_origin: str  # real, simulated, coarsened or forecast
    neighbours: list[int] = []  # the further steps of the input that are read
    shift: int = 0  # steps by which the input's times are moved
    whole_field: bool = False  # whether patterns of the whole input are read
    gaps: Json | None = None  # where the input was missing in training
    mean_month: float | None = None  # the middle of the training period, in the calendar's count of months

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
    start: str = "interpolation"  # the classical answer that the network corrects
    patterns: int = 0  # the leading EOFs of the input that it reads

    input_grid_is_cut: bool = True  # to the cells that the lattice reads
    prunes_features: bool = True  # of the local regression, to those that can matter
    centres_every_block: bool = (
        False  # in the detail that the network sees; else only targets that are inputs
    )
    masks_unseen_cells: bool = True  # those that never had a target
    knows_climate: bool = True  # whether the file has the input's monthly climate and extremes

    @property
    def at_stations(self) -> bool:
        return "station" in self.grid

    def main_input(self) -> tuple[str, tuple[Channel, ...], Json]:
        return "--input", self.input_channels, self.input_grid

    def further_needs(self) -> list[str]:
        if not self.neighbours:
            return []
        steps = ", ".join(f"{count:+}" for count in self.neighbours)
        return [f"It also reads that input {steps} steps away."]

    def further_outputs(self) -> list[str]:
        return ["As many members as --members asks for."] if self.ensemble else []
