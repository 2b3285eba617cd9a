"""The verdict on a model, in words."""

from collections import Counter
from dataclasses import dataclass

from isopleth.verify import wording
from isopleth.verify.metrics_file import Record, field_name, headline

CLAIMS = {
    "better": "beats the best baseline",
    "worse": "loses to the best baseline",
    "level": "is level with the best baseline",
    "unclear": "is not clearly different from the best baseline",
    "untested": "cannot be judged against the best baseline",
}
COUNTS = {
    "better": "better in",
    "worse": "worse in",
    "level": "level in",
    "unclear": "no clear difference in",
    "untested": "untested in",
}
MOST_NAMED = 6


@dataclass(frozen=True)
class Verdict:
    model: str
    outcome: str
    claim: str
    realism: str  # the second line, which is empty if nothing could be checked
    realistic: bool
    idle_training: str  # empty unless training added nothing
    evidence: list[str]
    caveats: list[str]


def verdict_on(metrics: Record, name: str) -> Verdict:
    model = metrics["models"][name]
    first = headline(metrics, name)
    return Verdict(
        model=name,
        outcome=first["outcome"] if first else "untested",
        claim=_claim(first) if first else "has no baseline to be compared with",
        realism=wording.realism_line(metrics, name),
        realistic=not wording.unrealistic_aspects(metrics, name),
        idle_training=wording.idle_training(metrics, name),
        evidence=_evidence(metrics, first) if first else [],
        caveats=wording.caveats(model) + wording.lost_steps(model, name),
    )


def _claim(verdict: Record) -> str:
    claim = CLAIMS[verdict["outcome"]]
    losses = sum(field["outcome"] == "worse" for field in verdict["fields"])
    if losses and verdict["outcome"] != "worse":
        claim += f" overall, but loses in {losses} of {len(verdict['fields'])} fields"
    return claim


def _evidence(metrics: Record, first: Record) -> list[str]:
    name = first["model"]
    fields = first["fields"]
    rivals = [rival for rival, _ in Counter(field["reference"] for field in fields).most_common()]
    against = " or ".join(rivals)
    if len(rivals) > 1:
        against += ", whichever is best,"
    scope = f"over {len(fields)} fields" if len(fields) > 1 else f"for {fields[0]['field']}"
    if first["lead_hours"]:
        scope += f" at {first['lead_hours']:g} h"
    sentences = [f"Against {against} its {wording.judged_by(first)} {scope} is {wording.in_words(first)}."]
    if first["low"] is None:
        sentences.append(wording.TOO_SHORT)
    elif first.get("stations"):
        sentences.append(f"The interval covers the choice of the {first['stations']:,} stations too.")
    if first["low"] is not None and len(fields) > 1:
        sentences.append(_by_field(fields))
    verdicts = [verdict for verdict in metrics["verdicts"] if verdict["model"] == name]
    last = max(verdicts, key=lambda verdict: verdict["lead_hours"])
    if last is not first:
        sentences.append(f"In forecasts {last['lead_hours']:g} h ahead it is {wording.in_words(last)}.")
    over_areas = headline(metrics, name, "area_verdicts")
    if over_areas:
        sentences.append(f"In the means over areas it is {wording.in_words(over_areas)}.")
    return sentences + wording.other_runs(metrics, name)


def _by_field(fields: list[Record]) -> str:
    parts = []
    for outcome, words in COUNTS.items():
        alike = [field for field in fields if field["outcome"] == outcome]
        if MOST_NAMED < len(alike) == len(fields):
            parts.append(f"{words} all {len(alike)}")
        elif len(alike) > MOST_NAMED:
            parts.append(f"{words} {len(alike)}")
        elif alike:
            named = [f"{field_name(field)} ({wording.percent(field['change'])})" for field in alike]
            parts.append(f"{words} {', '.join(named)}")
    return f"Field by field: {'; '.join(parts)}."
