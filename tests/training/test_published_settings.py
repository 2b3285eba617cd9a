"""What the published trainers of FuXi-DA and GeoAN need, and what keeps a GPU busy, as far as a CPU can show."""

import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from toy import Toy, write_job

from isopleth.config.compute import Compute
from isopleth.config.load import load_config
from isopleth.config.run import TrainJob
from isopleth.config.train import Train
from isopleth.errors import IsoplethError
from isopleth.training import checkpoints
from isopleth.training.checkpoints import Checkpoints, Identity, Progress
from isopleth.training.muon import Iteration
from isopleth.training.optimizer import parameter_kinds
from isopleth.training.precision import PRECISIONS
from isopleth.training.ranks import Ranks
from isopleth.training.schedule import Schedule
from isopleth.training.step import Trainer
from isopleth.training.topology import Topology
from isopleth.training.validation import validate

CONFIGS = Path(__file__).parents[2] / "config"


def squared_error(prediction, target):
    return (prediction - target) ** 2


def trainer_of(folder, ranks=None, **settings):
    run = TrainJob.model_validate_json(write_job(folder / "run", **settings).read_text()).run
    torch.manual_seed(0)
    ranks = ranks or Ranks(Topology(), torch.device("cpu"))
    return Trainer(Toy(run), run.model.train, PRECISIONS["fp32"], ranks, [6], seed=0)


@pytest.mark.parametrize(("name", "decay", "export"), [("fuxi-da", 1e-5, "latest"), ("geoan", 0.01, "loss")])
def test_the_papers_configs_train_as_the_originals_do(name, decay, export):
    train = list(load_config(CONFIGS / f"{name}-paper.yaml").models.values())[-1].train
    assert (train.clip, train.decay_all, train.weight_decay, train.export) == (None, True, decay, export)


@pytest.mark.parametrize("ranks", range(1, 9))
def test_a_batch_is_shared_by_any_number_of_ranks_up_to_its_size(ranks):
    shares = Compute().split_batch(8, ranks)
    assert (len(shares), sum(shares)) == (ranks, 8) and max(shares) - min(shares) <= 1
    with pytest.raises(ValueError, match=f"batch_size {ranks}; make it at least {ranks + 1}"):
        Compute().split_batch(ranks, ranks + 1)


def test_validation_can_follow_the_epochs():
    assert Schedule.of(Train(epochs=10, validate_epochs=2, batch_size=4, repeat=3), 20).validate_every == 30


def test_a_parameter_anywhere_under_an_embedding_is_one():
    model = torch.nn.ModuleDict(
        {"patch_embedding": torch.nn.Conv2d(1, 1, 1), "head": torch.nn.Conv2d(1, 1, 1)}
    )
    assert list(parameter_kinds(model).values()) == ["embedding", "embedding", "weight", "bias or norm"]


def test_one_variable_can_choose_the_best_weights(tmp_path):
    assert Train(best_by="msl").export == "rmse"
    scores = validate(trainer_of(tmp_path, best_by="msl"), False, 1)
    assert scores["rmse"] == pytest.approx(scores["channel_rmse"]["msl"])
    assert scores["rmse"] != pytest.approx(validate(trainer_of(tmp_path), False, 1)["rmse"])
    with pytest.raises(IsoplethError, match=r"best_by names 'mls'.*Did you mean 'msl'"):
        trainer_of(tmp_path, best_by="mls")


def test_a_users_loss_takes_the_place_of_ours(tmp_path):
    losses = ("test_published_settings:squared_error", "mse", "l1")
    custom, mse, l1 = (validate(trainer_of(tmp_path, loss=loss), False, 1)["parts"] for loss in losses)
    assert custom.keys() == mse.keys()
    assert custom["mean"] == pytest.approx(mse["mean"]) and custom["mean"] != pytest.approx(l1["mean"])


def test_ranks_that_share_muons_iteration_get_the_whole_result():
    stacks = [torch.randn(1, 4, 6, dtype=torch.float64), torch.randn(4, 5, 3, dtype=torch.float64)]
    parts = [Iteration(SimpleNamespace(rank=rank, world_size=3, sum=id))(stacks) for rank in range(3)]
    for whole, *shares in zip(Iteration()(stacks), *parts, strict=True):
        torch.testing.assert_close(sum(shares), whole)
    assert [sum(int(matrix.any()) for stack in part for matrix in stack) for part in parts] == [2, 2, 1]


def test_a_checkpoint_in_the_background_holds_the_step_at_which_it_was_asked_for(tmp_path, monkeypatch):
    may_write, write = threading.Event(), checkpoints.write_tensors
    monkeypatch.setattr(checkpoints, "write_tensors", lambda *given: may_write.wait(30) and write(*given))
    line = Checkpoints(tmp_path, Identity("s", "d", "c", {}), background=True)
    progress, weight = Progress(step=4), torch.ones(3)
    line.save(progress, {"model/weight": weight})
    assert not list(tmp_path.glob("step-*"))
    progress.step += 1
    weight += 1
    may_write.set()
    line.wait()
    header, tensors = checkpoints.read(tmp_path / "step-000000004.safetensors")
    assert header["progress"]["step"] == 4 and tensors["model/weight"].tolist() == [1, 1, 1]


@pytest.mark.slow
def test_a_compiled_step_is_cut_at_ddps_buckets(tmp_path, monkeypatch):
    """Each part's gradients can then be exchanged while the next part's are computed."""
    monkeypatch.setattr("isopleth.training.step.BUCKET_MB", 1e-4)
    monkeypatch.setattr(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 100)
    graphs = []
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        trainer = trainer_of(tmp_path, SimpleNamespace(rank=0, world_size=2, device=torch.device("cpu")))
        trainer.objective.sums = torch.compile(
            trainer.objective.sums, backend=lambda graph, _: graphs.append(graph) or graph
        )
        trainer.rehearse(trainer.load(0).pieces[0])
    finally:
        dist.destroy_process_group()
        torch.compiler.reset()
    weights_read = [sum("parameters" in node.name for node in graph.graph.nodes) for graph in graphs]
    assert sum(count > 0 for count in weights_read) > 1
