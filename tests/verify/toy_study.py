"""A results folder made by hand, whose errors are known."""

import numpy as np
from scipy.ndimage import gaussian_filter

from isopleth.config.evaluation import Evaluation, ScoredModel
from isopleth.config.layout import Layout
from isopleth.config.splits import Splits
from isopleth.data.calendar import Calendar
from isopleth.data.climatology import Climatology
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.prediction import Prediction
from isopleth.data.prediction_files import write_predictions
from isopleth.data.report_store import write_reports
from isopleth.data.reports import Reports
from isopleth.data.series import open_series
from isopleth.data.splits import in_split
from isopleth.data.statistics import measure_training
from isopleth.data.time_axis import TimeAxis
from isopleth.data.variables import Channel
from isopleth.data.writer import write_store
from isopleth.files import read_json
from isopleth.verify.evaluate import evaluate
from isopleth.verify.table import print_table

CHANNELS = (Channel.of("t", 500), Channel.of("t", 850), Channel.of("msl"), Channel.of("tp"))
GRID = Grid(np.arange(40.0, 72, 2), np.arange(-12.0, 28, 2))
SURFACE = (Channel.of("t2m"), *CHANNELS[2:])
ROWS, COLUMNS = [1, 3, 5, 8, 11, 14], [2, 15, 8, 5, 18, 10]
STATIONS = Points(
    np.array(["007", "=1+1", "b", "c", "d", "e"], object), GRID.y[ROWS], GRID.x[COLUMNS], np.zeros(6)
)


class Study:
    """Six-hourly truth from March to mid-April, tested from 22 March: 100 times, in two quarters."""

    def __init__(
        self,
        root,
        *,
        seed=0,
        test_end="2020-04-15",
        origin="real",
        calendar="standard",
        edit=None,
        stations=False,
    ):
        self.layout, self.calendar, self.entries = Layout(root=root), Calendar(calendar), []
        self.splits = Splits(
            train={"start": "2020-03-01", "end": "2020-03-15"},
            validation={"start": "2020-03-17", "end": "2020-03-20"},
            test={"start": "2020-03-22", "end": test_end},
        )
        self.times = self.calendar.span("2020-03")[0] + 21600 * np.arange(184)
        self.random = np.random.default_rng(seed)
        waves = 10 * gaussian_filter(self.random.normal(size=(184, 4, *GRID.shape)), (1, 0, 1.5, 1.5))
        self.fields = waves * np.reshape([3, 4, 900, 1], (4, 1, 1)) + np.reshape(
            [250, 275, 1e5, 0], (4, 1, 1)
        )
        self.fields = self.fields.astype(np.float32).clip(min=0)
        if edit:
            edit(self.fields)
        self.domain, self.channels, path = GRID, CHANNELS, self.layout.store("truth")
        if stations:
            self.domain, self.channels, self.fields = STATIONS, SURFACE, self.fields[:, 1:, ROWS, COLUMNS]
            places = {name: np.tile(values, 184) for name, values in vars(STATIONS).items()}
            values = self.fields.transpose(0, 2, 1).reshape(-1, 3)
            reports = Reports(
                self.times.repeat(6), **places, values=values, errors=np.ones_like(values), channels=SURFACE
            )
            write_reports(path, [reports])
        else:
            common = {"grid": GRID, "calendar": self.calendar, "times": self.times, "channels": CHANNELS}
            write_store(path, blocks=[self.fields], origin=origin, **common)
        self.statistics = measure_training(open_series(path), self.splits)
        self.statistics.write(self.layout.statistics("truth"))
        tested = in_split(open_series(self.layout.store("truth")), self.times, self.splits, "test")
        self.test_times, self.truth = self.times[tested], self.fields[tested]

    def noisy(self, size):
        """The truth, with errors of `size` standard deviations."""
        noise = (
            self.random.normal(size=self.truth.shape)
            * size
            * self.statistics.std.reshape(-1, *[1] * len(self.domain.shape))
        )
        return (self.truth + noise).astype(np.float32).clip(min=0)

    def write(self, path, values, **changed):
        labels = {
            "domain": self.domain,
            "calendar": self.calendar,
            "times": self.test_times,
            "channels": self.channels,
        } | changed
        notes = labels.pop("notes", dict)
        mean, spread = (values["mean"], values["spread"]) if isinstance(values, dict) else (values, None)
        if isinstance(values, list):  # of members
            mean, labels["members"] = np.stack(values, 1), tuple(range(len(values)))
        write_predictions(
            path,
            TimeAxis(labels["calendar"], labels["times"]),
            [Prediction(values=mean, spread=spread, **labels)],
            notes=notes,
        )

    def baseline(self, method, model="main"):
        return self.layout.baselines(model) / f"{method}.zarr"

    def add(self, methods, name="main", *, task="downscale", family=None, seed=0, **changed):
        for method, values in methods.items():
            path = self.layout.prediction(name) if method == "model" else self.baseline(method, name)
            self.write(path, values, **changed)
        train = in_split(open_series(self.layout.store("truth")), self.times, self.splits, "train")
        fields = self.fields[train][
            :, [self.channels.index(channel) for channel in changed.get("channels", self.channels)]
        ]
        blocks = [(self.times[train], fields[..., *changed.get("domain", self.domain).part_of(self.domain)])]
        Climatology.of(self.calendar, self.times[train], lambda _: blocks).save(
            self.layout.fitted(name, "climatology")
        )
        entry = ScoredModel.model_construct(
            name=name,
            task=task,
            family=family or name,
            seed=seed,
            truth="truth",
            shown_input=None,
            methods={"model": self.layout.prediction(name)},
            splits=self.splits,
            store=self.layout.store("truth"),
            statistics=self.layout.statistics("truth"),
            others=self.layout.baselines(name),
            model_dir=self.layout.model_dir(name),
            climatology=self.layout.fitted(name, "climatology"),
            adds_detail=task == "downscale",
            sources={"truth": "grid"},
        )
        self.entries.append(entry)
        return self

    def evaluate(self, config=None, experiments=None, **settings):
        evaluate(
            self.entries,
            layout=self.layout,
            settings=Evaluation(**settings),
            seed=0,
            experiments=experiments or {},
            provenance={"name": "toy", "seed": 0, "config": config or {}, "code_hash": "abc"},
        )
        print_table(self.layout.metrics)
        return read_json(self.layout.metrics)


def find(records, **keys):
    """The one record with these keys."""
    [record] = [record for record in records if keys.items() <= record.items()]
    return record
