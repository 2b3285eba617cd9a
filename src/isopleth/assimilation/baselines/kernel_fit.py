"""Gaussian kernels and their mixing between channels, by maximum likelihood on clusters of nearby points."""

from typing import NamedTuple

import torch
from torch import Tensor

from isopleth.model.positive import invert_positive

ROUNDS = 3  # of expectation and maximisation, since values are missing
ITERATIONS = 40
ALIKE = 0.02  # how strongly the points' noises are drawn together
FEWEST = 10  # values, below which a point's channel is left out


class KernelFit(NamedTuple):
    log_length: Tensor  # (kernel,), km
    vertical: Tensor  # (kernel,), 1/km
    mixing: Tensor  # (kernel, channel, rank)
    log_noise: Tensor  # (cluster, channel, point), of the standard deviation

    @classmethod
    def first(cls, kernels: int, length_km: float, noise: Tensor) -> "KernelFit":
        """Lengths on both sides of `length_km`, which share a variance of one."""
        lengths = length_km * (torch.logspace(-0.7, 0.3, kernels) if kernels > 1 else torch.ones(1))
        mixing = torch.eye(noise.shape[1]).repeat(kernels, 1, 1) / kernels**0.5
        return cls(*(x.double() for x in (lengths.log(), torch.full((kernels,), 0.3), mixing, noise.log())))


def _covariance(fit: KernelFit, position: Tensor, height: Tensor) -> Tensor:
    across, up = (torch.cdist(x, x).square()[:, None] for x in (position, height[..., None]))
    kernels = torch.exp(
        -0.5
        * (across * torch.exp(-2 * fit.log_length)[:, None, None] + up * fit.vertical[:, None, None] ** 2)
    )
    between = torch.einsum("gcd,ngxy->ncxdy", fit.mixing @ fit.mixing.mT, kernels).flatten(3).flatten(1, 2)
    return between + torch.diag_embed(torch.exp(2 * fit.log_noise).flatten(1) + 1e-5)


def fit_kernels(
    values: Tensor, position: Tensor, height: Tensor, fit: KernelFit, free: set[str]
) -> KernelFit:
    """The parts of `fit` that are `free`, for values (cluster, time, channel, point) of mean zero, NaN where missing.

    Positions are (cluster, point, 3) and heights (cluster, point), in km.
    """
    values = values.double().flatten(2)
    position = position.double()
    height = height.double()
    usable = values.isfinite().sum(1) >= FEWEST
    if not usable.any():
        return fit
    seen = values.isfinite() & usable[:, None]
    eye = torch.eye(values.shape[-1])
    values = torch.where(seen, values, 0)
    pairs = usable[:, :, None] & usable[:, None]
    # L-BFGS flattens its parameters as views, so they must be contiguous.
    fit = KernelFit(*(x.clone(memory_format=torch.contiguous_format) for x in fit))
    for name in free:
        getattr(fit, name).requires_grad_()
    first = fit.log_length.detach().clone()
    counted = usable.reshape(fit.log_noise.shape)

    def model() -> Tensor:
        return torch.where(pairs, _covariance(fit, position, height), eye)

    def expected() -> Tensor:
        """The second moments that the values would have without gaps."""
        moments = []
        for covariance, cluster, known in zip(model(), values, seen, strict=True):
            masks, pattern, counts = known.unique(dim=0, return_inverse=True, return_counts=True)
            both = masks[:, :, None] & masks[:, None]
            inverse = invert_positive(torch.where(both, covariance, eye))[0] * both
            weights = torch.cat(
                [
                    (inverse[k] @ x[..., None])[..., 0]
                    for k, x in zip(pattern.split(256), cluster.split(256), strict=True)
                ]
            )
            change = (weights.T @ weights - (inverse * counts[:, None, None]).sum(0)) / len(cluster)
            moments.append(covariance + covariance @ change @ covariance)
        return torch.stack(moments)

    for _ in range(ROUNDS if (seen != usable[:, None]).any() else 1):
        with torch.no_grad():
            moments = expected()
        optimiser = torch.optim.LBFGS(
            [x for x in fit if x.requires_grad],
            max_iter=ITERATIONS,
            tolerance_change=1e-6,
            line_search_fn="strong_wolfe",
        )

        def misfit(moments: Tensor = moments, optimiser: torch.optim.LBFGS = optimiser) -> Tensor:
            optimiser.zero_grad()
            inverse, log_determinant = invert_positive(model())
            mean = (fit.log_noise * counted).sum((0, 2), True) / counted.sum((0, 2), True).clamp(min=1)
            loss = log_determinant.sum() + (inverse * moments).sum()
            loss = (loss + 4 * ALIKE * ((fit.log_noise - mean) * counted).square().sum()) / usable.sum()
            # Keeps an idle kernel's length finite.
            loss = loss + 1e-4 * (fit.log_length - first).square().sum()
            loss.backward()
            return loss

        with torch.enable_grad():
            optimiser.step(misfit)
    return KernelFit(*(x.detach() for x in fit))
