"""A picture of the workflow, laid out in layers (Sugiyama et al. 1981)."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from isopleth.report.gallery import WIDTH

Node = str | tuple[str, int]  # a stage, or where the arrows from a stage pass through a layer

ROW, LETTER, PADDING, BOX_HEIGHT = 0.62, 0.075, 0.4, 0.25  # inches
FILLS = {"train": "#f9dcc4", "evaluate": "#cdebdf", "report": "#cdebdf"}
SWEEPS = 8


def direct_needs(dag: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """The stages in order, without the arrows that a longer path implies."""
    above: dict[str, set[str]] = {}
    needs = {}
    for stage in TopologicalSorter(dag).static_order():
        parents = list(dict.fromkeys(dag.get(stage, ())))
        further = {ancestor for parent in parents for ancestor in above[parent]}
        above[stage], needs[stage] = further | set(parents), [name for name in parents if name not in further]
    return needs


def _width(node: Node) -> float:
    return PADDING + LETTER * len(node) if isinstance(node, str) else PADDING / 2


def arrange(dag: Mapping[str, Sequence[str]]) -> tuple[dict[Node, tuple[float, float]], list[list[Node]]]:
    """Where each node lies, in inches, and the nodes along each arrow."""
    needs = direct_needs(dag)
    depth: dict[Node, int] = {}
    for stage, parents in needs.items():
        depth[stage] = 1 + max((depth[parent] for parent in parents), default=-1)
    arrows: list[list[Node]] = [
        [parent, *((parent, layer) for layer in range(depth[parent] + 1, depth[stage])), stage]
        for stage, parents in needs.items()
        for parent in parents
    ]
    depth |= {node: node[1] for arrow in arrows for node in arrow if isinstance(node, tuple)}
    links = list(dict.fromkeys(link for arrow in arrows for link in pairwise(arrow)))
    layers = [[node for node in depth if depth[node] == k] for k in range(max(depth.values()) + 1)]

    x = dict.fromkeys(depth, 0.0)
    for sweep in range(SWEEPS + 1):  # each node moves to the mean of its neighbours, downwards then upwards
        pairs = [link[::-1] for link in links] if sweep % 2 else links
        for layer in reversed(layers) if sweep % 2 else layers:
            wish = {
                node: float(np.mean([x[a] for a, b in pairs if b == node] or [x[node]])) for node in layer
            }
            layer.sort(key=wish.__getitem__)
            widths = np.array([_width(node) for node in layer])
            x.update(zip(layer, widths.cumsum() - widths / 2 - widths.sum() / 2, strict=True))
    return {node: (x[node], -ROW * depth[node]) for node in depth}, arrows


def draw_dag(dag: Mapping[str, Sequence[str]]) -> Figure:
    places, arrows = arrange(dag)
    reach = max(WIDTH / 2, *(abs(x) + _width(node) / 2 for node, (x, _) in places.items()))
    bottom = min(y for _, y in places.values()) - ROW / 2
    figure = Figure(figsize=(2 * reach, ROW / 2 - bottom))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-reach, reach), ylim=(bottom, ROW / 2))
    axes.set_axis_off()
    for arrow in arrows:
        points, codes = [places[arrow[0]]], [Path.MOVETO]
        for (x0, y0), (x1, y1) in pairwise(places[node] for node in arrow):
            middle = (y0 + y1) / 2
            points += [(x0, y0 - BOX_HEIGHT / 2), (x0, middle), (x1, middle + 0.1), (x1, y1 + BOX_HEIGHT / 2)]
            codes += [Path.LINETO, *[Path.CURVE4] * 3]
        style = {"arrowstyle": "-|>", "mutation_scale": 7, "color": "#7a8590", "linewidth": 0.8}
        axes.add_artist(FancyArrowPatch(path=Path(points, codes), **style))  # type: ignore[arg-type]
    for node, (x, y) in places.items():
        if isinstance(node, str):
            fill = next((fill for start, fill in FILLS.items() if node.startswith(start)), "#e3eef7")
            box = {"boxstyle": "round,pad=0.4", "facecolor": fill, "edgecolor": "#7a8590", "linewidth": 0.6}
            axes.text(x, y, node.removesuffix("/all").replace("/", ": "), ha="center", va="center", bbox=box)
    return figure
