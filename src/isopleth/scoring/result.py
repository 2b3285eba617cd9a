"""Scores as tables, for Python."""

from html import escape

import pandas as pd

from isopleth.verify import wording
from isopleth.verify.metrics_file import Record, first_seeds
from isopleth.verify.table import notes_on, table_lines

VERDICT_COLUMNS = ["model", "field", "lead_hours", "metric", "value", "units"]
VERDICT_COLUMNS += ["reference", "reference_value", "change", "low", "high", "outcome"]
MOST_ROWS = 60  # of each table in a notebook


class Scores:
    """The records of a metrics.json as DataFrames. In a notebook it shows the verdict and the main scores.

    `scores` has the columns `model`, `method`, `variable`, `level`, `lead_hours`, `metric`, `value` and `units`.
    `verdict` sets each field against its best reference. `comparisons`, `realism`, `stations` and `areas` are the
    lists of those names, and `metrics` is the whole as a dict.
    """

    def __init__(self, metrics: Record) -> None:
        self.metrics = metrics
        self.scores = pd.DataFrame(metrics["scores"])
        self.comparisons = pd.DataFrame(metrics["comparisons"])
        self.realism = pd.DataFrame(metrics["realism"])
        self.stations = pd.DataFrame(metrics["stations"])
        self.areas = pd.DataFrame(metrics["areas"])
        fields = [
            field | {"model": verdict["model"], **_judged(field)}
            for verdict in metrics["verdicts"]
            for field in verdict["fields"]
        ]
        self.verdict = pd.DataFrame(fields, columns=VERDICT_COLUMNS)

    def __repr__(self) -> str:
        return "\n".join(table_lines(self.metrics, first_seeds(self.metrics)))

    def _repr_html_(self) -> str:
        main = self.scores[self.scores["metric"].isin(["rmse", "mae", "bias", "crps", "spread_ratio"])]
        main = main.assign(level=main["level"].map("{:g}".format, na_action="ignore").fillna(""))
        labels = ["model", "variable", "level", "units", "lead_hours", "method"]
        table = main.pivot_table("value", labels, "metric", sort=False)
        parts = []
        if len(self.verdict):
            in_percent = dict.fromkeys(("change", "low", "high"), wording.percent)
            parts.append(
                self.verdict.to_html(
                    index=False,
                    formatters=in_percent,
                    float_format=wording.number,
                    na_rep="",
                    max_rows=MOST_ROWS,
                )
            )
        for name in first_seeds(self.metrics):
            parts += [f"<p>{escape(f'{name}: {note}')}</p>" for note in notes_on(self.metrics, name)]
        parts.append(table.to_html(float_format=wording.number, na_rep="", max_rows=MOST_ROWS))
        return "\n".join(parts)


def _judged(field: Record) -> Record:
    return {"value": field[field["metric"]], "reference_value": field[f"reference_{field['metric']}"]}
