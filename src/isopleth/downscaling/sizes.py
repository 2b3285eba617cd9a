"""Measuring how large the things are that a downscaler's network reads and writes."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from isopleth.data.draws import member_keys
from isopleth.downscaling.crps import View, differences
from isopleth.downscaling.lattice import fill_gaps
from isopleth.downscaling.methods.correction import Correction, NoiseEnsemble
from isopleth.downscaling.methods.tiles import Tiles
from isopleth.downscaling.model import Downscaler
from isopleth.downscaling.networks.cells import contrast_of, to_cells
from isopleth.downscaling.networks.members import Generator
from isopleth.model.scaling import Scaling


def linear(standard: Tensor, scaling: Scaling) -> Tensor:
    """With rain in mm over its scale, and not as a logarithm. Where it is cut off at zero it keeps its gradient."""
    if not scaling.has_rain:
        return standard
    amounts = (standard * scaling.scale + scaling.centre).mul(scaling.rain).clamp(max=20).expm1()
    return torch.where(scaling.rain, (amounts - amounts.detach().clamp(max=0)) / scaling.scale, standard)


def set_terrain(model: Downscaler, terrain: np.ndarray) -> None:
    if len(terrain):
        model.terrain.copy_(torch.from_numpy(model.lattice.unpad(fill_gaps(model.lattice.pad(terrain)))))
        relief = torch.from_numpy(model.relief(model.lattice, terrain)).double()
        spread = relief.std((1, 2), keepdim=True, correction=0)
        model.relief_centre.copy_(relief.mean((1, 2), keepdim=True))
        model.relief_scale.copy_(torch.where(spread > 1e-4, spread, 1.0))


class _Moments:
    """Each cell's count, mean and mean square, over the values that are known."""

    def __init__(self) -> None:
        self.sums = [torch.zeros((), dtype=torch.float64)] * 3

    def add(self, fields: Tensor) -> None:
        parts = fields.isfinite().sum(0), fields.nansum(0), fields.square().nansum(0)
        self.sums = [total + part for total, part in zip(self.sums, parts, strict=True)]

    @property
    def mean(self) -> Tensor:
        return self.sums[1] / self.sums[0].clamp(min=1)

    @property
    def square(self) -> Tensor:
        return self.sums[2] / self.sums[0].clamp(min=1)

    def overall(self, values: Tensor) -> Tensor:
        return (values * self.sums[0]).sum((1, 2), keepdim=True) / self.sums[0].sum(
            (1, 2), keepdim=True
        ).clamp(min=1)

    def size(self, centred: bool = False) -> Tensor:
        """Each channel's root mean square; 1 where there is nothing."""
        square = self.overall(self.square - centred * self.mean**2)
        return torch.where(square > 1e-12, square.sqrt(), 1.0)


def set_sizes(model: Downscaler, samples: Iterable[tuple[Mapping[str, Tensor], np.ndarray]]) -> None:
    """From whole-domain samples with their guess, and for each whether it is one step after the one before."""
    errors, smooth, details, pairs, lagged, earlier, contrasts = (_Moments() for _ in range(7))
    guess = model.guess
    method = model.method
    factor = model.lattice.factor
    assert isinstance(method, Correction)
    generator = method.generator if isinstance(method, NoiseEnsemble) else None
    last = None
    views = differences(model.lattice.inside.shape)
    apart = {name: _Moments() for name in views}
    for sample, follows in samples:
        coarse, target = sample["coarse"].double(), sample["target"].double()
        interpolated = guess.interpolate(coarse, model.margin)
        smooth.add(linear(target, guess.target) - linear(interpolated, guess.target))
        tiles = Tiles(coarse, sample["time"], terrain=torch.zeros(()), origins=torch.zeros(()))
        start = method.latent(sample["guess"].double(), tiles)
        error = method.latent(target, tiles) - start
        detail = method.detail(start)
        if generator:  # a dry block has no error to speak of, if it is conserved
            dry = generator.unit(tiles.block_values(guess)) <= 0
            error, detail = error.masked_fill(dry, torch.nan), detail.masked_fill(dry, torch.nan)
            products = (error[:, :, None] * error[:, None]).flatten(1, 2)
            pairs.add(products if generator.local else products.flatten(2).nanmean(2)[..., None, None])
            before = torch.cat([error[:1] if last is None else last, error[:-1]])
            before, last = (
                before.masked_fill(~torch.from_numpy(follows)[:, None, None, None], torch.nan),
                error[-1:],
            )
            lagged.add(before * error)
            earlier.add(before + 0 * error)
            for name, view in views.items():
                apart[name].add(view(error).flatten(2).square().nanmean(2)[..., None, None])
            read = generator.read(coarse, guess.source(coarse))
            contrasts.add(contrast_of(read.flatten(0, -4))[None])
        errors.add(error)
        details.add(detail)

    model.error.copy_(smooth.size(centred=True))
    if method.local:
        variance = (details.square - details.mean**2).clamp(min=0) + (0.01 * details.size()) ** 2
        method.detail_centre.copy_(to_cells(details.mean[None], factor))
        method.detail_scale.copy_(to_cells(variance[None], factor).mean(-1, keepdim=True).sqrt())
        squares = errors.square
        if generator:  # a spread must not vanish where a few errors did
            squares = (errors.sums[2] + errors.size() ** 2) / (errors.sums[0] + 1)
        method.error_scale.copy_(to_cells(squares[None], factor).sqrt())
    else:
        method.detail_centre.zero_()
        method.detail_scale.copy_(details.size())
        method.error_scale.copy_(errors.size())
    if generator:
        generator.contrast.copy_(contrasts.square.sqrt())
        persistence = lagged.overall(lagged.mean - earlier.mean**2) / earlier.size(centred=True) ** 2
        generator.persistence.copy_(persistence.clamp(0, 0.99)[..., 0])
        _set_texture(
            generator, views, [one.overall(one.mean) / errors.size() ** 2 for one in apart.values()], model
        )
        mixing = _mixing(pairs)
        generator.mixing.copy_(to_cells(mixing, factor) if generator.local else mixing)


def _set_texture(
    generator: Generator, views: Mapping[str, View], found: list[Tensor], model: Downscaler
) -> None:
    """Share the variance among the noise's scales so that its differences between cells are as large as those found."""
    keys, shape = torch.from_numpy(member_keys(0, range(64), np.zeros((1, 1)))), model.lattice.inside.shape
    shape = (min(shape[0], 32), min(shape[1], 128))
    fields = generator.noise(keys, torch.ones(1, 1), keys.new_zeros(1, 2), shape)
    made = np.array([[float(view(field).square().mean()) for field in fields] for view in views.values()])
    for k in range(len(generator.amount)) if views else ():
        wanted = np.array([float(one[k]) for one in found]).clip(1e-3)
        shares = nnls(np.vstack([made / wanted[:, None], np.full(len(fields), 3)]), [*np.ones(len(made)), 3])[
            0
        ]
        generator.texture[:, k, 0, 0] = torch.from_numpy(np.log(shares + 0.02 * wanted.min()))


def _mixing(pairs: _Moments) -> Tensor:
    """(1, channel², y, x). A cell's covariances are drawn towards the domain's as if by 20 more samples."""
    count = round(len(pairs.mean) ** 0.5)
    covariance = (pairs.sums[1] + 20 * pairs.overall(pairs.mean)) / (pairs.sums[0] + 20)
    covariance = covariance.permute(1, 2, 0).unflatten(2, (count, count)) + 1e-20 * torch.eye(count)
    size = covariance.diagonal(dim1=2, dim2=3).sqrt()
    values, vectors = torch.linalg.eigh(covariance / size[..., None] / size[..., None, :])
    root = vectors * values.clamp(min=0).sqrt()[..., None, :] @ vectors.mT
    return (root / root.norm(dim=3, keepdim=True)).flatten(2).permute(2, 0, 1)[None]
