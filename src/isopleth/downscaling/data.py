"""A downscaler's run: a coarse store and a fine store or stations, matched in space and time."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from isopleth.config.downscale import DownscaleConfig
from isopleth.config.run import Run
from isopleth.config.sources import STATION_KINDS
from isopleth.config.splits import SplitName
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.pairing import refuse_shifted, refuse_unpaired
from isopleth.data.regrid import bilinear, block_average, positions, spacing
from isopleth.data.series import open_series, shifted
from isopleth.data.spill import spilled
from isopleth.data.splits import dated, in_other_split, sample_times
from isopleth.data.store import Store
from isopleth.data.variables import Channel, variables_of
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.coarse import CoarseFeed, terrain_on
from isopleth.downscaling.gaps import Gaps
from isopleth.downscaling.lattice import Lattice, covered_part, cut_to, nearest_factor
from isopleth.downscaling.station_lattice import StationLattice
from isopleth.downscaling.training_domain import Experience, climate_of, cycles_of, source_of
from isopleth.errors import IsoplethError, suggest
from isopleth.model.run_data import RunData, timing_of

log = logging.getLogger(__name__)

MOST_CELL_WEIGHTS = 2**30
VALUES_AT_ONCE = 2**18
PATTERNS = 32  # where the config does not say


class DownscalingData(RunData):
    """With stations for a target, `grid` is the input's, and `domain` is where the output lies."""

    feed: CoarseFeed

    def __init__(self, run: Run) -> None:
        assert isinstance(run.model, DownscaleConfig)
        self.run, self.config = run, run.model
        config = self.config
        coarse = shifted(self.gridded("input"), config.shift or 0)
        self.what = f"{run.key}, from '{config.input}' to '{config.target}'"
        inputs = self._select(coarse, config.input_variables, "input_variables")
        self.at_stations = config.target in run.data and run.data[config.target].kind in STATION_KINDS
        if self.at_stations:
            self.truth = open_series(run.store(config.target))  # type: ignore[assignment]
            self.channels = self.bounded(self._reported())
        else:
            self.truth = self.gridded("target")
            self.channels = self.bounded(self._select(self.truth, config.variables, "variables"))
        self._check_alike(coarse, inputs)

        others = {channel.name for channel in self.channels} - {channel.name for channel in inputs}
        usual = PATTERNS * bool(others or self.at_stations)
        self.patterns = usual if config.patterns is None else config.patterns
        reach = 4 * (1 + bool(self.patterns)) if config.surroundings is None else config.surroundings
        conserved = [channel.name for channel in self.channels] if config.conserve else []
        if self.at_stations:
            self.lattice = self._station_lattice(coarse.grid, reach)
            source = self.lattice.grid
        else:
            self.lattice = self._lattice(coarse.grid).reaching(coarse.grid, reach)
            source = source_of(coarse.grid, self.lattice, config.conserve or any(c.rain for c in inputs))
        self.grid, self.domain = self.lattice.grid, self.lattice.domain
        self.statics, terrain = self._terrain()
        self.feed = CoarseFeed(
            *(coarse, inputs, source, self.lattice, terrain, conserved, lambda: self.gaps),
            neighbours=config.neighbours,
            step=coarse.step,
            patterns=bool(self.patterns),
            members=tuple(range(config.members)) if config.ensemble else None,
        )

    def _lattice(self, coarse: Grid) -> Lattice:
        self.window: tuple[slice | np.ndarray, ...]
        self.window = rows, columns = covered_part(coarse, self.truth.grid, self.what)
        grid, self.corner = self.truth.grid.crop(rows, columns), (rows.start, columns.start)
        if spacing(coarse) < 0.9 * spacing(grid):
            raise IsoplethError(
                f"{self.what}: the input is finer than the target. Swap `input` and `target`."
            )
        lattice = Lattice.under(coarse, grid, self.config.factor or nearest_factor(coarse, grid))
        if min(lattice.shape) < 2:
            raise IsoplethError(f"{self.what}: the fine grid ({grid}) must span two coarse cells each way.")
        return lattice

    def _station_lattice(self, coarse: Grid, reach: int) -> Lattice:
        config, stations = self.config, self.truth.domain
        gridded = {"conserve": config.conserve, "factor": config.factor, "train.tile": config.train.tile}
        for key in compress([*gridded, "network"], [*gridded.values(), config.network.needs_terrain]):
            raise IsoplethError(
                f"{self.run.key}.{key} needs a fine grid, and '{config.target}' is stations. Leave it out."
            )
        if not len(inside := np.flatnonzero(~np.isnan(positions(coarse, stations)[0]))):
            raise IsoplethError(f"{self.what}: no station lies in the input's grid ({coarse}).")
        self.window = (inside,)
        points = Points(**{name: values[inside] for name, values in vars(stations).items()})
        return StationLattice.of(
            cut_to(coarse, bilinear(coarse, points).weights.indices, max(reach, 1)), points
        )

    def terrain(self) -> dict[str, np.ndarray]:
        return dict(zip(self.statics, self.feed.terrain, strict=True))

    def _terrain(self) -> tuple[list[str], np.ndarray]:
        """A station's own height goes before any grid's."""
        fields = {}
        if self.config.terrain or not self.at_stations:
            ground = self.gridded("terrain") if self.config.terrain else self.truth
            fields = dict(
                zip(ground.static, terrain_on(self.domain, ground, list(ground.static)), strict=True)
            )
        if isinstance(self.domain, Points) and np.isfinite(height := self.domain.height).any():
            fields["orog"] = np.where(np.isfinite(height), height, fields.get("orog", np.nan))
        return list(fields), np.array(list(fields.values()), np.float32).reshape(-1, *self.domain.shape)

    def _reported(self) -> tuple[Channel, ...]:
        """A table holds a direction in degrees, which cannot be regressed."""
        held = [channel for channel in self.truth.channels if len(channel.components()) == 1]
        names = {name for channel in held for name in (channel.name, channel.variable)}
        for name in (name for name in self.config.variables if name not in names):
            raise IsoplethError(
                f"{self.run.key}.variables: '{self.config.target}' has no '{name}' that can be predicted; for a "
                f"wind's direction take u10 and v10. {suggest(name, names)}"
            )
        return tuple(c for c in held if {c.name, c.variable} & set(self.config.variables or names))

    def _select(self, store: Store, names: Sequence[str], key: str) -> tuple[Channel, ...]:
        if not store.channels:
            raise IsoplethError(f"{self.what}: {store.path} has static fields only; name it as `terrain`.")
        try:
            return store.select(names)
        except IsoplethError as error:
            raise IsoplethError(f"{self.run.key}.{key}: {error}") from None

    def _check_alike(self, coarse: Store, inputs: Sequence[Channel]) -> None:
        sides = [(self.config.input, coarse, inputs), (self.config.target, self.truth, self.channels)]
        refuse_unpaired(sides, self.what)
        targets = {channel.name: channel for channel in self.channels}
        for channel in inputs:
            twin = targets.get(channel.name)
            if twin and twin.units != channel.units:
                raise IsoplethError(
                    f"{self.what}: {channel.name} is in '{channel.units}' and in '{twin.units}'. "
                    "Give the two variables different names, or correct the sources' `units`."
                )

    @cached_property
    def _paired(self) -> np.ndarray:
        """The times of the target at which every input has a value somewhere."""
        shared = np.intersect1d(self.feed.times, self.truth.times)
        absent = np.concatenate(
            [
                np.zeros((0, len(self.feed.channels)), bool),
                *(x.all((2, 3)) for x in self.feed.missing(shared)),
            ]
        )
        for channel in compress(self.feed.channels, np.ravel(absent.all(0)) & bool(len(shared))):
            raise IsoplethError(
                f"{self.feed.store.path}: {channel.name} is always missing over {self.domain}."
            )
        return shared[~absent.any(1)]

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps.of(self.feed.missing(self.times("train")))

    @cached_property
    def experience(self) -> Experience:
        config, feed, lattice, store = self.config, self.feed, self.lattice, self.feed.store
        seen = np.zeros((len(self.channels), *self.domain.shape), bool)
        for _, truth in self.truth_blocks(sample_times(self.truth, self.run.splits, "train")):
            if np.logical_or(seen, np.isfinite(truth).any(0), out=seen).all():
                break
        times = np.union1d(self.times("train"), self.times("validation"))
        months = store.calendar.months(dated(store, times))
        card = DownscalingCard(
            channels=self.channels,
            grid=self.domain.to_json(),
            inputs={"input": variables_of(feed.channels), "terrain": self.statics},
            input_channels=feed.channels,
            input_grid=feed.source.to_json(),
            input_origin=store.origin,
            step=store.step,
            factor=lattice.factor,
            offset=lattice.offset,
            reach=lattice.reach,
            neighbours=config.neighbours,
            whole_field=feed.patterns,
            conserve=config.conserve,
            tied_to_grid=True,
            **cycles_of(store.calendar, self.times("train")),
            mean_month=float(months.mean()),
            shift=config.shift or 0,
            gaps=self.gaps.to_json(),
            timing=timing_of(store, self),
            reading={"input": store.header.get("reading")},
        )
        found = self.statistics(config.input, feed.channels)
        blocks = ((months[np.searchsorted(times, part)], feed.native(part)) for part in feed.parts(times))
        return Experience(
            card, feed.terrain, seen, np.stack([found.minimum, found.maximum]), *climate_of(blocks)
        )

    def times(self, split: SplitName) -> np.ndarray:
        """The times of a split that both stores have. In training and validation no neighbour is another split's."""
        what, times = f"what '{self.config.input}' and '{self.config.target}' have in common", self._paired
        for count in self.config.neighbours if split != "test" else ():
            other = self.feed.calendar.shift(times, self.feed.step or 0, count)
            times = times[
                ~(in_other_split(self.truth, other, self.run.splits, split) & np.isin(other, self.feed.times))
            ]
        return sample_times(self.truth, self.run.splits, split, times, what=what)

    @cached_property
    def _station_values(self) -> tuple[np.ndarray, np.ndarray]:
        """The times of training and validation, and their values on the canvas. Reports are slow to read twice."""
        times = np.union1d(self.times("train"), self.times("validation"))
        blocks = (self.lattice.pad(values) for _, values in self.truth_blocks(times))
        return times, spilled(blocks, len(times), self.run.layout.root)

    def targets(self, times: np.ndarray, origins: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Tiles of the canvas, whose `origins` and `shape` count blocks. NaN in the padding."""
        lattice = self.lattice
        if self.at_stations:
            (held, values), first = self._station_values, np.ravel(origins)[1]
            return values[np.searchsorted(held, times), ..., first : first + shape[1]]
        firsts = np.broadcast_to(origins, (len(times), 2)) * lattice.factor - lattice.offset
        wanted = np.multiply(shape, lattice.factor)
        size = np.minimum(wanted, lattice.grid.shape)
        starts = firsts.clip(0, lattice.grid.shape - size)
        if lattice.periodic:
            starts[:, 1] = firsts[:, 1] % len(lattice.grid.x)
            firsts[:, 1] = starts[:, 1]
        read = self.truth.read_tiles(times, starts + self.corner, tuple(size), self.channels)
        if (size == wanted).all() and (starts == firsts).all():
            return read
        tiles = np.full((*read.shape[:2], *wanted), np.nan, np.float32)
        for tile, values, (down, right) in zip(tiles, read, starts - firsts, strict=True):
            values = values[:, max(-down, 0) : wanted[0] - down, max(-right, 0) : wanted[1] - right]
            tile[:, max(down, 0) :, max(right, 0) :][:, : values.shape[1], : values.shape[2]] = values
        return tiles

    def read_truth(self, times: np.ndarray) -> np.ndarray:
        """Whole fields on the output's domain."""
        return self.truth.read(times, self.channels)[..., *self.window]

    def truth_blocks(self, times: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((part, fields[..., *self.window]) for part, fields in super().truth_blocks(times))

    def check(self) -> None:
        """It also says how the grids were matched."""
        super().check()
        run, config, lattice, feed = self.run, self.config, self.lattice, self.feed
        self.statistics(config.input, feed.channels)
        if config.neighbours and not feed.step:
            raise IsoplethError(f"{run.key}.neighbours: '{config.input}' has no time step.")
        if config.shift is None and not config.neighbours and (step := self.truth.step):

            def on_blocks(times: np.ndarray) -> Iterator[np.ndarray]:
                for _, fields in self.truth_blocks(times):
                    yield block_average(lattice.pad(fields), lattice.factor)

            refuse_shifted(
                self.times("train"),
                lambda times, count: feed.calendar.shift(times, step, count),
                lambda times: np.concatenate(
                    [lattice.core(feed.read(part)) for part in feed.parts(times)]
                ).reshape(len(times), len(feed.channels), -1),
                lambda times: np.concatenate([*on_blocks(times)]).reshape(len(times), len(self.channels), -1),
                feed.channels,
                self.channels,
                run.key,
            )
        if config.conserve and not {c.name for c in feed.channels} & {c.name for c in self.channels}:
            raise IsoplethError(f"{run.key}.conserve is set, but no predicted variable is among the inputs.")
        if not self.statics and (config.terrain or config.network.needs_terrain):
            raise IsoplethError(
                f"{run.key}: '{config.terrain or config.target}' has no static field. "
                "Set `terrain` to a source with the fine terrain height (orog)."
            )
        each = config.network.cell_weights(
            len(feed.channels) * (1 + len(config.neighbours)), len(self.channels) * lattice.factor**2
        )
        if (weights := lattice.longitude.size * each) > MOST_CELL_WEIGHTS:
            raise IsoplethError(
                f"{run.key}.network: {config.network.name} would have {weights:,} weights on this grid, over the "
                f"limit of {MOST_CELL_WEIGHTS:,}. Lower its `width`, or leave out `own_weights`."
            )
        if self.domain.shape != self.truth.domain.shape:
            log.info(
                "%s: the output is the part of the target that the input covers, %s.", run.name, self.domain
            )
        if not self.at_stations and any(
            (index % 1 != 0).any() for index in positions(feed.store.grid, lattice.blocks)
        ):
            log.info("%s: the grids do not nest, so the input is regridded to %s.", run.name, lattice.blocks)


def check(run: Run, _runs: object = None) -> None:
    DownscalingData(run).check()
