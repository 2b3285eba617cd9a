"""Starting from another study's model, and freezing parts of it."""

from pathlib import Path

import pytest
import torch
from processes import weights
from torch import nn

from isopleth import IsoplethError
from isopleth.config.load import load_config
from isopleth.config.train import Train
from isopleth.data.tensors import write_tensors
from isopleth.training.launch import launch
from isopleth.training.optimizer import Optimizer
from isopleth.training.precision import PRECISIONS
from isopleth.training.warm_start import warm_start

TINY = Path(__file__).parents[1] / "tiny.yaml"


def network(outputs):
    return nn.Sequential(nn.Linear(2, 3), nn.Linear(3, outputs))


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "model.safetensors"
    write_tensors(path, {}, {name: value.numpy() for name, value in network(1).state_dict().items()})
    return path


def test_frozen_weights_keep_their_warm_start(source):
    model = network(1)
    assert warm_start(model, source, ["0.*"])["frozen"] == ["0.bias", "0.weight"]
    before = [weight.clone() for weight in model.parameters()]
    optimizer = Optimizer(model, Train(weight_decay=0.1), PRECISIONS["fp32"])
    model(torch.ones(2)).sum().backward()
    optimizer.step(0.1, 0)
    assert list(map(torch.equal, before, model.parameters())) == [True, True, False, False]


@pytest.mark.parametrize(
    ("pattern", "message"), [("body.*", "names no weight"), ("1.*", "would stay random")]
)
def test_a_pattern_must_name_loaded_weights(source, pattern, message):
    with pytest.raises(IsoplethError, match=message):
        warm_start(network(2), source, [pattern])


def test_another_studys_model_is_found_by_its_name_or_folder(tmp_path):
    def file(**train):
        config = load_config(TINY, {"results_dir": tmp_path, "models": {"downscaler": {"train": train}}})
        return config.runs()["downscaler"].files["train.warm_start"]

    expected = tmp_path / "europe/models/wide/model.safetensors"
    assert file(warm_start={"study": "europe", "model": "wide"}) == expected
    assert file(warm_start={"study": str(tmp_path / "europe"), "model": "wide"}) == expected
    with pytest.raises(IsoplethError, match="needs a `warm_start`"):
        file(freeze="*")


@pytest.mark.slow
def test_a_training_from_another_study_leaves_its_frozen_weights(tiny_job, tiny_study, tmp_path):
    start = {"study": str(tiny_study.layout.root), "model": "forecast"}
    before = weights(tiny_study.layout.model_dir("forecast"))
    first = next(name for name in before if name.startswith("network.") and name.endswith("weight"))
    launch(tiny_job("forecast", {}, "run", warm_start=start, freeze=[first]), 1)
    after = weights(tmp_path / "run")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed and first not in changed
