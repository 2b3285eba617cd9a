"""The figures' common look, and saving each one for the page and for papers."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

WIDTH = 11.0  # inches
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.edgecolor": "#555555",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "axes.unicode_minus": False,  # a PDF embeds its font again for any sign beyond Latin-1, which is slow
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
}
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
BLUE = "#0072B2"
OTHERS = ("#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#777777")
DASHES = ("--", "-.", ":", "-")


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    source: str  # a data URL
    width_percent: int  # of the page, so that all figures have letters of one size
    rows: None = None  # which only a table has


class Gallery:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, name: str, figure: Figure, caption: str) -> Picture:
        name = re.sub(r"[^\w.-]+", "_", name)
        png = self.folder / f"{name}.png"
        figure.savefig(png, dpi=150, pil_kwargs={"compress_level": 4})
        figure.savefig(self.folder / f"{name}.pdf", dpi=150, metadata={"CreationDate": None})
        source = "data:image/png;base64," + base64.b64encode(png.read_bytes()).decode()
        return Picture(name, caption, source, round(100 * figure.get_figwidth() / WIDTH))


def line_styles(labels: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The model is blue and the truth black, everywhere. Other lines differ in colour and in dashes."""
    styles: dict[str, dict[str, Any]] = {
        "model": {"color": BLUE, "linewidth": 2, "zorder": 4},
        "truth": {"color": "black", "linewidth": 2.4, "zorder": 3},
    }
    others = [label for label in dict.fromkeys(labels) if label not in styles]
    for label, colour, dashes in zip(others, cycle(OTHERS), cycle(DASHES)):
        styles[label] = {"color": colour, "linestyle": dashes, "linewidth": 1.4}
    return styles


def panels(count: int, most_columns: int = 4, wide: bool = False) -> tuple[Figure, list[Axes]]:
    """Axes for line plots, with room for a legend below. Margins are fixed, since measuring them is slow."""
    rows = ceil(count / most_columns)
    columns = ceil(count / rows)
    width = WIDTH if columns > 1 or wide else WIDTH / 2
    height = 3.0 * rows + 0.4
    figure = Figure(figsize=(width, height))
    margins = {
        "left": 0.8 / width,
        "right": 1 - 0.15 / width,
        "top": 1 - 0.3 / height,
        "bottom": 0.9 / height,
    }
    grid = figure.add_gridspec(rows, columns, wspace=0.1 * columns, hspace=0.4, **margins)
    axes = [figure.add_subplot(grid[k]) for k in range(count)]
    for each in axes:
        each.grid(True)
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def add_legend(figure: Figure) -> None:
    """One entry a label, over all panels."""
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    named = {str(label): line for label, line in lines.items() if not str(label).startswith("_")}
    inches = sum(0.6 + 0.07 * len(label) for label in named)
    rows = max(ceil(inches / figure.get_figwidth()), 1)
    figure.legend(
        list(named.values()), list(named), loc="lower center", ncols=max(ceil(len(named) / rows), 1)
    )
