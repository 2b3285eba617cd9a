"""A small network, shared by all places, that weighs a place's nearest reports anew and says how far to trust them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

ALL = slice(None)  # of the members


class Surroundings(NamedTuple):
    """What the network reads of some places. Values are in units of the classical analysis's spread there."""

    place: Tensor  # (place, feature)
    neighbours: Tensor  # (place, neighbour, feature)
    values: Tensor  # (place, neighbour, 2): each one's residual and lasting part, less the place's
    attention: Tensor  # (place, neighbour): how much each may count, zero for no report
    unit: Tensor  # (place,): the largest correction, in background errors
    gate: Tensor  # (place,): 1 where there are reports like those of training, and 0 where there are none


class _Layer(nn.Module):
    """A linear layer for each member, from (member or 1, ..., inputs) to (member, ..., outputs)."""

    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * (2 * torch.rand(members * inputs, outputs) - 1) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members * outputs))
        self.members = members

    def of(self, members: slice) -> tuple[Tensor, Tensor]:
        """Their weights (member, input, output) and biases (member, 1, output)."""
        weight = self.weight.unflatten(0, (self.members, -1))
        return weight[members], self.bias.view(self.members, 1, -1)[members]

    def forward(self, x: Tensor, members: slice) -> Tensor:
        weight, bias = self.of(members)
        rows = x.flatten(1, -2).expand(len(weight), -1, -1)
        return torch.baddbmm(bias, rows, weight).unflatten(1, x.shape[1:-1])


class NeighbourNetwork(nn.Module):
    """Several members side by side, one for each fold of the stations. Untrained, it changes nothing.

    It only weighs reports, and adds no offset of its own, by which it would learn the stations by heart.
    """

    def __init__(self, members: int, place_features: int, neighbour_features: int, width: int) -> None:
        super().__init__()
        self.place = _Layer(members, place_features, width)
        self.neighbour = _Layer(members, neighbour_features, width)
        self.pair = _Layer(members, width, width)
        self.weighing = _Layer(members, width, 2, gain=0)
        self.summary = _Layer(members, 2 * width, width)
        self.head = _Layer(members, width, 1, gain=0)

    def forward(self, read: Surroundings, members: slice = ALL) -> tuple[Tensor, Tensor]:
        """Each member's correction, from -1 to 1, and the log of its factor for the spread: (member, place)."""
        place = self.place(read.place[None], members)
        pairs = silu(self.neighbour(read.neighbours[None], members).add_(place[:, :, None]), inplace=True)
        pairs = silu(self.pair(pairs, members), inplace=True)
        # `weighing` is linear, so the neighbours are summed before it: once for each value, and once for the summary.
        attention = read.attention[:, None]
        values = read.values.mT * attention
        pooled = torch.cat([values, attention], 1) @ pairs
        weight, bias = self.weighing.of(members)
        correction = (pooled[:, :, :-1] * weight.mT[:, None]).sum(-1) + bias * values.sum(-1)
        summary = silu(self.summary(torch.cat([pooled[:, :, -1], silu(place)], -1), members))
        log_factor = self.head(summary, members)[..., 0]
        return correction.sum(-1).tanh(), log_factor.clamp(-4, 4)
