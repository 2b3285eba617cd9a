import numpy as np
import pytest
import torch
from fitted import prepare

from isopleth.config.study import Config
from isopleth.data.calendar import HOUR, Calendar
from isopleth.data.grid import Grid
from isopleth.data.statistics import measure_training
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store

SPLITS = {
    "train": {"start": "1970-01-01", "end": "1970-01-10"},
    "validation": {"start": "1970-01-11", "end": "1970-01-13"},
    "test": {"start": "1970-01-14", "end": "1970-01-15"},
}


@pytest.fixture
def study(tmp_path):
    """Makes runs on random fields that move one cell east each step, with the tenth time absent."""

    def make(shape=(16, 20), periodic=False, analysis=None, holes=False, **forecast):
        models = {
            "forecast": {
                "task": "forecast",
                "data": "world",
                "network": {"name": "unet", "width": 4, "depth": 1},
            }
            | forecast
        }
        if analysis:
            sources = {"target": "world", "background": "world", "observations": "reports"}
            models["analysis"] = {"task": "assimilate", **sources, **analysis}
        data = {"world": {"kind": "atmosphere"}, "reports": {"kind": "simulated_stations", "of": "world"}}
        folders = {"results_dir": tmp_path, "data_dir": tmp_path}
        config = Config.checked(
            {"name": "study", "splits": SPLITS, "data": data, "models": models, **folders}
        )
        steps = np.delete(np.arange(60), 9)
        first = np.random.default_rng(0).random((3, *shape)) * np.reshape([20, 3000, 4], (3, 1, 1))
        first += np.reshape([270, 1e5, 0.1], (3, 1, 1))
        fields = np.stack([np.roll(first, step, axis=-1) for step in steps])
        if holes:
            fields[:, 0, 2, 3] = np.nan
        write_store(
            config.layout.store("world"),
            grid=Grid(
                np.linspace(10, 70, shape[0]), np.arange(shape[1]) * (360 / shape[1] if periodic else 1.0)
            ),
            calendar=Calendar(),
            times=steps * 6 * HOUR,
            channels=[Channel.of(name) for name in ("t2m", "msl", "tp")],
            blocks=[fields],
            static={Channel.of("orog"): first[0], Channel.of("lsm"): np.ones(shape)},
        )
        store = Store(config.layout.store("world"))
        measure_training(store, config.splits).write(config.layout.statistics("world"))
        return config.runs(), store

    return make


@pytest.fixture
def untrained():
    """Gives a run's task with random weights, and saves its model where the workflow would."""

    def make(run):
        torch.manual_seed(0)
        task = prepare(run)
        for weight in task.model.parameters():
            torch.nn.init.normal_(weight, std=0.15)
        task.model.export(run.layout.model(run.name))
        return task

    return make
