"""What observations add: the model against its control, inside and outside a satellite's view, and by lead time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.experiments.experiment import error_table, grid_scorer, parts_of
from isopleth.config.evaluation import Evaluation
from isopleth.data.calendar import HOUR
from isopleth.data.prediction import Prediction
from isopleth.data.series import read_or_missing
from isopleth.data.splits import in_split
from isopleth.model.predictor import Inputs, Predictor
from isopleth.progress import track
from isopleth.verify.metrics_file import Record

EVERYWHERE = "everywhere"
OPENINGS = {
    "all": "Against the control, the mean change in RMSE over all fields is",
    "satellite": "With the satellite alone, it is",
}


def later_truth(data: AnalysisData, times: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The valid times (time, lead) from lead 0, and the truth at those that lie in the split under study."""
    valid = times[:, None] + data.step * np.arange(steps + 1)
    truth = read_or_missing(data.target, valid, data.channels)
    truth[~in_split(data.target, valid, data.run.splits, data.config.diagnostics.split)] = np.nan
    return valid, truth


def gain_over_control(
    model: Predictor,
    control: Predictor,
    forecast: Predictor | None,
    data: AnalysisData,
    times: np.ndarray,
    evaluation: Evaluation,
) -> list[Record]:
    """A record for each field, region and lead. With stations and a satellite, also for the satellite alone.

    The view is the cells that the satellite saw at any of these times.
    """
    regions = _regions(data, times)
    steps = data.config.lead_steps if forecast else 0
    uses = {"all": list(data.feed.observations)}
    if "satellite" in data.feed.observations and len(data.feed.observations) > 1:
        uses["satellite"] = ["satellite"]
    cases = [(use, region, 0) for use in uses for region in regions]
    cases += [(use, EVERYWHERE, step) for use in uses for step in range(1, steps + 1)]
    scorers = {case: grid_scorer(data) for case in cases}
    for part in track(parts_of(times, data), "Comparing with the control"):
        inputs = data.feed.inputs(part)
        valid, truth = later_truth(data, part, steps)
        analyses = {"control": control.predict(inputs)}
        for use, names in uses.items():
            observations = {name: inputs.observations[name] for name in names}
            analyses[use] = model.predict(replace(inputs, observations=observations))
        by_lead = at_each_lead(analyses, forecast, inputs, steps)
        for (use, region, step), scorer in scorers.items():
            pair = {"model": by_lead[step][use], "control": by_lead[step]["control"]}
            scorer.add(valid[:, step], np.where(regions[region], truth[:, step], np.float32("nan")), pair)

    records = []
    for (use, region, step), scorer in scorers.items():
        case = {"observations": use, "region": region, "lead_hours": step * data.step / HOUR}
        for row in error_table(scorer.sums(), evaluation, data.run.seed):
            if row["method"] == "control" and row["change"] is not None:
                change = {key: row.get(key) for key in ("units", "change", "low", "high", "outcome")}
                records.append(case | {"variable": row["variable"], "control_rmse": row["rmse"]} | change)
    return records


def at_each_lead(
    analyses: Mapping[str, Prediction], forecast: Predictor | None, inputs: Inputs, steps: int
) -> list[Mapping[str, Prediction]]:
    """The analyses, and then their forecasts at each of so many steps."""
    if forecast is None:
        return [analyses]
    forecasts = {name: forecast.predict(replace(inputs, fields=x.mean())) for name, x in analyses.items()}
    return [analyses, *({name: x.at(slice(None), k) for name, x in forecasts.items()} for k in range(steps))]


def _regions(data: AnalysisData, times: np.ndarray) -> dict[str, np.ndarray | bool]:
    """Masks by name. A satellite that sees part of the grid divides it."""
    if "satellite" not in data.feed.observations:
        return {EVERYWHERE: True}
    view = np.zeros(data.grid.shape, bool)
    for part in parts_of(times, data):
        images = data.feed.inputs(part).observations["satellite"].images(part)
        view |= np.isfinite(images[:, :-1]).any((0, 1))
    if view.all() or not view.any():
        return {EVERYWHERE: True}
    return {EVERYWHERE: True, "inside the view": view, "outside the view": ~view}


def _mean(records: list[Record], **wanted: object) -> float:
    """The mean change, in percent, of the records that have these entries."""
    changes = [100 * record["change"] for record in records if wanted.items() <= record.items()]
    return float(np.mean(changes)) if changes else np.nan


def _distinct(records: list[Record], key: str) -> list[Any]:
    return list(dict.fromkeys(record[key] for record in records))


def gain_section(records: list[Record], data: AnalysisData) -> Mapping[str, list[Record] | str]:
    """A sentence for each use of the observations, two tables, and the curves by lead."""
    leads = _distinct(records, "lead_hours")
    sentences = []
    for use in _distinct(records, "observations"):
        changes = [
            f"{_mean(records, observations=use, region=region, lead_hours=0):+.1f}% {region}"
            for region in _distinct(records, "region")
        ]
        if len(leads) > 1:
            last = _mean(records, observations=use, lead_hours=leads[-1])
            changes.append(f"and {last:+.1f}% after {leads[-1]:g} h")
        sentences.append(f"{OPENINGS[use]} {', '.join(changes)}.")

    def without(key: str, record: Record) -> Record:
        return {name: value for name, value in record.items() if name != key}

    rows = {
        "Gain over the control": [without("lead_hours", r) for r in records if not r["lead_hours"]],
        "Gain over the control, by lead": [without("region", r) for r in records if r["lead_hours"]],
    }
    return {
        "summary": " ".join(sentences),
        "tables": [{"title": title, "rows": table} for title, table in rows.items() if table],
        "curves": _curves(records, leads, data) if len(leads) > 1 else [],
    }


def _curves(records: list[Record], leads: list[float], data: AnalysisData) -> list[Record]:
    """A chart for each variable, with a curve for each level."""
    series: dict[str, dict[str, Record]] = {}
    for channel in data.channels:
        case = {"observations": "all", "region": EVERYWHERE, "variable": channel.name}
        changes = [_mean(records, **case, lead_hours=hours) for hours in leads]
        series.setdefault(channel.variable, {})[channel.name] = {"x": leads, "y": changes}
    labels = {"x_label": "Lead time (h)", "y_label": "Change in RMSE (%)"}
    return [
        {"title": f"Gain over the control: {variable}", **labels, "series": levels}
        for variable, levels in series.items()
    ]
