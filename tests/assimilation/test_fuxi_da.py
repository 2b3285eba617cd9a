import pytest
import torch
from fitted import prepare
from studies import build
from torch import nn

from isopleth.assimilation.networks.fuxi_da import FuXiDA, _NormAct, _Shuffle
from isopleth.config.load import load_config
from isopleth.training.optimizer import Optimizer
from isopleth.training.precision import PRECISIONS


@pytest.mark.parametrize("shape", [(16, 16), (21, 31), (1, 35)])
def test_a_new_network_leaves_a_background_of_any_size_as_it_is(shape):
    increment, log_error = FuXiDA(3, 5, 4, context=2, detail=4, refine=True)(
        torch.randn(2, 5, *shape), torch.randn(2, 5, *shape)
    )
    assert increment.shape == log_error.shape == (2, 3, *shape)
    assert not increment.any()


@pytest.mark.parametrize(("refine", "millions"), [(False, 111), (True, 183)])
def test_the_published_width_has_the_documented_parameters(refine, millions):
    with torch.device("meta"):
        count = sum(weight.numel() for weight in FuXiDA(70, 120, 256, refine=refine).parameters())
    assert count == pytest.approx(1e6 * millions, rel=0.01)


def test_the_refinement_reads_the_analysis_and_corrects_it():
    torch.manual_seed(0)
    refined, plain = FuXiDA(3, 5, 4, refine=True), FuXiDA(3, 5, 4)
    for weight in refined.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    plain.load_state_dict(refined.state_dict(), strict=False)
    background, images = torch.randn(1, 3, 16, 16), torch.randn(1, 5, 16, 16)
    first, (one, two) = plain(background, images)[0], refined.refinements
    torch.testing.assert_close(refined(background, images)[0], two(background, one(background, first)))
    assert (one(background, first) - first - one(background, 0 * first)).abs().max() > 1e-3


def test_the_fast_layers_equal_the_plain_ones():
    x = torch.randn(2, 12, 3, 5)
    plain = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    torch.testing.assert_close(_NormAct(12)(x), nn.functional.silu(plain))
    by_channel = x.unflatten(1, (4, 3)).transpose(1, 2).flatten(1, 2)
    torch.testing.assert_close(_Shuffle()(x), nn.functional.pixel_shuffle(by_channel, 2))


def test_every_layer_reads_channels_last_and_keeps_16_bits():
    network, seen = FuXiDA(3, 5, 8), []
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | _NormAct):
            layer.register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output)))
    with torch.autocast("cpu", torch.bfloat16):
        network(torch.randn(2, 3, 30, 40), torch.randn(2, 5, 30, 40))
    assert all(x.is_contiguous(memory_format=torch.channels_last) for x, _ in seen)
    assert {output.dtype for _, output in seen} == {torch.bfloat16}


@pytest.mark.slow
def test_one_step_with_the_published_settings(tmp_path, request):
    cpu = {"gpus": 0, "threads": 1}
    small = {
        "results_dir": tmp_path,
        "splits": {
            "train": {"start": "2020-01-01", "end": "2020-01-05"},
            "validation": {"start": "2020-01-06", "end": "2020-01-09"},
            "test": {"start": "2020-01-10", "end": "2020-01-10"},
        },
        "data": {"state": {"shape": [20, 20], "length": 40, "refinement": 1}},
        "models": {
            "forecast": {"network": {"width": 8}, "train": {"steps": 3}, "compute": cpu},
            "analysis": {"train": {"tile": 16}, "compute": cpu},
        },
    }
    path = request.config.rootpath / "config/fuxi-da-paper.yaml"
    # A narrow network is enough to make the data, the forecast model and the backgrounds.
    narrow = {"network": {"width": 2}, "train": {"tile": 16, "steps": 1}, "control": False, "compute": cpu}
    build(load_config(path, small | {"models": small["models"] | {"analysis": narrow}}), "train")

    run = load_config(path, small).runs()["analysis"]
    task, train = prepare(run), run.model.train
    assert (len(task.model.channels), len(task.loss.terms), train.steps) == (70, 12, 6000)
    assert task.model.start is task.model.network.detail is None and not task.model.card.departures
    assert task.model.satellite.size == 8 * (15 + 1)  # each frame also has a mask
    seeds = torch.arange(
        64
    ).numpy()  # with `drop_observations`, some of so many would lose theirs and weigh less
    weights = task.batch("train", 0 * seeds, seeds).weights["mean"].mean((1, 2, 3))
    assert weights.min() > 0.9 * weights.max()
    loss = task.loss.float()
    optimizer = Optimizer(task.model, train, PRECISIONS["fp32"])
    batch = task.batch("train", *[torch.arange(1).numpy()] * 2)
    (loss(task.outputs(batch), batch) * loss.factors / torch.as_tensor(loss.counts(batch))).sum().backward()
    assert all(weight.grad is not None for weight in task.model.parameters())
    assert all(weight.grad is None for weight in task.frozen[0].parameters())
    assert optimizer.step(train.warmup_from, 0).isfinite()
    assert task.model.network.head[2].weight.any()
