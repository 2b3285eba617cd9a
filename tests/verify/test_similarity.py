import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from isopleth.verify.similarity import psnr, ssim_sums


@pytest.fixture
def pair():
    rng = np.random.default_rng(0)
    truth = 280 + rng.normal(size=(3, 2, 20, 24)).cumsum(-1)
    return truth + rng.normal(size=truth.shape), truth


def test_ssim_is_scikit_images(pair):
    prediction, truth = pair
    low, high = np.array([260, 250]), np.array([300, 320])
    total, weight = ssim_sums(prediction, truth, 1.0, low, high)
    for t, c in np.ndindex(3, 2):
        expected = structural_similarity(
            prediction[t, c] - low[c], truth[t, c] - low[c], data_range=high[c] - low[c]
        )
        assert total[t, c] / weight[t, c] == pytest.approx(expected, rel=1e-9)


def test_psnr_is_scikit_images(pair):
    prediction, truth = pair
    expected = peak_signal_noise_ratio(truth, prediction, data_range=40)
    assert psnr(((prediction - truth) ** 2).mean(), 260, 300) == pytest.approx(expected)
    assert psnr(0.0, 260, 300) == pytest.approx(200)


def test_ssim_does_not_depend_on_units(pair):
    def fahrenheit(kelvin):
        return kelvin * 1.8 - 459.67

    in_kelvin = ssim_sums(*pair, 1.0, 260, 300)
    converted = ssim_sums(*map(fahrenheit, pair), 1.0, fahrenheit(260), fahrenheit(300))
    np.testing.assert_allclose(in_kelvin, converted)


def test_what_is_predicted_at_a_missing_cell_does_not_matter(pair):
    prediction, truth = pair
    truth[..., 5:12, :9] = np.nan
    before = ssim_sums(prediction, truth, 1.0, 260, 300)
    prediction[..., 5:12, :9] = np.nan
    np.testing.assert_array_equal(ssim_sums(prediction, truth, 1.0, 260, 300), before)
    total, weight = ssim_sums(truth, truth, 1.0, 260, 300)
    np.testing.assert_allclose(total, weight)
    assert (weight == 14 * 18 - 7 * 6).all()


def test_a_field_smaller_than_the_window_is_scored(pair):
    prediction, truth = (field[0, 0, :4, :9] for field in pair)
    total, weight = ssim_sums(prediction, truth, 1.0, 260, 300)
    expected = structural_similarity(prediction - 260, truth - 260, data_range=40, win_size=3)
    assert total / weight == pytest.approx(expected)
