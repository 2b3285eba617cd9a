"""Measuring how large the things are that a downscaler's network reads and writes."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from isopleth.data.draws import member_keys
from isopleth.downscaling.crps import differences
from isopleth.downscaling.lattice import Lattice, fill_gaps
from isopleth.downscaling.methods.conditioned import Conditioned
from isopleth.downscaling.methods.correction import AroundStart, NoiseEnsemble
from isopleth.downscaling.methods.tiles import Tiles
from isopleth.downscaling.model import Downscaler
from isopleth.downscaling.networks.cells import contrast_of, to_cells
from isopleth.downscaling.networks.members import Generator
from isopleth.model.scaling import Scaling


def linear(standard: Tensor, scaling: Scaling) -> Tensor:
    """With rain in mm over its scale, and not as a logarithm. Where it is cut off at zero it keeps its gradient."""
    if not scaling.has_rain:
        return standard
    return torch.where(scaling.rain, scaling.restore_for_training(standard) / scaling.scale, standard)


def set_terrain(model: Downscaler, terrain: np.ndarray) -> None:
    if len(terrain):
        model.terrain.copy_(torch.from_numpy(model.lattice.unpad(fill_gaps(model.lattice.pad(terrain)))))
        relief = torch.from_numpy(model.relief(model.lattice, terrain)).double()
        spread = relief.std((1, 2), keepdim=True, correction=0)
        model.relief_centre.copy_(relief.mean((1, 2), keepdim=True))
        model.relief_scale.copy_(torch.where(spread > 1e-4, spread, 1.0))


class _CellSums:
    """Each cell's count, sum and sum of squares, over the values that are known. Fields are (channel, y, x)."""

    def __init__(self) -> None:
        self.count = self.total = self.squares = torch.zeros((), dtype=torch.float64)

    def add(self, fields: Tensor) -> None:
        self.count = self.count + fields.isfinite().sum(0)
        self.total = self.total + fields.nansum(0)
        self.squares = self.squares + fields.square().nansum(0)

    @property
    def mean(self) -> Tensor:
        return self.total / self.count.clamp(min=1)

    @property
    def mean_square(self) -> Tensor:
        return self.squares / self.count.clamp(min=1)

    def overall(self, values: Tensor) -> Tensor:
        """(channel, 1, 1): the mean of a field, in which a cell weighs as many values as it has."""
        count = self.count.sum((1, 2), keepdim=True).clamp(min=1)
        return (values * self.count).sum((1, 2), keepdim=True) / count

    def size(self, centred: bool = False) -> Tensor:
        """Each channel's root mean square, perhaps about each cell's mean; 1 where there is nothing."""
        square = self.overall(self.mean_square - self.mean**2 if centred else self.mean_square)
        return torch.where(square > 1e-12, square.sqrt(), 1.0)


class _ErrorStructure:
    """How the first guess's errors are correlated: in space, in time and between channels."""

    def __init__(self, generator: Generator, lattice: Lattice) -> None:
        self.generator = generator
        self.lattice = lattice
        self.views = differences(lattice.inside.shape)
        self.squared_differences = {name: _CellSums() for name in self.views}
        self.channel_products = _CellSums()
        self.lagged_products = _CellSums()
        self.earlier = _CellSums()  # the errors that have a next step
        self.last: Tensor | None = None

    def add(self, errors: Tensor, follows: np.ndarray) -> None:
        """`follows` says of each sample whether it is one step after the one before."""
        products = (errors[:, :, None] * errors[:, None]).flatten(1, 2)
        self.channel_products.add(products if self.generator.local else _domain_mean(products))
        before = torch.cat([errors[:1] if self.last is None else self.last, errors[:-1]])
        before = before.masked_fill(~torch.from_numpy(follows)[:, None, None, None], torch.nan)
        self.last = errors[-1:]
        self.lagged_products.add(before * errors)
        self.earlier.add(before + 0 * errors)
        for name, view in self.views.items():
            self.squared_differences[name].add(_domain_mean(view(errors).square()))

    def set_generator(self, size: Tensor) -> None:
        """`size` is each channel's root mean square error."""
        generator = self.generator
        covariance = self.lagged_products.overall(self.lagged_products.mean - self.earlier.mean**2)
        persistence = covariance / self.earlier.size(centred=True) ** 2
        generator.persistence.copy_(persistence.clamp(0, 0.99)[..., 0])
        if self.views:
            self._set_texture(
                [sums.overall(sums.mean) / size**2 for sums in self.squared_differences.values()]
            )
        mixing = self._mixing()
        generator.mixing.copy_(to_cells(mixing, self.lattice.factor) if generator.local else mixing)

    def _set_texture(self, measured: list[Tensor]) -> None:
        """Divide the variance among the noise's scales, so that its cells differ as much as the errors' do."""
        generator = self.generator
        keys = torch.from_numpy(member_keys(0, range(64), np.zeros((1, 1))))
        rows, columns = self.lattice.inside.shape
        fields = generator.noise(
            keys, torch.ones(1, 1), keys.new_zeros(1, 2), (min(rows, 32), min(columns, 128))
        )
        by_scale = np.array(
            [[float(view(field).square().mean()) for field in fields] for view in self.views.values()]
        )
        for channel in range(len(generator.amount)):
            wanted = np.array([float(of_view[channel]) for of_view in measured]).clip(1e-3)
            # The last adds them to one.
            equations = np.vstack([by_scale / wanted[:, None], np.full(len(fields), 3)])
            fractions, _ = nnls(equations, [*np.ones(len(by_scale)), 3])
            generator.texture[:, channel, 0, 0] = torch.from_numpy(np.log(fractions + 0.02 * wanted.min()))

    def _mixing(self) -> Tensor:
        """(1, channel², y, x). A cell's covariances are drawn towards the domain's as if by 20 more samples."""
        products = self.channel_products
        channels = len(self.generator.amount)
        covariance = (products.total + 20 * products.overall(products.mean)) / (products.count + 20)
        covariance = covariance.permute(1, 2, 0).unflatten(2, (channels, channels)) + 1e-20 * torch.eye(
            channels
        )
        size = covariance.diagonal(dim1=2, dim2=3).sqrt()
        values, vectors = torch.linalg.eigh(covariance / size[..., None] / size[..., None, :])
        root = vectors * values.clamp(min=0).sqrt()[..., None, :] @ vectors.mT
        return (root / root.norm(dim=3, keepdim=True)).flatten(2).permute(2, 0, 1)[None]


def _domain_mean(fields: Tensor) -> Tensor:
    return fields.flatten(2).nanmean(2)[..., None, None]


def set_sizes(model: Downscaler, samples: Iterable[tuple[Mapping[str, Tensor], np.ndarray]]) -> None:
    """From whole-domain samples with their guess, and for each whether it is one step after the one before."""
    guess = model.guess
    method = model.method
    assert isinstance(method, AroundStart)
    structure = None
    if isinstance(method, NoiseEnsemble):
        structure = _ErrorStructure(method.generator, model.lattice)
    interpolation_errors = _CellSums()
    errors = _CellSums()
    starts = _CellSums()
    details = _CellSums()
    contrasts = _CellSums()
    for sample, follows in samples:
        coarse = sample["coarse"].double()
        target = sample["target"].double()
        interpolated = guess.interpolate(coarse, model.margin)
        interpolation_errors.add(linear(target, guess.target) - linear(interpolated, guess.target))
        tiles = Tiles(coarse, sample["time"], terrain=torch.zeros(()), origins=torch.zeros(()))
        start = method.latent(sample["guess"].double(), tiles)
        error = method.latent(target, tiles) - start
        detail = method.detail(start)
        if structure:  # a dry block has no error to speak of, if it is conserved
            dry = structure.generator.unit(tiles.block_values(guess)) <= 0
            error = error.masked_fill(dry, torch.nan)
            detail = detail.masked_fill(dry, torch.nan)
            structure.add(error, follows)
            inputs = structure.generator.read(coarse, guess.source(coarse))
            contrasts.add(contrast_of(inputs.flatten(0, -4))[None])
        errors.add(error)
        starts.add(start + 0 * error)
        details.add(detail)

    model.error.copy_(interpolation_errors.size(centred=True))
    _set_scales(method, errors, details, model.lattice.factor)
    if isinstance(method, Conditioned):
        method.usual_start.copy_(starts.overall(starts.mean))
    if structure:
        structure.generator.contrast.copy_(contrasts.mean_square.sqrt())
        structure.set_generator(errors.size())


def _set_scales(method: AroundStart, errors: _CellSums, details: _CellSums, factor: int) -> None:
    if not method.local:
        method.detail_centre.zero_()
        method.detail_scale.copy_(details.size())
        method.error_scale.copy_(errors.size())
        return
    variance = (details.mean_square - details.mean**2).clamp(min=0) + (0.01 * details.size()) ** 2
    method.detail_centre.copy_(to_cells(details.mean[None], factor))
    method.detail_scale.copy_(to_cells(variance[None], factor).mean(-1, keepdim=True).sqrt())
    squares = errors.mean_square
    if method.draws:  # a spread must not vanish where a few errors did
        squares = (errors.squares + errors.size() ** 2) / (errors.count + 1)
    method.error_scale.copy_(to_cells(squares[None], factor).sqrt())
