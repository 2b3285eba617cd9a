"""All that is known of old formats. Each function turns what an earlier release wrote into today's form, on opening.

The files themselves are never changed. docs/formats.md lists the formats.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isopleth.digests import digest
from isopleth.files import read_json

if TYPE_CHECKING:  # the Snakefile reads receipts and metrics, and starts without numpy
    import numpy as np

FORMAT = 3  # of every file that is written today

Json = dict[str, Any]
Arrays = dict[str, "np.ndarray"]

_DAY = 86_400


# Stores


def upgrade_store_header(header: Json) -> Json:
    """What a store's root attribute `isopleth` holds. It keeps the store's own format number."""
    if header["format"] > 1 or header.get("kind") != "grid":
        return header
    # Sums over less than a day were stamped at their end. What a day's value covers is not known.
    summed = any(channel.get("accumulated") for channel in header["channels"])
    stamp = "end" if summed and (header["step"] or _DAY) < _DAY else None
    return header | {"stamp": stamp, "has_bounds": False}


def upgrade_channel(channel: Json) -> Json:
    """A channel of format 1 says only whether it is `accumulated`."""
    if "accumulated" not in channel:
        return channel
    channel = dict(channel)
    channel["method"] = "sum" if channel.pop("accumulated") else None
    if channel["variable"] == "r":
        channel["ceiling"] = 200.0  # ERA5's humidity over ice passes 100%
    return channel


# Models, fits and checkpoints


def unsealed_tensors_are_whole(header: Json, arrays: Arrays) -> bool:
    """For a file with no `checksum`. In format 1 a checkpoint has one of its arrays alone, and a model has none."""
    if header["format"] > 1:
        return False
    if "crc32" not in header:
        return True
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view("uint8").data, crc)
    return crc == header["crc32"]


def upgrade_tensors(header: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    """A model, a fit or a checkpoint. The header keeps the file's own format number."""
    if header["format"] == 1:
        header, arrays = _tensors_from_format_1(header, arrays)
    if header["format"] <= 2:
        header, arrays = _tensors_from_format_2(header, arrays)
    return header, arrays


def _weights_prefix(header: Json) -> str:
    """A checkpoint that training can resume from holds the optimiser's state beside the model's."""
    return "model/" if "progress" in header else ""


def _tensors_from_format_1(header: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    import numpy as np

    prefix = _weights_prefix(header)
    if prefix + "blind_gain" in arrays:  # an analysis; these values change nothing
        channels = len(arrays[prefix + "error"])
        arrays[prefix + "masked"] = np.ones((channels, *arrays[prefix + "static"].shape[1:]), bool)
        arrays[prefix + "blind_spread"] = np.ones_like(arrays[prefix + "error"])
    if prefix + "detail_centre" in arrays and "task" in header:
        arrays["trust"] = np.ones_like(arrays["error"])
    elif prefix + "detail_centre" in arrays:
        # A downscaler's checkpoint. What is fitted before training has other shapes now, and is fitted again.
        refitted = [
            name for name in arrays if name.startswith(prefix) and not name.startswith(prefix + "network.")
        ]
        for name in refitted:
            del arrays[name]
        header, arrays = _into_method(header, arrays)
    cards = {"assimilate": _analysis_card, "downscale": _downscaling_card, "forecast": _forecast_card}
    if header.get("task") in cards and "fitted" not in header:
        for key in header.keys() & {"channels", "input_channels"}:
            header[key] = [upgrade_channel(channel) for channel in header[key]]
        header = cards[header["task"]](header) | {"paired_by_label": True}
    return header, arrays


def _analysis_card(card: Json) -> Json:
    card = dict(card)
    observer = card.pop("observer")
    images = card.pop("images")
    satellite_source = card.pop("satellite", None)
    window = [observer["window"], 0]
    observations = {}
    if images:
        observations["satellite"] = images | {"source": satellite_source}
    if observer["observed"]:
        observations["stations"] = observer | {"window": window}
    if card["network"]["name"] == "fuxi_da":
        card["network"] = card["network"] | {"detail": 0}
    return card | {
        "observations": observations,
        "window": window,
        "target": True,
        "start": None,
        "tendency": False,
    }


def _downscaling_card(card: Json) -> Json:
    network = card["network"]
    if network["name"] == "stencil":
        network = network | {"own_weights": "all"}
    return card | {
        "network": network,
        "daily": True,
        "input_grid_is_cut": False,
        "prunes_features": False,
        "centres_every_block": True,
        "masks_unseen_cells": False,
        "knows_climate": False,
    }


def _forecast_card(card: Json) -> Json:
    return card | {"inputs": {"initial": card["inputs"]["state"]}, "gaps": None}


def _tensors_from_format_2(header: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    header.pop("layout", None)
    _drop_layout(header.get("fitted"))
    _add_rain_records(header, arrays)
    _keep_uncorrected_temperatures(header)
    if _weights_prefix(header) + "detail_centre" in arrays:
        return _into_method(header, arrays)
    return header, arrays


def _drop_layout(fitted: Any) -> None:
    """A downscaler's card had a format number of its own. A fit holds such a card, in what is now called its
    `training_domain`, and may hold other fits."""
    if isinstance(fitted, dict):
        if fitted.get("task") == "downscale":
            fitted.pop("layout", None)
        if "experience" in fitted:
            fitted["training_domain"] = fitted.pop("experience")
        for part in fitted.values():
            _drop_layout(part)


def _keep_uncorrected_temperatures(card: Json) -> None:
    """An analysis corrected only reports of t2m and d2m for their height, and learnt the rest as stations' biases."""
    stations = card.get("observations", {}).get("stations", {})
    for position in stations.get("observed", []):
        channel = card["channels"][position]
        channel.setdefault("height_corrected", channel["variable"] in ("t2m", "d2m"))


def _add_rain_records(header: Json, arrays: Arrays) -> None:
    """Channels did not hold the most rain that training saw, but the statistics among the arrays did."""
    card = header.get("fitted", {}).get("training_domain", {}).get("card", header)
    if "channels" not in card:
        return

    def first_array(*endings: str) -> np.ndarray | None:
        return next((arrays[name] for name in sorted(arrays) if name.endswith(endings)), None)

    def records(channels: list[Json], maxima: np.ndarray) -> dict[str, float]:
        pairs = zip(channels, maxima.ravel().tolist(), strict=False)  # further steps may follow
        return {channel["variable"]: maximum for channel, maximum in pairs if _is_rain(channel)}

    of_input = {}
    limits = arrays.get("/experience/limits")
    input_maxima = arrays.get("guess.source.maximum") if limits is None else limits[1]
    if input_maxima is not None:
        of_input = records(card["input_channels"], input_maxima)
        _set_records(card["input_channels"], of_input)
    maxima = first_array("guess.target.maximum", "state/target.maximum", "scaling.maximum")
    if (
        maxima is None
    ):  # a correction of the interpolated input; a cell may well have four times its block's rain
        of_output = {variable: 4 * record for variable, record in of_input.items()}
    else:
        of_output = records(card["channels"], maxima)
    _set_records(card["channels"], of_output)
    _set_records(header.get("fitted", {}).get("channels", []), of_output)


def _is_rain(channel: Json) -> bool:
    return channel["units"] == "mm" and channel.get("method") == "sum"


def _set_records(channels: list[Json], records: dict[str, float]) -> None:
    for channel in channels:
        if _is_rain(channel):
            channel["record"] = records.get(channel["variable"])


_OF_THE_METHOD = ("network", "generator", "trust", "detail_centre", "detail_scale", "error_scale")


def _into_method(header: Json, arrays: Arrays) -> tuple[Json, Arrays]:
    """A downscaler's network and its sizes lay in the model itself, and now lie in its `method`."""

    def moved(key: str) -> str:
        slot, slash, name = key.rpartition("/")
        if name.partition(".")[0] in _OF_THE_METHOD:
            return f"{slot}{slash}method.{name}"
        return key

    if "channels_last" in header:
        header = header | {"channels_last": [moved(key) for key in header["channels_last"]]}
    return header, {moved(key): array for key, array in arrays.items()}


# Metrics


def upgrade_metrics(metrics: Json) -> Json:
    """Format 1 judges by RMSE alone and by significance alone, and gives a method with no spread its MAE as a CRPS."""
    if metrics["format"] > 1:
        return metrics
    verdicts = metrics["verdicts"] + metrics["variants"]
    fields = [field for verdict in verdicts for field in verdict["fields"]]
    for field in fields:
        field["metric"] = "rmse"
    for record in verdicts + fields + metrics["comparisons"] + metrics["quarterly_comparisons"]:
        if abs(record["change"]) < 0.01:
            record["outcome"] = "level"
    for model in metrics["models"].values():
        model |= {"members": {}, "left_out": {}}

    with_spread = {
        (score["model"], score["method"]) for score in metrics["scores"] if score["metric"] == "spread"
    }

    def is_sound(record: Json) -> bool:
        methods = {record.get("method", "model"), record.get("reference")} - {None}
        return record["metric"] != "crps" or all(
            (record["model"], method) in with_spread for method in methods
        )

    return metrics | {key: list(filter(is_sound, metrics[key])) for key in ("scores", "comparisons")}


# The workflow's receipts


def upgrade_config(config: Json) -> Json:
    """A resolved config from a receipt, with the values that held then for keys that it lacks."""
    models = {}
    for name, model in config.get("models", {}).items():
        if "downloads" not in config:  # format 1
            models[name] = _model_of_format_1(model)
        elif _has_earlier_kriging(model):
            models[f"earlier_{name}"] = model  # so that none of today's stages takes it for its own
        else:
            models[name] = model
    return config | {"models": models}


def _has_earlier_kriging(model: Json) -> bool:
    """In format 2, `kriging` named another method, with other fits. No stage of today's can go on from those."""
    is_of_format_2 = "quality" in model and "stuck" not in model["quality"]
    networks = [settings.get("network", {}) for settings in (model, *model.get("variants", {}).values())]
    return is_of_format_2 and any(network.get("name") == "kriging" for network in networks)


def _model_of_format_1(model: Json) -> Json:
    model = dict(model)
    if model.get("network", {}).get("name") == "fuxi_da":  # it was as published
        model.setdefault("start", "none")
        model["network"] = {"detail": 0} | model["network"]
    if "variants" in model:
        model["variants"] = {name: _model_of_format_1(changes) for name, changes in model["variants"].items()}
    return model


def upgrade_receipt(root: Path, stage: str, saved: Json | None, listing: Callable[[Path], Any]) -> Json:
    """The fields of a stage's receipt in the study at `root`, from the one `saved` in format 1, or from its plan.

    Such a receipt holds only hashes. The job files, which nothing writes any more, say what they stood for.
    `listing` gives the names and sizes of an output's files.
    """
    fields: Json = {}
    with suppress(FileNotFoundError):
        fields = _planned_in_format_1(root / "workflow" / "jobs", stage)
    listings = {path: listing(root / path) for path in fields.get("outputs", [])}
    fields["outputs"] = {path: digest(files) for path, files in listings.items()}
    if saved is None:
        return fields
    is_whole = saved.get("outputs") == digest(list(listings.values()))
    if is_whole and fields.get("made") == saved.get("key"):
        return fields
    return {"made": saved.get("key", "")}


def _planned_in_format_1(jobs: Path, stage: str) -> Json:
    job = read_json(jobs / f"{stage}.json")
    provenance = read_json(jobs / "evaluate/all.json")["arguments"]["provenance"]
    inputs = {}  # the hashes of the sizes, which were not recorded, and of the bytes
    for path in jobs.glob("ingest/*.json"):
        hashes = provenance["inputs"].get(path.stem, {})
        for key, names in zip(("files", "positions"), read_json(path)["arguments"]["files"], strict=False):
            is_remote = any("://" in name for name in names)
            content = "" if is_remote else digest(sorted(hashes.get(name, "") for name in names))
            inputs[f"data.{path.stem}.{key}"] = ("", content)
    for path in jobs.glob("train/*.json"):
        training = read_json(path).get("arguments")
        if training:
            for key, file_hash in training["settings"]["files"].items():
                inputs[f"models.{training['run']['family']}.{key}"] = ("", digest([file_hash]))
    return {
        "config": provenance["config"],
        "inputs": inputs,
        "made": job["key"],
        "needs": job["needs"],
        "outputs": [str(Path(path).relative_to(job["root"])) for path in job["outputs"]],
        "identity": {key: value for key, value in job["arguments"].items() if key.endswith("_hash")},
    }
