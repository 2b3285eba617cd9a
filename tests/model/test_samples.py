"""`isopleth.samples` and `isopleth.load_model`."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
import yaml
from torch.utils.data import DataLoader

import isopleth
from isopleth import IsoplethError
from isopleth.config.load import load_config, read_yaml
from isopleth.config.study import merged
from isopleth.data import store
from isopleth.model.tasks import TASKS
from isopleth.training.precision import PRECISIONS
from isopleth.training.ranks import Ranks
from isopleth.training.step import Trainer
from isopleth.training.topology import Topology

TINY = Path(__file__).parents[1] / "tiny.yaml"
TRUTHS = {"forecast": "state", "analysis": "state", "downscaler": "fine"}
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(fork|worker processes).*")]


@pytest.fixture
def tiled(tiny, tmp_path):
    """The tiny study, with variants that train on tiles."""
    variants = {name: {"variants": {"tiled": {"train": {"tile": 12, "batch_size": 5}}}} for name in TRUTHS}
    settings = merged(read_yaml(TINY), {"models": variants, "results_dir": str(tiny.root.parent)})
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    return path


@pytest.mark.parametrize("model", TRUTHS)
def test_workers_give_the_batches_that_training_takes(tiled, model, monkeypatch):
    monkeypatch.setattr(store, "HELD_BYTES", 0)
    run = load_config(tiled).runs()[f"{model}.tiled"]
    task, samples = TASKS[run.model.task].load("training")(run), isopleth.samples(tiled, run.name, "train")
    trainer = Trainer(
        task, run.model.train, PRECISIONS["fp32"], Ranks(Topology(), torch.device("cpu")), [5], run.seed
    )
    loader, seen = DataLoader(samples, 5, num_workers=2, persistent_workers=True), []
    for epoch in range(2):
        samples.set_epoch(epoch)
        seen += list(loader)
    steps = [trainer.load(done).pieces[0] for done in range(2 * len(samples) // 5)]
    for group in ("targets", "weights"):
        wanted = torch.cat([getattr(step, group)["mean"].expand_as(step.targets["mean"]) for step in steps])
        assert torch.equal(torch.cat([batch[group]["mean"] for batch in seen])[: len(wanted)], wanted)
    for name, values in steps[0].inputs.items():
        found = seen[0]["inputs"][name]
        if name == "guess":  # which users get in the target's units
            found = samples.physical(found)
            torch.testing.assert_close(found, task.guess.target.restore(values), rtol=1e-5, atol=1e-4)
            continue
        torch.testing.assert_close(found.to(values), values.expand_as(found), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("model", TRUTHS)
def test_a_sample_says_its_time_and_place(tiny, tiled, model):
    samples = isopleth.samples(tiled, f"{model}.tiled", "validation")
    truth = isopleth.open_store(tiny.store(TRUTHS[model])).t2m
    sample = pickle.loads(pickle.dumps(samples))[-2]
    place = {name: xr.DataArray(sample[name].numpy()) for name in ("latitude", "longitude")}
    found = samples.physical(sample["targets"]["mean"][None])[0, samples.channels.index("t2m")]
    np.testing.assert_allclose(found, truth.sel(time=sample["time"], **place), atol=1e-3)
    assert "2020-01-16" <= sample["time"] < "2020-01-20" and found.shape == (12, 12)
    assert len(list(samples)) == len(samples)


@pytest.mark.parametrize("model", TRUTHS)
def test_the_test_samples_are_whole_and_can_be_written(tiny, tiled, model, tmp_path):
    samples = isopleth.samples(tiled, f"{model}.tiled", "test")
    samples.write(out := tmp_path / "mine.nc", lambda batch: batch["targets"]["mean"])
    found, truth = xr.load_dataset(out), isopleth.open_store(tiny.store(TRUTHS[model]))
    assert set(found.time.dt.day.values) <= set(range(21, 27)) and len(found.time) >= 18
    for name in ("t2m", "tp"):
        np.testing.assert_allclose(found[name], truth[name].sel(time=found.time), atol=2e-3, rtol=1e-4)
    with pytest.raises(IsoplethError, match=r"gave shape \(\d+,\), where \(\d+, \d+, \d+, \d+\) is needed"):
        samples.write(out, lambda batch: torch.zeros(len(batch["time"])))


@pytest.mark.parametrize("model", TRUTHS)
def test_each_input_is_described(tiled, model):
    samples = isopleth.samples(tiled, f"{model}.tiled")
    assert list(samples.inputs) == list(samples[0]["inputs"])
    assert all(samples.inputs.values())


def test_wrong_names_are_refused(tiled, tmp_path):
    with pytest.raises(IsoplethError, match=r"no model 'downscale'. Did you mean 'downscaler'"):
        isopleth.samples(tiled, "downscale")
    with pytest.raises(IsoplethError, match=r"no split 'valid'. Did you mean 'validation'"):
        isopleth.samples(tiled, "downscaler", "valid")
    with pytest.raises(IsoplethError, match="Write those of the split 'test'"):
        isopleth.samples(tiled, "downscaler").write(tmp_path / "x.nc", print)


def test_a_loaded_model_gives_what_its_path_does_every_time(tiny):
    state = isopleth.open_store(tiny.store("state")).sel(time="2020-01-22")
    observations = [tiny.store("stations"), tiny.store("satellite")]
    for name, apply in {
        "downscaler": lambda model: isopleth.downscale(model, state),
        "analysis": lambda model: isopleth.assimilate(model, state, observations),
    }.items():
        model, wanted = isopleth.load_model(str(tiny.model(name))), apply(tiny.model(name))
        assert isinstance(model.network, torch.nn.Module) and model.card["network"]["width"] in (4, 8)
        for _ in range(2):
            xr.testing.assert_identical(apply(model), wanted)
