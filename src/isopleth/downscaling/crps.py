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
_VIEWS_WEIGHT = 0.3  # of all other views together
_ROOTS_WEIGHT = 2.0  # of rain's square root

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
    rows, columns = shape
    lags = {(down if rows > 1 else 0, right) for down, right in _LAGS} - {(0, 0)}
    fitting = [
        (down, right) for down, right in sorted(lags) if down < rows and right < min(columns, most + 1)
    ]
    return {f"differences_{down}_{right}": partial(_differences, down, right) for down, right in fitting}


def views(shape: tuple[int, int], factor: int, channels: Sequence[Channel]) -> dict[str, View]:
    """By name, what the loss scores beside the cells' own values."""
    named = differences(shape)
    if factor > 1 and any(channel.rain for channel in channels):
        named["maxima"] = partial(_maxima, factor)
    return named


def _cell_score(outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
    return almost_fair_crps(outputs["members"], target)


def _view_score(view: View, outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
    return almost_fair_crps(view(outputs["members"][:, :_FOR_TEXTURE]), target)


def _root(rain: Tensor) -> Tensor:
    return (rain.clamp(min=0) + 0.02).sqrt()


def _root_score(is_rain: Sequence[bool], outputs: Mapping[str, Tensor], target: Tensor) -> Tensor:
    """The CRPS of rain's square root. In mm, light rain counts for little, and a few storms for most."""
    scores = []
    for rain, members, truth in zip(is_rain, outputs["members"].unbind(2), target.unbind(1), strict=True):
        scores.append(almost_fair_crps(_root(members), _root(truth)) if rain else torch.zeros_like(truth))
    return torch.stack(scores, 1)


def crps_terms(named_views: Mapping[str, View], channels: Sequence[Channel]) -> dict[str, Term]:
    terms = {"crps": Term(1.0, "mean", _cell_score)}
    is_rain = [channel.rain for channel in channels]
    if any(is_rain):
        terms["roots"] = Term(_ROOTS_WEIGHT, "mean", partial(_root_score, is_rain))
    for name, view in named_views.items():
        terms[name] = Term(_VIEWS_WEIGHT / len(named_views), name, partial(_view_score, view))
    return terms
