import pytest
import torch
from processes import checkpoints, records, summary, train, weights
from toy import CHANNELS, Toy, write_job

from isopleth import IsoplethError
from isopleth.config.messages import checked
from isopleth.config.run import TrainJob
from isopleth.config.train import Train
from isopleth.model.custom_terms import add_own_terms
from isopleth.training.trials import try_training_parts

pytestmark = pytest.mark.slow

TERMS = {"smooth": {"path": "own_parts:smooth", "weight": 3}, "bias": "own_parts:by_sample"}
OWN = {"loss_terms": TERMS, "optimizer": "own_parts:Adaptive", "precision": "fp64", "export": "latest"}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return train(write_job(tmp_path_factory.mktemp("own") / "run", **OWN)).folder


def test_ranks_and_pieces_change_nothing(alone, tmp_path):
    folder = train(
        write_job(tmp_path / "run", compute={"shares": [1, 2], "ranks": 2}, accumulate=2, **OWN), 2
    ).folder
    torch.testing.assert_close(weights(folder), weights(alone), atol=1e-9, rtol=0)
    first, *_, last = records(alone, "validation")
    assert last["parts"]["own/smooth"] < first["parts"]["own/smooth"]


def test_a_resumed_run_is_bit_identical(alone):
    unbroken = (alone / "model.safetensors").read_bytes()
    checkpoints(alone)[-1].unlink()
    train(write_job(alone, **OWN))
    assert summary(alone)["resumed_from"] == [8] and (alone / "model.safetensors").read_bytes() == unbroken


def test_a_term_is_weighed_like_the_loss_and_never_sees_a_missing_target(tmp_path):
    absolute = {"path": "torch.nn:L1Loss", "options": {"reduction": "none"}}
    terms = {"same": absolute, "physical": absolute | {"physical": True}, "smooth": "own_parts:smooth"}
    job = write_job(tmp_path / "run", loss_terms=terms, variable_weights={"t": 2})
    run = TrainJob.model_validate_json(job.read_text()).run
    task = Toy(run)
    task.physical = lambda values: 10 * values + 273
    add_own_terms(task, run.model.train)
    batch = task.batch("train", [0, 1], [5, 6])
    outputs = {"mean": batch.targets["mean"] + 1, "square": batch.targets["square"]}
    sums = dict(zip(task.loss.names, task.loss(outputs, batch).tolist(), strict=True))
    assert sums["own/same"] == pytest.approx(sums["mean"])
    assert sums["own/physical"] == pytest.approx(10 * sums["mean"])
    batch.targets["mean"] = batch.targets["mean"].where(batch.weights["mean"] > 0, 1e6)
    assert task.loss(outputs, batch)[-1] == pytest.approx(sums["own/smooth"])


def trial(**settings):
    try_training_parts(checked(Train, settings, "train"), CHANNELS, (8, 9))


@pytest.mark.parametrize("optimizer", ["own_parts:Adaptive", "torch.optim:RMSprop", "torch.optim:Adafactor"])
def test_sound_parts_pass_their_trial_and_leave_the_generator_alone(optimizer):
    before = torch.get_rng_state()
    trial(loss_terms=TERMS, optimizer=optimizer)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("own_parts:one_number", r"gave one number.*shape \(2, 3, 8, 9\)"),
        ("own_parts:cropped", r"gave \(2, 3, 8, 8\).*shape \(2, 3, 8, 9\)"),
        ("own_parts:mixing", "number of ranks would change"),
        ("own_parts:through_numpy", "has no gradient"),
        ("own_parts:broken", r"failed at line \d+ of own_parts.py: RuntimeError"),
        ("own_parts:absent", "cannot be imported"),
        ("own_parts.smooth", r"train.loss_terms.x.*write `module:name`"),
        ({"path": "own_parts:smooth", "options": {"k": 1}}, "own_parts:smooth failed"),
        ({"path": "own_parts:smooth", "wieght": 1}, "Did you mean 'weight'"),
    ],
)
def test_a_wrong_term_is_named(term, message):
    with pytest.raises(IsoplethError, match=message):
        trial(loss_terms={"x": term})


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("own_parts:Forgetful", "a resumed run would differ"),
        ("torch.optim:LBFGS", "torch.optim:LBFGS failed"),
        ("adamv", "^train.optimizer: .*'adamw', 'adam', 'muon' or 'sgd'"),
    ],
)
def test_a_wrong_optimiser_is_named(optimizer, message):
    with pytest.raises(IsoplethError, match=message):
        trial(optimizer=optimizer)
