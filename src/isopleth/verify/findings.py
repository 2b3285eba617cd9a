"""metrics.json, its tables as CSV, and the sums and maps behind it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isopleth.config.evaluation import Evaluation
from isopleth.config.layout import Layout
from isopleth.data.areas import Areas
from isopleth.data.domain import Domain, Points
from isopleth.data.prediction_tables import as_text
from isopleth.files import atomic, write_json
from isopleth.migrations import FORMAT
from isopleth.verify import records
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.daily_scores import daily_records
from isopleth.verify.metrics_file import LISTS, Record
from isopleth.verify.realism import realism
from isopleth.verify.score_sums import ScoreSums
from isopleth.verify.verdicts import against_best_baseline

QUARTERLY = ("rmse", "mae", "bias", "crps", "spread_ratio")
TABLES = ("scores", "comparisons", "stations", "areas", "area_scores")


def maps_file(sums: Path, model: str) -> Path:
    """By field, (values scored, bias, score, the best baseline's score; ...) at the `sampled_cells`."""
    return sums / "maps" / f"{model}.npz"


class Findings:
    """Gathers the records of a study, while its sums go to `folder`."""

    def __init__(self, folder: Path, settings: Evaluation, seed: int, provenance: Mapping[str, Any]) -> None:
        self.folder = folder
        self.settings = settings
        self.seed = seed
        self.metrics: Record = {"format": FORMAT, "provenance": dict(provenance), "models": {}}
        self.metrics |= {key: [] for key in LISTS} | {"experiments": {}}
        (folder / "maps").mkdir(parents=True)

    def resampling(self, sums: ScoreSums) -> Resampling | None:
        return Resampling.of(sums.times, self.settings, self.seed)

    def add(self, sums: ScoreSums, domain: Domain, areas: Areas | None = None) -> None:
        """One model at one lead. `areas` are those of `sums.areas`."""
        metrics = self.metrics
        sums.write(self.folder)
        scores, verdict = self._add_scores(sums, "")
        plots = list(records.quantile_plots(sums))
        metrics["quantile_plots"] += plots
        metrics["spectra"] += records.spectra(sums)
        metrics["rank_histograms"] += records.rank_histograms(sums)
        if "maps" in sums.pooled.sums:  # the first lead
            metrics["realism"] += realism(scores, plots)
            np.savez_compressed(maps_file(self.folder, sums.model), **self._add_places(sums, domain, verdict))
        if sums.lead_hours == 0:
            self._add_quarters(sums)
        if sums.areas and areas:
            _, verdict = self._add_scores(sums.areas, "area_")
            self._add_places(sums.areas, areas, verdict)

    def _add_scores(self, sums: ScoreSums, prefix: str) -> tuple[list[Record], Record | None]:
        """To the lists of scores, comparisons and verdicts whose keys have that prefix."""
        resampling = self.resampling(sums) if len(sums.sums) > 1 else None
        daily_scores, daily_comparisons = daily_records(sums, self.settings, self.seed)
        scores = [
            *records.scores(sums),
            *records.seasonal_biases(sums),
            *records.pooled_scores(sums, self.settings.quantiles),
            *daily_scores,
        ]
        self.metrics[f"{prefix}scores"] += scores
        self.metrics[f"{prefix}comparisons"] += [*records.comparisons(sums, resampling), *daily_comparisons]
        verdict = against_best_baseline(sums, resampling)
        if verdict:
            self.metrics[f"{prefix}verdicts"].append(verdict)
        return scores, verdict

    def _add_quarters(self, sums: ScoreSums) -> None:
        quarters = records.quarters(sums)
        if len(quarters) < 2:
            return
        for quarter, part in quarters.items():
            label = {"quarter": quarter}
            resampling = self.resampling(part) if len(sums.sums) > 1 else None
            compared = records.comparisons(part, resampling, ["rmse", "crps"])
            self.metrics["quarterly_scores"] += [label | record for record in records.scores(part, QUARTERLY)]
            self.metrics["quarterly_comparisons"] += [label | record for record in compared]

    def _add_places(self, sums: ScoreSums, domain: Domain, verdict: Record | None) -> dict[str, Any]:
        """Add the records of each station or area, and give each field's maps as `maps_file` holds them."""
        judged = {field["field"]: field for field in verdict["fields"]} if verdict else {}
        maps = {}
        for column, k in enumerate(sums.pooled.mapped):
            channel = sums.channels[k]
            metric = judged.get(channel.name, {}).get("metric", "rmse")
            reference = judged.get(channel.name, {}).get("reference")
            map_sums = [sums.pooled.sums["maps"][name][:, column] for name in ("model", reference) if name]
            maps[channel.name] = _mean_maps(map_sums, metric)
            if isinstance(domain, Points):
                about = {
                    **sums.place(channel),
                    "units": channel.units,
                    "metric": metric,
                    "reference": reference,
                }
                self.metrics[f"{domain.dims[0]}s"] += [
                    {"model": sums.model} | place | about | numbers
                    for place, numbers in _by_place(domain, maps[channel.name])
                ]
        return maps

    def write(self, layout: Layout) -> None:
        for name in TABLES:
            path = layout.root / f"{name}.csv"
            if not self.metrics[name]:
                path.unlink(missing_ok=True)
                continue
            table = pd.DataFrame(self.metrics[name]).drop(columns="range", errors="ignore")
            for column in table.select_dtypes(exclude="number"):
                table[column] = as_text(table[column].fillna("").to_numpy())
            with atomic(path) as scratch:
                table.to_csv(scratch, index=False, float_format="%.8g", lineterminator="\n")
        write_json(layout.metrics, self.metrics)


def _mean_maps(map_sums: list[np.ndarray], metric: str) -> np.ndarray:
    """From the sums of `Scorer.maps` of the model and perhaps its rival: the count, its bias, and their scores."""
    count, error = map_sums[0][:2]
    divisor = np.where(count > 0, count, np.nan)
    if metric == "crps":
        scores = [sums[3] / divisor for sums in map_sums]
    else:
        scores = [np.sqrt(sums[2] / divisor) for sums in map_sums]
    return np.array([count, error / divisor, *scores], np.float32)


def _by_place(points: Points, maps: np.ndarray) -> Iterator[tuple[Record, Record]]:
    for k in np.flatnonzero(maps[0]):
        count, *values = maps[:, k].tolist()
        place = {
            points.dims[0]: str(points.station[k]),
            "latitude": float(points.latitude[k]),
            "longitude": float(points.longitude[k]),
        }
        numbers = dict(zip(("bias", "value", "reference_value"), values, strict=False))
        yield place, {"times": int(count)} | numbers
