"""What is gathered over all times at once, because keeping it for each time and cell would take too much room."""

from math import ceil
from typing import Any

import numpy as np

from isopleth.data.domain import Domain
from isopleth.data.fitted import Fitted
from isopleth.data.grid import Grid
from isopleth.verify.daily import DailySeries
from isopleth.verify.indices import Year

TRUTH = "truth"  # stands beside the methods
MOST_CELLS = 2**18  # in maps and climate indices


def sampled_cells(domain: Domain) -> Any:
    """An index to all of a domain's places; but of a large grid, every Nth row and column."""
    stride = 1
    if isinstance(domain, Grid):
        stride = ceil((domain.weights.size / MOST_CELLS) ** 0.5)
    return ..., *[slice(None, None, stride)] * len(domain.shape)


class Pooled(Fitted):
    sums: dict[str, dict[str, np.ndarray]] = {}  # by name and method: histograms, spectra, maps
    years: dict[str, list[Year]] = {}  # by method, the first and the last, which other periods may continue
    series: dict[str, DailySeries] = {}  # by method, at a sample of the places
    wavelength_km: list[float] = []
    mapped: list[int] = []  # the channels of the maps
    daily: list[int] = []  # and of the years

    def add(self, name: str, method: str, values: np.ndarray) -> None:
        by_method = self.sums.setdefault(name, {})
        if method in by_method:
            by_method[method] += values
        else:
            by_method[method] = values.astype(float)

    def add_days(self, method: str, later: Year) -> None:
        years = self.years.setdefault(method, [])
        if years and years[-1].number == later.number:
            years[-1] = years[-1].then(later)
        else:
            years.append(later)
        if len(years) > 2:
            self.add("indices", method, years.pop(1).sums())

    def extend(self, later: "Pooled") -> None:
        """Add a later period."""
        for name, by_method in later.sums.items():
            for method, values in by_method.items():
                self.add(name, method, values)
        for method, years in later.years.items():
            for year in years:
                self.add_days(method, year)
        for method, series in later.series.items():
            self.series[method] = self.series[method].then(series) if method in self.series else series

    def include(self, other: "Pooled") -> None:
        """Add other methods over the same period."""
        for name, by_method in other.sums.items():
            self.sums[name] = by_method | self.sums.get(name, {})
        self.years.update(other.years)
        self.series.update(other.series)

    def keep_only(self, methods: set[str]) -> None:
        tables: list[dict[str, Any]] = [table for name, table in self.sums.items() if name != "left_out"]
        for by_method in [*tables, self.years, self.series]:
            for method in by_method.keys() - methods - {TRUTH}:
                del by_method[method]

    def indices(self, method: str) -> np.ndarray:
        closed_years = self.sums.get("indices", {}).get(method, 0)
        return closed_years + np.sum([year.sums() for year in self.years[method]], 0)
