import numpy as np
import pytest
import torch

from isopleth.model.positive import invert_positive, solve_positive


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("rows", [1, 150, 151, 300])
def test_batches_agree_with_numpy_on_several_threads(two_threads, rows):
    roots = np.random.default_rng(0).normal(size=(4, rows, rows))
    matrix = roots @ roots.mT + np.eye(rows)
    right = roots[0, :, :2]
    inverse, log_determinant = invert_positive(torch.tensor(matrix))
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-9)
    np.testing.assert_allclose(log_determinant, np.linalg.slogdet(matrix)[1])
    solved = solve_positive(torch.tensor(matrix), torch.tensor(right))
    np.testing.assert_allclose(solved, np.linalg.solve(matrix, right), atol=1e-9)


def test_the_gradients_of_the_inverse_are_those_of_finite_differences():
    roots = torch.tensor(np.random.default_rng(0).normal(size=(2, 4, 4)), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: invert_positive(x @ x.mT + torch.eye(4)), roots)
