"""An ensemble's loss: the CRPS at each cell, and of what only coherent members get right."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from isopleth.data.variables import Channel
from isopleth.model.losses import Term

MEMBERS = 6  # drawn for each sample
_FOR_TEXTURE = 3  # of those
_FAIRNESS = 0.95  # a little under one, so that a stray member is not free
_LAGS = [(0, 1), (1, 0), (3, 3), (9, 9)]
_TEXTURE, _ROOTS = 0.3, 2.0  # the weights of all other views together, and of rain's square root

View = Callable[[Tensor], Tensor]  # of fields (..., y, x); a missing value makes missing all that reads it


def almost_fair_crps(members: Tensor, truth: Tensor) -> Tensor:
    """Members lie along the second axis. Each is paired with the next alone, which is unbiased and needs no sort."""
    apart = (members - members.roll(1, 1)).abs().mean(1) * (1 - (1 - _FAIRNESS) / members.shape[1])
    return (members - truth[:, None]).abs().mean(1) - apart / 2


def _differences(down: int, right: int, fields: Tensor) -> Tensor:
    return fields[..., down:, right:] - fields[..., : fields.shape[-2] - down, : fields.shape[-1] - right]


def _maxima(factor: int, fields: Tensor) -> Tensor:
    return fields.unflatten(-1, (-1, factor)).unflatten(-3, (-1, factor)).amax((-3, -1))


def differences(shape: Sequence[int], most: int = 99) -> dict[str, View]:
    """Between cells at several distances, in fields of that shape."""
    lags = sorted({(down * (shape[0] > 1), right) for down, right in _LAGS} - {(0, 0)})
    fitting = [(down, right) for down, right in lags if down < shape[0] and right < min(shape[1], most + 1)]
    return {f"differences_{down}_{right}": partial(_differences, down, right) for down, right in fitting}


def views(shape: tuple[int, int], factor: int, channels: Sequence[Channel]) -> dict[str, View]:
    found = differences(shape)
    if factor > 1 and any(channel.rain for channel in channels):
        found["maxima"] = partial(_maxima, factor)
    return found


def crps_terms(seen_through: Mapping[str, View], channels: Sequence[Channel]) -> dict[str, Term]:
    def term(name: str) -> Term:
        def score(outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
            return almost_fair_crps(seen_through[name](outputs["members"][:, :_FOR_TEXTURE]), target)

        return Term(_TEXTURE / len(seen_through), name, score)

    def roots(outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
        """Light rain counts for little in mm, and a few storms for most."""
        scores = [
            almost_fair_crps((members.clamp(min=0) + 0.02).sqrt(), (truth.clamp(min=0) + 0.02).sqrt())
            if channel.rain
            else torch.zeros_like(truth)
            for channel, members, truth in zip(
                channels, outputs["members"].unbind(2), target.unbind(1), strict=True
            )
        ]
        return torch.stack(scores, 1)

    terms = {"crps": Term(1.0, "mean", lambda outputs, target: almost_fair_crps(outputs["members"], target))}
    if any(channel.rain for channel in channels):
        terms["roots"] = Term(_ROOTS, "mean", roots)
    return terms | {name: term(name) for name in seen_through}
