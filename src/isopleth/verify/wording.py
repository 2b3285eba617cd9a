"""The words that the terminal and the report both use for the records of metrics.json."""

import json
from collections.abc import Sequence
from datetime import timedelta

from isopleth.verify.metrics_file import LEVEL, Record, field_name, headline, leading_fields
from isopleth.verify.realism import CHECKS

LEFT_OUT = {
    "never_seen": "at places that training never saw",
    "gaps": "where an input has a gap",
    "missing": "where a prediction is missing",
}
TOO_SHORT = "The test period is too short for an interval, given how long the errors persist."
MOST_FAULTS = 4  # that are spelt out
MOST_STEPS = 12


def number(value: float) -> str:
    """Four significant digits, with no exponent in the usual range."""
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.4g}".rstrip(".")


def percent(change: float) -> str:
    return f"{100 * change:+.1f}%"


def interval(record: Record) -> str:
    if record["low"] is None:
        return "none"
    return f"{percent(record['low'])} to {percent(record['high'])}"


def listed(words: Sequence[str]) -> str:
    """`a, b and c`."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def _size(change: float) -> str:
    return f"{100 * abs(change):.1f}%"


def _direction(change: float) -> str:
    return "lower" if change < 0 else "higher"


def in_words(record: Record) -> str:
    """`12.0% lower (95% interval: 10.1% to 14.2% lower)`."""
    amount = f"{_size(record['change'])} {_direction(record['change'])}"
    if record.get("outcome") == "level":
        amount = f"level, at {amount}"
    if record["low"] is None:
        return amount
    ends = [record["low"], record["high"]]
    near, far = reversed(ends) if record["high"] < 0 else ends
    start = _size(near)
    if _direction(near) != _direction(far):
        start += f" {_direction(near)}"
    return f"{amount} (95% interval: {start} to {_size(far)} {_direction(far)})"


def judged_by(*verdicts: Record) -> str:
    """`RMSE`, `CRPS`, or `CRPS or RMSE`."""
    names = {field["metric"].upper() for verdict in verdicts for field in verdict["fields"]}
    return " or ".join(sorted(names)) or "RMSE"


def judged_values(field: Record) -> tuple[str, str]:
    """The model's score in a field of a verdict, and its rival's."""
    return number(field[field["metric"]]), number(field[f"reference_{field['metric']}"])


def other_runs(metrics: Record, name: str) -> list[str]:
    """What a model's other seeds, and the model of which it is a variant, add to its verdict."""
    family = metrics["models"][name]["family"]
    verdicts = [
        headline(metrics, seed) for seed, model in metrics["models"].items() if model["family"] == family
    ]
    changes = [verdict["change"] for verdict in verdicts if verdict]
    sentences = []
    if len(changes) > 1:
        extremes = f"{percent(min(changes))} to {percent(max(changes))}"
        sentences.append(f"Over {len(changes)} seeds the change runs from {extremes}.")
    variant = headline(metrics, name, "variants")
    if variant:
        base = variant["fields"][0]["reference"]
        sentences.append(f"Its {judged_by(variant)} against {base} is {in_words(variant)}.")
    return sentences


def unrealistic_aspects(metrics: Record, name: str) -> list[str]:
    """Those, such as `extremes`, in which a model is far from the observed."""
    faults = [record for record in metrics["realism"] if record["model"] == name and not record["realistic"]]
    return list(dict.fromkeys(record["aspect"] for record in faults))


def _fault(record: Record) -> str:
    value = record["value"]
    observed = record["truth"]
    subject = f"{field_name(record)}'s {CHECKS[record['metric']].words}"
    if record["metric"] == "spread_ratio":
        return f"{subject} is {value:.2f} times its error"
    if record["metric"] in ("wet_days", "wet_share"):
        return f"{subject} is {value:.0%} for {observed:.0%} observed"
    if record["units"] == "1":
        return f"{subject} is {value:.2f} for {observed:.2f} observed"
    return f"{subject} is {number(value)} {record['units']} for {number(observed)} observed"


def realism_line(metrics: Record, name: str) -> str:
    """The second line of a verdict. It is empty if nothing could be checked."""
    checks = [record for record in metrics["realism"] if record["model"] == name]
    if not checks:
        return ""
    faults = [record for record in checks if not record["realistic"]]
    if not faults:
        return f"Realistic in {listed(list(dict.fromkeys(record['aspect'] for record in checks)))}."
    aspects = unrealistic_aspects(metrics, name)
    first_of_each = [next(fault for fault in faults if fault["aspect"] == aspect) for aspect in aspects]
    shown = [*first_of_each, *(fault for fault in faults if fault not in first_of_each)][:MOST_FAULTS]
    details = [_fault(fault) for fault in shown]
    if len(faults) > len(shown):
        details.append(f"{len(faults) - len(shown)} more under `realism` in metrics.json")
    return f"Not realistic in {listed(aspects)}: {'; '.join(details)}."


def mixture(chosen: Record) -> str:
    """What a model's card has chosen for a field: `the network`, `ridge`, or `75% network, 25% ridge`."""
    weight = chosen["network_weight"]
    if weight == 1:
        return "the network"
    if weight == 0:
        return chosen["baseline"]
    return f"{weight:.0%} network, {1 - weight:.0%} {chosen['baseline']}"


def idle_training(metrics: Record, name: str) -> str:
    """A sentence if training added nothing to the method that the network starts from, or else none."""
    summary = metrics["provenance"].get("training", {}).get(name, {})
    exported_step = summary.get("exported", {}).get("model", {}).get("step")
    if summary.get("best", {}).get("loss", {}).get("step") == 0:
        sentence = (
            "Training added nothing. Validation got worse from the start: no later step had a lower loss."
        )
        if exported_step == 0:
            sentence += " So the model has its untrained weights."
        return sentence
    if exported_step == 0:
        return "Training added nothing: the model has its untrained weights."
    choice = metrics["models"][name].get("choice", {})
    unused = [
        f"{field} is {mixture(chosen)}" for field, chosen in choice.items() if not chosen["network_weight"]
    ]
    if unused:
        where = "" if len(unused) == len(choice) else " for some fields"
        return f"Training added nothing{where}: by validation, {listed(unused)}."
    gain = metrics["models"][name].get("validation_gain")
    if gain is not None and gain < LEVEL:
        return f"Training added nothing: it lowered the validation loss by {gain:.1%}."
    return ""


def _some_steps(steps: Sequence[int]) -> str:
    shown = [str(step) for step in steps[:MOST_STEPS]]
    if len(steps) > MOST_STEPS:
        shown.append("...")
    return ", ".join(shown)


def lost_steps(model: Record, name: str) -> list[str]:
    """A note on the steps of `train.evaluate` that could not be scored, if there are any."""
    if not model.get("steps_not_kept"):
        return []
    return [
        f"train.evaluate: the weights of step {_some_steps(model['steps_not_kept'])} were not kept, only those of "
        f"{_some_steps(model['steps_kept']) or 'no step'}. To score them, delete models/{name} and train again."
    ]


def caveats(model: Record) -> list[str]:
    """What must be said wherever a model's scores are shown."""
    notes = []
    simulated = ", ".join(source for source, origin in model["origins"].items() if origin == "simulated")
    if simulated:
        notes.append(f"Simulated data ({simulated}): these scores describe the simulator, not real skill.")
    if model["coarsened"]:
        coarsened = ", ".join(model["coarsened"])
        notes.append(f"Coarsened data ({coarsened}): block means lack the errors of a real coarse model.")
    elif model["task"] == "downscale":
        notes.append("By the config, the coarse input is a separate source, not the truth coarsened.")
    if model.get("folds"):
        count = len(model["folds"])
        notes.append(f"Pooled over {count} folds, each trained and fitted anew without its own test years.")
    if model.get("without_terrain"):
        methods = listed(model["without_terrain"])
        notes.append(
            f"Not corrected for the stations' heights, for want of terrain: {methods}. Pass --terrain."
        )
    for reason, count in model["left_out"].items():
        if count:
            notes.append(f"Left out for every method: {count:,} true values {LEFT_OUT[reason]}.")
    return notes


def _ranking_row(row: Record, fields: Sequence[str]) -> list[str]:
    values = {field["field"]: number(field["value"]) for field in row["fields"]}
    settings = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in row["settings"].items()]
    change = ""
    if row["change"] is not None and row["family"] != row["model"]:
        change = percent(row["change"])
        if abs(row["change"]) < LEVEL:
            change += " (level)"
    over_seeds = ""
    if len(row["changes"]) > 1:
        over_seeds = (
            f"{percent(min(row['changes']))} to {percent(max(row['changes']))} ({len(row['changes'])})"
        )
    return [
        str(row["rank"] or "-"),
        row["family"],
        ", ".join(settings) or "as configured",
        *(values.get(field, "") for field in fields),
        change,
        over_seeds,
        str(timedelta(seconds=round(row["seconds"]))),
        f"{row['parameters'] or 0:,}",
    ]


def ranking_rows(rows: Sequence[Record]) -> tuple[str, list[list[str]]]:
    """A title, and the header and cells of one model's ranking."""
    units = {field["field"]: field["units"] for row in rows for field in row["fields"]}
    shown = leading_fields(list(units), 2)
    scores = [f"{name} ({units[name]})" for name in shown]
    header = ["rank", "run", "settings", *scores, "change", "over seeds", "training", "weights"]
    title = f"{rows[0]['model']} and its seeds and variants, ranked by validation {judged_by(*rows)}"
    return title, [header, *(_ranking_row(row, shown) for row in rows)]
