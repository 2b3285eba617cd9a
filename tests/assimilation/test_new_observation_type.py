"""A type of observation is one file, such as this one, and one entry of the table."""

from dataclasses import dataclass

import numpy as np
import torch
from studies import build

import isopleth
from isopleth.assimilation.observations.base import Observations
from isopleth.assimilation.observations.encoder import Encoder
from isopleth.assimilation.observations.table import OBSERVATION_TYPES, ObservationType
from isopleth.config.load import load_config
from isopleth.data.series import read_or_missing
from isopleth.data.store import Store


@dataclass(frozen=True)
class Retrievals(Observations):
    """Maps of 2 m temperature on the background's grid."""

    store: Store

    @classmethod
    def open(cls, sources, key):
        return cls(Store(*sources))

    @classmethod
    def reads(cls, item):
        return True

    @classmethod
    def read(cls, items, settings, new, on):
        return cls(new.fields("retrievals", items, ["t2m"]))


@dataclass(frozen=True)
class ComparedRetrievals:
    store: Store
    times: np.ndarray

    def tiles(self, tiles):
        now = self.times[tiles.slots[:, 0]]
        return {"retrieval": read_or_missing(self.store, now, None, tiles.origins, tiles.shape)}

    def count(self, slots):
        return np.isfinite(read_or_missing(self.store, self.times[:slots])).sum((1, 2, 3))


class RetrievalEncoder(Encoder):
    size, counted = 1, "retrievals_used"

    def compare(self, observations, scene):
        return ComparedRetrievals(observations.store, scene.times)

    def seen(self, inputs):
        return inputs["retrieval"].isfinite().flatten(1).any(1)

    def forward(self, inputs, backgrounds, error):
        return (inputs["retrieval"] - inputs["background"]).nan_to_num()


class Gain(torch.nn.Conv2d):
    def __init__(self, channels, context, observation_channels):
        super().__init__(observation_channels, channels, 1, bias=False)

    def forward(self, background, observations):
        return super().forward(observations)


def test_it_is_trained_on_and_applied(tmp_path, monkeypatch, request):
    sources = {"coarsened": ("coarsen", "isopleth.ingest.coarsen:coarsen")}
    entry = ObservationType(sources, f"{__name__}:Retrievals", f"{__name__}:RetrievalEncoder")
    monkeypatch.setitem(OBSERVATION_TYPES, "retrievals", entry)
    tiny = load_config(request.config.rootpath / "tests/tiny.yaml", {"results_dir": tmp_path}).model_dump()
    fine, retrieved = (
        tiny["data"]["fine"],
        {"kind": "coarsened", "of": "fine", "factor": 2, "variables": "t2m"},
    )
    model = {"task": "assimilate", "target": "state", "background": "other", "observations": "retrieved"}
    model |= {"variables": "t2m", "network": {"name": "custom", "path": f"{__name__}:Gain"}, "control": False}
    model["train"] = {
        "steps": 60,
        "batch_size": 2,
        "learning_rate": 0.05,
        "loss": "mse",
        "validate_every": 60,
    }
    data = {
        "fine": fine,
        "state": retrieved,
        "retrieved": retrieved,
        "other": fine | {"shape": [16, 16], "seed": 1},
    }
    config = isopleth.config.study.Config.checked(tiny | {"data": data, "models": {"analysis": model}})
    build(config, through="predict", threads=1)

    layout = config.layout
    truth, background = (isopleth.open_store(layout.store(name)).t2m for name in ("state", "other"))
    applied = isopleth.assimilate(
        layout.model("analysis"), layout.store("other"), truth.to_dataset(), network=f"{__name__}:Gain"
    )
    assert abs(applied.t2m - truth).mean() < 0.1 * abs(background - truth).mean()
    assert (applied.retrievals_used == 256).all()
    scored = isopleth.open_store(layout.prediction("analysis"))
    np.testing.assert_allclose(applied.t2m.sel(time=scored.time), scored.t2m, rtol=1e-6)
