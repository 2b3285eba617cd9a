"""A classical method that a user has written: fitted once, and then scored like any other."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from isopleth.config.run import Run
from isopleth.config.splits import SplitName
from isopleth.custom import blaming_own, load_own
from isopleth.data.domain import Domain, Points
from isopleth.data.fitted import Fitted
from isopleth.data.prediction import Prediction
from isopleth.data.series import some_of
from isopleth.data.variables import Channel, folded
from isopleth.errors import IsoplethError
from isopleth.model.fitting import open_data
from isopleth.model.labelled import BaselineInputs, Pairs
from isopleth.model.period import blocks_of
from isopleth.model.physical import beyond_record, make_possible
from isopleth.model.predictor import Inputs
from isopleth.model.run_data import RunData

TRIAL_BLOCKS = 2
TRIAL_TIMES = 32


class Pickled(Fitted):
    """Only the study that wrote it opens it, and no command takes it as a model."""

    state: np.ndarray


@dataclass(frozen=True)
class OwnBaseline:
    data: RunData
    path: str
    method: Any

    @classmethod
    def fit(cls, data: RunData, name: str, small: bool = False) -> Self:
        def pairs(split: SplitName) -> Pairs:
            times = data.times(split)
            if small:
                return Pairs(data, split, blocks_of(data.feed, some_of(times, TRIAL_TIMES))[:TRIAL_BLOCKS])
            return Pairs(data, split, blocks_of(data.feed, times))

        settings = data.run.model.baselines[name]
        kind = load_own(settings.path, "baseline")
        with blaming_own(settings.path, "baseline"):
            method = kind(**settings.options)
            if hasattr(method, "fit"):
                method.fit(pairs("train"), pairs("validation"))
        return cls(data, settings.path, method)

    @classmethod
    def load(cls, data: RunData, name: str) -> Self:
        path = data.run.model.baselines[name].path
        load_own(path, "baseline")
        with blaming_own(path, "baseline"):
            return cls(
                data,
                path,
                pickle.loads(Pickled.load(data.run.layout.fitted(data.run.baselines, name)).state.tobytes()),
            )

    def pickled(self) -> Pickled:
        with blaming_own(self.path, "baseline"):
            return Pickled(state=np.frombuffer(pickle.dumps(self.method), np.uint8))

    def predict(self, inputs: Inputs) -> Prediction:
        prediction = self._predict(inputs, self.data.domain)
        if inputs.unknown is not None and inputs.unknown.shape[1] > 1:
            position = {c.variable if c.component else c.name: k for k, c in enumerate(self.data.channels)}
            positions = [position[channel.name] for channel in prediction.channels]
            inputs = replace(inputs, unknown=inputs.unknown[:, positions])
        return inputs.prediction(
            self._with_limits(prediction.channels),
            prediction.values,
            self.data.input_channels,
            spread=prediction.spread,
            members=prediction.members,
        )

    def _with_limits(self, channels: Sequence[Channel]) -> list[Channel]:
        """As the run has them, with the limits that training saw."""
        known = {channel: channel for channel in self.data.channels}
        return [known.get(channel, channel) for channel in channels]

    def predict_at(self, inputs: Inputs, sites: Points) -> Prediction:
        at_sites = self._predict(inputs, sites)
        at_sites = replace(at_sites, channels=tuple(self._with_limits(at_sites.channels)))
        return make_possible(at_sites, beyond_record(inputs.fields, self.data.input_channels))

    def _predict(self, inputs: Inputs, domain: Domain) -> Prediction:
        """Variables that it leaves out are not scored."""
        given = BaselineInputs(self.data, inputs, domain)
        with blaming_own(self.path, "baseline"):
            answer = self.method.predict(given)
        wanted = given.wanted
        names = [name for name in wanted.data_vars if isinstance(answer, xr.Dataset) and name in answer]
        if not names:
            raise IsoplethError(
                f"The baseline {self.path} gave a {type(answer).__name__} that it cannot be scored by. It must give a "
                f"Dataset like `inputs.wanted`, with some of {', '.join(map(str, wanted.data_vars))}."
            )
        members = tuple(range(answer.sizes["member"])) if "member" in answer.dims else None
        channels = tuple(c for c in folded(self.data.channels) if c.variable in names)

        def stacked(suffix: str) -> np.ndarray:
            fields = {
                name: self._as_wanted(answer.get(f"{name}{suffix}", like), like, members)
                for name, like in wanted.data_vars.items()
            }
            each = [fields[c.variable].sel({} if c.level is None else {"level": c.level}) for c in channels]
            return np.stack(each, 3)

        spread = stacked("_spread") if any(f"{name}_spread" in answer for name in names) else None
        labels = domain, inputs.calendar, inputs.times, channels
        return Prediction(*labels, stacked(""), spread, inputs.lead_hours, members)

    def _as_wanted(
        self, answer: xr.DataArray, like: xr.DataArray, members: Sequence[int] | None
    ) -> xr.DataArray:
        """With the dimensions (time, lead_hours, member, ...), once it is known to lie where `like` does."""
        if {dim: size for dim, size in answer.sizes.items() if dim != "member"} != dict(like.sizes):
            raise IsoplethError(
                f"The baseline {self.path} gave {answer.name} the shape {dict(answer.sizes)}, where "
                f"{dict(like.sizes)} is wanted, as in `inputs.wanted`. It may add `member`."
            )
        for dim in (dim for dim in like.dims if dim in answer.coords):
            ours = like[dim].values
            theirs = answer[dim].values
            if not (np.allclose(ours, theirs) if ours.dtype.kind == "f" else np.array_equal(ours, theirs)):
                raise IsoplethError(
                    f"The baseline {self.path} gave {answer.name} at another {dim} than that of `inputs.wanted`."
                )
        leading = {"time": like.sizes["time"], "lead_hours": like.sizes.get("lead_hours", 1)}
        sizes = leading | {"member": len(members or [0])} | dict(like.sizes)
        levels = {"level": like["level"].values} if "level" in like.dims else {}
        return xr.DataArray(answer.variable.set_dims(sizes).transpose(*sizes), levels)

    def notes(self) -> dict[str, Any]:
        return {}


def fit(run: Run, name: str) -> None:
    OwnBaseline.fit(open_data(run), name).pickled().save(run.fitted(name))


def try_baseline(data: RunData, name: str) -> None:
    """Fit on a few times, or on all if those are too few for it, and predict two."""
    try:
        method = OwnBaseline.fit(data, name, small=True)
    except IsoplethError as error:
        if isinstance(error.__cause__, ArithmeticError | np.linalg.LinAlgError):
            return  # so few times may be too alike, and until backgrounds are made they equal the truth
        method = OwnBaseline.fit(data, name)
    method.pickled()
    data.scored(method).predict(data.feed.inputs(data.times("validation")[:2]))
