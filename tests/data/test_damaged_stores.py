"""One flipped bit, in any array of any kind of store, is refused by name."""

import numpy as np
import pytest

from isopleth.data.calendar import Calendar
from isopleth.data.dataset import open_store
from isopleth.data.grid import Grid
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import PredictionStore, write_predictions
from isopleth.data.report_store import read_all_reports, write_reports
from isopleth.data.reports import Reports
from isopleth.data.store import Store
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.errors import IsoplethError

GRID = Grid(np.arange(40.0, 46), np.arange(8.0))
TIMES = 3600 * np.arange(4)
VALUES = np.random.default_rng(0).normal(280, 5, (4, 1, *GRID.shape)).astype(np.float32)
T2M = Channel.of("t2m", method="mean")


def fields(path):
    static = {Channel.of("orog"): VALUES[0, 0]}
    write_store(
        path, grid=GRID, calendar=Calendar(), times=TIMES, channels=[T2M], blocks=[VALUES], static=static
    )


def reports(path):
    values = VALUES[:, :, 0, 0]
    position = np.arange(4.0)
    names = np.array(list("abcd"), object)
    write_reports(path, [Reports(TIMES, names, position, position, position, values, values / 100, (T2M,))])


def predictions(path):
    prediction = Prediction(GRID, Calendar(), TIMES, (T2M,), VALUES[:, None, None])
    write_predictions(path, TimeAxis(Calendar(), TIMES, 3600, "end"), [prediction])


def whole(path):
    return open_store(path).load()


def flip(file, place):
    content = bytearray(file.read_bytes())
    content[int(place * len(content))] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("write", "read", "arrays"),
    [
        (fields, whole, ["fields", "static", "time", "time_bounds"]),
        (predictions, whole, ["t2m", "time", "time_bounds", "latitude"]),
        (predictions, lambda path: PredictionStore(path).read(TIMES), ["t2m", "time_bounds"]),
        (reports, whole, ["t2m", "t2m_error", "time", "station", "latitude"]),
        (reports, read_all_reports, ["t2m", "station", "height", "index/count"]),
    ],
)
def test_a_flipped_bit_in_an_array(tmp_path, write, read, arrays):
    path = tmp_path / "store.zarr"
    write(path)
    for array in arrays:
        (chunk,) = (file for file in (path / array / "c").rglob("*") if file.is_file())
        for place in (0.05, 0.3, 0.95):
            flip(chunk, place)
            with pytest.raises(IsoplethError, match=r"store\.zarr is damaged"):
                read(path)
            flip(chunk, place)
    read(path)


@pytest.mark.parametrize("write", [fields, reports, predictions])
def test_every_array_has_a_checksum(tmp_path, write):
    write(tmp_path / "store.zarr")
    arrays = [
        text
        for file in tmp_path.rglob("zarr.json")
        if '"node_type": "group"' not in (text := file.read_text())
    ]
    assert len(arrays) > 5 and all("crc32c" in text for text in arrays)


@pytest.mark.parametrize("garbled", ["44.5", "44.\x10"])
def test_a_flipped_bit_in_the_header(tmp_path, garbled):
    fields(tmp_path / "store.zarr")
    root = tmp_path / "store.zarr/zarr.json"
    root.write_text(root.read_text().replace("44.0", garbled, 1))
    with pytest.raises(IsoplethError, match="is damaged"):
        Store(tmp_path / "store.zarr")
