"""One pass over a model's predictions, a few times at once, that keeps only sums."""

import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from isopleth.config.evaluation import Evaluation
from isopleth.data.grid import EARTH_RADIUS, Grid, unit_vectors
from isopleth.data.statistics import Statistics
from isopleth.progress import track
from isopleth.verify import sums as summing
from isopleth.verify.aligned import Aligned
from isopleth.verify.climatology import Climatology
from isopleth.verify.distribution import Histogram
from isopleth.verify.similarity import ssim_sums
from isopleth.verify.spectra import Rings
from isopleth.verify.sums import Truth
from isopleth.verify.tally import Tally

BLOCK_VALUES = 2**23  # of all methods at all leads
TRUTH = "truth"  # stands beside the methods in spectra and histograms


@dataclass(frozen=True)
class Wanted:
    """The scores that cost more than all the others together."""

    ssim: bool = False
    quantiles: bool = False
    spectra: bool = False


class Lead:
    """Gathers the sums of every method at one lead."""

    def __init__(
        self, aligned: Aligned, statistics: Statistics, settings: Evaluation, wanted: Wanted
    ) -> None:
        self.aligned, self.statistics, self.settings, self.wanted = aligned, statistics, settings, wanted
        self.area = aligned.truth.grid.weights[aligned.cells]
        self.rain = np.array([channel.rain for channel in aligned.channels])
        self.times: list[np.ndarray] = []
        self.checksums: list[list[int]] = []
        self.parts: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
        self.histograms: dict[str, Histogram] = defaultdict(
            lambda: Histogram(statistics.mean, statistics.std)
        )
        self.power: dict[str, np.ndarray] = {}
        wide = min(aligned.grid.shape) >= 4
        self.rings = Rings(aligned.grid.shape, _spacing_km(aligned.grid)) if wanted.spectra and wide else None

    def add(
        self,
        times: np.ndarray,
        climate: np.ndarray,
        means: dict[str, np.ndarray],
        spreads: dict[str, np.ndarray],
    ) -> None:
        values = self.aligned.read_truth(times)
        truth = Truth(values, self.area)
        rain = Truth(values[:, self.rain], self.area) if self.rain.any() else None
        climate = np.where(np.isnan(climate), self.statistics.mean[:, None, None].astype(np.float32), climate)
        self.times.append(times)
        self.checksums += [[zlib.crc32(field.tobytes()) for field in fields] for fields in truth.values]
        self.parts[TRUTH].append(summing.truth_sums(truth, self.statistics.mean, climate))
        self._add_pooled(TRUTH, truth.values, truth)

        for method, mean in means.items():
            mean = truth.masked(mean)
            self.aligned.require(method, np.isfinite(mean), times, "is missing or infinite")
            sums = summing.error_sums(mean, truth, climate)
            if method in spreads:
                spread = truth.masked(spreads[method])
                usable = np.isfinite(spread) & (spread >= 0)
                self.aligned.require(method, usable, times, "has a missing or negative spread")
                sums |= summing.spread_sums(mean, spread, truth)
            elif spreads:  # the CRPS of a single value
                sums["crps"] = sums["absolute_error"]
            if self.wanted.ssim:
                low, high = self.statistics.minimum, self.statistics.maximum
                sums["ssim"], sums["ssim_weight"] = ssim_sums(mean, values, self.area, low, high)
            if rain:
                sums |= self._rain_sums(mean[:, self.rain], rain)
            self.parts[method].append(sums)
            self._add_pooled(method, mean, truth)

    def _rain_sums(self, prediction: np.ndarray, truth: Truth) -> dict[str, np.ndarray]:
        found = summing.rain_sums(
            prediction, truth, self.settings.wet_threshold, self.settings.fractions_windows
        )
        sums = {name: np.full((len(prediction), len(self.rain)), np.nan) for name in found}
        for name, values in found.items():
            sums[name][:, self.rain] = values
        return sums

    def _add_pooled(self, method: str, field: np.ndarray, truth: Truth) -> None:
        if self.wanted.quantiles:
            self.histograms[method].add(field, truth)
        if self.rings:
            self.power[method] = self.power.get(method, 0) + self.rings.power(field, truth)

    def tally(self, model: str, lead_hours: float) -> Tally:
        joined = {
            method: {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            for method, parts in self.parts.items()
        }
        shared = joined.pop(TRUTH)
        sums = {
            method: shared | {name: np.where(self.aligned.has[method], own[name], np.nan) for name in own}
            for method, own in joined.items()
        }
        return Tally(
            model,
            lead_hours,
            self.aligned.truth.calendar,
            self.aligned.channels,
            np.concatenate(self.times),
            self.statistics.minimum,
            self.statistics.maximum,
            np.array(self.checksums, np.uint32),
            sums,
        )


def scan(aligned: Aligned, climatology: Climatology, leads: list[Lead], name: str) -> None:
    """Give each of `leads` all of its predictions."""
    rows = np.flatnonzero(aligned.scored.any(1))
    fields = len(aligned.truth.channels) * max(len(aligned.methods) * len(leads), 8)
    length = max(1, BLOCK_VALUES // (fields * aligned.truth.grid.area.size))
    with_spread = [method for method, found in aligned.methods.items() if found.has_spread]
    for first in track(range(0, len(rows), length), f"Scoring {name}"):
        block = rows[first : first + length]
        means = {method: aligned.read(method, aligned.starts[block]) for method in aligned.methods}
        spreads = {method: aligned.read(method, aligned.starts[block], "spread") for method in with_spread}
        for k, lead in enumerate(leads):
            scored = aligned.scored[block, k]
            if scored.any():
                times = aligned.valid_times[block, k][scored]
                lead.add(
                    times,
                    climatology.at(times)[..., *aligned.cells],
                    {method: values[scored, k] for method, values in means.items()},
                    {method: values[scored, k] for method, values in spreads.items()},
                )


def _spacing_km(grid: Grid) -> tuple[float, float]:
    """The mean distance between neighbouring rows, and between neighbouring columns."""
    points = unit_vectors(grid.latitude, grid.longitude) * EARTH_RADIUS / 1000
    dy, dx = (float(np.linalg.norm(np.diff(points, axis=axis), axis=-1).mean()) for axis in (0, 1))
    return dy, dx
