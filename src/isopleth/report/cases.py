"""Single times to look at: one with a typical error, and the worst."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isopleth.data.calendar import HOUR
from isopleth.data.domain import Domain
from isopleth.data.store import Store
from isopleth.data.variables import Channel, fold_angles
from isopleth.verify.aligned import AlignedPredictions
from isopleth.verify.pooled import sampled_cells
from isopleth.verify.score_sums import ScoreSums
from isopleth.verify.scorer import in_degrees

MEMBERS_SHOWN = 2


@dataclass(frozen=True)
class Case:
    """One field at one time, at the `sampled_cells` of the prediction's domain."""

    title: str
    channel: Channel
    input: np.ndarray | None
    members: np.ndarray  # a few, or none
    predicted: np.ndarray
    true: np.ndarray
    spread: np.ndarray | None


@dataclass(frozen=True)
class CaseReader:
    """A model's predictions beside their truth, and the input that is shown with them."""

    aligned: AlignedPredictions
    input: Store | None = None

    def holds(self, time: int) -> bool:
        return time in self.aligned.valid_times[self.aligned.scored]

    def case(self, title: str, time: int, lead: float, channel: Channel) -> Case:
        aligned = self.aligned
        cells = sampled_cells(aligned.domain)
        k = aligned.channels.index(channel)
        start = np.array([time - round(lead * HOUR)])
        prediction = aligned.model.read(start).at(slice(1), aligned.leads.index(lead))
        shown_members = MEMBERS_SHOWN if prediction.members else 0
        spread = None
        if prediction.spread is not None and not prediction.members:
            spread = prediction.spread[0, 0, 0, k][cells].copy()
        # Not `read`, which would load a small store whole.
        [(_, true)] = aligned.truth.blocks(np.array([time]), aligned.truth_channels)
        return Case(
            title=title,
            channel=channel,
            input=_nearest(self.input, start, channel, aligned.domain) if self.input else None,
            members=prediction.values[0, 0, :shown_members, k][cells].copy(),
            predicted=prediction.mean()[0, k][cells].copy(),
            true=in_degrees(true[..., *aligned.cells], aligned.channels)[0, k][cells],
            spread=spread,
        )


def _nearest(store: Store, time: np.ndarray, channel: Channel, domain: Domain) -> np.ndarray | None:
    """A store's field at other places, without smoothing, so that coarse cells stay visible."""
    parts = channel.components()
    if time[0] not in store.times or not set(parts) <= set(store.channels):
        return None
    _, values = next(store.blocks(time, parts))
    [[field]] = fold_angles(values, parts)[0]
    cells = sampled_cells(domain)
    located = store.grid.locate(domain.latitude[cells], domain.longitude[cells])
    rows, columns = (
        np.nan_to_num(index).round().astype(int).clip(0, size - 1)
        for index, size in zip(located, store.grid.shape, strict=True)
    )
    return np.where(np.isnan(located[0]), np.nan, field[rows, columns])


def _typical_and_worst(sums: ScoreSums, k: int) -> dict[str, int]:
    """The rows of the times with the median error in a channel, and with the greatest.

    Times with less than half of the usual truth are passed over, and so is the drier half for a typical rain.
    """
    model = sums.sums["model"]
    weight = model["weight"][:, k]
    rows = np.flatnonzero(weight >= np.median(weight[weight > 0]) / 2)
    rows = rows[np.argsort(model["squared_error"][rows, k] / weight[rows], kind="stable")]
    usual = rows
    if sums.channels[k].rain:
        rain = model["true_rain"][rows, k] / weight[rows]
        usual = rows[rain >= np.median(rain)]
    return {"typical": usual[len(usual) // 2], "worst": rows[-1]}


def read_cases(readers: Sequence[CaseReader], sums: ScoreSums, fields: Sequence[str]) -> list[Case]:
    cases = []
    for field in fields:
        k = [channel.name for channel in sums.channels].index(field)
        channel = sums.channels[k]
        for kind, row in _typical_and_worst(sums, k).items():
            time = int(sums.times[row])
            reader = next(reader for reader in readers if reader.holds(time))
            title = f"{field}, {kind}: {sums.label(time, channel)}"
            cases.append(reader.case(title, time, sums.lead_hours, channel))
    return cases
