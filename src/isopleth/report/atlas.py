"""Maps of a grid along its own axes, or of stations, laid out in rows."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from isopleth.data.domain import Domain, Points
from isopleth.data.grid import Grid, edges
from isopleth.report.gallery import WIDTH

MISSING = "#dddddd"


def frame_round(points: Points) -> Grid:
    """A grid that holds the stations with a margin, whichever side of 0° or 180° they lie on."""
    east = np.sort(points.longitude % 360)
    west = east[(np.diff(east, append=east[0] + 360).argmax() + 1) % len(east)]
    if west > 180:
        west -= 360
    longitude = (points.longitude - west + 1e-9) % 360 + west
    latitude = points.latitude
    margin = max(0.08 * np.ptp(longitude), 0.08 * np.ptp(latitude), 0.2)
    y = np.linspace(max(latitude.min() - margin, -90), min(latitude.max() + margin, 90), 100)
    margin = min(margin, (356 - np.ptp(longitude)) / 2)
    return Grid(y, np.linspace(longitude.min() - margin, longitude.max() + margin, 100))


class Atlas:
    """Draws fields of one domain under its coasts."""

    def __init__(self, domain: Domain, coasts: np.ndarray) -> None:
        self.points = domain if isinstance(domain, Points) else None
        grid = frame_round(domain) if isinstance(domain, Points) else domain
        self.grid = grid
        self.y = edges(grid.y)
        self.x = edges(grid.x)
        self.stations = [*self.place(domain.latitude, domain.longitude)] if self.points else []
        x, y = self.place(coasts[:, 1], coasts[:, 0])
        x[1:][np.abs(np.diff(x)) > np.ptp(self.x) / 2] = np.nan  # where a coast wraps round the globe
        drawn = ~np.isnan(x)
        drawn[1:] |= drawn[:-1].copy()  # one NaN stays after each shore
        self.coast = x[drawn], y[drawn]
        squeeze = 1 if grid.projected or np.ptp(self.y) > 90 else np.cos(np.deg2rad(grid.y.mean()))
        self.aspect = float(np.clip(np.ptp(self.y) / (np.ptp(self.x) * squeeze), 0.25, 1.6))

    def place(self, latitude: np.ndarray, longitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points along the grid's axes, x first; NaN outside."""
        cells = np.full((2, len(latitude)), np.nan)
        known = np.isfinite(latitude)
        if known.any():
            cells[:, known] = self.grid.locate(latitude[known], longitude[known])
        y, x = (
            np.interp(index + 0.5, np.arange(len(axis)), axis)
            for index, axis in zip(cells, (self.y, self.x), strict=True)
        )
        return x, y

    def draw(
        self, axes: Axes, values: np.ndarray, colours: str, limits: tuple[float, float], ticks: bool = False
    ) -> ScalarMappable:
        scale: Any = {"cmap": colours, "vmin": limits[0], "vmax": limits[1]}
        axes.set(xlim=self.x[[0, -1]], ylim=self.y[[0, -1]], autoscale_on=False)
        if self.points:
            size = np.clip(3000 / len(values), 3, 55)
            marks: Any = {
                "edgecolors": "#333333",
                "linewidths": size / 110,
                "zorder": 3,
                "plotnonfinite": True,
            }
            scale["cmap"] = colormaps[colours].with_extremes(bad=MISSING)
            image: ScalarMappable = axes.scatter(
                self.stations[0], self.stations[1], s=size, c=values, **scale, **marks
            )
        else:
            image = axes.pcolorfast(self.x, self.y, np.ma.masked_invalid(values), **scale)
        axes.plot(*self.coast, color="#777777" if self.points else "black", linewidth=0.45)
        axes.set_facecolor("white" if self.points else MISSING)
        if self.grid.projected or not ticks:
            axes.xaxis.set_visible(False)
            axes.yaxis.set_visible(False)
        if ticks and self.grid.projected:
            self._graticule(axes)
        elif ticks:
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 3, 5, 6, 10]))
            axes.xaxis.set_major_formatter(lambda x, _: _degrees(x, "WE"))
            axes.yaxis.set_major_formatter(lambda y, _: _degrees(y, "SN"))
            axes.tick_params(labelsize=7, length=2, pad=1.5)
        return image

    def _graticule(self, axes: Axes) -> None:
        grid = self.grid
        middle = grid.longitude[len(grid.y) // 2, len(grid.x) // 2]
        longitude = (grid.longitude - middle + 180) % 360 - 180 + middle
        for degrees, sides in ((grid.latitude, "SN"), (longitude, "WE")):
            if np.ptp(degrees) < 300:  # round a pole, longitude has a seam
                levels = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(degrees.min(), degrees.max())
                lines = axes.contour(
                    grid.x, grid.y, degrees, levels, colors="white", linewidths=0.5, linestyles="--"
                )
                lines.clabel(fmt=partial(_degrees, sides=sides), fontsize=7)


def _degrees(value: float, sides: str) -> str:
    value = (value + 180) % 360 - 180
    return f"{abs(round(value, 4)):g}°" + ("" if abs(value) in (0, 180) else sides[int(value > 0)])


class Sheet:
    """Rows of maps, each with colour bars below it."""

    # Margins, in inches.
    LEFT = 0.45
    GAP = 0.12
    ABOVE = 0.3
    BELOW = 0.75

    def __init__(
        self, rows: int, columns: int, aspect: float, gap: float = GAP, headed: bool = False
    ) -> None:
        self.above = self.ABOVE + 0.2 if headed else self.ABOVE
        self.gap = gap
        self.width = min((WIDTH - self.LEFT) / columns - gap, 3.4)
        self.height = self.width * aspect
        self.pitch = self.above + self.height + self.BELOW
        self.figure = Figure(figsize=(self.LEFT + columns * (self.width + gap), rows * self.pitch))

    def _axes(self, left: float, top: float, width: float, height: float) -> Axes:
        across, up = self.figure.get_size_inches()
        return self.figure.add_axes((left / across, 1 - (top + height) / up, width / across, height / up))

    def heading(self, row: int, text: str) -> None:
        across, up = self.figure.get_size_inches()
        self.figure.text(self.LEFT / across, 1 - (row * self.pitch + 0.2) / up, text, fontsize=10)

    def panel(self, row: int, column: int, title: str) -> Axes:
        left = self.LEFT + column * (self.width + self.gap)
        axes = self._axes(left, row * self.pitch + self.above, self.width, self.height)
        axes.set_title(title, fontsize=10 if len(title) < 13 * self.width else 8)
        return axes

    def bar(self, row: int, column: int, image: ScalarMappable, label: str, span: int = 1) -> None:
        left = self.LEFT + column * (self.width + self.gap)
        width = span * (self.width + self.gap) - self.gap
        axes = self._axes(left + 0.15, (row + 1) * self.pitch - self.BELOW + 0.22, width - 0.3, 0.09)
        self.figure.colorbar(image, axes, orientation="horizontal", ticks=MaxNLocator(2 + 2 * span))
        axes.yaxis.set_visible(False)
        axes.set_xlabel(label, fontsize=8, labelpad=1)
        axes.tick_params(labelsize=8, length=2, pad=1.5)
