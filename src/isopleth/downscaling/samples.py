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
from isopleth.downscaling.calibration import set_inflation, set_lift, set_roughness, set_trust
from isopleth.downscaling.data import VALUES_AT_ONCE, DownscalingData
from isopleth.downscaling.lattice import Tile
from isopleth.downscaling.methods.correction import Correction, NoiseEnsemble
from isopleth.downscaling.model import UNKNOWN, Downscaler
from isopleth.downscaling.sizes import linear, set_sizes, set_terrain
from isopleth.model.batch import Batch
from isopleth.model.fitting import load_fit
from isopleth.model.losses import Loss
from isopleth.model.method import RandomGenerator
from isopleth.model.task import TrainingSplit

_HELD_VALUES = 2**25  # whole-domain samples are prepared once if they have no more values than this
_MEASURED_VALUES = 2**22  # at least 64 times with about so many values give the sizes of details and errors
_CAST_WEIGHTS, _LARGE_SAMPLE = 2**24, 2**19
_CALIBRATED_VALUES = 2**20  # of each split


class Downscaling:
    """The loss measures each channel in units of a simple method's error, so that all count about alike.

    That method is interpolation without each cell's mean bias, whatever the model starts from. So the validation
    scores of any two models of the same data can be compared.
    """

    frozen: Sequence[nn.Module] = ()

    def __init__(self, run: Run) -> None:
        self.data = data = DownscalingData(run)
        config, lattice = data.config, data.lattice
        self.lattice, self.times = (
            lattice,
            {"train": data.times("train"), "validation": data.times("validation")},
        )
        self.tile = lattice.shape
        if config.train.tile:
            self.sampler = data.tiles()
            self.tile = tuple(
                np.minimum(-(-np.array(self.sampler.shape) // lattice.factor), lattice.shape).tolist()
            )
        self.values = len(data.channels) * lattice.inside.size
        fine = (self.tile[0] * lattice.factor, self.tile[1] * lattice.factor)

        # The loop moves and casts the model, so batches use the fit's own guess.
        start = load_fit(run, config.first_guess)
        assert isinstance(start, Ridge)
        self.start = start = start.logarithmic if config.ensemble else start
        self.guess = start.guess
        self.model = self._model(start)
        terms = self.model.method.loss_terms(config.train, data.channels, fine)
        self.loss = Loss(config.train, terms, data.channels)
        scored = {term.target for term in terms.values()}
        views = crps.views(fine, lattice.factor, data.channels)
        self.views = {name: view for name, view in views.items() if name in scored}
        # A network that can move must not learn where a periodic grid is cut open.
        self.turning = lattice.periodic and not self.model.card.tied_to_grid
        each = (
            self.values
            + self._read(self.times["train"][:1], np.zeros((1, 2), np.int64), self.tile)["coarse"].numel()
            // 2
        )
        held = self.tile == lattice.shape and sum(map(len, self.times.values())) * each <= _HELD_VALUES
        self.held = {
            name: self._whole(name, times) for name, times in self.times.items() if held and not self.turning
        }
        set_terrain(self.model, data.feed.terrain)
        set_sizes(self.model, self._measured())
        self.error = self.model.error.clone()
        self.site = self.model.site(lattice, data.feed.terrain) | {
            "weights": (lattice.pad(lattice.domain.weights) * lattice.inside).astype(np.float32)[None]
        }
        scaling = self.guess.target
        spans = linear(scaling(scaling.maximum), scaling) - linear(scaling(scaling.minimum), scaling)
        self.ranges = (torch.where(spans > 0, spans, 1.0) / self.error).flatten().numpy()

    def _model(self, start: Ridge) -> Downscaler:
        config, training_domain = self.data.config, start.training_domain
        card = training_domain.card.changed(
            network=config.network.model_dump(mode="json"),
            start=config.first_guess,
            patterns=start.patterns,
            ensemble=config.ensemble,
        )
        model = Downscaler(card)
        large = {
            name for name in start.state if name.endswith("regression.weights")
        }  # shared, and never changed
        state = {name: torch.from_numpy(x if name in large else x.copy()) for name, x in start.state.items()}
        model.guess.load_state_dict(state, assign=True)
        model.known.copy_(torch.from_numpy(self.lattice.pad(training_domain.seen) & self.lattice.inside))
        for name in model.layout.climate_shapes:
            model.get_buffer(name).copy_(torch.from_numpy(getattr(training_domain, name)).nan_to_num(UNKNOWN))
        if isinstance(model.method, NoiseEnsemble):
            generator = model.method.generator
            sides = [
                (generator.amount, config.target, self.guess.target),
                (generator.input_amount, config.input, self.guess.source),
            ]
            for amount, source, scaling in sides:
                usual = self.data.statistics(source, scaling.channels).std
                amount.copy_(torch.from_numpy(np.where(usual > 0, usual, 1.0))[:, None, None])
        return model

    def _read(self, times: np.ndarray, origins: np.ndarray, shape: Tile) -> dict[str, Tensor]:
        """Tiles of all that changes with time. `origins` has one row, or one a time."""
        lattice, margin, fields = self.lattice, self.model.margin, self.data.feed.read(times)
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
        large = self.guess.regression and self.guess.regression.weights.numel() > _CAST_WEIGHTS
        exact = {
            name: x.double() if x.is_floating_point() and not large else x
            for name, x in tiles.items()
            if name != "target"
        }
        return self.start.standard(exact, times if split == "train" else None).float()

    def _whole(self, split: str, times: np.ndarray) -> dict[str, Tensor]:
        """Whole-domain samples with their first guess."""
        parts, lattice = [], self.lattice
        for some in in_parts(times, self.values + self.data.feed.size, VALUES_AT_ONCE):
            part = self._read(some, np.zeros((1, 2), np.int64), lattice.shape)
            parts.append(part | {"guess": self._guess(split, some, part)})
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _measured(self) -> Iterator[tuple[Mapping[str, Tensor], np.ndarray]]:
        """Pairs of consecutive samples from all through training, and which follow the one before."""
        times, held, feed = self.times["train"], self.held.get("train"), self.data.feed
        chosen = some_of(np.arange(0, len(times), 2), max(32, _MEASURED_VALUES // 2 // self.values))
        chosen = np.union1d(chosen, chosen + 1)
        chosen = chosen[chosen < len(times)]
        follows = times[chosen] == feed.calendar.shift(np.roll(times[chosen], 1), feed.step or 1)
        for part in in_parts(np.arange(len(chosen)), self.values, VALUES_AT_ONCE):
            rows = chosen[part]
            yield (
                {k: held[k][rows] for k in held} if held else self._whole("train", times[rows]),
                follows[part],
            )

    def size(self, split: TrainingSplit) -> int:
        return len(self.times[split])

    def _origins(self, seeds: np.ndarray) -> np.ndarray:
        """In blocks: one row if all samples share it."""
        lattice = self.lattice
        if self.tile == lattice.shape:
            return (
                np.stack([0 * seeds, seeds % lattice.shape[1]], 1)
                if self.turning
                else np.zeros((1, 2), np.int64)
            )
        origins = np.stack(
            [self.sampler.draw(np.random.default_rng(seed)) for seed in seeds.astype(np.uint64)]
        )
        last = np.subtract(lattice.shape, (self.tile[0], 0 if lattice.periodic else self.tile[1]))
        # Rounding to the nearest block, with the first and last cells in the outer ones, reaches every cell.
        nearest = (origins + lattice.offset + lattice.factor // 2) // lattice.factor
        at_end = origins == np.subtract(self.sampler.limits, 1)
        return np.where(origins == 0, 0, np.where(at_end, last, np.minimum(nearest, last))) % lattice.shape

    def batch(self, split: TrainingSplit, indices: np.ndarray, seeds: np.ndarray) -> Batch:
        origins, times = self._origins(seeds), self.times[split][indices]
        if split in self.held:
            index = torch.from_numpy(indices)
            inputs = {name: values.index_select(0, index) for name, values in self.held[split].items()}
        else:
            inputs = self._read(times, origins, self.tile)
            if self.tile != self.lattice.shape or self.turning:
                inputs["corners"] = torch.from_numpy(origins)
            if len(self.start.fold_starts):
                inputs["guess"] = self._guess(split, times, inputs)
        for name, field in self.site.items():
            tiles = [self.lattice.cut(field, origin, self.tile, fine=True) for origin in origins]
            inputs[name] = torch.from_numpy(np.stack(tiles))
        target, area = linear(inputs.pop("target"), self.guess.target) / self.error, inputs.pop("weights")
        inputs["seeds"] = torch.from_numpy(seeds)
        members = range(self.model.method.training_members)
        inputs["keys"] = torch.from_numpy(member_keys(0, members, seeds[:, None]))
        targets = {"mean": target} | {name: view(target) for name, view in self.views.items()}
        weights = {name: area if name == "mean" else area.amax((2, 3), True) for name in targets}
        for name, x in targets.items():
            if x[0].numel() <= _LARGE_SAMPLE or x.isnan().any():  # else the area alone saves memory
                weights[name], targets[name] = weights[name] * ~x.isnan(), x.nan_to_num(0.0)
        places = torch.from_numpy(origins).expand(len(indices), 2)
        return Batch(inputs, targets, weights, places)

    def outputs(self, batch: Batch) -> dict[str, Tensor]:
        """The method's own `loss`, if it has one; and its prediction, unless training has no use for it."""
        model = self.model
        tiles = model.tiles(batch.inputs, batch.origins)
        random = RandomGenerator(batch.inputs["keys"])
        outputs = {}
        if not model.method.scores_predictions:
            outputs["loss"] = model.wrapped.loss(tiles, self.physical(batch.targets["mean"]), random)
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

    def _some_batches(self, split: TrainingSplit, values: int = _CALIBRATED_VALUES) -> Iterator[Batch]:
        chosen = some_of(np.arange(self.size(split)), max(4, values // self.values))
        for indices in in_parts(chosen, self.values + self.data.feed.size, VALUES_AT_ONCE // 2):
            yield self.batch(split, indices, indices)

    def _answer(self, batch: Batch) -> Tensor:
        """The members, or the one field."""
        like = self.model.error
        inputs = {
            name: x.to(like if x.is_floating_point() else like.device) for name, x in batch.inputs.items()
        }
        return self.outputs(replace(batch, inputs=inputs))["members" if self.model.draws else "mean"].cpu()

    @torch.no_grad()
    def calibrate(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """The state to export. The model is left as it was."""
        model, batches = self.model, self._some_batches
        method = model.method
        assert isinstance(method, Correction)
        if not (model.draws or (method.local and self.data.config.train.export != "latest")):
            return model.resumable(state)
        current = {name: x if "regression" in name else x.clone() for name, x in model.state_dict().items()}
        model.load_state_dict(state)
        if isinstance(method, NoiseEnsemble):
            scaling, both = model.guess.target, chain(batches("train"), batches("validation"))
            set_lift(method.generator, scaling.rain, scaling.scale * model.error, self._answer, both)
            set_inflation(method.generator, self._answer, batches("validation"))
            set_roughness(
                method.generator,
                scaling.rain,
                self._answer,
                batches("train"),
                batches("validation"),
            )
        else:
            set_trust(method.trust, self._answer, batches("validation", 8 * _CALIBRATED_VALUES))
        found = {
            name: x.to("cpu", copy=True)
            for name, x in model.state_dict().items()
            if name.startswith(("method.generator.", "method.trust"))
        }
        model.load_state_dict(current)
        return model.resumable(state) | found
