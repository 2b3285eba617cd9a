"""A model's card in words: what it needs, what it gives and how it scored."""

import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from isopleth.data.calendar import duration
from isopleth.data.domain import domain_from_json
from isopleth.data.pairing import interval
from isopleth.data.variables import channels_from_json, folded
from isopleth.files import sha256
from isopleth.model.input_checks import MONTHS
from isopleth.model.saved import load_model, read_model
from isopleth.model.tasks import TASKS
from isopleth.verify.metrics_file import read_metrics
from isopleth.verify.table import table_lines

Card = dict[str, Any]
OPTIONS = {"downscale": "--input", "assimilate": "--background", "forecast": "--initial"}


def _fields(saved: list[Any], step: int | None) -> str:
    parts = []
    for name, group in groupby(folded(channels_from_json(saved)), lambda channel: channel.variable):
        own = list(group)
        levels = ", ".join(f"{c.level:g}" for c in own if c.level is not None)
        said = [own[0].units, *[f"at {levels} hPa"] * bool(levels)]
        parts.append(f"{name} ({', '.join(said + [interval(own[0], step)] * own[0].over_interval)})")
    return ", ".join(parts)


def _needs(card: Card) -> Iterator[str]:
    step, grid = card["step"], domain_from_json(card.get("input_grid") or card["grid"])
    fields = _fields(card.get("input_channels") or card["channels"], step)
    yield f"{OPTIONS[card['task']]}: {fields}; trained on {grid}" + (
        f", every {duration(step)}" if step else ""
    )
    if neighbours := card.get("neighbours"):
        yield f"It also reads that input {', '.join(f'{count:+}' for count in neighbours)} steps away."
    if history := card.get("history"):
        yield f"It also reads the backgrounds and reports of {', '.join(map(duration, history))} before."
    observations = card.get("observations", {})
    if stations := observations.get("stations"):
        names = [channel.name for channel in channels_from_json(card["channels"])]
        before, after = (f"{seconds / 60:g}" for seconds in card["window"])
        reported = ", ".join(names[k] for k in stations["observed"])
        yield f"--observations: reports of {reported}, from {before} minutes before the analysis to {after} after"
        for network in stations.get("networks", []):
            errors = ", ".join(
                f"{name} {x:.3g} {network['units'][name]}" for name, x in network["errors"].items()
            )
            known = f"It knows the {len(network['stations']['station']):,} stations of '{network['name']}'"
            yield known + (f", with the errors {errors}." if errors else ".")
    if satellite := observations.get("satellite"):
        minutes = ", ".join(map(str, satellite["frames"]))
        yield f"--observations: a satellite's bands {', '.join(satellite['bands'])}, at {minutes} minutes"
    if timing := card.get("timing"):
        months = (
            ", ".join(MONTHS[k - 1] for k in timing["months"])
            if len(timing["months"]) < 12
            else "every month"
        )
        hours = ", ".join(f"{hour:02}" for hour in timing["hours"])
        yield f"It has seen {months}, at {f'{hours} UTC' if len(timing['hours']) < 24 else 'every hour'}."
    if (network := card["network"]) and network["name"] == "custom":
        yield f"--network {network['path']}, if you trust that code"


def _gives(card: Card) -> Iterator[str]:
    yield f"{_fields(card['channels'], card['step'])}; on {domain_from_json(card['grid'])}"
    if card.get("ensemble"):
        yield "As many members as --members asks for."
    yield "It is tied to that domain." if card["tied_to_grid"] else "It can move to another domain."


def _made(card: Card) -> Iterator[str]:
    if not (network := dict(card["network"] or {})):
        yield f"The classical method {card['method']}."
        return
    name, made = network.pop("name"), card["provenance"]
    yield f"{name}: " + ", ".join(f"{key} {value}" for key, value in network.items())
    chosen = made.get("checkpoint", "latest")
    how = f", the best by validation {chosen}" if chosen in ("loss", "rmse", "psnr", "ssim") else ""
    yield f"The weights of step {made['step']:,}{how}, from seed {made['seed']}. Format {card['format']}."


def _scores(path: Path) -> list[str]:
    """From the study that the file lies in, if they are of this very file."""
    found = path.resolve().parents[min(2, len(path.resolve().parents) - 1)] / "metrics.json"
    metrics, own = read_metrics(found) if found.is_file() else {"models": {}}, sha256(path)
    if names := [name for name, model in metrics["models"].items() if model.get("model_sha256") == own]:
        return [f"On the test split, by {found}:", *table_lines(metrics, names[:1])]
    return ["No metrics.json names this file. The scores are in that of the study that trained it."]


def describe(path: Path) -> str:
    card = read_model(path)[0]
    if card.get("task") in TASKS and (card.get("network") or {}).get("name") == "custom":
        card = TASKS[card["task"]].load("model").migrated(card)  # its code is not run for this
    else:
        card = load_model(path).card
    lines = [f"{path}: a model for `isopleth {card['task']}`"]
    for title, entries in (("Needs", _needs(card)), ("Gives", _gives(card)), ("Made", _made(card))):
        for k, entry in enumerate(entries):
            lines += textwrap.wrap(
                entry, 110, initial_indent=f"{title * (k == 0):8}", subsequent_indent=" " * 10
            )
    first, *table = _scores(path)
    return "\n".join([*lines, f"{'Scores':8}{first}", *table])
