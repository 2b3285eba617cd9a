"""Gridded products with gaps as a type of observation: retrievals, regridded radiances, radar."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from isopleth.assimilation.observations.base import Backgrounds, Observations, Operator, with_gaps
from isopleth.assimilation.observations.departures import ranges
from isopleth.assimilation.observations.drift import mean_of_known
from isopleth.assimilation.observations.product_fit import fit_operator
from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.base import Section
from isopleth.data.dataset import to_dataset
from isopleth.data.grid import Grid
from isopleth.data.pairing import refuse_other_units
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import Regridder, bilinear, conservative, spacing
from isopleth.data.series import Window
from isopleth.data.store import Store
from isopleth.data.tiles import crop
from isopleth.data.variables import Channel, channels_from_json, channels_to_json, variables_of
from isopleth.errors import EmptyFieldError, IsoplethError
from isopleth.ingest.command_inputs import CommandInputs, InputItem, holds_reports, stored_kind
from isopleth.ingest.gridded.reading import names_in

log = logging.getLogger(__name__)

MOST_FRAMES = 16
ROLE = "products"


@dataclass(frozen=True)
class Product:
    """One source. A frame is the mean of the scenes in the `window` that are nearest to its time."""

    name: str
    store: Store | None  # None if it was not given
    channels: tuple[Channel, ...]
    grid: Grid | None = None  # the background's
    window: Window = (0, 0)
    frames: tuple[int, ...] = (0,)  # seconds after the analysis

    def beside(self, on: Backgrounds) -> "Product":
        """With a frame for each time at which its scenes come, or else for each that a window usually holds."""
        if self.grid:
            return self
        assert self.store is not None
        product = replace(self, grid=on.store.grid, window=_window(self.channels, on))
        analysis, scene = product.scenes(on.store.times)
        frames = np.unique(scene - on.store.times[analysis])
        if not len(frames):
            return product
        count = min(int(np.quantile(np.unique(analysis, return_counts=True)[1], 0.9)), MOST_FRAMES)
        if len(frames) > count:
            frames = np.linspace(frames[0], frames[-1], 2 * count + 1)[1::2].astype(int)
        return replace(product, frames=tuple(frames.tolist()))

    def scenes(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each scene in the window of one of `times`: that one's position, and the scene's time."""
        held = self.store.times if self.store else times[:0]
        scene, analysis = ranges(
            np.searchsorted(held, times - self.window[0]),
            np.searchsorted(held, times + self.window[1], "right"),
        )
        return analysis, held[scene]

    @cached_property
    def regridder(self) -> Regridder | None:
        """Finer cells are averaged, and coarser ones interpolated. Gaps count in neither."""
        assert self.store is not None and self.grid is not None
        if self.store.grid.matches(self.grid):
            return None
        if spacing(self.store.grid) < spacing(self.grid):
            return conservative(self.store.grid, self.grid)
        return bilinear(self.store.grid, self.grid)

    def tiles(self, times: np.ndarray, origins: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """(time, channel × frame, y, x) of the background's grid, NaN where nothing was seen."""
        images = np.full((len(times), len(self.channels), len(self.frames), *shape), np.nan, np.float32)
        analysis, scene = self.scenes(times)
        if self.store and len(scene):
            given = [channel for channel in self.channels if channel in self.store.channels]
            if self.regridder:
                fields = (self.regridder(self.store.read(time, given))[0] for time in scene[:, None])
                scenes = np.stack(
                    [crop(x, origins[[k]], shape)[0] for k, x in zip(analysis, fields, strict=True)]
                )
            else:
                scenes = self.store.read_tiles(scene, origins[analysis], shape, given)
            frame = np.abs((scene - times[analysis])[:, None] - self.frames).argmin(1)
            columns = list(map(self.channels.index, given))
            for k, f in set(zip(analysis.tolist(), frame.tolist(), strict=True)):
                images[k, columns, f] = mean_of_known(scenes[(analysis == k) & (frame == f)])
        return images.reshape(len(times), -1, *shape)

    def settings(self) -> dict[str, Any]:
        assert self.store is not None
        return {
            "name": self.name,
            "channels": channels_to_json(self.channels),
            "window": list(self.window),
            "frames": list(self.frames),
            "reading": self.store.header.get("reading") or {},
        }


def _window(channels: tuple[Channel, ...], on: Backgrounds) -> Window:
    """The model's window. A background that is a mean over an interval also takes the scenes of that interval."""
    before, after = on.window
    interval = max((c.period or on.step for c in on.channels if c.over_interval and not c.rain), default=0)
    # A mean is stamped at its end, so one that ends as the interval begins lies outside it.
    return max(before, interval - any(channel.over_interval for channel in channels)), after


@dataclass(frozen=True)
class Products(Observations):
    """Several sources, whose images are joined along the channels. `held` images take their place."""

    sources: tuple[Product, ...]
    held: Mapping[int, np.ndarray] | None = None  # by time

    @classmethod
    def open(cls, sources: Mapping[Path, Section], key: str) -> Self:
        products = []
        for path in sources:
            store = Store(path)
            # Codes, such as quality flags, have no mean and no departure.
            channels = tuple(channel for channel in store.channels if not channel.categorical)
            if not channels:
                raise IsoplethError(f"{key}: '{path.stem}' has no measured field that changes in time.")
            products.append(Product(path.stem, store, channels))
        return cls(tuple(products))

    @classmethod
    def among(cls, items: list[InputItem], settings: Mapping[str, Any]) -> list[InputItem]:
        wanted = {name for source in settings["sources"] for name in _spellings(source)}
        return [item for item in items if _names_in(item) & wanted]

    @classmethod
    def read(
        cls, items: list[InputItem], settings: Mapping[str, Any], new: CommandInputs, on: Backgrounds
    ) -> Self:
        """Each source is read as in training, from the files that hold its variables. It may be on another grid now."""
        stated = (
            {} if any(map(holds_reports, new.by_role["observations"])) else new.settings.get("observations")
        )
        names = [_names_in(item) for item in items]
        products = []
        for source in settings["sources"]:
            channels = channels_from_json(source["channels"])
            spellings = _spellings(source)
            files = [item for item, held in zip(items, names, strict=True) if held & spellings.keys()]
            variables = sorted({v for held in names for name in held for v in spellings.get(name, ())})
            reader = replace(new, settings={ROLE: stated or {}}, reading={ROLE: source["reading"]})
            store = _ingested(reader, files, variables, source["name"])
            by_name = {channel.name: channel for channel in store.channels} if store else {}
            refuse_other_units(list(by_name.values()), channels, "The observations")
            absent = [channel.name for channel in channels if channel.name not in by_name]
            if absent:
                log.warning(
                    "The observations lack %s, so the analysis is made without that.", ", ".join(absent)
                )
            # A store's channel may differ from training's in what does not matter here.
            channels = tuple(by_name.get(channel.name, channel) for channel in channels)
            before, after = source["window"]
            frames = tuple(source["frames"])
            products.append(Product(source["name"], store, channels, on.store.grid, (before, after), frames))
        return cls(tuple(products))

    def beside(self, on: Backgrounds) -> Self:
        return replace(self, sources=tuple(source.beside(on) for source in self.sources))

    def refuse_misfits(self, on: Backgrounds, key: str) -> None:
        for source in self.sources:
            if source.store is None:
                continue
            if source.store.calendar != on.store.calendar:
                raise IsoplethError(
                    f"{key}: '{source.name}' is in the {source.store.calendar.name} calendar, "
                    f"and the background in the {on.store.calendar.name} one."
                )
            if source.regridder and not source.regridder.covered.any():
                raise IsoplethError(
                    f"{key}: '{source.name}' has {source.store.grid}, which lies outside the background's "
                    f"{on.store.grid}."
                )

    def require(self, times: np.ndarray, on: Backgrounds, key: str, period: str) -> None:
        for source in self.sources:
            if not len(source.scenes(times)[1]):
                raise IsoplethError(
                    f"{key}: '{source.name}' has no scene at a time of {period}, or in the "
                    f"{source.window[0] / 60:.0f} minutes before one. Check its `stamp`, or raise `window_minutes`."
                )

    def tiles(self, times: np.ndarray, origins: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """(time, image, y, x): each channel's frames, source after source."""
        if self.held:
            tiles = [crop(self.held[time], origins[[k]], shape)[0] for k, time in enumerate(times.tolist())]
            return np.stack(tiles)
        return np.concatenate([source.tiles(times, origins, shape) for source in self.sources], 1)

    def images(self, times: np.ndarray) -> np.ndarray:
        """The same, of the whole grid."""
        assert self.sources[0].grid is not None
        return self.tiles(times, np.zeros((len(times), 2), int), self.sources[0].grid.shape)

    def fit(
        self, times: np.ndarray, on: Backgrounds, error: np.ndarray, km: np.ndarray, config: AssimilateConfig
    ) -> Operator:
        sources = [source.settings() for source in self.sources]
        settings = {"sources": sources, "shape": list(on.store.grid.shape)}
        seen = np.unique(np.concatenate([source.scenes(times)[0] for source in self.sources]))
        return Operator(settings, fit_operator(self.images, frame_counts(settings), times[seen], on))

    def at(self, times: np.ndarray, reach: Window) -> Self:
        return replace(self, held=dict(zip(times.tolist(), self.images(times), strict=True)))

    @property
    def times(self) -> np.ndarray:
        times = [source.store.times for source in self.sources if source.store]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *times]))

    def labelled(self, times: np.ndarray, window: Window) -> xr.Dataset:
        channels = [
            Channel(
                f"{channel.name}_f{frame}" if len(source.frames) > 1 else channel.name, units=channel.units
            )
            for source in self.sources
            for channel in source.channels
            for frame in range(len(source.frames))
        ]
        source = next(source for source in self.sources if source.store)
        assert source.grid is not None and source.store is not None
        return to_dataset(
            Prediction(source.grid, source.store.calendar, times, tuple(channels), self.images(times))
        )

    def withhold(self, share: float, rng: np.random.Generator) -> Self:
        return replace(self, held=with_gaps(self.held or {}, share, rng))


def frame_counts(settings: Mapping[str, Any]) -> list[int]:
    """How many frames each channel of an operator's settings has."""
    return [len(source["frames"]) for source in settings["sources"] for _ in source["channels"]]


def _ingested(new: CommandInputs, files: list[InputItem], variables: list[str], name: str) -> Store | None:
    """A store of those variables that have any value: a satellite may see nothing for a week."""
    if not variables:
        return None
    try:
        return new.fields(ROLE, files, variables, f"{ROLE}.{name}")
    except EmptyFieldError as error:
        others = [variable for variable in variables if variable not in error.names]
        if others == variables:
            raise
        return _ingested(new, files, others, name)


def _spellings(source: Mapping[str, Any]) -> dict[str, set[str]]:
    """A source's variables by the names that files may have for them: training's, and the store's."""
    spellings: dict[str, set[str]] = {}
    originals = source["reading"].get("originals", {})
    for variable in variables_of(channels_from_json(source["channels"])):
        for name in (variable, *originals.get(variable, ())[:1]):
            spellings.setdefault(name, set()).add(variable)
    return spellings


def _names_in(item: InputItem) -> set[str]:
    """The gridded variables of a file or a Dataset. Any other type of observation has none."""
    if holds_reports(item):
        return set()
    if stored_kind(item):
        return set(variables_of(Store(str(item)).channels))
    try:
        return names_in(item if isinstance(item, xr.Dataset) else [str(item)])
    except IsoplethError:  # it may be a satellite's level-1 file
        return set()
