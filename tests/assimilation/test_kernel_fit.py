import pytest
import torch

from isopleth.assimilation.baselines.kernel_fit import KernelFit, fit_kernels


@pytest.mark.parametrize("clusters", [1, 3])
def test_the_length_and_the_noise_are_found_in_one_cluster_or_several(clusters):
    torch.manual_seed(0)
    position = 300 * torch.rand(clusters, 12, 3)
    covariance = torch.exp(-0.5 * (torch.cdist(position, position) / 150) ** 2) + 0.2**2 * torch.eye(12)
    draws = torch.linalg.cholesky(covariance) @ torch.randn(300, 2, clusters, 12, 1)
    values = draws[..., 0].contiguous().permute(2, 0, 1, 3)  # not contiguous if there are several clusters
    first = KernelFit.first(1, 60, torch.full_like(values[:, 0], 0.5))
    fit = fit_kernels(values, position, torch.zeros(clusters, 12), first, set(first._fields))
    assert float(fit.log_length.exp()) == pytest.approx(150, rel=0.1)
    assert float(fit.log_noise.exp().median()) == pytest.approx(0.2, rel=0.15)
