"""What observations add: the model against its control, inside and outside a satellite's view, and by lead time."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.experiments.experiment import error_table, grid_scorer, parts_of
from isopleth.config.evaluation import Evaluation
from isopleth.data.series import read_or_missing
from isopleth.data.splits import in_split
from isopleth.model.predictor import Predictor
from isopleth.progress import track
from isopleth.verify.metrics_file import Record
from isopleth.verify.scorer import Scorer

EVERYWHERE = "everywhere"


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
    regions: dict[str, np.ndarray | bool] = {EVERYWHERE: True}
    kinds, steps = list(data.feed.observations), data.config.lead_steps if forecast else 0
    if "satellite" in kinds:
        view = np.zeros(data.grid.shape, bool)
        for part in parts_of(times, data):
            view |= np.isfinite(data.feed.inputs(part).observations["satellite"].images(part)[:, :-1]).any(
                (0, 1)
            )
        regions |= {"inside the view": view, "outside the view": ~view} if 0 < view.mean() < 1 else {}
    uses = {"all": kinds} | ({"satellite": ["satellite"]} if "satellite" in kinds and len(kinds) > 1 else {})
    cases = [(use, region, 0) for use in uses for region in regions] + [
        (use, EVERYWHERE, k) for use in uses for k in range(1, steps + 1)
    ]
    scorers: dict[tuple[str, str, int], Scorer] = {case: grid_scorer(data) for case in cases}
    for part in track(parts_of(times, data), "Comparing with the control"):
        inputs, (valid, truth) = data.feed.inputs(part), later_truth(data, part, steps)
        starts = {"control": control.predict(inputs)}
        for use, names in uses.items():
            starts[use] = model.predict(
                replace(inputs, observations={n: inputs.observations[n] for n in names})
            )
        ahead = {
            name: forecast.predict(replace(inputs, fields=x.mean())) for name, x in starts.items() if forecast
        }
        for (use, region, k), scorer in scorers.items():
            own = {"model": use, "control": "control"}
            found = {
                as_: ahead[name].at(slice(None), k - 1) if k else starts[name] for as_, name in own.items()
            }
            scorer.add(valid[:, k], np.where(regions[region], truth[:, k], np.float32("nan")), found)
    return [
        {
            "observations": use,
            "region": region,
            "lead_hours": k * data.step / 3600,
            "variable": row["variable"],
        }
        | {"control_rmse": row["rmse"]}
        | {key: row.get(key) for key in ("units", "change", "low", "high", "outcome")}
        for (use, region, k), scorer in scorers.items()
        for row in error_table(scorer.sums(), evaluation, data.run.seed)
        if row["method"] == "control" and row["change"] is not None
    ]


def _mean(records: list[Record], **wanted: object) -> float:
    found = [100 * record["change"] for record in records if wanted.items() <= record.items()]
    return float(np.mean(found)) if found else np.nan


def shown(records: list[Record], data: AnalysisData) -> Mapping[str, list[Record] | str]:
    """A sentence, two tables and the curves by lead."""
    uses, regions, leads = (
        list(dict.fromkeys(r[key] for r in records)) for key in ("observations", "region", "lead_hours")
    )
    words = {
        "all": "Against the control, the mean change in RMSE over all fields is",
        "satellite": "With the satellite alone, it is",
    }
    sentences = [
        f"{words[use]} "
        + ", ".join(
            f"{_mean(records, observations=use, region=region, lead_hours=0):+.1f}% {region}"
            for region in regions
        )
        + (
            f", and {_mean(records, observations=use, lead_hours=leads[-1]):+.1f}% after {leads[-1]:g} h."
            if leads[1:]
            else "."
        )
        for use in uses
    ]
    tables = [
        {
            "title": title,
            "rows": [
                {k: v for k, v in r.items() if k != other} for r in records if bool(r["lead_hours"]) == later
            ],
        }
        for title, other, later in (
            ("Gain over the control", "lead_hours", False),
            ("Gain over the control, by lead", "region", True),
        )
    ]
    charts = []
    for variable in dict.fromkeys(channel.variable for channel in data.channels) if leads[1:] else ():
        series = {
            name: {
                "x": leads,
                "y": [
                    _mean(records, observations="all", region=EVERYWHERE, variable=name, lead_hours=h)
                    for h in leads
                ],
            }
            for name in (channel.name for channel in data.channels if channel.variable == variable)
        }
        labels = {"x_label": "Lead time (h)", "y_label": "Change in RMSE (%)"}
        charts.append({"title": f"Gain over the control: {variable}", **labels, "series": series})
    return {
        "summary": " ".join(sentences),
        "tables": [table for table in tables if table["rows"]],
        "curves": charts,
    }
