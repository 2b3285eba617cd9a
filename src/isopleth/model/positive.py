"""Batches of positive definite systems, by Cholesky's method.

PyTorch's batched LU, which `solve`, `inv` and `slogdet` use, fails or hangs on a CPU with several threads and over 150
rows (its issue 142815). So pyproject.toml bans those.
"""

from typing import Any

import torch
from torch import Tensor


def solve_positive(matrix: Tensor, right: Tensor) -> Tensor:
    """For `right` (..., row, column). It checks nothing, and so never waits for a GPU."""
    factor = torch.linalg.cholesky_ex(matrix.mT, upper=True).L  # the order that LAPACK is quickest in
    half = torch.linalg.solve_triangular(factor.mT, right, upper=False)
    return torch.linalg.solve_triangular(factor, half, upper=True)


class _Inverse(torch.autograd.Function):
    """The gradient follows from the inverse, which is quicker than differentiating through the factor."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> tuple[Tensor, Tensor]:
        factor = torch.linalg.cholesky_ex(matrix).L
        root = torch.linalg.solve_triangular(factor, torch.eye(factor.shape[-1]).to(factor), upper=False)
        inverse = root.mT @ root
        ctx.save_for_backward(inverse)
        return inverse, 2 * factor.diagonal(0, -2, -1).log().sum(-1)

    @staticmethod
    def backward(ctx: Any, of_inverse: Tensor, of_logarithm: Tensor) -> Tensor:
        (inverse,) = ctx.saved_tensors
        return of_logarithm[..., None, None] * inverse - inverse @ of_inverse @ inverse


def invert_positive(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse, and the logarithm of the determinant."""
    return _Inverse.apply(matrix)
