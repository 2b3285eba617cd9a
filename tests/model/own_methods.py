"""Baselines as a user might write them, rightly and wrongly."""

import numpy as np
import xarray as xr


class Unchanged:
    def predict(self, inputs):
        return (inputs.fields + inputs.wanted.fillna(0)).transpose(..., "time")


class Drawn:
    def predict(self, inputs):
        return inputs.fields[["t2m"]] + xr.DataArray([-1.0, 1.0], dims="member")


class Keeping:
    """It keeps all that it is shown."""

    def fit(self, training, validation):
        self.training, self.validation = (
            [(inputs.observations, truth) for inputs, truth in pairs] for pairs in (training, validation)
        )

    def predict(self, inputs):
        mean = inputs.observations["stations"].groupby("analysis_time").t2m.mean()
        t2m = inputs.wanted.t2m.fillna(0) + mean.rename_axis("time").to_xarray()
        return xr.Dataset({"t2m": t2m, "t2m_spread": xr.ones_like(t2m)})


class Greedy(Unchanged):
    def fit(self, training, validation):
        if sum(truth.sizes["time"] for _, truth in training) < 40:
            raise ValueError("too few samples")


class Coarse:
    def predict(self, inputs):
        return inputs.fields


class Bare:
    def predict(self, inputs):
        return np.zeros(3)


class Flipped:
    def predict(self, inputs):
        return inputs.wanted.isel(latitude=slice(None, None, -1))


class Peeking:
    def predict(self, inputs):
        return inputs.shifted(1)


class Broken:
    def fit(self, training, validation):
        raise KeyError("slope")
