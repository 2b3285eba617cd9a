"""A downscaler's inputs: coarse fields on the lattice's blocks and their surroundings, and terrain."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from isopleth.data.alignment import Alignment
from isopleth.data.calendar import Calendar
from isopleth.data.domain import Domain, Points
from isopleth.data.grid import Grid
from isopleth.data.regrid import Regridder, bilinear, conservative, positions, spacing
from isopleth.data.resampled_store import ResampledStore
from isopleth.data.series import in_parts, read_or_missing, shifted
from isopleth.data.store import BLOCK_BYTES, Store
from isopleth.data.variables import Channel, named_like
from isopleth.downscaling.gaps import Gaps
from isopleth.downscaling.lattice import Lattice, fill_gaps
from isopleth.errors import IsoplethError
from isopleth.model.predictor import Inputs


def regridder(source: Grid, target: Domain) -> Regridder:
    """Means where the source is clearly finer, else interpolation."""
    if isinstance(target, Grid) and spacing(source) < 0.75 * spacing(target):
        return conservative(source, target)
    return bilinear(source, target)


def with_names_of(store: Store, others: Sequence[Channel]) -> Store:
    """A store whose channels have the names that `others` give the same variables in the same units: `hurs` as `r2`."""
    renamed = Store(store.path)
    vars(renamed).update(times=store.times, stamp=store.stamp, bounds=store.bounds)
    pairs = zip(store.channels, named_like(store.channels, others), strict=True)
    renamed.channels = tuple(new if new in others else old for old, new in pairs)
    return renamed


def at_target_step(store: Store, alignment: Alignment | None, shift: int) -> tuple[Store, dict[int, Store]]:
    """An input under the times of the target, `shift` steps on: over each interval, and by lag over its parts."""
    if alignment is None:
        return shifted(store, shift), {}
    subintervals = {
        lag: shifted(ResampledStore(store, alignment, span), shift)
        for lag, span in zip(alignment.lags, alignment.subintervals, strict=True)
    }
    return shifted(ResampledStore(store, alignment), shift), subintervals


@dataclass(eq=False, kw_only=True)
class CoarseFeed:
    """The input at the target's times. `Inputs.fields` is (time, step × channel, y, x), with a value for every block.

    The first step is the time itself. Then come the `subintervals` of a finer input, and the `neighbours`. One of
    these that is absent takes the values of the next nearer one.

    The store is first brought to `source`, the cells that training read, so that a wider input changes nothing.
    From there rain and the `conserved` channels are regridded conservatively, the others bilinearly. Where the
    grids nest, both leave the values as they are. Missing cells are filled; where `gaps` does not know them from
    training, the output under them is left missing.
    """

    store: Store
    channels: tuple[Channel, ...]
    source: Grid
    lattice: Lattice
    terrain: np.ndarray
    conserved: Collection[str]
    gaps: Callable[[], Gaps]
    normals: Callable[
        [], np.ndarray | None
    ]  # training's means (channel, y, x) on `source`, if they are known
    subintervals: Mapping[int, Store] = field(default_factory=dict)  # by lag
    neighbours: Sequence[int] = ()  # in steps
    step: int | None = None
    patterns: bool = False  # whether the whole field is read
    members: tuple[int, ...] | None = None
    seed: int = 0
    other_leads: Mapping[int, Store | None] = field(default_factory=dict)  # neighbours in a forecast

    def __post_init__(self) -> None:
        self.grid = self.lattice.grid
        self.times = self.store.times
        self.calendar: Calendar = self.store.calendar

    @property
    def steps(self) -> tuple[int, ...]:
        """The lag of each step that is read."""
        return (0, *self.subintervals, *self.neighbours)

    @property
    def size(self) -> int:
        """How many cells one time counts for, in bounding the memory of a call."""
        read = self.store.grid.area.size * len(self.steps) // 16
        groups_of_members = math.ceil(len(self.members or [0]) / 8)
        return max(self.lattice.inside.size * groups_of_members, read)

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
        """(time, channel, y, x) on `source`, of its own store or another. NaN at the times that the store lacks."""
        fields = read_or_missing(store or self.store, times, self.channels)
        return self._to_source(fields) if self._to_source else fields

    def parts(self, times: np.ndarray) -> list[np.ndarray]:
        """Times in runs of bounded size, for a pass over many."""
        size = len(self.store.channels) * self.store.grid.area.size * len(self.steps)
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

    def _neighbour(self, times: np.ndarray, count: int) -> np.ndarray:
        """The input `count` steps later, on the blocks."""
        store = self.other_leads.get(count, self.store)
        if store is None:
            shape = (len(times), len(self.channels), *self.lattice.surrounded.shape)
            return np.full(shape, np.nan, np.float32)
        return self.on_blocks(self.native(self.calendar.shift(times, self.step or 0, count), store))

    def _all_steps(self, times: np.ndarray, native: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(time, step, channel, y, x) on the blocks, with their gaps; and how many steps each time lacks."""
        now = self.on_blocks(native)
        within = {lag: self.on_blocks(self.native(times, store)) for lag, store in self.subintervals.items()}
        around = {count: self._neighbour(times, count) for count in self.neighbours}
        absent = _replace_absent(now, within) + _replace_absent(now, around)
        return np.stack([now, *within.values(), *around.values()], 1), absent

    def read(self, times: np.ndarray) -> np.ndarray:
        """(time, step × channel, y, x) on the blocks. A missing cell has the nearest value."""
        return _side_by_side(fill_gaps(self._all_steps(times, self.native(times))[0]))

    def _bridge_gaps(self, fields: np.ndarray) -> None:
        """Fill the gaps of a kind that training never saw, in place."""
        if self.gaps().edges_learnt:
            return
        normals = self.normals()
        if normals is None:
            normals = np.zeros((len(self.channels), *self.source.shape), np.float32)
        self.gaps().bridge(fields, self.on_blocks(normals[None])[0])
        for k, channel in enumerate(self.channels):
            if channel.rain:
                fields[:, :, k] = fields[:, :, k].clip(min=0)

    def inputs(self, times: np.ndarray) -> Inputs:
        """`extra` has the input on `source`, the terrain, and the lattice's offset and reach."""
        lattice = self.lattice
        native = self.native(times)
        fields, absent = self._all_steps(times, native)
        unknown = np.zeros((len(times), *lattice.surrounded.shape), bool)
        if np.isnan(fields).any() and (np.isnan(fields) & ~self.gaps().usual).any():
            unknown = self.gaps().unknown(fields[:, 0], self.patterns)
            self._bridge_gaps(fields)
        return Inputs(
            times=times,
            calendar=self.calendar,
            grid=self.grid,
            fields=_side_by_side(fill_gaps(fields)),
            extra={
                "native": native,
                "terrain": self.terrain,
                "offset": np.array(lattice.offset),
                "reach": np.array(lattice.reach),
            },
            unknown=lattice.reached_by(unknown[:, None]),
            sites=lattice.domain if isinstance(lattice.domain, Points) else None,
            members=self.members,
            seed=self.seed,
            counts={"neighbours_missing": absent} if len(self.steps) > 1 else {},
        )


def _replace_absent(now: np.ndarray, by_lag: Mapping[int, np.ndarray]) -> np.ndarray:
    """Give each step that lacks a whole field the values of the next nearer step, in place, and count those by time."""
    absent = np.zeros(len(now), int)
    before = sorted((lag for lag in by_lag if lag < 0), reverse=True)
    after = sorted(lag for lag in by_lag if lag > 0)
    for lags in (before, after):
        nearer = now
        for lag in lags:
            lacking = np.isnan(by_lag[lag]).all((2, 3)).any(1)
            by_lag[lag][lacking] = nearer[lacking]
            absent += lacking
            nearer = by_lag[lag]
    return absent


def _side_by_side(fields: np.ndarray) -> np.ndarray:
    """From (time, step, channel, y, x) to (time, step × channel, y, x)."""
    times, steps, channels, *shape = fields.shape
    return fields.reshape(times, steps * channels, *shape)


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
