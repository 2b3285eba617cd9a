"""Class codes are never averaged, in space or in time."""

import numpy as np
import pytest
from made import load, weather

from isopleth.config.sources import CoarsenedSource
from isopleth.data.dataset import open_store
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.ingest.coarsen import coarsen

AXES = {"latitude": np.arange(4.0), "longitude": np.arange(4.0)}
CODES = np.array([[3, 3, 9, 9], [3, 9, 9, 20], [20, 20, np.nan, np.nan], [3, 20, np.nan, 9]], "f4")
FLAGS = {"flag_values": [3, 9, 20], "flag_meanings": "crops forest ice"}


def with_map(name, attrs):
    return weather(**AXES).assign({name: (("latitude", "longitude"), CODES, attrs)})


@pytest.mark.parametrize(
    ("name", "attrs", "categorical"),
    [
        ("cover", FLAGS, True),
        ("slt", {"units": "~"}, True),
        ("kind", {"units": "(Code table 4.213)"}, True),
        ("LC", {"long_name": "Land cover class"}, True),
        ("cover", {"standard_name": "area_type"}, True),
        ("cover", {"long_name": "Vegetation type fraction"}, False),
        ("ice", FLAGS | {"units": "%"}, False),
        ("depth", FLAGS | {"units": "cm"}, False),
    ],
)
def test_regridding_takes_the_class_with_the_most_weight(tmp_path, name, attrs, categorical):
    field = load(tmp_path, with_map(name, attrs), regrid=0.25)[name]
    assert np.isin(field.fillna(3), [3, 9, 20]).all() == categorical
    assert field.sel(latitude=0, longitude=[1.25, 1.75]).values.tolist() == (
        [3, 9] if categorical else [4.5, 7.5]
    )
    assert field.sel(latitude=2, longitude=2.5).isnull()


def test_coarsening_takes_the_commonest_class(tmp_path):
    dataset = with_map("cover", FLAGS)
    dataset["snow"] = dataset.cover.expand_dims(time=dataset.time)
    load(tmp_path, dataset)
    coarsen(
        CoarsenedSource(kind="coarsened", of="fine", factor=2),
        Store(tmp_path / "store.zarr"),
        tmp_path / "c.zarr",
    )
    coarse = open_store(tmp_path / "c.zarr")
    assert coarse.cover.values.tolist() == coarse.snow[0].values.tolist() == [[3, 9], [20, 9]]
    again = load(tmp_path / "again", tmp_path / "c.zarr", regrid=0.5)
    assert np.isin(again.cover, [3, 9, 20]).all()


def test_a_longer_step_samples_classes(tmp_path):
    dataset = weather(periods=9)
    dataset["ptype"] = dataset.t2m.dims, np.where(dataset.t2m > 280, 1, 5)
    store = load(tmp_path, dataset, every="1D", aggregate="mean")
    np.testing.assert_array_equal(store.ptype, dataset.ptype[[4, 8]])
    with pytest.raises(IsoplethError, match="class codes, which have no mean"):
        load(tmp_path, dataset, every="1D", aggregate={"ptype": "mean"})
