"""A downscaler's samples, and the fit that it starts from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from isopleth.config.run import Run
from isopleth.data.draws import member_keys
from isopleth.data.series import in_parts, some_of
from isopleth.downscaling import crps
from isopleth.downscaling.baselines.ridge import Ridge
from isopleth.downscaling.calibration import (
    set_inflation,
    set_lift,
    set_roughness,
    set_shrinkage,
    set_temperature,
)
from isopleth.downscaling.data import VALUES_AT_ONCE, DownscalingData
from isopleth.downscaling.lattice import Tile
from isopleth.downscaling.methods.conditioned import Conditioned
from isopleth.downscaling.methods.correction import Correction, NoiseEnsemble
from isopleth.downscaling.methods.flow import FlowMatching
from isopleth.downscaling.model import UNKNOWN, Downscaler
from isopleth.downscaling.networks.members import Generator
from isopleth.downscaling.sizes import linear, set_sizes, set_terrain
from isopleth.model.batch import Batch
from isopleth.model.fitting import load_fit
from isopleth.model.losses import Loss
from isopleth.model.method import RandomGenerator
from isopleth.model.scaling import Scaling
from isopleth.model.task import TrainingSplit

_HELD_VALUES = 2**25  # whole-domain samples are prepared once if they have no more values than this
_MEASURED_VALUES = 2**22  # at least 64 times with about so many values give the sizes of details and errors
_CAST_WEIGHTS = 2**24
_LARGE_SAMPLE = 2**19
_CALIBRATED_VALUES = 2**20  # of each split
_FLOW_MEMBERS = 4  # by which its spread is calibrated
_WHOLE_DOMAIN = np.zeros((1, 2), np.int64)  # the origins of samples that are no tiles


class Downscaling:
    """The loss measures each channel in units of a simple method's error, so that all count about alike.

    That method is interpolation without each cell's mean bias, whatever the model starts from. So the validation
    scores of any two models of the same data can be compared.
    """

    frozen: Sequence[nn.Module] = ()

    def __init__(self, run: Run) -> None:
        self.data = data = DownscalingData(run)
        self.lattice = lattice = data.lattice
        config = data.config
        self.times = {"train": data.times("train"), "validation": data.times("validation")}
        self.values = len(data.channels) * lattice.inside.size  # of the target at one time
        self.tile = lattice.shape  # in blocks
        if config.train.tile:
            self.sampler = data.tiles()
            blocks = -(-np.array(self.sampler.shape) // lattice.factor)
            self.tile = tuple(np.minimum(blocks, lattice.shape).tolist())

        # The loop moves and casts the model, so batches use the fit's own guess.
        start = load_fit(run, config.first_guess)
        assert isinstance(start, Ridge)
        self.start = start.logarithmic if config.ensemble else start
        self.guess = self.start.guess
        self.model = self._untrained_model()
        # A network that can move must not learn where a periodic grid is cut open.
        self.turning = lattice.periodic and not self.model.card.tied_to_grid

        fine_tile = (self.tile[0] * lattice.factor, self.tile[1] * lattice.factor)
        terms = self.model.method.loss_terms(config.train, data.channels, fine_tile)
        self.loss = Loss(config.train, terms, data.channels)
        scored = {term.target for term in terms.values()}
        views = crps.views(fine_tile, lattice.factor, data.channels)
        self.views = {name: view for name, view in views.items() if name in scored}

        self.prepared = {}  # by split, all its samples
        if self._fits_in_memory():
            self.prepared = {split: self._whole(split, times) for split, times in self.times.items()}
        set_terrain(self.model, data.feed.terrain)
        set_sizes(self.model, self._measured())
        self.error = self.model.error.clone()
        areas = (lattice.pad(lattice.domain.weights) * lattice.inside).astype(np.float32)
        self.site = self.model.site(lattice, data.feed.terrain) | {"weights": areas[None]}
        scaling = self.guess.target
        spans = linear(scaling(scaling.maximum), scaling) - linear(scaling(scaling.minimum), scaling)
        self.ranges = (torch.where(spans > 0, spans, 1.0) / self.error).flatten().numpy()

    def _fits_in_memory(self) -> bool:
        """Whether samples are the same at every pass, and few enough to be prepared once."""
        if self.tile != self.lattice.shape or self.turning:
            return False
        coarse = self._read(self.times["train"][:1], _WHOLE_DOMAIN, self.tile)["coarse"]
        return sum(map(len, self.times.values())) * (self.values + coarse.numel() // 2) <= _HELD_VALUES

    def _untrained_model(self) -> Downscaler:
        config = self.data.config
        domain = self.start.training_domain
        card = domain.card.changed(
            network=config.network.model_dump(mode="json"),
            start=config.first_guess,
            patterns=self.start.patterns,
            ensemble=config.ensemble,
            learning=config.learning,
            sampler_steps=config.sampler_steps,
        )
        model = Downscaler(card)
        state = {}
        for name, array in self.start.state.items():
            is_shared = name.endswith("regression.weights")  # they are large, and never change
            state[name] = torch.from_numpy(array if is_shared else array.copy())
        model.guess.load_state_dict(state, assign=True)
        model.known.copy_(torch.from_numpy(self.lattice.pad(domain.seen) & self.lattice.inside))
        for name in model.layout.climate_shapes:
            model.get_buffer(name).copy_(torch.from_numpy(getattr(domain, name)).nan_to_num(UNKNOWN))
        if isinstance(model.method, Conditioned):
            model.method.amount.copy_(self._deviations(config.target, self.guess.target))
        if isinstance(model.method, NoiseEnsemble):
            model.method.generator.amount.copy_(self._deviations(config.target, self.guess.target))
            model.method.generator.input_amount.copy_(self._deviations(config.input, self.guess.source))
        return model

    def _deviations(self, source: str, scaling: Scaling) -> Tensor:
        """(channel, 1, 1): standard deviations in physical units, and 1 for a constant."""
        deviations = self.data.statistics(source, scaling.channels).std
        return torch.from_numpy(np.where(deviations > 0, deviations, 1.0))[:, None, None]

    def _read(self, times: np.ndarray, origins: np.ndarray, shape: Tile) -> dict[str, Tensor]:
        """Tiles of all that changes with time. `origins` has one row, or one a time."""
        lattice = self.lattice
        margin = self.model.margin
        fields = self.data.feed.read(times)
        if len(origins) == 1:
            coarse = lattice.around(fields, origins[0], shape, margin)
        else:
            coarse = np.stack(
                [lattice.around(x, at, shape, margin) for x, at in zip(fields, origins, strict=True)]
            )
        longitude = np.stack([lattice.cut(lattice.longitude, origin, shape) for origin in origins])
        return self.guess.whole_field(fields) | {
            "coarse": torch.from_numpy(coarse),
            "time": torch.from_numpy(self.model.layout.time(self.data.truth.calendar, times, longitude)),
            "target": self.guess.target(torch.from_numpy(self.data.targets(times, origins, shape))).float(),
        }

    def _guess(self, split: str, times: np.ndarray, tiles: Mapping[str, Tensor]) -> Tensor:
        """In 64 bits, so that threads do not change it, unless the weights are too many to cast for each call."""
        inputs = {name: x for name, x in tiles.items() if name != "target"}
        regression = self.guess.regression
        if regression is None or regression.weights.numel() <= _CAST_WEIGHTS:
            inputs |= {name: x.double() for name, x in inputs.items() if x.is_floating_point()}
        return self.start.standard(inputs, times if split == "train" else None).float()

    def _whole(self, split: str, times: np.ndarray) -> dict[str, Tensor]:
        """Whole-domain samples with their first guess."""
        parts = []
        for part in in_parts(times, self.values + self.data.feed.size, VALUES_AT_ONCE):
            samples = self._read(part, _WHOLE_DOMAIN, self.lattice.shape)
            parts.append(samples | {"guess": self._guess(split, part, samples)})
        return {name: torch.cat([samples[name] for samples in parts]) for name in parts[0]}

    def _measured(self) -> Iterator[tuple[Mapping[str, Tensor], np.ndarray]]:
        """Pairs of consecutive samples from all through training, and which follow the one before."""
        times = self.times["train"]
        feed = self.data.feed
        firsts = some_of(np.arange(0, len(times), 2), max(32, _MEASURED_VALUES // 2 // self.values))
        chosen = np.union1d(firsts, firsts + 1)
        chosen = chosen[chosen < len(times)]
        follows = times[chosen] == feed.calendar.shift(np.roll(times[chosen], 1), feed.step or 1)
        for part in in_parts(np.arange(len(chosen)), self.values, VALUES_AT_ONCE):
            rows = chosen[part]
            if self.prepared:
                yield {name: values[rows] for name, values in self.prepared["train"].items()}, follows[part]
            else:
                yield self._whole("train", times[rows]), follows[part]

    def size(self, split: TrainingSplit) -> int:
        return len(self.times[split])

    def _origins(self, seeds: np.ndarray) -> np.ndarray:
        """Each sample's first block, or one row if all share it."""
        lattice = self.lattice
        if self.tile == lattice.shape and self.turning:
            return np.stack([0 * seeds, seeds % lattice.shape[1]], 1)
        if self.tile == lattice.shape:
            return _WHOLE_DOMAIN.copy()
        cells = np.stack([self.sampler.draw(np.random.default_rng(seed)) for seed in seeds.astype(np.uint64)])
        last = np.subtract(lattice.shape, (self.tile[0], 0 if lattice.periodic else self.tile[1]))
        # Rounding to the nearest block, with the first and last cells in the outer ones, reaches every cell.
        blocks = np.minimum((cells + lattice.offset + lattice.factor // 2) // lattice.factor, last)
        blocks = np.where(cells == np.subtract(self.sampler.limits, 1), last, blocks)
        return np.where(cells == 0, 0, blocks) % lattice.shape

    def _changing_inputs(
        self, split: TrainingSplit, indices: np.ndarray, origins: np.ndarray
    ) -> dict[str, Tensor]:
        """All that changes with time, the target included."""
        if self.prepared:
            index = torch.from_numpy(indices)
            return {name: values.index_select(0, index) for name, values in self.prepared[split].items()}
        times = self.times[split][indices]
        inputs = self._read(times, origins, self.tile)
        if self.tile != self.lattice.shape or self.turning:
            inputs["corners"] = torch.from_numpy(origins)
        if len(self.start.fold_starts):
            inputs["guess"] = self._guess(split, times, inputs)
        return inputs

    def batch(self, split: TrainingSplit, indices: np.ndarray, seeds: np.ndarray) -> Batch:
        origins = self._origins(seeds)
        inputs = self._changing_inputs(split, indices, origins)
        for name, field in self.site.items():
            tiles = [self.lattice.cut(field, origin, self.tile, fine=True) for origin in origins]
            inputs[name] = torch.from_numpy(np.stack(tiles))
        inputs["seeds"] = torch.from_numpy(seeds)
        members = range(self.model.method.training_members)
        inputs["keys"] = torch.from_numpy(member_keys(0, members, seeds[:, None]))

        target = linear(inputs.pop("target"), self.guess.target) / self.error
        area = inputs.pop("weights")
        targets = {"mean": target} | {name: view(target) for name, view in self.views.items()}
        weights = {"mean": area} | dict.fromkeys(self.views, area.amax((2, 3), keepdim=True))
        for name, values in targets.items():
            if values[0].numel() <= _LARGE_SAMPLE or values.isnan().any():  # else the area alone saves memory
                weights[name] = weights[name] * ~values.isnan()
                targets[name] = values.nan_to_num(0.0)
        return Batch(inputs, targets, weights, torch.from_numpy(origins).expand(len(indices), 2))

    def guess_as_target(self, split: TrainingSplit, times: np.ndarray, batch: Batch) -> Tensor:
        """A batch's classical start, in the units of its target."""
        standard = batch.inputs.get("guess")
        if standard is None:
            standard = self._guess(split, times, batch.inputs)
        return linear(standard, self.guess.target) / self.error

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        """The method's own `loss`, if it has one; and its prediction, unless training has no use for it."""
        model = self.model
        tiles = model.tiles(batch.inputs, batch.origins)
        random = RandomGenerator(batch.inputs["keys"])
        outputs = {}
        if not model.method.scores_predictions:
            target = self.physical(batch.targets["mean"])
            scored = replace(tiles, known=(batch.weights["mean"] > 0).to(target.dtype))
            outputs["loss"] = model.wrapped.loss(scored, target, random)
            if model.training and not self.data.config.train.loss_terms:
                return outputs
        prediction = self.in_loss_units(model(tiles, random))
        if model.draws:
            return outputs | {"members": prediction, "mean": prediction.detach().mean(1)}
        return outputs | {"mean": prediction}

    def in_loss_units(self, values: Tensor) -> Tensor:
        """The inverse of `physical`."""
        scaling = self.model.guess.target
        return (values - scaling.centre * ~scaling.rain) / (scaling.scale * self.model.error)

    def physical(self, values: Tensor) -> Tensor:
        scaling = self.model.guess.target
        return values * (scaling.scale * self.model.error) + scaling.centre * ~scaling.rain

    def where(self, split: TrainingSplit, indices: np.ndarray, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        lattice = self.lattice
        numbers = np.arange(lattice.domain.weights.size).reshape(lattice.domain.shape)
        cells = np.where(lattice.inside, lattice.pad(numbers), -1)
        tiles = [lattice.cut(cells, origin, self.tile, fine=True) for origin in batch.origins.tolist()]
        return self.times[split][indices], np.stack(tiles)

    def _some_batches(
        self, split: TrainingSplit, values: int = _CALIBRATED_VALUES, members: int | None = None
    ) -> Iterator[Batch]:
        chosen = some_of(np.arange(self.size(split)), max(4, values // self.values))
        for indices in in_parts(chosen, self.values + self.data.feed.size, VALUES_AT_ONCE // 2):
            batch = self.batch(split, indices, indices)
            if members:
                keys = torch.from_numpy(member_keys(0, range(members), indices[:, None]))
                batch = replace(batch, inputs={**batch.inputs, "keys": keys})
            yield batch

    def _predict(self, batch: Batch) -> Tensor:
        """The members, or the one field, in the units of the loss."""
        like = self.model.error
        inputs = {
            name: x.to(like if x.is_floating_point() else like.device) for name, x in batch.inputs.items()
        }
        outputs = self.outputs(replace(batch, inputs=inputs))
        return outputs["members" if self.model.draws else "mean"].cpu()

    @torch.no_grad()
    def calibrate(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The state to export. The model is left as it was."""
        model = self.model
        method = model.method
        shrinks = (
            isinstance(method, Correction) and method.local and self.data.config.train.export != "latest"
        )
        if not (shrinks or isinstance(method, NoiseEnsemble) or isinstance(model.network, FlowMatching)):
            return model.resumable(state)
        # The regression's weights are large, and the same in every state.
        current = {name: x if "regression" in name else x.clone() for name, x in model.state_dict().items()}
        model.load_state_dict(state)
        if isinstance(method, NoiseEnsemble):
            self._calibrate_members(method.generator)
        elif isinstance(method, Correction):
            batches = self._some_batches("validation", 8 * _CALIBRATED_VALUES)
            set_shrinkage(method.trust, self._predict, batches)
        elif isinstance(model.network, FlowMatching):
            batches = self._some_batches("validation", _CALIBRATED_VALUES // 4, _FLOW_MEMBERS)
            set_temperature(model.network.temperature, self._predict, batches)
        calibrated = {
            name: x.to("cpu", copy=True)
            for name, x in model.state_dict().items()
            if name.startswith(("method.generator.", "method.trust", "method.network.temperature"))
        }
        model.load_state_dict(current)
        return model.resumable(state) | calibrated

    def _calibrate_members(self, generator: Generator) -> None:
        batches = self._some_batches
        scaling = self.model.guess.target
        unit = scaling.scale * self.model.error
        set_lift(generator, scaling.rain, unit, self._predict, chain(batches("train"), batches("validation")))
        set_inflation(generator, self._predict, batches("validation"))
        set_roughness(generator, self._predict, batches("train"), batches("validation"))
