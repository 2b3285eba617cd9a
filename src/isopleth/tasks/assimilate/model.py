"""The trained assimilation model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from isopleth.config.assimilate import AssimilationNetwork
from isopleth.data.grid import Grid
from isopleth.data.predictor import Feed, Inputs
from isopleth.data.reports import Reports
from isopleth.data.store import Store
from isopleth.networks.stations import Stations, sample_bilinear
from isopleth.tasks.assimilate.blending import blended_tiles
from isopleth.tasks.assimilate.departures import Departures, Observer, Sites, stack_sites
from isopleth.tasks.assimilate.gridding import SatelliteChannels, grid_stations
from isopleth.tasks.assimilate.new_data import feed_for
from isopleth.tasks.assimilate.place import CLOCK, Place
from isopleth.tasks.assimilate.quality import Tally
from isopleth.tasks.saved import SavedModel, build_network
from isopleth.tasks.scaling import Scaling

CELLS_AT_ONCE = 2**13  # on a CPU, so that activations stay in its cache


def as_tensors(arrays: Mapping[str, np.ndarray], sites: Sites) -> dict[str, Tensor]:
    """The input of `Model.forward`."""
    named = {**arrays, **{f"station_{name}": part for name, part in sites._asdict().items()}}
    return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in named.items()}


class Model(SavedModel):
    """Adds a network's increment, in units of the background's error, to the background."""

    static: Tensor  # (field, y, x) in canonical units, in the order of their sorted names
    error: Tensor  # (channel, 1, 1): the background's error, standardised
    calibration: Tensor  # (channel, 1, 1): brings the error estimate to its size on validation data
    blind_gain: Tensor  # (channel, 1, 1): the share of an increment that is kept where nothing is observed

    def __init__(self, card: dict[str, Any]) -> None:
        super().__init__(card)
        self.grid, self.history = Grid.from_json(card["grid"]), np.array(card["history"], np.int64)
        self.observer, self.scaling = Observer.model_validate(card["observer"]), Scaling(self.channels)
        channels, observed, times = len(self.channels), self.observer.observed, 1 + len(self.history)
        self.register_buffer("static", torch.zeros(len(card["static"]), *self.grid.shape))
        self.register_buffer("error", torch.ones(channels, 1, 1))
        self.register_buffer("calibration", torch.ones(channels, 1, 1))
        self.register_buffer("blind_gain", torch.ones(channels, 1, 1))
        images = card["images"]
        self.satellite = images and SatelliteChannels(channels, len(images["bands"]), len(images["frames"]))

        network = TypeAdapter[AssimilationNetwork](AssimilationNetwork).validate_python(card["network"])
        context = channels * len(self.history) + len(card["static"]) + CLOCK
        radiances = self.satellite.size if self.satellite else 0
        self.reads_points = network.name == "covariance"
        shape: dict[str, Any] = {
            "context": context,
            "observation_channels": radiances + 2 * times * len(observed),
        }
        if self.reads_points:
            shape = {"context": channels + context + radiances, "observed": observed, "times": times}
            shape |= {"shape": self.grid.shape, "length_km": max(self.observer.length_km)}
        self.network = build_network(network, channels=channels, **shape)
        self.tally = Tally([self.channels[k].name for k in observed])
        self._place: Place | None = None

    def forward(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        """The standardised analysis, and its error in background errors if the network estimates one."""
        backgrounds = self.scaling(torch.cat([inputs["background"][:, None], inputs["earlier"]], 1))
        state = backgrounds[:, 0].nan_to_num()
        changes = (backgrounds[:, 1:] - backgrounds[:, :1]) * (
            self.scaling.scale / self.scaling.step_scale / 2
        )
        known = torch.cat([state, changes.nan_to_num().flatten(1, 2), inputs["context"]], 1)
        stations = Stations(*(inputs[f"station_{name}"] for name in Stations._fields))
        images = []
        if self.satellite:
            images.append(self.satellite(inputs["satellite"], inputs["background"], inputs["context"]))
        if self.reads_points:
            known = torch.cat([known, *images], 1)
            output = self.network(state / self.error, known, inputs["position"], inputs["cell"], stations)
        else:
            if self.observer.observed:
                images.append(self._station_images(stations, backgrounds))
            output = self.network(known, torch.cat(images, 1) if len(images) > 1 else images[0])
        increment, log_error = (output, None) if isinstance(output, Tensor) else output
        spread = (
            None if log_error is None else log_error.to(state.dtype).clamp(-8, 8).exp() * self.calibration
        )
        seen = (stations.trust > 0).flatten(1).any(1)
        if self.satellite:
            seen |= ~inputs["satellite"][:, :-1].isnan().flatten(1).all(1)
        gain = torch.where(seen[:, None, None, None], self.error, self.error * self.blind_gain)
        return state + increment * gain, spread

    def _station_images(self, stations: Stations, backgrounds: Tensor) -> Tensor:
        values, observed = stations.departure, self.observer.observed
        if not self.card["departures"]:
            maps = backgrounds[:, :, observed].nan_to_num().flatten(1, 2).permute(0, 2, 3, 1)
            values = values * self.error[observed, 0, 0] + sample_bilinear(maps, stations.cell).view_as(
                values
            )
        return grid_stations(
            stations.cell, values, stations.trust, (backgrounds.shape[-2], backgrounds.shape[-1])
        )

    def place(self, grid: Grid, extra: Mapping[str, np.ndarray]) -> Place:
        """The model's own static fields on its own grid; on another, those in `extra`."""
        if self._place is None or self._place.grid is not grid:
            own = dict(zip(sorted(self.card["static"]), self.static.cpu().numpy(), strict=True))
            static = own if grid.matches(self.grid) else extra
            self._place = Place(grid, static, self.card["static"], self.card["seasons"])
        return self._place

    @torch.no_grad()
    def predict(self, inputs: Inputs, tile: int | None = None) -> dict[str, np.ndarray]:
        """Analyses and their errors. Without `extra["earlier"]` or `extra["satellite"]`, those are missing."""
        place, fields = self.place(inputs.grid, inputs.extra), self._fields(inputs)
        departures, slots = self._departures(inputs, fields, place)
        sums: dict[str, np.ndarray] = {}
        for part in blended_tiles(inputs.grid, tile):
            length = max(1, CELLS_AT_ONCE // part.weight.size) if self.error.is_cpu else len(slots)
            for start in range(0, len(slots), length):
                some = slice(start, start + length)
                origins = np.tile(part.origin, (len(slots[some]), 1))
                arrays = {name: part.cut(field[some]) for name, field in fields.items()}
                arrays |= place.tiles(inputs.times[some], inputs.calendar, origins, part.shape)
                sites = [departures.sites(row, inputs.grid, part.origin, part.shape) for row in slots[some]]
                for name, values in self._analyse(as_tensors(arrays, stack_sites(sites))).items():
                    if name not in sums:
                        sums[name] = np.where(
                            np.isnan(fields["background"]), np.float32("nan"), np.float32(0)
                        )
                    sums[name][some, :, part.rows[:, None], part.columns] += values * part.weight
        return sums

    def _fields(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """The gridded inputs in float32, and NaN for those that are not given or that a control never sees."""
        count, channels, *shape = inputs.fields.shape
        given = {"background": inputs.fields, "earlier": inputs.extra.get("earlier")}
        sizes = {"earlier": [len(self.history), channels]}
        if not len(self.history):
            given["earlier"] = None
        if self.satellite:
            given["satellite"] = None if self.card["control"] else inputs.extra.get("satellite")
            sizes["satellite"] = [self.satellite.bands * self.satellite.frames + 1]
        return {
            name: np.broadcast_to(np.float32("nan"), (count, *sizes[name], *shape))
            if values is None
            else np.asarray(values, np.float32)
            for name, values in given.items()
        }

    def _departures(
        self, inputs: Inputs, fields: Mapping[str, np.ndarray], place: Place
    ) -> tuple[Departures, np.ndarray]:
        """Checked departures, and the slots (time, 1 + history) of each analysis among them.

        An earlier background that is also one of `inputs.fields` is compared with its reports only once.
        """
        times, backgrounds = inputs.times.tolist(), list(fields["background"])
        slot_at = {time: slot for slot, time in enumerate(times)}
        slots = np.arange(len(times))[:, None].repeat(1 + len(self.history), 1)
        for (k, lag), time in np.ndenumerate(inputs.times[:, None] - self.history):
            earlier = fields["earlier"][k, lag]
            if time not in slot_at or not np.array_equal(earlier, backgrounds[slot_at[time]]):
                slot_at[time] = len(times)
                times.append(time)
                backgrounds.append(earlier)
            slots[k, 1 + lag] = slot_at[time]
        reports = None if self.card["control"] else inputs.reports
        found = self.observer.departures(
            reports, np.array(times), np.stack(backgrounds), self.channels, inputs.grid, place.orog
        )
        current = found.slot < len(slots)
        self.tally.add(found.station[current], found.verdict[current])
        return found, slots

    def on_device(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Inputs where the model is, and in its precision."""
        like = self.error
        return {
            name: x.to(like) if x.is_floating_point() else x.to(like.device) for name, x in inputs.items()
        }

    def _analyse(self, inputs: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        state, spread = self(self.on_device(inputs))
        outputs = {"mean": self.scaling.restore(state)}
        if spread is not None:
            spread = spread * self.error * self.scaling.scale
            outputs["spread"] = torch.where(self.scaling.rain, spread * (1 + outputs["mean"]), spread)
        return {name: values.float().cpu().numpy() for name, values in outputs.items()}

    def notes(self) -> dict[str, Any]:
        """What quality control did with each station's reports, over the calls of `predict` so far."""
        return self.tally.notes()

    def feed(self, sources: Mapping[str, list[Store | Reports]]) -> Feed:
        """The role `background` is one store, and `observations` are reports and at most one satellite."""
        feed = feed_for(self.card, sources)
        extremes = [
            extreme.reduce(block, (0, 2, 3))
            for _, block in feed.background.blocks(feed.times, feed.channels)
            for extreme in (np.fmin, np.fmax)
        ]
        self.scaling.warn_if_unlike_training(np.stack(extremes)[:, :, None, None], "The background")
        return feed
