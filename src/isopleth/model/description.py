"""A model's card in words: what it needs, what it gives and how it scored."""

import textwrap
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from isopleth.data.calendar import duration
from isopleth.data.domain import domain_from_json
from isopleth.data.pairing import interval
from isopleth.data.variables import Channel, folded
from isopleth.files import sha256
from isopleth.model.card import CARRIED, Card, Timing
from isopleth.model.input_checks import MONTHS
from isopleth.model.saved import load_model, read_card, read_model
from isopleth.verify.metrics_file import read_metrics
from isopleth.verify.table import table_lines


def _fields(channels: Sequence[Channel], step: int | None) -> str:
    """`t (K, at 500, 850 hPa), tp (mm, the sum over 6 h)`."""
    variables = []
    for name, group in groupby(folded(channels), lambda channel: channel.variable):
        first, *others = group
        details = [first.units]
        if first.level is not None:
            levels = ", ".join(f"{channel.level:g}" for channel in (first, *others))
            details.append(f"at {levels} hPa")
        if first.over_interval:
            details.append(interval(first, step))
        variables.append(f"{name} ({', '.join(details)})")
    return ", ".join(variables)


def _times_seen(timing: Timing) -> str:
    months = "every month"
    if len(timing.months) < 12:
        months = ", ".join(MONTHS[month - 1] for month in timing.months)
    hours = "every hour"
    if len(timing.hours) < 24:
        hours = ", ".join(f"{hour:02}" for hour in timing.hours) + " UTC"
    return f"It has seen {months}, at {hours}."


def _needs(card: Card) -> Iterator[str]:
    option, channels, grid = card.main_input()
    sentence = f"{option}: {_fields(channels, card.input_step)}; trained on {domain_from_json(grid)}"
    if card.input_step:
        sentence += f", every {duration(card.input_step)}"
    yield sentence
    yield from card.further_needs()
    if card.timing:
        yield _times_seen(card.timing)
    if card.custom_network:
        yield f"--network {card.custom_network}, if you trust that code"


def _gives(card: Card, carried: Collection[str]) -> Iterator[str]:
    yield f"{_fields(card.channels, card.step)}; on {domain_from_json(card.grid)}"
    yield from card.further_outputs()
    if "anywhere" in carried:
        yield "If it had enough stations, it predicts at other places too, with --at or --terrain."
    else:
        yield "It is tied to that domain." if card.tied_to_grid else "It can move to another domain."


def _made(card: Card) -> Iterator[str]:
    if not card.network:
        yield f"The classical method {card.method}."
        return
    settings = ", ".join(f"{key} {value}" for key, value in card.network.items() if key != "name")
    yield f"{card.network['name']}: {settings}"
    weights = f"The weights of step {card.provenance['step']:,}"
    checkpoint = card.provenance.get("checkpoint")
    if checkpoint in ("loss", "rmse", "psnr", "ssim"):
        weights += f", the best by validation {checkpoint}"
    yield f"{weights}, from seed {card.provenance['seed']}. Format {card.format}."
    if card.provenance["step"] == 0:
        yield "Training added nothing: these are the untrained weights."
    if card.provenance.get("refit"):
        yield "It has learnt from the validation split too."
    for name, choice in card.choice.items():
        yield f"{name} is from {choice}, which was best on validation data."


def verdict(path: Path, checksum: str) -> list[str]:
    """Lines from the study that a model file lies in, if they are of this very file."""
    folders = path.resolve().parents
    metrics_file = folders[min(2, len(folders) - 1)] / "metrics.json"
    metrics = read_metrics(metrics_file) if metrics_file.is_file() else {"models": {}}
    names = [name for name, model in metrics["models"].items() if model.get("model_sha256") == checksum]
    if names:
        return [f"On the test split, by {metrics_file}:", *table_lines(metrics, names[:1])]
    return ["No metrics.json names this file. The scores are in that of the study that trained it."]


def describe(path: Path) -> str:
    """A model file in words. A user's network is not imported for this."""
    header = read_model(path)[0]
    card = load_model(path).card if "fitted" in header else read_card(path, header)
    lines = [f"{path}: a model for `isopleth {card.task}`"]
    gives = _gives(card, header.get(CARRIED, {}))
    for title, entries in (("Needs", _needs(card)), ("Gives", gives), ("Made", _made(card))):
        for k, entry in enumerate(entries):
            lines += textwrap.wrap(
                entry, 110, initial_indent=f"{title * (k == 0):8}", subsequent_indent=" " * 10
            )
    first, *table = verdict(path, sha256(path))
    return "\n".join([*lines, f"{'Scores':8}{first}", *table])
