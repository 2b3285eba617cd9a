import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from isopleth.assimilation.networks.local_solve import Kernels, increments, variances
from isopleth.assimilation.networks.patches import Patches, plan_patches
from isopleth.assimilation.networks.stations import sample_bilinear


def unit(z):
    """One channel of unit variance, at points (batch, coordinate, point)."""
    return [Kernels(z[:, None], torch.ones_like(z[:, None, :1, None]))]


def interpolate(cells, sites, departure, inverse_error, plan=None):
    return increments(plan, unit(cells), unit(sites), departure, inverse_error)


def planned(cells, sites, limit, at=None):
    arrays = plan_patches(
        "a", cells.movedim(-1, 1).numpy(), sites.numpy(), np.ones(sites.shape[:2], bool), limit, at
    )
    return Patches.among({name: torch.from_numpy(x) for name, x in arrays.items()}, "a")


def plane(rows, columns, stations, seed=0):
    """A flat grid of unit cells, and reports of a smooth field."""
    generator = torch.Generator().manual_seed(seed)
    y, x = torch.meshgrid(torch.arange(rows * 1.0), torch.arange(columns * 1.0), indexing="ij")
    cells = torch.stack([y, x, 0 * x], -1)[None]
    sites = torch.rand(1, stations, 3, generator=generator) * torch.tensor([rows - 1, columns - 1, 0])
    departure = (sites[..., 0] / 5).sin() * (sites[..., 1] / 7).cos()
    return cells, sites, (departure + 0.2 * torch.randn(1, stations, generator=generator))[:, None]


def analyse(cells, sites, departure, limit):
    reports = sites.mT / 3, departure, torch.full_like(departure, 5)
    return interpolate(cells.flatten(1, 2).mT / 3, *reports, planned(cells, sites, limit)).view(
        cells.shape[1:3]
    )


def test_the_increment_is_the_textbook_formula_for_the_stated_covariance():
    rng = np.random.default_rng(0)
    z, p = rng.normal(size=(3, 4, 12)), rng.normal(size=(3, 2, 5, 12))  # 7 cells, then 5 stations
    kernels = np.stack([np.exp(-cdist(points.T, points.T, "sqeuclidean") / 2) for points in z])
    full = np.einsum("gcrx,gdry,gxy->cxdy", p, p, kernels)
    departure, error = rng.normal(size=(2, 5)), rng.uniform(0.5, 1, (2, 5))
    seen = np.arange(10) != 3
    system = full[:, 7:, :, 7:].reshape(10, 10) + np.diag(error.ravel() ** 2)
    weights = np.linalg.solve(system[np.ix_(seen, seen)], departure.ravel()[seen])
    expected = full[:, :7, :, 7:].reshape(2, 7, 10)[..., seen] @ weights

    cells, sites = (
        [Kernels(*(torch.tensor(x[None, ..., own]) for x in (z, p)))] for own in (slice(7), slice(7, 12))
    )
    departure, inverse_error = (torch.tensor(x[None]) for x in (departure, seen.reshape(2, 5) / error))
    assert increments(None, cells, sites, departure, inverse_error)[0].numpy() == pytest.approx(
        expected, abs=1e-3
    )
    for c, own in enumerate(seen.reshape(2, 5)):
        cross, among = full[c, :7, c, 7:][:, own], system.reshape(2, 5, 2, 5)[c, :, c][np.ix_(own, own)]
        left = np.diag(full[c, :7, c, :7] - cross @ np.linalg.solve(among, cross.T))
        assert variances(None, cells, sites, inverse_error)[0, c].numpy() == pytest.approx(left, rel=2e-3)


def test_the_hand_written_gradients_are_right():
    torch.manual_seed(0)
    cells, sites, departure, inverse_error = (
        torch.rand(size, dtype=torch.float64, requires_grad=True)
        for size in [(2, 3, 6), (2, 3, 4), (2, 1, 4), (2, 1, 4)]
    )
    assert torch.autograd.gradcheck(interpolate, (cells, sites, departure, inverse_error), atol=1e-4)


def test_patches_match_one_whole_solve_and_leave_no_seams():
    problem = plane(48, 56, 700)
    whole, local = analyse(*problem, limit=700), analyse(*problem, limit=128)
    difference = local - whole
    assert 0 < difference.square().mean().sqrt() < 0.02 * whole.std()
    for axis in (0, 1):  # a seam would be a step as large as the difference itself
        assert difference.diff(dim=axis).abs().max() < 0.1 * whole.diff(dim=axis).abs().max()


def test_work_grows_linearly_with_cells_and_stations():
    def work(side, stations):
        cells, sites, _ = plane(side, side, stations)
        plan = planned(cells, sites, 64)
        assert plan.sites.shape[2] == 64
        assert np.bincount(plan.cells.ravel(), plan.weight.ravel()) == pytest.approx(1, abs=1e-5)
        return np.array([plan.sites.shape[1], plan.cells.numel()])

    assert (work(128, 3200) < 16 * 1.6 * work(32, 200)).all()


def test_samples_points_and_variances_do_not_depend_on_how_they_are_batched_or_patched():
    (cells, many, departure), few = plane(40, 40, 300), np.arange(300) < 30
    sites, inverse_error = (
        many.repeat(2, 1, 1),
        torch.tensor(np.stack([few | True, few])[:, None] * 5.0).float(),
    )
    grid, present = cells.repeat(2, 1, 1, 1), inverse_error[:, 0].numpy() > 0

    def solved(points, limit, at=None):
        arrays = plan_patches("a", grid.movedim(-1, 1).numpy(), sites.numpy(), present, limit, at)
        plan = Patches.among({name: torch.from_numpy(x) for name, x in arrays.items()}, "a")
        where = plan, unit(points.mT / 3), unit(sites.mT / 3)
        return torch.cat(
            [increments(*where, departure.repeat(2, 1, 1), inverse_error), variances(*where, inverse_error)],
            1,
        )

    points = grid.flatten(1, 2)
    whole, local = solved(points, 300), solved(points, 96)
    torch.testing.assert_close(local[1], whole[1], atol=1e-4, rtol=0)  # its 30 stations need one solve
    assert (local[0] - whole[0]).square().mean(1).sqrt().max() < 0.02
    some = points[:, ::37]
    torch.testing.assert_close(solved(some, 96, some[..., :2].numpy()), local[..., ::37], atol=1e-3, rtol=0)


def test_many_exact_reports_at_one_place_still_solve():
    cells, sites, departure = plane(4, 4, 50)
    result = interpolate(
        cells.flatten(1, 2).mT, 0 * sites.mT + 1e-3 * sites.mT, 0 * departure + 1, 0 * departure + 150
    )
    assert result[0, 0, 0] == pytest.approx(1, abs=0.02)


def test_sampling_agrees_with_grid_sample():
    torch.manual_seed(0)
    maps, cell = torch.randn(2, 5, 7, 3), torch.rand(2, 30, 2) * torch.tensor([5, 7]) - 0.5
    where = (cell / torch.tensor([4, 6]) * 2 - 1).flip(-1)[:, None]
    expected = torch.nn.functional.grid_sample(
        maps.permute(0, 3, 1, 2), where, padding_mode="border", align_corners=True
    )
    torch.testing.assert_close(sample_bilinear(maps, cell), expected[:, :, 0].mT)
