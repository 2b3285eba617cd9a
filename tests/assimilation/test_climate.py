"""The climate to which a cycle's spread rises, against fields whose variance is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from isopleth.assimilation.baselines.climate import Climate, measure_climate
from isopleth.data.calendar import DAY, Calendar
from isopleth.data.grid import Grid


def measured(fields):
    """Of daily fields (time, channel, y, x) on a small grid at the equator."""
    return measure_climate(
        SimpleNamespace(
            times=lambda split: DAY * np.arange(len(fields)),
            step=DAY,
            channels=None,
            calendar=Calendar(),
            grid=Grid(*(np.linspace(0, 1, count) for count in fields.shape[2:])),
            feed=SimpleNamespace(store=SimpleNamespace(read=lambda times, _: fields[times // DAY])),
        )
    )


@pytest.mark.parametrize(("days", "trust"), [(2001, 96 / 100), (81, 4 / 8)])
def test_a_stormy_north_counts_as_far_as_the_record_can_show_it(days, trust):
    fields = np.random.default_rng(0).normal(size=(days, 1, 32, 41))
    fields[:, :, 16:] *= 3
    climate = measured(fields)
    np.testing.assert_allclose(climate.std, 5**0.5, rtol=0.05)
    south, north = np.reshape(climate.pattern, (2, 32)).mean(1)
    np.testing.assert_allclose([south, north], trust * np.array([1 / 5, 9 / 5]) + 1 - trust, rtol=0.03)


def test_a_region_without_values_and_a_constant_channel_have_the_grids_climate():
    fields = np.random.default_rng(0).normal(size=(100, 2, 3, 16))
    fields[:, 0, 0] = np.nan
    fields[:, 1] = 7
    pattern = np.array(measured(fields).pattern)
    assert pattern.shape == (2, 3, 8)
    assert (pattern[0, 0] == 1).all() and (pattern[1] == 1).all() and pattern[0, 1:].std() > 0


def test_two_days_hold_no_pair():
    assert measured(np.ones((2, 1, 4, 4))) == Climate()
