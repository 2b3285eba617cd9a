"""Vectors that lie along a projected grid's axes, and their rotation to east and north."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from isopleth.data.grid import unit_vectors
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError, MissingSettingError
from isopleth.ingest.gridded.fields import Field
from isopleth.ingest.gridded.file_variables import Mesh
from isopleth.ingest.gridded.inputs import InputFiles
from isopleth.ingest.gridded.merging import Layer
from isopleth.ingest.gridded.names import described

_SIDES = {
    "east": r"\bu.(wind.)?comp|\bu.wind|(^|[ _])x_(wind|velocity|stress)|grid_eastward",
    "north": r"\bv.(wind.)?comp|\bv.wind|(^|[ _])y_(wind|velocity|stress)|grid_northward",
}
_DOUBT = np.sin(np.radians(1))  # a grid that is turned by less need not say how its winds lie


@dataclass(frozen=True, eq=False)
class Rotation:
    x: int  # channels
    y: int
    axes: np.ndarray  # (east or north, x or y, row, column): where the grid's axes point

    def apply(self, values: np.ndarray) -> None:
        """In place, on (time, channel, y, x)."""
        pair = [self.x, self.y]
        values[:, pair] = np.einsum("ijrc,tjrc->tirc", self.axes, values[:, pair])


def _side(field: Field) -> str | None:
    """The sine and cosine of the direction of a wind turn as its two components do."""
    if field.component:
        if not field.standard_name.startswith("wind"):
            return None
        return {"sin": "east", "cos": "north"}[field.component]
    if field.channel.quantity.kind in _SIDES:
        return field.channel.quantity.kind
    return next((side for side, words in _SIDES.items() if described(field.variable, words)), None)


def _along_grid(field: Field, winds: str | None) -> bool | None:
    """Whether a component lies along an axis of the grid. None if nothing says."""
    variable = field.variable
    if winds:
        return winds == "grid"
    if variable.grid_relative is not None:
        return variable.grid_relative
    if re.search(r"(^|_)[xy]_|^grid_", variable.standard_name):
        return True
    cmip_name = re.fullmatch(r"[uv]a(s|\d*m?)", variable.name)
    if cmip_name or field.component or described(variable, "eastward|northward"):
        return False
    return None


def _axes(inputs: InputFiles, mesh: Mesh | None) -> np.ndarray:
    """From the positions of the file's own cells, so it serves every projection and none."""
    native = inputs.native[mesh]
    regridder = inputs.cutouts[mesh].regridder
    grid = native.grid
    if not grid.projected:
        return np.eye(2)[..., None, None]
    up = unit_vectors(grid.latitude, grid.longitude)
    longitude = np.radians(grid.longitude)
    east = np.stack([-np.sin(longitude), np.cos(longitude), 0 * longitude], -1)
    y, x = np.gradient(up, axis=(0, 1), edge_order=2 if min(grid.shape) > 2 else 1)
    if grid.crs is None:  # the store may have turned the file's rows or columns round
        x *= np.sign(native.columns[-1] - native.columns[0])
        y *= np.sign((np.cross(x, y) * up).sum())
    axes = np.array([[(to * axis).sum(-1) for axis in (x, y)] for to in (east, np.cross(up, east))])
    axes = regridder(axes) if regridder else axes
    return axes / np.hypot(*axes)


def _partners(east: Field, north: Field) -> bool:
    if east.component or north.component:
        return east.name == north.name
    for first, second in ((east.variable.name, north.variable.name), (east.name, north.name)):
        differing = [a + b for a, b in zip(first.lower(), second.lower(), strict=False) if a != b]
        one_letter_apart = len(first) == len(second) and differing in (["uv"], ["xy"])
        if one_letter_apart or first.replace("east", "north") == second:
            return True
    return False


class _Component(NamedTuple):
    side: str
    level: float | None
    field: Field


def _check_turnable(inputs: InputFiles, channel: Channel, layers: list[Layer], turned: list[Field]) -> None:
    """A channel is turned once it is read, so all its files must need the same turn, and extremes must not be taken."""
    grids = [inputs.native[mesh].grid for mesh in {field.variable.mesh for field in turned}]
    alike = len(turned) == len(layers) and all(grids[0].matches(grid) for grid in grids[1:])
    if not alike or channel.method in {"minimum", "maximum"} - {turned[0].method}:
        raise IsoplethError(
            f"{turned[0]} lies along its grid's axes. Ingest it alone first, to rotate it; that store can "
            "then join other files, or give extremes."
        )


def rotations(inputs: InputFiles, channels: dict[Channel, list[Layer]]) -> list[Rotation]:
    axes = functools.cache(functools.partial(_axes, inputs))
    turn = functools.cache(lambda mesh: np.nanmax(np.abs(axes(mesh) - np.eye(2)[..., None, None])))

    def needs_turning(field: Field) -> bool:
        along = _along_grid(field, inputs.source.winds)
        if along is None and turn(field.variable.mesh) > _DOUBT:
            raise MissingSettingError(
                f"{field} is on a projected grid, and does not say whether it lies along the grid's axes or points "
                "east and north. Set `winds` to grid or earth (--set winds=grid).",
                "winds",
                "grid",
            )
        return bool(along and turn(field.variable.mesh) > 1e-4)

    unpaired: dict[int, _Component] = {}
    for k, (channel, layers) in enumerate(channels.items()):
        side = _side(layers[0].field)
        if side is None:
            continue
        turned = [layer.field for layer in layers if needs_turning(layer.field)]
        if turned:
            _check_turnable(inputs, channel, layers, turned)
            unpaired[k] = _Component(side, channel.level, turned[0])
    pairs = []
    for x, east in list(unpaired.items()):
        partners = [
            y
            for y, north in unpaired.items()
            if north.side == "north" and north.level == east.level and _partners(east.field, north.field)
        ]
        if east.side == "east" and partners:
            pairs.append(Rotation(x, partners[0], axes(east.field.variable.mesh)))
            del unpaired[x], unpaired[partners[0]]
    if unpaired:
        lone = next(iter(unpaired.values())).field
        raise IsoplethError(
            f"{lone} lies along one of its grid's axes, and cannot be turned to east and north without the other "
            "component. Give both, and name both in `variables`."
        )
    return pairs
