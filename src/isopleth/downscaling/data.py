"""A downscaler's run: a coarse store and a fine store or stations, matched in space and time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from isopleth.config.downscale import DownscaleConfig
from isopleth.config.run import Run
from isopleth.config.sources import STATION_KINDS
from isopleth.config.splits import SplitName
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.domain import Points
from isopleth.data.grid import Grid
from isopleth.data.pairing import pair_in_time
from isopleth.data.regrid import bilinear, positions, spacing
from isopleth.data.series import open_series, some_of
from isopleth.data.spill import spilled
from isopleth.data.splits import dated, in_other_split, sample_times
from isopleth.data.statistics import Statistics, measure
from isopleth.data.store import Store
from isopleth.data.variables import Channel, variables_of
from isopleth.downscaling.adjustment import MOST_VALUES
from isopleth.downscaling.card import DownscalingCard
from isopleth.downscaling.coarse import CoarseFeed, at_target_step, terrain_on, with_names_of
from isopleth.downscaling.gaps import Gaps
from isopleth.downscaling.lattice import Lattice, covered_part, cut_to, nearest_factor
from isopleth.downscaling.origin import input_origin
from isopleth.downscaling.station_lattice import StationLattice
from isopleth.downscaling.training_domain import (
    TrainingDomain,
    climate_of,
    cycles_of,
    quantiles_of,
    source_of,
)
from isopleth.errors import IsoplethError, suggest
from isopleth.model.card import Timing
from isopleth.model.run_data import RunData, timing_of
from isopleth.model.target_units import originals_of

VALUES_AT_ONCE = 2**18
PATTERNS = 32  # where the config does not say
SURROUNDINGS = 4  # likewise; twice as many with patterns
MEASURED_TIMES = 2048  # for the statistics of totals at the target's step


class DownscalingData(RunData):
    """With stations for a target, `grid` is the input's, and `domain` is where the output lies."""

    feed: CoarseFeed

    def __init__(self, run: Run) -> None:
        assert isinstance(run.model, DownscaleConfig)
        self.run = run
        self.config = config = run.model
        self.what = f"{run.key}, from '{config.input}' to '{config.target}'"
        stored = self.gridded("input")
        stored_inputs = self._select(stored, config.input_variables, "input_variables")
        self.at_stations = config.target in run.data and run.data[config.target].kind in STATION_KINDS
        if self.at_stations:
            self.truth = open_series(run.store(config.target))  # type: ignore[assignment]
            self.channels = self.bounded(self._reported())
        else:
            self.truth = self.gridded("target")
            self.channels = self.bounded(self._select(self.truth, config.variables, "variables"))
        self.coarse = coarse = with_names_of(stored, self.channels)  # at its own step
        self._stored_as = dict(zip(coarse.channels, stored.channels, strict=True))
        inputs = tuple(coarse.channels[stored.channels.index(channel)] for channel in stored_inputs)
        sides = (config.input, coarse, inputs), (config.target, self.truth, self.channels)
        self.alignment = pair_in_time(*sides, self.what)
        self._check_units(inputs)

        self.patterns = self._patterns(inputs)
        reach = SURROUNDINGS * (2 if self.patterns else 1)
        if config.surroundings is not None:
            reach = config.surroundings
        if self.at_stations:
            self.lattice = self._station_lattice(coarse.grid, reach)
            source = self.lattice.grid
        else:
            self.lattice = self._lattice(coarse.grid).reaching(coarse.grid, reach)
            source = source_of(coarse.grid, self.lattice, config.conserve or any(c.rain for c in inputs))
        self.grid = self.lattice.grid
        self.domain = self.lattice.domain
        self.statics, terrain = self._terrain()
        store, subintervals = at_target_step(coarse, self.alignment, config.shift or 0)
        adjacent = self.alignment.neighbours if self.alignment else ()
        self.feed = CoarseFeed(
            store=store,
            channels=inputs,
            source=source,
            lattice=self.lattice,
            terrain=terrain,
            conserved=[channel.name for channel in self.channels] if config.conserve else [],
            gaps=lambda: self.gaps,
            normals=lambda: self.training_domain.normals(),
            subintervals=subintervals,
            neighbours=sorted({*config.neighbours, *adjacent}),
            step=store.step,
            patterns=bool(self.patterns),
            members=tuple(range(config.members)) if config.ensemble else None,
        )
        self.feed.channels = self.bounded(inputs, config.input)

    @property
    def input_channels(self) -> tuple[Channel, ...]:
        return self.feed.channels

    def _patterns(self, inputs: Sequence[Channel]) -> int:
        """How many EOFs of the whole input are read."""
        if self.config.patterns is not None:
            return self.config.patterns
        among_inputs = {channel.name for channel in self.channels} <= {channel.name for channel in inputs}
        return 0 if among_inputs and not self.at_stations else PATTERNS

    def _lattice(self, coarse: Grid) -> Lattice:
        self.window: tuple[slice | np.ndarray, ...]
        rows, columns = covered_part(coarse, self.truth.grid, self.what)
        self.window = (rows, columns)
        self.corner = (rows.start, columns.start)
        grid = self.truth.grid.crop(rows, columns)
        if spacing(coarse) < 0.9 * spacing(grid):
            raise IsoplethError(
                f"{self.what}: the input is finer than the target. Swap `input` and `target`."
            )
        lattice = Lattice.under(coarse, grid, self.config.factor or nearest_factor(coarse, grid))
        if min(lattice.shape) < 2:
            raise IsoplethError(f"{self.what}: the fine grid ({grid}) must span two coarse cells each way.")
        return lattice

    def _station_lattice(self, coarse: Grid, reach: int) -> Lattice:
        config = self.config
        needs_a_grid = {
            "conserve": config.conserve,
            "factor": config.factor,
            "train.tile": config.train.tile,
            "network": config.network.needs_terrain,
        }
        for key, value in needs_a_grid.items():
            if value:
                raise IsoplethError(
                    f"{self.run.key}.{key} needs a fine grid, and '{config.target}' is stations. Leave it out."
                )
        stations = self.truth.domain
        inside = np.flatnonzero(~np.isnan(positions(coarse, stations)[0]))
        if not len(inside):
            raise IsoplethError(f"{self.what}: no station lies in the input's grid ({coarse}).")
        self.window = (inside,)
        points = Points(**{name: values[inside] for name, values in vars(stations).items()})
        source = cut_to(coarse, bilinear(coarse, points).weights.indices, max(reach, 1))
        return StationLattice.of(source, points)

    def terrain(self) -> dict[str, np.ndarray]:
        return dict(zip(self.statics, self.feed.terrain, strict=True))

    def _terrain(self) -> tuple[list[str], np.ndarray]:
        """The static fields' names, and their values (field, *domain.shape). A station's own height goes first."""
        fields = {}
        if self.config.terrain or not self.at_stations:
            ground = self.gridded("terrain") if self.config.terrain else self.truth
            names = list(ground.static)
            fields = dict(zip(names, terrain_on(self.domain, ground, names), strict=True))
        if isinstance(self.domain, Points) and np.isfinite(self.domain.height).any():
            height = self.domain.height
            fields["orog"] = np.where(np.isfinite(height), height, fields.get("orog", np.nan))
        return list(fields), np.array(list(fields.values()), np.float32).reshape(-1, *self.domain.shape)

    def _reported(self) -> tuple[Channel, ...]:
        """The stations' channels to predict. A table holds a direction in degrees, which cannot be regressed."""
        scalars = [channel for channel in self.truth.channels if len(channel.components()) == 1]
        names = {name for channel in scalars for name in (channel.name, channel.variable)}
        for name in self.config.variables:
            if name not in names:
                raise IsoplethError(
                    f"{self.run.key}.variables: '{self.config.target}' has no '{name}' that can be predicted; for a "
                    f"wind's direction take u10 and v10. {suggest(name, names)}"
                )
        wanted = set(self.config.variables or names)
        return tuple(channel for channel in scalars if {channel.name, channel.variable} & wanted)

    def _select(self, store: Store, names: Sequence[str], key: str) -> tuple[Channel, ...]:
        if not store.channels:
            raise IsoplethError(f"{self.what}: {store.path} has static fields only; name it as `terrain`.")
        try:
            return store.select(names)
        except IsoplethError as error:
            raise IsoplethError(f"{self.run.key}.{key}: {error}") from None

    def _check_units(self, inputs: Sequence[Channel]) -> None:
        targets = {channel.name: channel for channel in self.channels}
        for channel in inputs:
            twin = targets.get(channel.name)
            if twin and twin.units != channel.units:
                raise IsoplethError(
                    f"{self.what}: {channel.name} is in '{channel.units}' and in '{twin.units}'. "
                    "Give the two variables different names, or correct the sources' `units`."
                )

    def statistics(self, source: str, channels: Sequence[Channel]) -> Statistics:
        """Totals of the input are measured as they are read, over the target's step."""
        if source != self.config.input:
            return super().statistics(source, channels)
        stored = super().statistics(source, [self._stored_as[channel] for channel in channels])
        stored = replace(stored, names=np.array([channel.name for channel in channels]))
        summed = any(channel.method == "sum" for channel in channels)
        if summed and self.coarse.step != self.feed.step:
            return self._resampled_statistics.select(channels)
        return stored

    @cached_property
    def _resampled_statistics(self) -> Statistics:
        return measure(self.feed.store, some_of(self.times("train"), MEASURED_TIMES))

    @cached_property
    def _paired(self) -> np.ndarray:
        """The times of the target at which every input has a value somewhere."""
        shared = np.intersect1d(self.feed.times, self.truth.times)
        if not len(shared):
            return shared
        absent = np.concatenate([missing.all((2, 3)) for missing in self.feed.missing(shared)])
        for channel, always in zip(self.feed.channels, np.ravel(absent.all(0)), strict=True):
            if always:
                raise IsoplethError(
                    f"{self.coarse.path}: {channel.name} is always missing over {self.domain}."
                )
        return shared[~absent.any(1)]

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps.of(self.feed.missing(self.times("train")))

    @cached_property
    def training_domain(self) -> TrainingDomain:
        feed = self.feed
        seen = np.zeros((len(self.channels), *self.domain.shape), bool)
        for _, truth in self.truth_blocks(sample_times(self.truth, self.run.splits, "train")):
            seen |= np.isfinite(truth).any(0)
            if seen.all():
                break
        times = np.union1d(self.times("train"), self.times("validation"))
        card = self._card(times)
        statistics = self.statistics(self.config.input, feed.channels)
        limits = np.stack([statistics.minimum, statistics.maximum])
        climate, extremes = climate_of(feed, times)
        quantiles = quantiles_of(feed, times, climate, extremes) if card.knows_quantiles else None
        return TrainingDomain(card, feed.terrain, seen, limits, climate, extremes, quantiles)

    def _card(self, times: np.ndarray) -> DownscalingCard:
        """`times` are those of training and validation."""
        feed = self.feed
        months = feed.calendar.months(dated(feed.store, times))
        timing = timing_of(feed.store, self)
        if self.alignment:  # new input is checked at its own step
            hours = np.unique(self.coarse.times % DAY // HOUR).tolist()
            timing = Timing(
                step=self.coarse.step, stamped=bool(self.coarse.stamp), months=timing.months, hours=hours
            )
        origin = self.coarse.origin
        if origin == "real" and not self.at_stations:
            origin = input_origin(feed, self.channels, self.read_truth, self.times("train"))
        return DownscalingCard(
            channels=self.channels,
            grid=self.domain.to_json(),
            inputs={
                "input": variables_of([self._stored_as[channel] for channel in feed.channels]),
                "terrain": self.statics,
            },
            input_channels=feed.channels,
            input_grid=feed.source.to_json(),
            input_origin=origin,
            step=feed.step,
            factor=self.lattice.factor,
            offset=self.lattice.offset,
            reach=self.lattice.reach,
            alignment=self.alignment,
            neighbours=list(feed.neighbours),
            whole_field=feed.patterns,
            conserve=self.config.conserve,
            tied_to_grid=True,
            **cycles_of(feed.calendar, self.times("train")),
            mean_month=float(months.mean()),
            years=np.unique(months // 12).tolist(),
            shift=self.config.shift or 0,
            gaps=self.gaps.to_json(),
            timing=timing,
            reading={
                "input": self.coarse.header.get("reading"),
                "target": {"originals": originals_of(self.truth)},
            },
            knows_quantiles=len(feed.channels) * feed.source.area.size <= MOST_VALUES,
        )

    def _intervals_read(self) -> set[int]:
        """The other intervals of the target, in steps from its own, whose input a sample reads."""
        counts = set(self.feed.neighbours)
        if self.alignment:
            counts |= {-1 for start, _ in self.alignment.subintervals if start < -self.alignment.step}
            counts |= {1 for _, end in self.alignment.subintervals if end > 0}
        return counts

    def times(self, split: SplitName) -> np.ndarray:
        """The times of a split that both stores have. In training and validation no sample reads another split's."""
        times = self._paired
        if split != "test":
            for count in self._intervals_read():
                other = self.feed.calendar.shift(times, self.feed.step or 0, count)
                elsewhere = in_other_split(self.truth, other, self.run.splits, split)
                times = times[~(elsewhere & np.isin(other, self.feed.times))]
        what = f"what '{self.config.input}' and '{self.config.target}' have in common"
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
            held, values = self._station_values
            first = np.ravel(origins)[1]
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
