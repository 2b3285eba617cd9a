"""Every study that the docs quote, and how it is set up. Paths start at the folder of real data."""

import resource
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import ROOT
from isopleth.config.layout import Layout
from isopleth.files import read_json, remove, write_json

WORK = ROOT / "results/studies"
DAYS = {"stamp": "start"}
ECAD = "ecad/era5_daily.nc europe/terrain.nc --terrain ecad/fine_terrain.nc"
BRITAIN = "--input europe/era5_*.nc --target britain/haduk_12km.nc --test 2022 2022"
WINTERS = "--input iberia/ncep_levels.nc --test 1998-12 2002-02"


@dataclass(frozen=True)
class Study:
    """A shipped `config`, or else what `isopleth init` drafts from `arguments` and `settings`.

    `variants` is a file beside this one. It is laid over the config for a second run, which is not timed.
    """

    name: str
    title: str
    config: str = ""
    arguments: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    variants: str = ""

    @property
    def folder(self) -> Path:
        return WORK / self.name

    @property
    def layout(self) -> Layout:
        return Layout(root=self.folder / "results" / self.name)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.layout.metrics)

    @property
    def minutes(self) -> float:
        """The CPU time of the run that began with nothing."""
        return read_json(self.folder / "time.json")["cpu_seconds"] / 60

    def run(self, data: Path, cores: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        config = yaml.safe_load(self._config_file(data).read_text())
        config |= {"name": self.name, "data_dir": str(data)}
        (self.folder / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        if not (self.folder / "time.json").exists():
            remove(self.layout.root)
            before = _cpu_seconds()
            self.isopleth("run", "study.yaml", "--cores", cores)
            write_json(self.folder / "time.json", {"cpu_seconds": _cpu_seconds() - before})
        variants = ["--configfile", Path(__file__).with_name(self.variants)] if self.variants else []
        self.isopleth("run", "study.yaml", "--cores", cores, *variants)

    def isopleth(self, *arguments: object) -> None:
        subprocess.run([sys.executable, "-m", "isopleth", *map(str, arguments)], cwd=self.folder, check=True)

    def _config_file(self, data: Path) -> Path:
        if self.config:
            return ROOT / "config" / self.config
        words = []
        for word in self.arguments.split():
            words += sorted(data.glob(word)) if "/" in word else [word]
        (self.folder / "given.yaml").write_text(yaml.safe_dump(self.settings))
        remove(self.folder / "draft")
        self.isopleth("init", "draft", *words, "--settings", "given.yaml")
        return self.folder / "draft/config.yaml"


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


STUDIES = {
    study.name: study
    for study in [
        Study("britain", "ERA5 to 12 km rain over Britain", arguments=BRITAIN, variants="geoan.yaml"),
        Study(
            "germany",
            "ERA-Interim to 53 German gauges",
            arguments="--input balearics/*_ei.nc --target germany/* --test 2007 2008",
            settings={"target": {"units": {"tasmax": "degC", "tasmin": "degC"}}},
        ),
        Study(
            "balearics",
            "ERA-Interim to 5 km rain over the Balearics",
            arguments="--input balearics/*_ei.nc --target balearics/pcp_spread.nc --test 2009 2010",
            settings={"target": DAYS},
        ),
        Study(
            "anywhere",
            "ERA5 and terrain to ECA&D stations",
            arguments=f"--input {ECAD} --target ecad/stations.nc --test 2022 2022",
            settings={"input": DAYS, "target": DAYS},
        ),
        Study(
            "iberia",
            "NCEP to E-OBS over Iberia",
            arguments=f"{WINTERS} --target iberia/eobs.nc",
            settings={"input": DAYS, "target": DAYS},
        ),
        Study(
            "gauges",
            "NCEP to 11 Iberian stations",
            arguments=f"{WINTERS} --target iberia/station*",
            settings={"input": DAYS, "target": DAYS | {"units": {"t2m": "degC", "tp": "mm"}}},
        ),
        Study("iberia-networks", "Other networks over Iberia", "iberia.yaml", variants="references.yaml"),
        Study(
            "radar",
            "Five-minute radar rain, from 8 km to 2 km",
            arguments="--target radar/rain.nc --test 2015-07-28 2015-07-29",
        ),
        Study("radar-flow", "The same radar rain, by flow matching", "radar-flow.yaml"),
        Study(
            "efas",
            "EFAS, from 20 km to 5 km, with 10 months to learn from",
            arguments="--target efas/*.nc --test 2000-10-23 2000-12-30",
        ),
        Study(
            "europe",
            "ERA5 over Europe, from 4° to 1°",
            arguments="--target europe/era5_*.nc --terrain europe/terrain.nc --test 2024 2024",
        ),
        Study("europe-geoan", "The same, by GeoAN", "europe.yaml"),
        Study(
            "uk",
            "ERA5 over Britain, from 1° to 0.25°, with 25 days",
            arguments="--target uk/*.grib --terrain uk/terrain.nc --test 2019-03-26 2019-03-31",
        ),
        Study(
            "western-usa",
            "ERA5 over the western USA, from 1° to 0.25°, with 11 days",
            arguments="--target western-usa/*.grib --test 2025-01-12 2025-01-14",
        ),
        Study(
            "ecad",
            "1,314 ECA&D stations into ERA5",
            arguments=f"--background {ECAD} --observations ecad/stations.nc --test 2022 2022",
            settings={"background": DAYS, "observations": DAYS},
        ),
        Study(
            "france",
            "French stations into 12 h forecasts",
            arguments="--background europe/background.nc --terrain europe/terrain.nc "
            "--observations france/synop_* synop/postesSynop.csv --test 2023 2023",
        ),
        Study(
            "soil",
            "Satellite retrievals into forecasts of soil water, by FuXi-DA",
            arguments="--background soil/background.nc --observations soil/satellite.nc --target soil/era5.nc "
            "--test 2024 2024",
        ),
        Study("synop", "French stations, after training on simulated ones", "synop.yaml"),
        Study("stations", "65 simulated stations into 12 h forecasts of ERA5", "stations.yaml"),
        Study("cycling", "The same stations, cycled through a year", "cycling.yaml"),
        Study("europe-downscaling", "From 4° to 1°", "examples/europe-downscaling.yaml"),
        Study("europe-assimilation", "Simulated stations", "examples/europe-assimilation.yaml"),
        Study("uk-downscaling", "From 1° to 0.25°", "examples/uk-downscaling.yaml"),
        Study("demo", "The demo", "config.yaml", variants="optimisers.yaml"),
        Study("soundings", "40 soundings", "soundings.yaml"),
    ]
}
