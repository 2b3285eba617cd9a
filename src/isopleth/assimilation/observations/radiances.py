"""A satellite's brightness temperatures as a type of observation, with a linear operator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from isopleth.assimilation.observations.base import Backgrounds, Observations, Operator, with_gaps
from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.base import Section
from isopleth.config.observations import SatelliteSource
from isopleth.data.dataset import to_dataset
from isopleth.data.least_squares import ridge
from isopleth.data.prediction import Prediction
from isopleth.data.series import Window, in_parts, read_or_missing, some_of
from isopleth.data.store import Store
from isopleth.errors import IsoplethError
from isopleth.ingest import satellite
from isopleth.ingest.command_inputs import CommandInputs, InputItem, holds_reports, stored_kind

MOST_CELLS = 2**18  # cells × times in a fit
FEWEST_TIMES = 32
BLOCK_CELLS = 2**15


def _fitting_parts(times: np.ndarray, cells: int) -> list[np.ndarray]:
    """A sample of `times`, a few at once."""
    return in_parts(some_of(times, max(FEWEST_TIMES, MOST_CELLS // cells)), cells, BLOCK_CELLS)


def _frame_mean(images: np.ndarray, bands: int) -> np.ndarray:
    """Each band's mean over the frames that saw a cell."""
    frames = images[:, :-1].reshape(len(images), bands, -1, *images.shape[2:])
    seen = np.isfinite(frames).sum(2)
    return np.where(seen > 0, np.nansum(frames, 2) / seen.clip(min=1), np.nan).astype(np.float32)


def _predictors(background: np.ndarray, images: np.ndarray) -> np.ndarray:
    """A band's brightness temperature follows from 1, the background's column and cos(zenith)."""
    return np.concatenate([np.ones_like(background[:, :1]), background, images[:, -1:]], 1).astype(np.float64)


@dataclass(frozen=True)
class Radiances(Observations):
    """A store whose channels are each band's frames, and then cos(zenith). `held` images take its place."""

    store: Store
    bands: list[str]
    frames: list[int]  # minutes from the analysis
    source: dict[str, Any] | None = None  # how its level-1 files were read
    held: Mapping[int, np.ndarray] | None = None  # by time

    @classmethod
    def _of(cls, store: Store, source: Section | None = None) -> Self:
        notes = store.header["notes"].get("satellite")
        if not notes:
            raise IsoplethError(f"{store.path} holds gridded data that is no satellite's images.")
        reading = None
        if isinstance(source, SatelliteSource):
            reading = source.model_dump(mode="json", exclude={"files"})
        return cls(store, list(notes["bands"]), list(notes["frame_minutes"]), reading)

    @classmethod
    def open(cls, sources: Mapping[Path, Section], key: str) -> Self:
        if len(sources) > 1:
            raise IsoplethError(f"{key} names {len(sources)} satellites; a model reads one.")
        [(path, source)] = sources.items()
        return cls._of(Store(path), source)

    @classmethod
    def reads(cls, item: InputItem) -> bool:
        return not holds_reports(item)

    @classmethod
    def read(
        cls, items: list[InputItem], settings: Mapping[str, Any], new: CommandInputs, on: Backgrounds
    ) -> Self:
        """One store, level-1 files, or brightness temperatures on the grid that are named as in a store."""
        bands = settings["bands"]
        frames = settings["frames"]
        if any(map(stored_kind, items)):
            radiances = cls.open({Path(str(item)): Section() for item in items}, "--observations")
        elif settings["source"]:
            scenes = SatelliteSource.model_validate(settings["source"])
            satellite.ingest(scenes, list(map(str, items)), on.store, new.scratch / "images")
            radiances = cls._of(Store(new.scratch / "images"))
        else:
            names = [f"{band}_f{frame}" for band in bands for frame in range(len(frames))]
            radiances = cls(new.fields("images", items, [*names, "cos_zenith"]), bands, frames)
        if (radiances.bands, radiances.frames) != (bands, frames):
            raise IsoplethError(
                f"The satellite has the bands {radiances.bands} at {radiances.frames} minutes, "
                f"and the model reads {bands} at {frames}."
            )
        return radiances

    def refuse_misfits(self, on: Backgrounds, key: str) -> None:
        ours, theirs = (
            f"{store.grid} in the {store.calendar.name} calendar" for store in (self.store, on.store)
        )
        if not self.store.grid.matches(on.store.grid) or self.store.calendar != on.store.calendar:
            raise IsoplethError(f"{key}: the satellite images have {ours}, but the background has {theirs}.")

    def require(self, times: np.ndarray, on: Backgrounds, key: str, period: str) -> None:
        if not np.isin(times, self.store.times).any():
            raise IsoplethError(f"{key}: the satellite has no images at the times of {period}.")

    def images(self, times: np.ndarray) -> np.ndarray:
        """(time, channel, y, x), NaN where nothing was seen."""
        if self.held:
            return np.stack([self.held[time] for time in times])
        return read_or_missing(self.store, times)

    def at(self, times: np.ndarray, reach: Window) -> Self:
        return replace(self, held=dict(zip(times.tolist(), self.images(times), strict=True)))

    @property
    def times(self) -> np.ndarray:
        return self.store.times

    def labelled(self, times: np.ndarray, window: Window) -> Any:
        store = self.store
        return to_dataset(Prediction(store.grid, store.calendar, times, store.channels, self.images(times)))

    def withhold(self, share: float, rng: np.random.Generator) -> Self:
        return replace(self, held=with_gaps(self.held or {}, share, rng))

    def fit(
        self, times: np.ndarray, on: Backgrounds, error: np.ndarray, km: np.ndarray, config: AssimilateConfig
    ) -> Operator:
        """Least squares, band by band. The `constant` operator has each band's mean and standard deviation."""
        bands = len(self.bands)
        size = len(on.channels) + 2
        sums = np.zeros((bands, size + 1, size + 1))
        arrays: dict[str, np.ndarray] = {}
        for part in _fitting_parts(np.intersect1d(times, self.store.times), on.store.grid.area.size):
            images = self.images(part)
            predictors = np.moveaxis(_predictors(on.store.read(part, on.channels), images), 1, -1)
            for band, seen in enumerate(np.moveaxis(_frame_mean(images, bands), 1, 0)):
                rows = np.column_stack([predictors.reshape(-1, size), seen.ravel()])
                rows = rows[np.isfinite(rows).all(1)]
                sums[band] += rows.T @ rows
        for prefix, used in (("", size), ("constant_", 1)):
            weights = np.zeros((bands, size))
            weights[:, :used] = [ridge(band[:used, :used], band[:used, -1:], 1e-3)[:, 0] for band in sums]
            residual = np.column_stack([-weights, np.ones(bands)])
            variance = np.einsum("bi,bij,bj->b", residual, sums, residual) / sums[:, 0, 0].clip(min=1)
            arrays |= {
                f"{prefix}weights": weights,
                f"{prefix}scale": np.sqrt(np.where(variance > 1e-6, variance, 1)),
            }
        return Operator({"bands": self.bands, "frames": self.frames, "source": self.source}, arrays)
