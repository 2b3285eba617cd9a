"""Last touches to a trained downscaler: how far it holds on new data, or an ensemble's spread and roughness."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.polynomial.polynomial import polyfit, polyval
from torch import Tensor

from isopleth.downscaling.crps import almost_fair_crps, differences
from isopleth.downscaling.networks.members import Generator
from isopleth.model.batch import Batch

Predict = Callable[[Batch], Tensor]  # the model's fields or members, in the units of the loss

_TILTS = torch.linspace(-3, 3, 5)  # of the finest scales' log fractions of the variance
_VALIDATION_WEIGHT = 1.5  # against training, whose errors are not those of new data but whose storms are more
# Each is a factor on all the noise, and more noise of the largest scale.
_INFLATIONS = torch.tensor(
    [(1, 0), (1.15, 0), (1, 0.3), (0.9, 0), (1, 0.45), (1, 0.6), (0.8, 0), (1, 0.8), (1, 1.1)]
)
_TEMPERATURES = torch.linspace(0.85, 1.3, 4)
_WET = 0.15  # of the standard deviation: about 1 mm of daily rain
_MOST_LIFT = 0.1
_LEVEL = 1.01  # a CRPS within this factor of another is as good
_WORTH = 1.002  # what each further step from no change must gain


def _trying(
    batches: Iterable[Batch], buffer: Tensor, values: Sequence[Tensor]
) -> Iterator[tuple[int, Batch]]:
    """Every batch with each of the values in the buffer, and that value's number."""
    for batch in batches:
        for number, value in enumerate(values):
            buffer.copy_(value)
            yield number, batch


def set_shrinkage(shrinkage: Tensor, predict: Predict, batches: Iterable[Batch]) -> None:
    """Each channel keeps the fraction of its correction with the least squared error, less its standard error.

    One step is exported for all channels, and by then the network may have learnt some of them by heart.
    """
    products = []
    squares = []
    for batch in batches:
        shrinkage.fill_(0)
        guess = predict(batch).double()
        shrinkage.fill_(1)
        correction = predict(batch) - guess
        weights = batch.weights["mean"]
        products.append((weights * correction * (batch.targets["mean"] - guess)).sum((2, 3)))
        squares.append((weights * correction**2).sum((2, 3)))
    product = torch.cat(products)
    square = torch.cat(squares)
    total = square.sum(0).clamp(min=1e-30)
    slope = product.sum(0) / total
    standard_error = (product - slope * square).norm(dim=0) / total
    shrinkage.copy_((slope - standard_error).clamp(0, 1).round(decimals=1)[:, None, None])


def set_lift(
    generator: Generator, rain: Tensor, unit: Tensor, predict: Predict, batches: Iterable[Batch]
) -> None:
    """Make members as often wet as the truth. A squared normal has too much drizzle, and too little light rain."""
    unconserved = rain & ~generator.relative
    if not unconserved.any():
        return
    threshold = (_WET * generator.amount / unit).cpu()
    too_wet = torch.zeros(2, len(rain), dtype=torch.float64)  # with no lift, and with the most
    for number, batch in _trying(batches, generator.lift, [0 * unconserved, _MOST_LIFT * unconserved]):
        excess = (predict(batch) > threshold).double().mean(1) - (batch.targets["mean"] > threshold).double()
        too_wet[number] += (excess * batch.weights["mean"]).sum((0, 2, 3))
    fraction = -too_wet[0] / (too_wet[1] - too_wet[0]).clamp(min=1e-9)
    fraction = fraction.clamp(-1, 1).round(decimals=2)
    generator.lift.copy_(_MOST_LIFT * fraction[:, None, None].to(generator.lift) * unconserved)


def set_roughness(
    generator: Generator, predict: Predict, training: Iterable[Batch], validation: Iterable[Batch]
) -> None:
    """Move variance between fine and coarse noise, until neighbouring cells differ as variably as the truth's do.

    The CRPS weighs absolute differences, and so leaves heavy rain too grainy.
    """
    texture = generator.texture.clone()
    scales = 1 if generator.conserving else 3  # conservation removes the larger ones
    fine = (torch.arange(len(texture)) < scales).to(texture)[:, None, None, None]
    tried = [texture + tilt * fine for tilt in _TILTS]
    in_training = _roughness(predict, _trying(training, generator.texture, tried))
    in_validation = _roughness(predict, _trying(validation, generator.texture, tried))
    variances = in_training + _VALIDATION_WEIGHT * in_validation + 1e-30
    log_ratios = (variances[:-1] / variances[-1]).log()
    tilts = torch.linspace(_TILTS[0], _TILTS[-1], 61)
    misfits = F.interpolate(log_ratios.T[None], len(tilts), mode="linear", align_corners=True)[0].abs()
    best = tilts[(misfits + 0.02 * tilts.abs()).argmin(1)]  # no change, unless it helps
    generator.texture.copy_(texture + best.to(texture)[:, None, None] * fine)


def _roughness(predict: Predict, trials: Iterable[tuple[int, Batch]]) -> Tensor:
    """The variance over time of neighbours' differences, by channel: for each tilt, and then of the truth."""
    sums: dict[tuple[int, str], Tensor] = {}

    def add(row: int, fields: Tensor) -> None:
        for name, view in differences(fields.shape[-2:], most=1).items():
            apart = view(fields).flatten(0, 1)
            moments = torch.stack([apart.isfinite().sum(0), apart.nansum(0), apart.square().nansum(0)])
            sums[row, name] = sums.get((row, name), 0) + moments

    for number, batch in trials:
        truth = batch.targets["mean"].where(batch.weights["mean"] > 0, torch.nan)[:, None].double()
        add(number, predict(batch) + 0 * truth)
        if number == 0:
            add(-1, truth)
    variances = torch.zeros(len(_TILTS) + 1, truth.shape[2], dtype=torch.float64)
    for (row, _), (count, total, squares) in sums.items():
        about_mean = (squares - total**2 / count.clamp(min=1)).clamp(min=0)
        variances[row] += about_mean.sum((1, 2)) / count.sum((1, 2)).clamp(min=1)
    return variances


def _spread_scores(predict: Predict, batches: Iterable[Batch], buffer: Tensor, values: Tensor) -> Tensor:
    """The CRPS, the members' variance and their mean's squared error, each (value in the buffer, channel)."""
    sums = [torch.tensor(1e-30, dtype=torch.float64)] * len(values)
    for number, batch in _trying(batches, buffer, [*values]):
        members = predict(batch)
        truth = batch.targets["mean"]
        variance = members.var(1) * (1 + 1 / members.shape[1])
        scores = torch.stack([almost_fair_crps(members, truth), variance, (members.mean(1) - truth) ** 2])
        sums[number] = sums[number] + (scores * batch.weights["mean"]).sum((1, 3, 4)).double()
    return torch.stack(sums, 1)


def set_inflation(generator: Generator, predict: Predict, batches: Iterable[Batch]) -> None:
    """The spread with the least CRPS. That is flat near its least, so a spread unlike the error counts too."""
    tried = _INFLATIONS[..., None, None, None]
    crps, variance, squared_error = _spread_scores(predict, batches, generator.inflation, tried)
    costs = crps * (1 + 0.025 * (variance / squared_error).log() ** 2)
    best = (costs * _WORTH ** (torch.arange(len(costs))[:, None] / 2)).argmin(0)
    generator.inflation.copy_(_INFLATIONS[best].T[..., None, None])


def set_temperature(temperature: Tensor, predict: Predict, batches: Iterable[Batch]) -> None:
    """Of the temperatures that are level with the best in CRPS, that whose spread is nearest to the error.

    A flow learns the errors of the times that it was trained on, which are smaller than those of new ones.
    """
    crps, variance, squared_error = _spread_scores(predict, batches, temperature, _TEMPERATURES)
    between = torch.linspace(_TEMPERATURES[0], _TEMPERATURES[-1], 46)

    def parabola(tried: Tensor) -> np.ndarray:
        return polyval(between.numpy(), polyfit(_TEMPERATURES.numpy(), tried.numpy(), 2))

    costs = parabola(crps)
    misfit = abs(parabola((variance / squared_error).log())) + 1e-6 * abs(between.numpy() - 1)
    misfit[costs > _LEVEL * costs.min(1, keepdims=True)] = np.inf
    temperature.copy_(between[misfit.argmin(1), None, None])
