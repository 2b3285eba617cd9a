"""Last touches to a trained model: how far its corrections hold on new data, or an ensemble's spread and roughness."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from isopleth.downscaling.crps import almost_fair_crps, differences
from isopleth.downscaling.networks.members import Generator
from isopleth.model.batch import Batch

_TILTS = torch.linspace(-3, 3, 5)  # of the finest scales' log shares
_VALIDATION_WEIGHT = 1.5  # against training, whose errors are not those of new data but whose storms are more
_RAIN_ROUGHNESS = 0.9  # of the truth's; unconserved rain comes out a tenth rougher on new data than on these
_INFLATIONS = torch.tensor(  # a factor on all the noise, and more noise of the largest scale
    [(1, 0), (1.15, 0), (1, 0.3), (0.9, 0), (1, 0.45), (1, 0.6), (0.8, 0), (1, 0.8), (1, 1.1)]
)
_WET, _MOST_LIFT = 0.15, 0.1  # the first is of the standard deviation: about 1 mm of daily rain
_WORTH = 1.002  # what each further step from no change must gain


def _each(batches: Iterable[Batch], values: Tensor, tried: Sequence[Tensor]) -> Iterator[tuple[int, Batch]]:
    """Every batch, with each of `tried` in `values`."""
    for batch in batches:
        for k, one in enumerate(tried):
            values.copy_(one)
            yield k, batch


def set_trust(trust: Tensor, fields_of: Callable[[Batch], Tensor], batches: Iterable[Batch]) -> None:
    """Each channel keeps the share of its correction with the least squared error, less that share's standard error.

    One step is exported for all channels, and by then the network may have learnt some of them by heart.
    """
    gains, sizes, guess = [], [], torch.zeros(())
    for k, batch in _each(batches, trust, [torch.zeros(()), torch.ones(())]):
        if k == 0:
            guess = fields_of(batch).double()
            continue
        correction, weights = fields_of(batch) - guess, batch.weights["mean"]
        gains.append((weights * correction * (batch.targets["mean"] - guess)).sum((2, 3)))
        sizes.append((weights * correction**2).sum((2, 3)))
    gain, size = torch.cat(gains), torch.cat(sizes)
    total = size.sum(0).clamp(min=1e-30)
    share = gain.sum(0) / total
    share -= (gain - share * size).norm(dim=0) / total
    trust.copy_(share.clamp(0, 1).round(decimals=1)[:, None, None])


def set_lift(
    generator: Generator,
    rain: Tensor,
    unit: Tensor,
    members_of: Callable[[Batch], Tensor],
    batches: Iterable[Batch],
) -> None:
    """Make members as often wet as the truth. A squared normal has too much drizzle, and too little light rain."""
    free = rain & ~generator.relative
    if not free.any():
        return
    wet, excess = (_WET * generator.amount / unit).cpu(), torch.zeros(2, len(rain), dtype=torch.float64)
    for k, batch in _each(batches, generator.lift, [0 * free, _MOST_LIFT * free]):
        apart = (members_of(batch) > wet).double().mean(1) - (batch.targets["mean"] > wet).double()
        excess[k] += (apart * batch.weights["mean"]).sum((0, 2, 3))
    share = (-excess[0] / (excess[1] - excess[0]).clamp(min=1e-9)).clamp(-1, 1).round(decimals=2)
    generator.lift.copy_(_MOST_LIFT * share[:, None, None].to(generator.lift) * free)


def set_roughness(
    generator: Generator,
    rain: Tensor,
    members_of: Callable[[Batch], Tensor],
    training: Iterable[Batch],
    validation: Iterable[Batch],
) -> None:
    """Move variance between fine and coarse noise, until neighbouring cells differ as variably as the truth's do.

    The CRPS weighs absolute differences, and so leaves heavy rain too grainy.
    """
    texture = generator.texture.clone()
    scales = 1 if generator.conserving else 3  # conservation removes the larger ones
    fine = (torch.arange(len(texture)) < scales).to(texture)[:, None, None, None]
    tried = [texture + tilt * fine for tilt in _TILTS]
    seen, new = (_roughness(members_of, _each(x, generator.texture, tried)) for x in (training, validation))
    variances = seen + _VALIDATION_WEIGHT * new + 1e-30
    variances[-1, (rain & ~generator.relative).flatten().cpu()] *= _RAIN_ROUGHNESS
    excess = F.interpolate(
        (variances[:-1] / variances[-1]).log().T[None], 61, mode="linear", align_corners=True
    )
    tilts = torch.linspace(_TILTS[0], _TILTS[-1], 61)
    best = tilts[(excess[0].abs() + 0.02 * tilts.abs()).argmin(1)]  # no change, unless it helps
    generator.texture.copy_(texture + best.to(texture)[:, None, None] * fine)


def _roughness(members_of: Callable[[Batch], Tensor], tries: Iterable[tuple[int, Batch]]) -> Tensor:
    """The variance over time of neighbours' differences, by channel: for each tilt, and then of the truth."""
    sums = dict[tuple[int, str], Tensor]()
    for k, batch in tries:
        truth = batch.targets["mean"].where(batch.weights["mean"] > 0, torch.nan)[:, None].double()
        for place, fields in [(k, members_of(batch) + 0 * truth), *[(-1, truth)] * (k == 0)]:
            for name, view in differences(truth.shape[-2:], most=1).items():
                apart = view(fields).flatten(0, 1)
                found = torch.stack([apart.isfinite().sum(0), apart.nansum(0), apart.square().nansum(0)])
                sums[place, name] = sums.get((place, name), 0) + found
    variances = torch.zeros(len(_TILTS) + 1, truth.shape[2], dtype=torch.float64)
    for (place, _), (count, total, squares) in sums.items():
        about_mean = (squares - total**2 / count.clamp(min=1)).clamp(min=0)
        variances[place] += about_mean.sum((1, 2)) / count.sum((1, 2)).clamp(min=1)
    return variances


def set_inflation(
    generator: Generator, members_of: Callable[[Batch], Tensor], batches: Iterable[Batch]
) -> None:
    """The spread with the least CRPS. That is flat near its least, so a spread unlike the error counts too."""
    sums = torch.zeros(3, len(_INFLATIONS), generator.inflation.shape[1], dtype=torch.float64)
    for k, batch in _each(batches, generator.inflation, [*_INFLATIONS[..., None, None, None]]):
        members, truth = members_of(batch), batch.targets["mean"]
        variance = members.var(1) * (1 + 1 / members.shape[1])
        found = torch.stack([almost_fair_crps(members, truth), variance, (members.mean(1) - truth) ** 2])
        sums[:, k] += (found * batch.weights["mean"]).sum((1, 3, 4))
    crps, variance, error = sums + 1e-30
    scores = crps * (1 + 0.025 * (variance / error).log() ** 2)
    best = (scores * _WORTH ** (torch.arange(len(scores))[:, None] / 2)).argmin(0)
    generator.inflation.copy_(_INFLATIONS[best].T[..., None, None])
