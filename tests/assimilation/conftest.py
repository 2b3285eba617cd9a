import numpy as np
import pytest
import torch
from fitted import prepare
from scipy.ndimage import gaussian_filter

from isopleth.config.study import Config
from isopleth.data.calendar import HOUR, Calendar
from isopleth.data.grid import Grid
from isopleth.data.regrid import interpolate
from isopleth.data.report_store import write_reports
from isopleth.data.reports import Reports
from isopleth.data.statistics import measure_training
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store

SPLITS = {
    "train": {"start": "1970-01-01", "end": "1970-01-30"},
    "validation": {"start": "1970-01-31", "end": "1970-02-07"},
    "test": {"start": "1970-02-08", "end": "1970-02-14"},
}
CHANNELS = tuple(Channel.of(name) for name in ("t2m", "msl", "tp"))
ERROR, NOISE = np.array([2.0, 300.0]), np.array([0.5, 50.0])


def smooth_noise(rng, size, cells):
    field = gaussian_filter(rng.standard_normal(size), cells, mode="wrap", axes=(-2, -1))
    return field / field.std()


@pytest.fixture(scope="session")
def build_run(tmp_path_factory):
    """Makes a run on random fields whose background errors have a Gaussian correlation.

    Stations report t2m and msl. The satellite's two bands, in two frames, see t2m in the western columns.
    With `carried`, that correlation links an error to the one two cells upwind, a step before.
    """

    def make(shape=(12, 18), stations=40, spacing=2.0, control=False, days=45, carried=0, **settings):
        folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
        model = {"task": "assimilate", "target": "truth", "background": "first", "observations": "reports"}
        data = {
            "truth": {"kind": "atmosphere"},
            "first": {"kind": "atmosphere"},
            "reports": {"kind": "simulated_stations", "of": "truth"},
            "images": {"kind": "simulated_satellite", "of": "truth"},
        }
        model |= {"network": {"name": "covariance", "width": 4, "cell_features": 2}} | settings
        folders = {"results_dir": folder, "data_dir": folder}
        config = Config.checked(
            {"name": "s", "splits": SPLITS, "data": data, "models": {"a": model}, **folders}
        )
        grid = Grid(np.linspace(-10, 10, shape[0]), np.arange(shape[1]) * spacing)
        times = np.arange(4 * days) * 6 * HOUR

        def write(name, channels, fields, **more):
            path = config.layout.store(name)
            write_store(
                path, grid=grid, calendar=Calendar(), times=times, channels=channels, blocks=[fields], **more
            )

        size = (len(times), 3, *shape)
        first = smooth_noise(rng, size, 3) * np.reshape([5, 800, 1], (3, 1, 1)) + [[[280]], [[1e5]], [[0]]]
        errors = smooth_noise(rng, size, 2)
        for k in range(1, len(times)):
            errors[k] = carried * np.roll(errors[k - 1], 2, -1) + np.sqrt(1 - carried**2) * errors[k]
        truth = first + errors * np.reshape([*ERROR, 0.3], (3, 1, 1))
        first[:, 2], truth[:, 2] = first[:, 2].clip(min=0), truth[:, 2].clip(min=0)
        write("truth", CHANNELS, truth, static={Channel.of("orog"): 300 + 100 * smooth_noise(rng, shape, 1)})
        write("first", CHANNELS, first)
        measure_training(Store(config.layout.store("truth")), config.splits).write(
            config.layout.statistics("truth")
        )

        bands = truth[:, [0, 0, 0, 0]] * np.reshape([1, 1, 0.5, 0.5], (4, 1, 1))
        images = np.concatenate([bands + rng.normal(0, 0.3, bands.shape), np.full_like(bands[:, :1], 0.8)], 1)
        images[..., shape[1] // 2 :] = np.nan
        names = [Channel(name, units="K") for name in ("a_f0", "a_f1", "b_f0", "b_f1", "cos_zenith")]
        write("images", names, images, notes={"satellite": {"bands": ["a", "b"], "frame_minutes": [-15, 0]}})

        cell = rng.random((stations, 2)) * (np.array(shape) - 1)
        time, station = np.nonzero(rng.random((len(times), stations)) > 0.1)
        reports = Reports(
            time=times[time],
            station=np.array([f"S{k}" for k in station], dtype=object),
            latitude=np.interp(cell[station, 0], np.arange(shape[0]), grid.y),
            longitude=np.interp(cell[station, 1], np.arange(shape[1]), grid.x),
            height=np.full(len(time), np.nan),
            values=interpolate(truth[:, :2], time, cell[station])
            + NOISE * rng.standard_normal((len(time), 2)),
            errors=np.tile(NOISE, (len(time), 1)),
            channels=CHANNELS[:2],
        )
        write_reports(config.layout.store("reports"), [reports])
        return config.runs()["a.control" if control else "a"]

    return make


@pytest.fixture
def shaken():
    """Gives a run's task with noise on its weights, so that no layer is still zero."""

    def make(run, size=0.05):
        torch.manual_seed(0)
        task = prepare(run)
        with torch.no_grad():
            for weight in task.model.parameters():
                weight += size * torch.randn_like(weight)
        return task

    return make
