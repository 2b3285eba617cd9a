"""Studies whose sizes, variables, gaps, calendar and step are drawn from a seed, as files that a user might have."""

import importlib
import pkgutil
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

import isopleth

UNITS = {
    "t2m": "K",
    "d2m": "K",
    "r2": "%",
    "tasmax": "K",
    "tasmin": "K",
    "msl": "Pa",
    "si10": "m s-1",
    "tp": "mm",
}
EXTREMES = {"tasmax": "maximum", "tasmin": "minimum", "tp": "sum"}
INSTANTS = ["t2m", "msl", "d2m", "r2", "si10"]
BUDGET = re.compile(r"VALUES|CELLS|BYTES|AT_ONCE|WEIGHTS|ROWS|CHUNK|CACHE|MIXING|_OWN|SAMPLE|REPORTS|PAIRS")
SIZED = ("assimilation", "downscaling", "forecasting", "model", "verify", "data")


def shrink_budgets(random, monkeypatch):
    """Lower some of the limits on how much is held, sampled or done at once, so that a small study crosses them."""
    smaller = {}
    for module in pkgutil.walk_packages(isopleth.__path__, "isopleth."):
        if module.name.split(".")[1] not in SIZED:
            continue
        loaded = importlib.import_module(module.name)
        for name, value in sorted(vars(loaded).items()):
            if BUDGET.search(name) and type(value) is int and 2**11 <= value < 2**30:
                drawn = int(random.choice([value, value, 2**13, 2**10]))
                monkeypatch.setattr(loaded, name, smaller.setdefault((name, value), min(value, drawn)))


@dataclass
class World:
    """Made-up weather on a fine grid."""

    random: np.random.Generator
    times: xr.CFTimeIndex | pd.DatetimeIndex
    hours: int
    latitude: np.ndarray
    longitude: np.ndarray
    levels: list[int]

    def __post_init__(self):
        self.terrain = 600 * np.abs(self.noise()[0])
        temperature = 283 + 4 * self.noise() - 0.0065 * self.terrain
        dryness = (2 + 2 * self.noise()).clip(0)
        self.fields = {
            "t2m": temperature,
            "d2m": temperature - dryness,
            "r2": 100 * np.exp(-0.066 * dryness),
            "tasmax": temperature + np.exp(self.noise()),
            "tasmin": temperature - np.exp(self.noise()),
            "msl": 101_300 + 700 * self.noise(),
            "si10": (3 + 3 * self.noise()).clip(0),
            "tp": 8 * (self.noise() - self.random.choice([0.3, 1.5])).clip(0) ** 1.5,
        }

    def noise(self):
        white = self.random.normal(size=(len(self.times), len(self.latitude), len(self.longitude)))
        smooth = gaussian_filter(white, (0.7, 2, 2)) + 0.02 * white
        return smooth / smooth.std()

    def dataset(self, names, error=0.0):
        """Those variables, and `t` on any levels. `error` is a fraction of each one's spread."""
        dims = ("time", "latitude", "longitude")
        data = xr.Dataset(coords=dict(zip(dims, (self.times, self.latitude, self.longitude), strict=True)))
        for name in names:
            values = self.fields[name] + error * self.fields[name].std() * self.noise()
            values = values.clip(0, 100 if name == "r2" else None)
            method = EXTREMES.get(name, "mean" if self.hours == 24 else "point")
            data[name] = dims, values.astype("f4"), {"units": UNITS[name], "cell_methods": f"time: {method}"}
        if self.levels:
            aloft = [self.fields["t2m"] - (1000 - level) / 15 + error * self.noise() for level in self.levels]
            about = {"units": "K", "cell_methods": f"time: {'mean' if self.hours == 24 else 'point'}"}
            data["t"] = ("time", "level", *dims[1:]), np.stack(aloft, 1).astype("f4"), about
            data.coords["level"] = "level", self.levels, {"units": "hPa"}
        return data

    def with_terrain(self, data):
        return data.assign(orog=(("latitude", "longitude"), self.terrain, {"units": "m"}))

    def with_gaps(self, data, masked=False):
        """Perhaps without some times; and if `masked`, perhaps without a corner, as of the sea."""
        if self.random.random() < 0.4:
            data = data.isel(time=self.random.random(len(self.times)) > 0.08)
        if masked and self.random.random() < 0.4:
            data = data.where((data.latitude > self.latitude[1]) | (data.longitude > self.longitude[2]))
        return data

    def product(self, name):
        """A satellite's retrieval in units of its own, under clouds, and perhaps on a coarser grid."""
        field = self.dataset([name], error=0.2)[name]
        echo = ((field - field.mean()) / field.std()).where(self.noise() < self.random.choice([-0.5, 1, 9]))
        cells = int(self.random.choice([1, 2]))
        echo = echo.coarsen(latitude=cells, longitude=cells, boundary="trim").mean()
        return self.with_gaps(echo.assign_attrs(field.attrs, units="dB").to_dataset(name="echo"))

    def reports(self, names, count):
        """A table of stations in the grid's inner cells, of which some reports are missing."""
        tables = []
        for k in range(count):
            row = self.random.integers(1, len(self.latitude) - 1)
            column = self.random.integers(1, len(self.longitude) - 1)
            north, east = self.random.uniform(-0.1, 0.1, 2)
            table = pd.DataFrame({"time": self.times, "station": f"S{k}"})
            table["latitude"] = self.latitude[row] + north
            table["longitude"] = self.longitude[column] + east
            table["elevation"] = round(self.terrain[row, column])
            for name in names:
                values = self.fields[name][:, row, column]
                values = values + 0.1 * values.std() * self.random.normal(size=len(values)) * (values > 0)
                table[f"{name} ({UNITS[name]})"] = values.clip(0, 100 if name == "r2" else None).round(2)
            tables.append(table)
        table = pd.concat(tables)
        return table[self.random.random(len(table)) > self.random.choice([0, 0.1, 0.6])]


def draw_world(random, factor=1, any_calendar=True):
    hours = int(random.choice([1, 3, 6, 24]))
    count = int(random.choice([45, 100, 200]))
    calendar = str(random.choice(["standard", "noleap", "360_day"])) if any_calendar else "standard"
    start = f"2021-{random.integers(1, 13):02}-20"
    times = xr.date_range(start, periods=count, freq=f"{hours}h", calendar=calendar)
    rows, columns = factor * random.integers(3, max(5, 22 // factor), 2) + (factor == 1)
    south = random.choice([-62, -2, 45])
    west = random.choice([-3, 20, 177])
    levels = [850, 700, 500][: random.choice([0, 0, 1, 3])]
    return World(
        random, times, hours, south + 0.25 * np.arange(rows), west + 0.25 * np.arange(columns), levels
    )


def some_of(random, names, most):
    return [str(name) for name in random.permutation(names)[: random.integers(1, most + 1)]]


def splits_of(world):
    edges = (np.array([0, 0.6, 0.62, 0.78, 0.8, 1]) * (len(world.times) - 1)).astype(int)
    edges[[2, 4]] = np.maximum(edges[[2, 4]], edges[[1, 3]] + 1)
    texts = [world.times[k].strftime("%Y-%m-%dT%H:%M") for k in edges]
    names = ("train", "validation", "test")
    return {name: {"start": texts[2 * k], "end": texts[2 * k + 1]} for k, name in enumerate(names)}


def gridded_source(data, file, world):
    data.to_netcdf(file)
    return {"files": str(file)} | ({"stamp": "end"} if world.hours == 24 else {})


def station_source(table, file, world, names):
    table.to_csv(file, index=False)
    source = {"kind": "stations", "files": str(file)}
    if world.hours == 24:
        source |= {"stamp": "end", "cell_methods": {name: EXTREMES.get(name, "mean") for name in names}}
    return source


def downscaling(random, folder):
    factor = int(random.choice([2, 3, 4]))
    at_stations = random.random() < 0.35
    world = draw_world(random, factor, any_calendar=not at_stations)
    names = some_of(random, list(UNITS) if world.hours == 24 else [*INSTANTS, "tp"], 4)
    read = names if random.random() < 0.7 else some_of(random, INSTANTS, 2)
    coarse = world.dataset(read).coarsen(latitude=factor, longitude=factor).mean(keep_attrs=True)
    data = {"coarse": gridded_source(world.with_gaps(coarse), folder / "coarse.nc", world)}
    model = {"task": "downscale", "input": "coarse", "target": "fine"}
    if at_stations:
        table = world.reports(names, int(random.choice([1, 2, 9, 70])))
        data["fine"] = station_source(table, folder / "fine.csv", world, names)
    else:
        fine = world.with_gaps(world.dataset(names), masked=True)
        data["fine"] = gridded_source(world.with_terrain(fine), folder / "fine.nc", world)
    model["members"] = int(random.choice([2, 5, 25]))
    choices = [{}, {"ensemble": True}, {"ensemble": True, "neighbours": [-1, 1]}]
    choices += [
        {"method": "quantiles"},
        {"method": "quantiles", "neighbours": [-1, 1]},
        {"refit": True, "blend": True},
    ]
    if not at_stations:
        choices += [{"network": {"name": "geoan", "width": 6, "windows": [2]}}, {"conserve": read == names}]
    return world, data, model | choices[random.integers(len(choices))]


def assimilation(random, folder):
    world = draw_world(random, any_calendar=False)
    names = some_of(random, INSTANTS, 3)
    background = world.with_terrain(world.with_gaps(world.dataset(names, error=0.4)))
    reported = some_of(random, names, 3)
    table = world.reports(reported, int(random.choice([5, 24, 48, 49, 97, 150])))
    data = {
        "background": gridded_source(background, folder / "background.nc", world),
        "stations": station_source(table, folder / "stations.csv", world, reported),
    }
    model = {"task": "assimilate", "background": "background", "observations": "stations", "control": False}
    if random.random() < 0.4:
        model["history"] = [1, 2][: random.integers(3)]
        data["truth"] = gridded_source(world.with_terrain(world.dataset(names)), folder / "truth.nc", world)
        model |= {
            "target": "truth",
            "network": {"name": str(random.choice(["fuxi_da", "covariance"])), "width": 4},
        }
    if random.random() < 0.3 and not model.get("history"):
        data["product"] = gridded_source(world.product(names[0]), folder / "product.nc", world)
        model["observations"] = ["stations", "product"]
        if "target" in model:
            model["network"] = {"name": "fuxi_da", "width": 4}
    return world, data, model


def forecasting(random, folder):
    world = draw_world(random)
    states = world.with_gaps(world.dataset(some_of(random, [*INSTANTS, "tp"], 4)), masked=True)
    model = {"task": "forecast", "data": "states", "network": {"name": "unet", "width": 4, "depth": 1}}
    model |= {"lead_steps": int(random.integers(1, 3)), "rollout_steps": int(random.integers(1, 3))}
    return world, {"states": gridded_source(states, folder / "states.nc", world)}, model


def draw_config(seed, folder):
    """A study's config, whose files are written to the folder."""
    random = np.random.default_rng(seed)
    task = [downscaling, assimilation, downscaling, assimilation, forecasting][seed % 5]
    world, data, model = task(random, folder)
    model["train"] = {"steps": 3, "batch_size": int(random.choice([1, 4, 64])), "tensorboard": False}
    model["compute"] = {"threads": 1}
    evaluation = {"bootstrap_samples": 100, "keep_baselines": True}
    config = {
        "name": "drawn",
        "seed": seed,
        "results_dir": str(folder / "results"),
        "splits": splits_of(world),
    }
    return config | {"data": data, "models": {"model": model}, "evaluation": evaluation}
