from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import yaml
from studies import build

from isopleth.config.load import load_config
from isopleth.data.grid import Grid
from isopleth.downscaling.lattice import Lattice, in_tiles
from isopleth.downscaling.networks import geoan_attention
from isopleth.downscaling.networks.geoan import GeoAN
from isopleth.downscaling.networks.geoan_attention import WindowAttention
from isopleth.model import compiled

pytestmark = pytest.mark.slow

CONFIGS = Path(__file__).parents[2] / "config"


def network(factor=2, windows=(2, 3)):
    torch.manual_seed(0)
    shape = {"inputs": 3, "outputs": 2, "statics": 2, "factor": factor}
    return GeoAN(**shape, width=6, windows=windows, heads=2, expansion=1).double()


def inputs(rows, columns, factor=2, samples=2):
    coarse, fine = (rows, columns), (rows * factor, columns * factor)
    shapes = {"coarse": (3, *coarse), "time": (4, *coarse), "detail": (2, *fine), "terrain": (2, *fine)}
    return {name: torch.randn(samples, *shape, dtype=torch.float64) for name, shape in shapes.items()}


@pytest.mark.parametrize(("rows", "columns", "factor"), [(1, 1, 2), (5, 7, 3), (12, 13, 1), (2, 9, 5)])
def test_any_factor_and_domain(rows, columns, factor):
    out = network(factor)(**inputs(rows, columns, factor))
    assert out.shape == (2, 2, rows * factor, columns * factor)
    assert out.isfinite().all()


def test_every_parameter_gets_a_gradient():
    net = network()
    net(**inputs(11, 13)).square().sum().backward()
    assert [name for name, weight in net.named_parameters() if not weight.grad.abs().max() > 1e-12] == []


def test_samples_are_independent_and_shared_terrain_changes_nothing():
    net, given = network(), inputs(7, 9)
    given["terrain"] = given["terrain"][:1].expand(2, -1, -1, -1)
    alone = [net(**{name: x[k : k + 1].clone() for name, x in given.items()}) for k in range(2)]
    torch.testing.assert_close(net(**given), torch.cat(alone))


def test_terrain_within_a_coarse_cell_matters():
    net, given = network(), inputs(4, 4)
    swapped = given | {"terrain": given["terrain"].unflatten(-1, (4, 2)).flip(-1).flatten(-2)}
    assert (net(**given) - net(**swapped)).abs().max() > 1e-3


@pytest.mark.parametrize("side", [2, 3, 5])
def test_shifted_windows_stay_in_place_and_never_wrap(side):
    attention = WindowAttention((side, side), heads=1, shift=side // 2)
    torch.nn.init.zeros_(attention.position.mlp[-1].weight)
    values, blank = torch.randn(1, 7, 10, 2), torch.zeros(1, 7, 10, 2)
    found = attention(blank, blank, values)  # equal scores, so each cell gets its window's mean
    rows, columns = ((torch.arange(size) + side // 2) // side for size in (7, 10))
    for i, j in np.ndindex(7, 10):
        expected = values[0][rows == rows[i]][:, columns == columns[j]].mean((0, 1))
        torch.testing.assert_close(found[0, i, j], expected)


@pytest.mark.parametrize("windows", [(2,), (3, 2)])
def test_nothing_is_seen_beyond_the_halo(windows):
    net, given = network(1, windows), inputs(2, 96, factor=1, samples=1)
    for x in given.values():
        x.requires_grad_()
    out = net(**given)
    for column in range(40, 40 + net.stride):
        gradients = torch.autograd.grad(out[..., column].sum(), list(given.values()), retain_graph=True)
        seen = sum(gradient.abs().sum((0, 1, 2)) for gradient in gradients).nonzero()
        assert (seen - column).abs().max() <= net.halo


def test_tiles_of_a_network_as_deep_as_the_papers_differ_by_rounding_at_most():
    """Its halo is capped well short of its reach."""
    net, given = network(1, [2] * 6 + [5] * 6 + [10] * 6), inputs(4, 480, factor=1, samples=1)
    lattice = Lattice(Grid(np.arange(4.0), np.arange(480) / 10), 1, (0, 0))

    @torch.no_grad()
    def predict(origin, shape):
        return net(**{name: x[..., origin[1] : origin[1] + shape[1]] for name, x in given.items()}).numpy()

    whole, tiled = predict((0, 0), (4, 480)), in_tiles(lattice, predict, 160, net.halo, net.stride)
    assert np.abs(tiled - whole).max() < 1e-5 * whole.std()


def test_it_trains_in_bfloat16():
    net, given = network().float(), {name: x.float() for name, x in inputs(5, 7).items()}
    with torch.autocast("cpu", torch.bfloat16):
        out = net(**given)
    out.float().square().sum().backward()
    torch.testing.assert_close(out.float(), net(**given), atol=0.02, rtol=0)
    assert all(weight.grad.isfinite().all() for weight in net.parameters())


def test_the_paper_config_has_the_published_size():
    settings = load_config(CONFIGS / "geoan-paper.yaml").models["downscaler"].network.arguments()
    with torch.device("meta"):
        net = GeoAN(inputs=4, outputs=4, statics=2, factor=4, **settings)
    assert sum(weight.numel() for weight in net.parameters()) == pytest.approx(128e6, rel=0.01)


def test_one_step_with_the_paper_config(tmp_path):
    """The published network, loss and optimiser, on a small tile of generated fields."""
    settings = yaml.safe_load((CONFIGS / "geoan-paper.yaml").read_text())
    settings["splits"] = {
        name: {"start": f"2020-01-0{day}", "end": f"2020-01-0{day}"}
        for day, name in enumerate(["train", "validation", "test"], 1)
    }
    settings["data"] = {
        "cldas": {"kind": "atmosphere", "shape": [32, 32], "length": 3, "step_hours": 24, "refinement": 1},
        "era5": {"kind": "coarsened", "of": "cldas", "factor": 4, "variables": ["u10", "t2m", "sp", "tp"]},
    }
    model = settings["models"]["downscaler"]
    model |= {"terrain": None, "variables": ["u10", "t2m", "sp", "tp"], "compute": {"threads": 1}}
    model["train"] |= {"epochs": 1, "batch_size": 1, "tile": 16, "evaluate": [], "export": "latest"}
    (tmp_path / "paper.yaml").write_text(yaml.safe_dump(settings))
    config = load_config(tmp_path / "paper.yaml", {"results_dir": str(tmp_path)})
    build(config, through="train")
    summary = yaml.safe_load((config.layout.model_dir("downscaler") / "summary.json").read_text())
    assert summary["iterations"] == 1
    assert summary["parameters"]["total"] > 127e6
    assert 0 < summary["final_loss"] < 10


@pytest.mark.parametrize("shift", [0, 1])
def test_attention_takes_more_windows_than_one_kernel_can(shift, monkeypatch):
    attention = geoan_attention.WindowAttention((2, 2), 1, shift)
    fields = torch.randn(3, 2, 6, 6, 4)
    whole = attention(*fields)
    monkeypatch.setattr(geoan_attention, "MOST_WINDOWS", 7)
    torch.testing.assert_close(attention(*fields), whole)


@pytest.mark.parametrize(("window", "shift"), [((2, 2), 0), ((4, 4), 2), ((1, 8), 0), ((1, 17), 0)])
def test_windows_side_by_side_give_the_same_answers_and_gradients(window, shift, monkeypatch):
    attention = WindowAttention(window, 2, shift).double()
    fields = torch.randn(3, 2, 6, 7, 4, dtype=torch.float64, requires_grad=True)

    def answers_and_gradients():
        answers = attention(*fields)
        return answers, *torch.autograd.grad(answers.square().sum(), [fields, *attention.parameters()])

    fused = answers_and_gradients()
    for module in (geoan_attention, compiled):
        monkeypatch.setattr(module, "compiling_for_cpu", lambda like: True)
    with mock.patch.object(geoan_attention, "stored", wraps=compiled.stored) as stored:
        torch.testing.assert_close(answers_and_gradients(), fused)
    assert stored.called == (window != (1, 17))
