"""Optimal interpolation on any device, whole or in the patches of `patches.py`.

Between channel c at x and channel c' at x', the background's error covariance is

    B = sum over kernels g of  p_g(x, c) . p_g(x', c')  exp(-|z_g(x) - z_g(x')|^2 / 2)

where p are error patterns, and z is the position in units of a length, perhaps joined to other coordinates. Every
term is positive semi-definite, whatever p and z are. Points lie along the last axis of every tensor.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isopleth.assimilation.networks.patches import Patches

IN_CACHE, ON_DEVICE = 2**18, 2**26  # values of a kernel that are held at once


class Kernels(NamedTuple):
    """Terms of B at some points."""

    z: Tensor  # (batch, kernel, coordinate, point)
    p: Tensor  # (batch, kernel, channel, rank, point)


def increments(
    plan: Patches | None,
    cells: Sequence[Kernels],
    sites: Sequence[Kernels],
    departure: Tensor,
    inverse_error: Tensor,
) -> Tensor:
    """B H' (H B H' + R)^-1 d as (batch, channel, cell). `inverse_error` is R^-1/2, (batch, observed, site) like d."""
    departure = of_patches(departure, plan)
    inverse_error = of_patches(inverse_error, plan, 0)
    sites = [Kernels(of_patches(z, plan), of_patches(p, plan)) for z, p in sites]
    sites = [Kernels(z, p * inverse_error[:, None, :, None]) for z, p in sites]
    pieces = []
    for part in _parts(
        len(inverse_error), (inverse_error.shape[1] * inverse_error.shape[2]) ** 2, inverse_error
    ):
        system = _plus_identity(_among([Kernels(z[part], p[part]) for z, p in sites]))
        pieces.append(_PositiveSolve.apply(system, (inverse_error * departure)[part].flatten(1)))
    weights = torch.cat(pieces).view_as(inverse_error)[:, None, :, None]
    return _total(
        [
            (there.p * kernel_sums(plan, (here.p * weights).sum(2), here.z, there.z)[:, :, None]).sum((1, 3))
            for here, there in zip(sites, cells, strict=True)
        ]
    )


def _among(sites: Sequence[Kernels]) -> Tensor:
    """B between the sites, (batch, observed × site, observed × site)."""
    total = None
    for z, p in sites:
        shape = (len(p), p.shape[2], p.shape[4], p.shape[2], p.shape[4])
        for kernel, rows in zip(
            gaussian_among(z).unbind(1), p.transpose(2, 3).flatten(3).unbind(1), strict=True
        ):
            pair = (rows.mT @ rows).view(shape), kernel[:, None, :, None]
            total = pair[0] * pair[1] if total is None else total.addcmul_(*pair)
    assert total is not None
    return total.flatten(3).flatten(1, 2)


def variances(
    plan: Patches | None, cells: Sequence[Kernels], sites: Sequence[Kernels], inverse_error: Tensor
) -> Tensor:
    """What is left of B's diagonal (batch, observed, cell), once each channel has met its own reports."""
    prior = _total([p.square().sum((1, 3)) for _, p in cells])
    inverse_error = of_patches(inverse_error, plan, 0)
    sites = [Kernels(of_patches(z, plan), of_patches(p, plan)) for z, p in sites]
    covariance = _total([((p.mT @ p) * gaussian_among(z)[:, :, None]).sum(1) for z, p in sites])
    factor = torch.linalg.cholesky_ex(_system(covariance, inverse_error))[0]
    whitening = torch.linalg.solve_triangular(factor, torch.diag_embed(inverse_error), upper=False)
    owners = _owners(plan, len(inverse_error), inverse_error.device)
    if plan is not None:
        cells = [
            Kernels(*(_gathered(x.expand(len(plan.cells), *x.shape[1:]), plan.cells) for x in owner))
            for owner in cells
        ]
    size = inverse_error.shape[1] * inverse_error.shape[2] * cells[0].z.shape[-1]
    explained = []
    for part in _parts(len(owners), size, inverse_error):
        owner = owners[part]
        terms = []
        for here, (z, p) in zip(sites, cells, strict=True):
            kernel = gaussian(here.z[owner], z[part])[:, :, None]
            terms.append(((here.p[owner].mT @ (p if len(p) == 1 else p[part])) * kernel).sum(1))
        explained.append((whitening[owner] @ _total(terms)).square().sum(2))
    return torch.maximum(prior - _blended(torch.cat(explained), plan, prior.shape[-1]), 1e-4 * prior)


def kernel_sums(plan: Patches | None, sources: Tensor, site_z: Tensor, cell_z: Tensor) -> Tensor:
    """Each patch's `sources` (..., kernel, source, site), spread to the cells: (batch, kernel, source, cell)."""
    count = cell_z.shape[-1]
    if plan is not None:
        owners = _owners(plan, len(sources), sources.device)
        cell_z = _gathered(cell_z, plan.cells)
        sources = sources.index_select(0, owners)
        site_z = site_z.index_select(0, owners)
    return _blended(_KernelSums.apply(sources, *_factors(site_z, cell_z)), plan, count)


def of_patches(x: Tensor, plan: Patches | None, padding: float | None = None) -> Tensor:
    """(batch, ..., site) as (batch × patch, ..., the patch's sites)."""
    if plan is None:
        return x
    gathered = _gathered(x, plan.sites.clamp(min=0))
    if padding is None:
        return gathered
    return gathered.masked_fill((plan.sites < 0).view(len(gathered), *[1] * (x.ndim - 2), -1), padding)


def _gathered(x: Tensor, index: Tensor) -> Tensor:
    rows = x.flatten(1, -2)
    gathered = rows.gather(2, index.flatten(1)[:, None].expand(-1, rows.shape[1], -1))
    return gathered.unflatten(2, index.shape[1:]).transpose(1, 2).reshape(-1, *x.shape[1:-1], index.shape[2])


def _owners(plan: Patches | None, patches: int, device: torch.device) -> Tensor:
    if plan is None:
        return torch.arange(patches, device=device)
    return (plan.owner + torch.arange(0, patches, plan.sites.shape[1], device=device)[:, None]).flatten()


def _blended(x: Tensor, plan: Patches | None, count: int) -> Tensor:
    if plan is None:
        return x
    batch, runs, length = plan.cells.shape
    rows = (x.view(batch, runs, -1, length) * plan.weight[:, :, None]).transpose(1, 2).flatten(2)
    index = plan.cells.flatten(1)[:, None].expand_as(rows)
    return (
        rows.new_zeros(*rows.shape[:2], count).scatter_add(2, index, rows).view(batch, *x.shape[1:-1], count)
    )


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _parts(count: int, size: int, like: Tensor) -> list[slice]:
    most = IN_CACHE if like.device.type == "cpu" and not torch.compiler.is_compiling() else ON_DEVICE
    length = max(1, most // max(size, 1))
    return [slice(start, start + length) for start in range(0, count, length)]


def _factors(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """left' right = -|a - b|^2 / 2, in powers of two."""
    origin = b.detach().mean(-1, keepdim=True)  # short vectors keep the cancellation below accurate
    a = a - origin
    b = b - origin
    left = torch.cat([a, -0.5 * (a * a).sum(-2, keepdim=True), torch.ones_like(a[..., :1, :])], -2)
    right = torch.cat([b, torch.ones_like(b[..., :1, :]), -0.5 * (b * b).sum(-2, keepdim=True)], -2)
    return left / math.log(2), right


def _kernel(left: Tensor, right: Tensor) -> Tensor:
    """The floor keeps out denormal numbers, which are many times slower on CPUs."""
    return (left.mT @ right).clamp_(-30, 0).exp2_()


def gaussian(a: Tensor, b: Tensor) -> Tensor:
    """exp(-|a - b|^2 / 2) as (..., m, n), between points (..., d, m) and (..., d, n), by one product."""
    result: Tensor = _Exponential.apply(*_factors(a, b))
    return result


def gaussian_among(points: Tensor) -> Tensor:
    """The same among one set of points, in 64 bits, so that rounding cannot make it indefinite."""
    exact = points.double()
    return gaussian(exact, exact).to(points.dtype)


class _Exponential(torch.autograd.Function):
    """2^(left' right), with few passes over the large result and products in their fastest layout."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        result = _kernel(left, right)
        ctx.save_for_backward(left, right, result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        left, right, result = ctx.saved_tensors
        gradient = gradient * result
        return math.log(2) * (right @ gradient.mT), math.log(2) * (left @ gradient)


class _KernelSums(torch.autograd.Function):
    """sources 2^(left' right). The kernel is made piece by piece, and made again for the gradient."""

    @staticmethod
    def forward(ctx: Any, sources: Tensor, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(sources, left, right)
        parts = _parts(len(left), left.shape[1] * left.shape[-1] * right.shape[-1], left)
        return torch.cat([sources[part] @ _kernel(left[part], right[part]) for part in parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sources, left, right = ctx.saved_tensors
        gradients = []
        for part in _parts(len(left), left.shape[1] * left.shape[-1] * right.shape[-1], left):
            kernel = _kernel(left[part], right[part])
            inner = (math.log(2) * sources[part].mT @ gradient[part]).mul_(kernel)
            gradients.append((gradient[part] @ kernel.mT, right[part] @ inner.mT, left[part] @ inner))
        return (
            torch.cat([x[0] for x in gradients]),
            torch.cat([x[1] for x in gradients]),
            torch.cat([x[2] for x in gradients]),
        )


class _PositiveSolve(torch.autograd.Function):
    """x = A^-1 b by Cholesky. The gradient reuses the factor instead of differentiating through it."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, vector: Tensor) -> Tensor:
        factor, failed = torch.linalg.cholesky_ex(matrix.mT)
        solution = _substitute(factor, vector).masked_fill(failed[..., None] > 0, torch.nan)
        ctx.save_for_backward(factor, solution)
        return solution

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        factor, solution = ctx.saved_tensors
        adjoint = _substitute(factor, gradient)
        return -adjoint[..., :, None] * solution[..., None, :], adjoint


def _substitute(factor: Tensor, vector: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor, vector[..., None], upper=False)
    solution: Tensor = torch.linalg.solve_triangular(factor.mT, half, upper=True)
    return solution[..., 0]


def _system(covariance: Tensor, inverse_error: Tensor) -> Tensor:
    return _plus_identity(covariance * (inverse_error[..., :, None] * inverse_error[..., None, :]))


def _plus_identity(system: Tensor) -> Tensor:
    diagonal = system.diagonal(dim1=-2, dim2=-1)
    # The relative term keeps the system positive in single precision when reports are nearly exact.
    diagonal.add_(1 + 1e-4 * diagonal.detach())
    return system


def station_weights(covariance: Tensor, departure: Tensor, inverse_error: Tensor) -> Tensor:
    """(B + R)^-1 d, where `inverse_error` is R^-1/2: zero for a missing report, which then has no effect."""
    solution: Tensor = _PositiveSolve.apply(_system(covariance, inverse_error), inverse_error * departure)
    return inverse_error * solution
