"""The loop's parts against closed forms and against plain torch."""

import copy
import math
import os

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from toy import CHANNELS, Model

from isopleth.config.compute import Compute
from isopleth.config.train import Train
from isopleth.errors import IsoplethError
from isopleth.model.batch import Batch
from isopleth.model.losses import SPREAD, Loss, error_terms
from isopleth.prefetch import Prefetcher
from isopleth.training.adam import Adam
from isopleth.training.optimizer import Optimizer, count_parameters
from isopleth.training.precision import PRECISIONS
from isopleth.training.sampling import pieces, training_samples
from isopleth.training.schedule import Schedule
from isopleth.training.topology import Topology, find_topology
from isopleth.workflow.slurm import training_request

WARM = {"steps": 110, "learning_rate": 2.0, "warmup_steps": 10, "warmup_from": 0.5, "floor": 0.1}
WARMING = {0: 0.5, 9: 1.85, 10: 2.0}


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        (WARM, WARMING | {60: 1.1, 109: 0.2 + 0.9 * (1 + math.cos(0.99 * math.pi))}),
        (WARM | {"schedule": "linear"}, WARMING | {35: 1.55, 109: 0.218}),
        (WARM | {"schedule": "constant"}, WARMING | {109: 2.0}),
        (
            WARM | {"schedule": "multistep", "milestones": [20, 50, 90], "gamma": 0.4},
            WARMING | {19: 2.0, 20: 0.8, 49: 0.8, 50: 0.32, 90: 0.2, 109: 0.2},
        ),
        (
            {"steps": 100, "learning_rate": 1.0, "warmup_ratio": 0.07, "warmup_from": 0.3},
            {0: 0.3, 6: 0.9, 7: 1.0},
        ),
        ({"steps": 2, "learning_rate": 1.0, "warmup_steps": 500, "warmup_from": 0}, {0: 0.0, 1: 0.002}),
        ({"steps": 1, "learning_rate": 1.0, "warmup_steps": 0}, {0: 1.0}),
        (
            {"steps": 7, "epochs": 9, "learning_rate": 1.0, "schedule": "multistep", "milestones": [2]},
            {4: 1, 5: 0.5},
        ),
        (  # an epoch is 2 × 40 / 16 = 5 steps
            {"epochs": 4, "repeat": 2, "learning_rate": 1.0, "schedule": "multistep", "milestones": [2]},
            {9: 1.0, 10: 0.5, 19: 0.5},
        ),
    ],
)
def test_schedules_at_the_first_step_the_joints_and_the_last(settings, rates):
    schedule = Schedule.of(Train(**settings), samples=40)
    assert schedule.total == settings.get("steps", 20)
    assert {step: schedule.rate(step) for step in rates} == pytest.approx(rates)


@pytest.mark.parametrize(
    ("section", "settings", "words"),
    [
        (Train, {"warmup_steps": 5, "warmup_ratio": 0.1}, "not both"),
        (Train, {"steps": 0}, "greater than 0"),
        (Train, {"tiles": [[0, 0]]}, "`tile` must give the size"),
        (Train, {"schedule": "multistep"}, "go together"),
        (Train, {"schedule": "multistep", "milestones": [5, 5]}, "must rise"),
        (Train, {"loss": "__import__('os')"}, "'l1', 'mse' or 'huber'"),
        (Train, {"ema": 1}, "less than 1"),
        (Compute, {"device": "cpu", "gpus": 2}, "`device` is cpu"),
    ],
)
def test_settings_that_contradict_are_refused(section, settings, words):
    with pytest.raises(ValidationError, match=words):
        section(**settings)


def test_stated_shares_divide_a_batch_exactly_or_not_at_all():
    assert Compute(shares=[2, 6]).split_batch(4, 2) == [1, 3]
    with pytest.raises(ValueError, match="multiple of 3"):
        Compute(shares=[1, 1, 1]).split_batch(16, 3)
    with pytest.raises(ValueError, match="lists 2 ranks, but the job has 3"):
        Compute(shares=[1, 1]).split_batch(6, 3)
    places = [
        place for rank in range(3) for piece in pieces([1, 7, 4], rank, 3) for place in range(12)[piece]
    ]
    assert places == list(range(12))


@pytest.mark.parametrize("batch_size", [1, 4, 25])
def test_every_pass_holds_each_sample_once(batch_size):
    indices, seeds = np.concatenate(
        [training_samples(-7, step, batch_size, 10) for step in range(20)], axis=1
    )
    passes = indices.reshape(-1, 10)
    assert (np.sort(passes) == np.arange(10)).all() and (passes[0] != passes[1]).any()
    assert len(set(seeds)) == len(seeds)


def loss_of(train, prediction, weights, **outputs):
    loss = Loss(train, error_terms(train, {"mean": 1.0}) | {"spread": SPREAD}, CHANNELS)
    batch = Batch({}, {"mean": torch.zeros_like(prediction)}, {"mean": weights}, torch.zeros(1, 2))
    return loss({"mean": prediction, **outputs}, batch) / torch.from_numpy(loss.counts(batch))


@pytest.mark.parametrize(("name", "errors"), [("l1", [1, 2, 4]), ("mse", [1, 4, 16]), ("huber", [0.5, 2, 6])])
@pytest.mark.parametrize("shape", [(1, 3), (1, 1, 1, 3), (2, 3, 1, 3)])
def test_losses_weigh_by_area_variable_and_level_and_skip_masked_cells(name, errors, shape):
    train = Train(loss=name, huber_delta=2, variable_weights={"t": 2}, level_weights={500: 3})
    prediction = torch.tensor([1.0, -2, 4])[:, None, None].repeat(2, 1, 1, 3)
    prediction[..., 2] = 1e6
    area = torch.tensor([0.5, 1.0, 0.0]).expand(shape)
    expected = 0.75 * np.average(errors, weights=[2, 6, 1])
    assert loss_of(train, prediction, area)[0] == pytest.approx(expected)


def test_a_polar_tile_counts_for_less_even_alone():
    polar, tropical = (
        loss_of(Train(), torch.ones(1, 3, 2, 2), torch.full((2, 2), area)) for area in (0.1, 1.5)
    )
    assert (polar[0], tropical[0]) == pytest.approx((0.1, 1.5))


def test_the_spread_is_drawn_to_the_rms_error_and_leaves_the_mean_alone():
    mean = torch.tensor([1.0, -7.0]).repeat(1, 3, 1, 1).requires_grad_()
    slopes = []
    for value in (4.0, 5.0, 6.0):
        spread = torch.tensor(value, requires_grad=True)
        loss_of(Train(), mean, torch.ones(1, 2), spread=spread.expand_as(mean))[1].backward()
        slopes.append(float(spread.grad))
    assert slopes[0] < 0 < slopes[2] and slopes[1] == pytest.approx(0, abs=1e-7)
    assert not mean.grad.any()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"variable_weights": {"mls": 2}}, "Did you mean 'msl'"),
        ({"level_weights": {300: 2}}, "levels are: 500, 850"),
        ({"variable_weights": {"t": 0, "msl": 0}}, "no channel"),
    ],
)
def test_weights_for_what_the_model_lacks_are_refused(settings, words):
    with pytest.raises(IsoplethError, match=words):
        Loss(Train(**settings), {}, CHANNELS)


@pytest.mark.parametrize("decay_all", [False, True])
@pytest.mark.parametrize("name", ["adamw", "adam", "sgd"])
def test_optimisers_clipping_and_averaging_match_plain_torch(name, decay_all):
    torch.manual_seed(0)
    model, x = Model().double(), torch.randn(4, 3, 8, 9, dtype=torch.float64)
    plain = copy.deepcopy(model)
    train = Train(optimizer=name, betas=(0.8, 0.9), weight_decay=0.3, decay_all=decay_all, clip=0.2, ema=0.2)
    ours = Optimizer(model, train, PRECISIONS["fp64"])
    groups = [
        {"params": [weight], "weight_decay": 0.3 * (decay_all or key in ("first.weight", "last.weight"))}
        for key, weight in plain.named_parameters()
    ]
    kind = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}[name]
    theirs = kind(
        groups, 0.05, **({"momentum": 0.8} if name == "sgd" else {"betas": (0.8, 0.9), "eps": 1e-9})
    )
    average = plain.last.weight.detach().clone()
    for done, decay in enumerate([1 / 10, 2 / 11, 0.2, 0.2]):
        for network in (model, plain):
            (network(x) - x).square().mean().backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.2)
        theirs.step()
        theirs.zero_grad()
        assert norm > 0.2 and ours.step(0.05, done) == pytest.approx(float(norm))
        average = decay * average + (1 - decay) * plain.last.weight.detach()
    with ours.averaged():
        torch.testing.assert_close(model.last.weight.detach(), average)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_adam_has_the_bits_of_torchs_own_while_weights_come_and_go():
    torch.manual_seed(0)
    mine = [torch.randn(size) for size in (5, 40, 3)]
    theirs = copy.deepcopy(mine)
    optimizers = (
        Adam([{"params": mine[:2], "weight_decay": 0.1}, {"params": mine[2:]}], 0.1, decoupled=True),
        torch.optim.AdamW(
            [{"params": theirs[:2]}, {"params": theirs[2:], "weight_decay": 0}],
            0.1,
            weight_decay=0.1,
            fused=True,
        ),
    )
    for step, learning in enumerate(["01", "01", "012", "012", "012", "", "2", "2", "012", "012", "012"]):
        for k, (one, other) in enumerate(zip(mine, theirs, strict=True)):
            one.grad = other.grad = torch.randn_like(one) if str(k) in learning else None
        for optimizer in optimizers:
            if step == 10:
                optimizer.state.clear()
            optimizer.step()
        torch.testing.assert_close(mine, theirs, atol=0, rtol=0)


def test_muon_moves_layers_as_torchs_does_their_matrices_and_resumes():
    torch.manual_seed(0)
    model, x, train = Model(), torch.randn(4, 3, 8, 9), Train(optimizer="muon", weight_decay=0.3, clip=None)
    ours, start = Optimizer(model, train, PRECISIONS["fp32"]), model.first.weight.detach().flatten(1).clone()
    matrix, bias = start.clone(), model.first.bias.detach().clone()
    theirs = [
        torch.optim.Muon([matrix], 0.05, 0.3, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([bias], 0.05, weight_decay=0),
    ]
    for done in range(3):
        (model(x) - x).square().mean().backward()
        matrix.grad, bias.grad = model.first.weight.grad.flatten(1).clone(), model.first.bias.grad.clone()
        ours.step(0.05, done), [other.step() for other in theirs]
        state, ours = ours.state_dict(), Optimizer(model, train, PRECISIONS["fp32"])
        ours.load_state_dict(state)
    assert (model.first.weight.flatten(1) - matrix).norm() < 0.05 * (
        matrix - start
    ).norm()  # torch's is in bf16
    torch.testing.assert_close(model.first.bias.detach(), bias)


def test_parameter_counts():
    model = Model(width=2)
    model.unused.requires_grad_(False)
    other = (2 * 27 + 2) + 4 + (6 + 3) + 3
    assert count_parameters(model) == {
        "total": other + 146,
        "trainable": other + 144,
        "embedding": 144,
        "other": other,
    }


def test_prefetching_keeps_the_order_and_raises_where_the_item_was_due():
    items = Prefetcher(lambda n: 12 // n, [1, 2, 3, 4, 6, 0, 12])
    assert [next(items) for _ in range(5)] == [12, 6, 4, 3, 2]
    with pytest.raises(ZeroDivisionError):
        next(items)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"RANK": 5, "WORLD_SIZE": 8, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 4}, Topology(5, 8, 1, 4)),
        (
            {"SLURM_STEP_NUM_TASKS": 8, "SLURM_STEP_NUM_NODES": 2, "SLURM_PROCID": 5, "SLURM_LOCALID": 1},
            Topology(5, 8, 1, 4),
        ),
        ({"SLURM_JOB_ID": 1, "SLURM_PROCID": 0, "SLURM_NTASKS": 8}, None),  # a batch script
        ({"SLURM_STEP_NUM_TASKS": 1, "SLURM_PROCID": 0, "SLURM_LOCALID": 0}, None),  # srun --pty bash
    ],
)
def test_a_rank_knows_its_place(monkeypatch, env, expected):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in env.items()})
    assert find_topology() == expected


def test_slurm_is_asked_for_one_task_a_gpu():
    request = training_request(Compute(nodes=2, gpus=4, threads=32))
    assert (request["nodes"], request["tasks"], request["gres"], request["cpus_per_task"]) == (
        2,
        8,
        "gpu:4",
        8,
    )
    assert request["slurm_extra"] == "--signal=USR1@120 --ntasks-per-node=4"
    assert training_request(Compute())["gres"] is None
