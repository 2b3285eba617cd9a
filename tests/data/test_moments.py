import numpy as np

from isopleth.data.moments import Moments


def test_moments_of_blocks_add_up_to_those_of_numpy():
    random = np.random.default_rng(0)
    values = random.normal(1e5, 0.1, (30, 2, 5))
    values[random.random(values.shape) < 0.3] = np.nan
    values[:7, 1] = np.nan
    blocks = np.split(values, [0, 7, 8])
    for of, axes in ((Moments.over_time, 0), (Moments.of_channels, (0, 2))):
        total = sum(map(of, blocks[1:]), of(blocks[0]))
        np.testing.assert_array_equal(total.count, np.isfinite(values).sum(axes))
        np.testing.assert_allclose(total.mean, np.nanmean(values, axes), rtol=1e-14)
        np.testing.assert_allclose(total.std, np.nanstd(values, axes), rtol=1e-8)
