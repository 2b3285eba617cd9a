"""A trained model as one safetensors file: weights, statistics and static fields, and a JSON card."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from isopleth.config.model import Network
from isopleth.custom import load_own
from isopleth.data.domain import Points
from isopleth.data.fitted import Fitted
from isopleth.data.heights import at_stations
from isopleth.data.prediction import Prediction
from isopleth.data.regrid import bilinear
from isopleth.data.tensors import Damaged, read_tensors, write_tensors
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.files import sha256
from isopleth.gpus import has_bf16
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.model.card import CARRIED, CLASSICAL, Card
from isopleth.model.physical import make_possible
from isopleth.model.predictor import Feed, Inputs
from isopleth.model.tasks import TASKS, TaskSpec


class SavedModel(nn.Module):
    """A network with all that turns physical fields into its inputs and back.

    A subclass builds itself from `card` alone, and keeps its arrays in buffers.
    """

    path: Path | None = None  # the file that it was loaded from, and that file's hash
    sha256 = ""
    tile: int | None = None  # large domains are predicted in tiles of about so many cells a side

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self.carried: dict[str, Fitted] = {}  # by their names among the task's fits

    @property
    def channels(self) -> tuple[Channel, ...]:
        return self.card.channels

    def predict(self, inputs: Inputs) -> Prediction:
        raise NotImplementedError

    def autocast(self) -> torch.autocast:
        """On a GPU that has it, a network that was trained in bf16 runs in bf16."""
        trained_so = self.card.provenance.get("precision") == "bf16"
        device = next(self.buffers()).device
        return torch.autocast(device.type, torch.bfloat16, enabled=trained_so and has_bf16(device))

    def height(self, inputs: Inputs) -> np.ndarray | None:
        """The terrain under the output, if the model knows it."""
        return None

    def predict_at(self, inputs: Inputs, sites: Points) -> Prediction:
        """Interpolated to the sites, and corrected for their height above the model's terrain."""
        on_grid = self.predict(inputs)
        values = at_stations(on_grid.values, on_grid.channels, inputs.grid, self.height(inputs), sites)
        spread = None if on_grid.spread is None else bilinear(inputs.grid, sites)(on_grid.spread)
        # The rain has been under its ceiling, but a correction for height may put the dew point above the temperature.
        return make_possible(replace(on_grid, domain=sites, values=values, spread=spread), wetter=np.inf)

    def origin(self) -> dict[str, str]:
        """Global attributes that tie an output to the model that made it."""
        source = f"Isopleth {metadata.version('isopleth')}"
        described = {
            "title": "Predictions of a trained model",
            "source": source,
            "history": f"Predicted by {source}",
        }
        return described | {"model_sha256": self.sha256}

    def notes(self) -> dict[str, Any]:
        return {}

    def feed(self, new: CommandInputs) -> Feed:
        """Inputs from new data. Refuses what does not fit."""
        raise NotImplementedError

    def export(self, path: Path, state: Mapping[str, Tensor] | None = None, **provenance: Any) -> None:
        """Write the model, or another `state` of it, such as a checkpoint's."""
        state = self.state_dict() if state is None else state
        arrays = {name: value.detach().cpu().numpy() for name, value in state.items()}
        write_tensors(path, self.card.changed(provenance=provenance).to_json(), arrays)


def build_network(network: Network, **shape: Any) -> nn.Module:
    """Build a network from its settings and from what the task says of its inputs and outputs."""
    return load_own(network.target, "network")(**shape, **network.arguments())


def read_model(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A model file's header and tensors."""
    if not path.is_file():
        raise IsoplethError(f"The model file {path} does not exist.")
    try:
        card, arrays = read_tensors(path)
    except Damaged as error:
        raise IsoplethError(f"{error}, so it is not a whole model file. Copy it again.") from None
    return card, {name: torch.from_numpy(array) for name, array in arrays.items()}


def read_card(path: Path, header: dict[str, Any]) -> Card:
    """The card of a trained model, from its file's header."""
    card = {key: value for key, value in header.items() if key not in (CLASSICAL, CARRIED)}
    try:
        return _task_of(path, header).load("card").model_validate(card)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise IsoplethError(
            f"{path} is no model that Isopleth wrote. In its card, {key}: {fault['msg']}."
        ) from None


def _task_of(path: Path, header: dict[str, Any]) -> TaskSpec:
    if header.get("task") not in TASKS:
        raise IsoplethError(f"{path} is a model for the unknown task '{header.get('task')}'.")
    return TASKS[header["task"]]


def load_model(path: Path, network: str | None = None) -> SavedModel:
    """A trained model, frozen. A file never chooses code to run: a custom `network` is the caller's to name."""
    header, state = read_model(path)
    if "fitted" in header:
        model = _classical(path, header, state)
    else:
        classical = {
            name: _classical(path, described, _taken(state, f"{CLASSICAL}/{name}/"))
            for name, described in header.get(CLASSICAL, {}).items()
        }
        carried = {
            name: _carried(path, described, _taken(state, f"{CARRIED}/{name}/"))
            for name, described in header.get(CARRIED, {}).items()
        }
        model = _trained(path, read_card(path, header), state, network)
        if classical:
            model = _task_of(path, header).load("blended")(model, classical)
        model.carried = carried
    model.path = path
    model.sha256 = sha256(path)
    return model.eval().requires_grad_(False)


def _taken(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors of a blend's baseline or of a carried fit, as its own file names them. They leave `state`."""
    return {f"/{key.removeprefix(prefix)}": state.pop(key) for key in list(state) if key.startswith(prefix)}


def _classical(path: Path, header: dict[str, Any], state: dict[str, Tensor]) -> SavedModel:
    """The file names its method, which is looked up in the task's table."""
    spec = _task_of(path, header)
    name = str(header.get("method"))
    if not spec.classical or name not in spec.baselines:
        raise IsoplethError(
            f"{path} holds the fit '{name}', which is no model. Only the baselines of a downscaler or an analysis are."
        )
    arrays = {key: tensor.numpy() for key, tensor in state.items()}
    return spec.load("classical")(resolve_name(spec.baselines[name]).restored(header, arrays), header)


def _carried(path: Path, header: dict[str, Any], state: dict[str, Tensor]) -> Fitted:
    fits = _task_of(path, header).fits
    name = str(header.get("method"))
    if name not in fits:
        raise IsoplethError(f"{path} carries the unknown fit '{name}'.")
    return resolve_name(fits[name]).restored(header, {key: tensor.numpy() for key, tensor in state.items()})


def _trained(path: Path, card: Card, state: dict[str, Tensor], network: str | None) -> SavedModel:
    if card.network and card.custom_network:
        if network is None:
            raise IsoplethError(
                f"{path} needs the custom network {card.custom_network}. "
                "If you trust that code, name it with --network (in Python, network=)."
            )
        card = card.changed(network=card.network | {"path": network})
    with torch.random.fork_rng(devices=[]):
        model = TASKS[card.task].load("model")(card)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise IsoplethError(f"The weights in {path} do not fit the network as it is now. {cause}") from None
    return model
