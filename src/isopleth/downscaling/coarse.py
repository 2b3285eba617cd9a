"""A downscaler's inputs: coarse fields on the lattice's blocks and their surroundings, and terrain."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from isopleth.data.calendar import Calendar
from isopleth.data.domain import Domain, Points
from isopleth.data.grid import Grid
from isopleth.data.regrid import Regridder, bilinear, conservative, positions, spacing
from isopleth.data.series import in_parts, read_or_missing
from isopleth.data.store import BLOCK_BYTES, Store
from isopleth.data.variables import Channel
from isopleth.downscaling.gaps import Gaps
from isopleth.downscaling.lattice import Lattice, fill_gaps
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs


def regridder(source: Grid, target: Domain) -> Regridder:
    """Means where the source is clearly finer, else interpolation."""
    finer = isinstance(target, Grid) and spacing(source) < 0.75 * spacing(target)
    return conservative(source, target) if finer and isinstance(target, Grid) else bilinear(source, target)


@dataclass(eq=False)
class CoarseFeed:
    """`fields` has a value for every block: the channels at the time itself, and then at each of the `neighbours`.

    The store is first brought to `source`, the cells that training read, so that a wider input changes nothing.
    From there rain and the `conserved` channels are regridded conservatively, the others bilinearly. Where the
    grids nest, both leave the values as they are. Missing cells take the nearest value; where `gaps` does not
    know them from training, the output is left missing. A neighbour that is absent takes the next nearer one.
    """

    store: Store
    channels: tuple[Channel, ...]
    source: Grid
    lattice: Lattice
    terrain: np.ndarray
    conserved: Collection[str]
    gaps: Callable[[], Gaps]
    neighbours: Sequence[int] = ()  # in steps
    step: int | None = None
    patterns: bool = False  # whether the whole field is read
    members: tuple[int, ...] | None = None
    seed: int = 0
    later: Mapping[int, Store | None] = field(default_factory=dict)  # neighbours that other stores hold

    def __post_init__(self) -> None:
        self.grid, self.times = self.lattice.grid, self.store.times
        self.calendar: Calendar = self.store.calendar

    @property
    def size(self) -> int:
        read = self.store.grid.area.size * (1 + len(self.neighbours)) // 16
        return max(self.lattice.inside.size * -(-len(self.members or [0]) // 8), read)

    @cached_property
    def _to_source(self) -> Regridder | None:
        return None if self.store.grid.matches(self.source) else regridder(self.store.grid, self.source)

    @cached_property
    def _to_blocks(self) -> list[tuple[np.ndarray, Regridder]]:
        by_area = np.array([channel.rain or channel.name in self.conserved for channel in self.channels])
        methods = [(by_area, conservative), (~by_area, bilinear)]
        return [
            (used, method(self.source, self.lattice.surrounded)) for used, method in methods if used.any()
        ]

    def native(self, times: np.ndarray, store: Store | None = None) -> np.ndarray:
        """On `source`; NaN at the times that the store lacks."""
        fields = read_or_missing(store or self.store, times, self.channels)
        return self._to_source(fields) if self._to_source else fields

    def parts(self, times: np.ndarray) -> list[np.ndarray]:
        """For a pass over many times."""
        size = len(self.store.channels) * self.store.grid.area.size * (1 + len(self.neighbours))
        return in_parts(times, size, BLOCK_BYTES // 16)

    def on_blocks(self, native: np.ndarray) -> np.ndarray:
        if self.lattice.surrounded is self.source:
            return native.copy()
        fields = np.empty((*native.shape[:2], *self.lattice.surrounded.shape), np.float32)
        for used, regrid in self._to_blocks:
            fields[:, used] = regrid(native[:, used])
        return fields

    def missing(self, times: np.ndarray) -> Iterator[np.ndarray]:
        """Where the blocks have no value, a few times at once."""
        return (np.isnan(self.on_blocks(self.native(part))) for part in self.parts(times))

    def _with_neighbours(self, times: np.ndarray, native: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fields with their gaps, and how many neighbours each time lacks."""
        found, absent = {0: self.on_blocks(native)}, np.zeros(len(times), int)
        for count in sorted(self.neighbours, key=abs):
            nearer = found[max((k for k in found if k * count >= 0), key=abs)]
            if store := self.later.get(count, self.store):
                fields = self.on_blocks(self.native(self.calendar.shift(times, self.step or 0, count), store))
            else:
                fields = np.full_like(nearer, np.nan)
            lacking = np.isnan(fields).all((2, 3)).any(1)
            fields[lacking] = nearer[lacking]
            found[count], absent = fields, absent + lacking
        return np.concatenate([found[count] for count in (0, *self.neighbours)], 1), absent

    def read(self, times: np.ndarray) -> np.ndarray:
        return fill_gaps(self._with_neighbours(times, self.native(times))[0])

    def inputs(self, times: np.ndarray) -> Inputs:
        """`extra` has the input on `source`, the terrain, and the lattice's offset and reach."""
        lattice, native = self.lattice, self.native(times)
        fields, absent = self._with_neighbours(times, native)
        missing = np.isnan(fields)
        unknown = self.gaps().unknown(missing, self.patterns) if missing.any() else missing[:, 0]
        placing = {"offset": np.array(lattice.offset), "reach": np.array(lattice.reach)}
        return Inputs(
            *(times, self.calendar, self.grid, fill_gaps(fields)),
            extra={"native": native, "terrain": self.terrain, **placing},
            unknown=lattice.reached_by(unknown[:, None]),
            sites=lattice.domain if isinstance(lattice.domain, Points) else None,
            members=self.members,
            seed=self.seed,
            counts={"neighbours_missing": absent} if self.neighbours else {},
        )


def terrain_on(domain: Domain, store: Store, names: Sequence[str]) -> np.ndarray:
    """A store's static fields on a domain, (field, ...): averaged if they are finer, else interpolated."""
    for name in names:
        if name not in store.static:
            held = ", ".join(store.static) or "none"
            raise IsoplethError(f"{store.path} has no static field '{name}'. It has: {held}.")
    if not names:
        return np.zeros((0, *domain.shape), np.float32)
    if np.isnan(positions(store.grid, domain)[0]).any():
        raise IsoplethError(
            f"The terrain in {store.path} ({store.grid}) does not cover the target ({domain})."
        )
    terrain = regridder(store.grid, domain)(np.stack([store.static[name] for name in names]))
    for name, values in zip(names, terrain, strict=True):
        if np.isnan(values).all():
            raise IsoplethError(f"{store.path}: {name} is missing all over the target ({domain}).")
    return terrain
