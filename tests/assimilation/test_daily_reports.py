"""Daily reports meet only a daily background, and only one whose days are placed."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from isopleth.assimilation.observations.base import Backgrounds
from isopleth.assimilation.observations.stations import StationReports
from isopleth.config.grids import GridSource
from isopleth.config.observations import StationSource
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.ingest.gridded.stage import ingest_for_a_command
from isopleth.ingest.stations.stage import read_reports


@pytest.mark.parametrize(
    ("step", "background_stamp", "stations_stamp", "cause"),
    [
        ("6h", None, None, "no time of day"),
        ("6h", None, "start", "is the mean"),
        ("1D", None, "start", "Give the background `stamp`"),
        ("1D", "start", "start", None),
        ("1D", None, None, None),
    ],
)
def test_daily_reports_and_their_background(tmp_path, step, background_stamp, stations_stamp, cause):
    coords = {
        "time": pd.date_range("2021", periods=4, freq=step),
        "latitude": [45.0, 46],
        "longitude": [5.0, 6],
    }
    fields = xr.Dataset(
        {"t2m": (tuple(coords), 280 + np.arange(16.0).reshape(4, 2, 2), {"units": "K"})}, coords
    )
    ingest_for_a_command(GridSource(stamp=background_stamp), fields, tmp_path / "background.zarr")
    store = Store(tmp_path / "background.zarr")
    table = pd.DataFrame({"date": ["2021-01-01", "2021-01-02"], "lat": 45.5, "lon": 5.5, "t2m": 280.5})
    reports = StationReports([read_reports(StationSource(stamp=stations_stamp), [table])])
    with pytest.raises(IsoplethError, match=cause) if cause else nullcontext():
        reports.refuse_misfits(Backgrounds(store, store.channels, (600, 0), store.step), "observations")
