"""Stations for a network: as points, or as an image that is zero where there is none and has a mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.assimilation.networks.stations import Stations, sample_bilinear
from isopleth.assimilation.observations.departures import Departures, Sites
from isopleth.assimilation.observations.encoder import Encoder, Scene, Tiles
from isopleth.assimilation.observations.feedback import Feedback
from isopleth.assimilation.observations.observer import Comparison, Matches, Observer
from isopleth.assimilation.observations.quality_control import USED
from isopleth.assimilation.observations.stations import StationReports
from isopleth.data.regrid import interpolate, spacing
from isopleth.data.variables import Channel

MOVED = 0.3  # fresh reports come from new places, for up to this share of the stations
HELD_BYTES = 2**26  # of checked departures, which training keeps for its next pass
REACH = 0.6  # how far a report's error tells on the analysis's, in correlation lengths


class StationEncoder(Encoder):
    counted = "reports_used"
    observed: Tensor

    def __init__(
        self, settings: Mapping[str, Any], channels: Sequence[Channel], times: int, departures: bool
    ) -> None:
        super().__init__(settings, channels, times, departures)
        self.observer = Observer.model_validate(settings)
        self.comparison = Comparison(self.observer, channels)
        self.feedback = Feedback()
        self.times = times
        self.departures = departures
        self.size = 2 * times * len(self.observer.observed)
        self.register_buffer("observed", torch.tensor(self.observer.observed), persistent=False)

    def compare(self, observations: StationReports | None, scene: Scene) -> "ComparedReports":
        if observations is None:
            return ComparedReports(self, Departures.none(len(self.observer.observed)), None, scene)
        if scene.held is None or scene.origins is not None:
            return ComparedReports(self, *observations.compare(self.comparison, scene), scene)
        times = scene.times.tolist()
        by_time = {time: scene.held[time] for time in times if time in scene.held}
        new = list({time: slot for slot, time in enumerate(times) if time not in by_time}.values())
        if new:
            unseen = replace(scene, times=scene.times[new], fields=scene.fields[new])
            fresh = observations.compare(self.comparison, unseen)[0]
            edges = np.searchsorted(fresh.slot, np.arange(len(new) + 1))
            by_time |= {times[slot]: fresh.take(slice(edges[k], edges[k + 1])) for k, slot in enumerate(new)}
            size = sum(column.nbytes + 128 * len(new) for column in vars(fresh).values()) / len(new)
            if len(scene.held) * size < HELD_BYTES:
                scene.held.update(by_time)
        return ComparedReports(self, Departures.join([by_time[time] for time in times]), None, scene)

    def points(self, inputs: Mapping[str, Tensor]) -> Stations:
        return Stations(*(inputs[f"station_{name}"] for name in Stations._fields))

    def seen(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return (inputs["station_inverse_error"] > 0).flatten(1).any(1)

    def forward(self, inputs: Mapping[str, Tensor], backgrounds: Tensor, error: Tensor) -> Tensor:
        """Each cell's mean of the values, weighted by precision, then a mask for each."""
        cell, _, _, values, inverse_error = self.points(inputs)
        shape = backgrounds.shape[-2:]
        if not self.departures:
            maps = backgrounds[:, :, self.observed].nan_to_num().flatten(1, 2).permute(0, 2, 3, 1)
            values = values * error[self.observed, 0, 0] + sample_bilinear(maps, cell).view_as(values)
        row, column = (cell[..., k].round().clamp(0, size - 1).long() for k, size in enumerate(shape))
        weight = inverse_error.flatten(2).square()
        sources = torch.cat([values.flatten(2) * weight, weight], -1)
        sums = sources.new_zeros(len(cell), shape[0] * shape[1], sources.shape[-1])
        sums.scatter_add_(1, (row * shape[1] + column)[..., None].expand_as(sources), sources)
        total, weight = sums.unflatten(1, shape).chunk(2, -1)
        seen = weight > 0
        return torch.cat([total / torch.where(seen, weight, 1), seen.to(total.dtype)], -1).permute(0, 3, 1, 2)

    def record(self, compared: "ComparedReports", times: np.ndarray, increment: np.ndarray) -> None:
        matches = compared.matches
        if matches is None:
            return
        slot = matches.slot * (matches.slot < len(times))
        columns = interpolate(
            increment[:, self.observer.observed], slot, matches.cell, compared.scene.grid.periodic
        )
        self.feedback.add(matches, times, matches.background + matches.operator(columns))

    def notes(self) -> dict[str, Any]:
        return self.feedback.notes()


@dataclass(frozen=True)
class ComparedReports:
    encoder: StationEncoder
    departures: Departures
    matches: Matches | None
    scene: Scene

    def tiles(self, tiles: Tiles) -> dict[str, np.ndarray]:
        """With `tiles.hidden`, also those stations as the places `site_*`, and their departures as `site_target`."""
        observer = self.encoder.observer
        departures = self.departures
        sites, rows = departures.sites(tiles.slots, self.scene.grid, tiles.origins, tiles.shape)
        row = rows.max(-1)
        counts = (row >= 0).sum(1)
        hidden = np.zeros(row.shape, bool)
        arrays = {}
        if tiles.hidden:
            for k, count in enumerate(counts):
                hidden[k, :count] = tiles.hidden(k, departures.number[row[k, :count]])
            arrays = _hidden(sites, hidden, departures.bias[rows[..., 0]], departures.number[row])
        for k, (change, count) in enumerate(zip(tiles.augmentations, counts, strict=True)):
            if change.kept < 1:
                hidden[k, :count] |= (change.rng.random(count) if change.rng else 0) >= change.kept
            if change.late:
                sites.inverse_error[k, :, 0] = sites.departure[k, :, 0] = 0
        sites.inverse_error[hidden] = sites.departure[hidden] = 0
        for k, (change, count) in enumerate(zip(tiles.augmentations, counts, strict=True)):
            if change.fresh and change.rng and tiles.errors and count:
                errors, position = tiles.errors(k)
                errors = errors[:, observer.observed] / np.array(observer.scale, np.float32)[:, None, None]
                _draw_anew(Sites(*(part[k, :count] for part in sites)), errors, position, change.rng)
        if (departures.error != departures.usual)[departures.verdict == USED].any():
            usual = (sites.inverse_error[:, :, 0] > 0) / departures.usual[rows[..., 0]]
            arrays["station_doubt"] = self._doubt(sites, usual, tiles.shape)
        return arrays | {f"station_{name}": part for name, part in sites._asdict().items()}

    def _doubt(self, sites: Sites, usual: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """(sample, observed, y, x): the share of the reports' worth that their errors take, beyond training's.

        It is negative where they are better. A cell's variance is taken to be 1 / (1 + the precision nearby).
        """
        grid = self.scene.grid
        along_y = spacing(grid) / 1000
        km = along_y, float(np.median(grid.area)) / 1e6 / along_y
        reach = REACH * np.array(self.encoder.observer.length_km)[:, None, None]

        def nearness(axis: int) -> np.ndarray:
            distance = (np.arange(shape[axis]) - sites.cell[:, None, :, axis, None]) * km[axis] / reach
            return np.exp(-0.5 * np.square(distance).clip(max=60))

        y = nearness(0)
        x = nearness(1)
        now, then = (
            (y * inverse_error.mT[..., None] ** 2).mT @ x
            for inverse_error in (sites.inverse_error[:, :, 0], usual)
        )
        ratio = (1 + then) / (1 + now)
        return np.where(now < then, (ratio - 1) / then.clip(min=1e-9), np.sqrt(ratio) - 1).astype(np.float32)

    def count(self, slots: int) -> np.ndarray:
        if self.matches is None:
            return np.zeros(slots)
        return np.bincount(self.matches.slot, (self.matches.verdict == USED).any(1), slots)[:slots]


def _hidden(sites: Sites, hidden: np.ndarray, bias: np.ndarray, number: np.ndarray) -> dict[str, np.ndarray]:
    """A hidden station stands for a new place, so its bias is part of what is to be predicted."""
    target = np.where(
        (sites.inverse_error[:, :, 0] > 0) & hidden[..., None], sites.departure[:, :, 0] + bias, np.nan
    )
    parts = dict(
        zip(("cell", "position", "height", "target", "number"), (*sites[:3], target, number), strict=True)
    )
    if not hidden.shape[1]:  # a batch needs one place, if only as padding
        blank = {"target": np.nan, "number": -1}
        return {
            f"site_{name}": np.full((len(x), 1, *x.shape[2:]), blank.get(name, 0), x.dtype)
            for name, x in parts.items()
        }
    first = np.argsort(~hidden, 1, kind="stable")[:, : max(hidden.sum(1).max(), 1)]
    return {f"site_{name}": x[np.arange(len(x))[:, None], first] for name, x in parts.items()}


def _draw_anew(sites: Sites, errors: np.ndarray, position: np.ndarray, rng: np.random.Generator) -> None:
    """New reports in place of one sample's, with the same gaps and stated errors.

    `errors` (time, observed, y, x) is the target minus the background, and `position` (3, y, x) the tile's.
    """
    count = len(sites.cell)
    shape = np.array(errors.shape[-2:])
    moved = rng.random((count, 1)) < MOVED * rng.random()
    np.copyto(sites.cell, rng.random((count, 2)) * (shape - 1), where=moved)
    maps = np.concatenate([position, errors.reshape(-1, *shape)])
    sampled = interpolate(maps[None], np.zeros(count, int), sites.cell)
    exact = sampled[:, 3:].reshape(sites.inverse_error.shape)
    seen = (sites.inverse_error > 0) & np.isfinite(exact)
    departure = exact + rng.standard_normal(exact.shape) / np.where(seen, sites.inverse_error, 1)
    np.copyto(sites.position, sampled[:, :3], where=moved)
    sites.departure[...] = np.where(seen, departure, 0)
    sites.inverse_error[~seen] = 0
