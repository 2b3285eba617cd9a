import numpy as np
import pytest
import torch
from fitted import prepare
from scipy.ndimage import gaussian_filter

from isopleth.config.study import Config
from isopleth.data.calendar import HOUR, Calendar
from isopleth.data.grid import Grid
from isopleth.data.regrid import coarsen_grid, conservative
from isopleth.data.statistics import measure_training
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store

SPLITS = {
    "train": {"start": "1970-01-01", "end": "1970-01-25"},
    "validation": {"start": "1970-01-26", "end": "1970-01-30"},
    "test": {"start": "1970-01-31", "end": "1970-02-02"},
}
TIMES = np.arange(132) * 6 * HOUR


class World:
    """Smooth random weather over rough terrain. Temperature falls by 8 K a kilometre."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0

    @staticmethod
    def grid(rows=12, columns=16, periodic=False):
        return Grid(40 + 0.5 * np.arange(rows), np.arange(columns) * (360 / columns if periodic else 0.5))

    @staticmethod
    def fields(grid):
        rng = np.random.default_rng(0)
        waves = gaussian_filter(rng.normal(size=(3, len(TIMES), *grid.shape)), (0, 0, 3, 3), mode="wrap") * 10
        height = rng.uniform(0, 1000, grid.shape)
        fields = {"t2m": 285 + 4 * waves[0] - 0.008 * height, "msl": 1e5 + 900 * waves[1]}
        return fields | {"tp": (5 * waves[2] * (0.5 + height / 1000)).clip(min=0)}, height

    def store(self, grid, fields, height=None, path=None, times=TIMES):
        self.count += 1
        path = path or self.folder / f"store{self.count}.zarr"
        write_store(
            path,
            grid=grid,
            calendar=Calendar(),
            times=times,
            channels=[Channel.of(name) for name in fields],
            blocks=[np.stack(list(fields.values()), 1)] if fields else [],
            static={} if height is None else {Channel.of("orog"): height},
        )
        return Store(path)

    def run(self, fine=None, coarse=None, factor=4, edit=None, flat=False, coarse_times=TIMES, **model):
        """`edit(fine_fields, coarse_fields)` may change the data before it is stored."""
        fine = fine or self.grid()
        coarse = coarse or coarsen_grid(fine, factor)
        fields, height = self.fields(fine)
        blurred = {name: conservative(fine, coarse)(field) for name, field in fields.items()}
        if edit:
            edit(fields, blurred)
        self.count += 1
        model = {"task": "downscale", "input": "coarse", "target": "fine"} | model
        model.setdefault("network", {"name": "stencil", "width": 8})
        config = Config.checked(
            {
                "name": f"study{self.count}",
                "results_dir": self.folder,
                "splits": SPLITS,
                "data": {"fine": {"files": "fine.nc"}, "coarse": {"files": "coarse.nc"}},
                "models": {"downscaler": model},
            }
        )
        layout = config.layout
        self.fine = self.store(fine, fields, None if flat else height, layout.store("fine"))
        self.coarse = self.store(coarse, blurred, None, layout.store("coarse"), coarse_times)
        for name, store in [("fine", self.fine), ("coarse", self.coarse)]:
            measure_training(store, config.splits).write(layout.statistics(name))
        return config.runs()["downscaler"]

    def task(self, noise=0.0, **settings):
        """A task as training starts it, with `noise` added to the network's weights."""
        torch.manual_seed(0)
        task = prepare(self.run(**settings))
        with torch.no_grad():
            for weight in task.model.parameters():
                weight += noise * torch.randn_like(weight)
        task.model.eval()
        return task

    @staticmethod
    def predict(task, tile=None):
        task.model.tile = tile
        return task.model.predict(task.data.feed.inputs(task.times["validation"][:3])).mean()


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)
