"""The page's tables of scores. `records` is metrics.json cut down to one model."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from isopleth.report.tables import Cell, Table, change_cell, record_table
from isopleth.verify.indices import INDICES
from isopleth.verify.metrics_file import Record, field_name
from isopleth.verify.realism import CHECKS
from isopleth.verify.wording import judged_by, mixture, number, ranking_rows

INDEX_TITLE = "Climate indices of daily rain"
CORRELATION_TITLE = "Correlation from day to day and between places"
LEVEL_TITLE = "Return levels of rain, with 95% intervals"
UNFOLDED = (INDEX_TITLE, CORRELATION_TITLE, LEVEL_TITLE)
# By title, a pattern for the names of its metrics. The first that fits holds.
GROUPS = {
    INDEX_TITLE: "|".join([*INDICES, "wettest_5_days"]),
    LEVEL_TITLE: "return_level_.*",
    CORRELATION_TITLE: "(auto|neighbour_|spatial_)correlation",
    "Totals or means over five days, and over all places": "(rmse|crps)_(5day|area)",
    "Bias by season": "bias_(djf|mam|jja|son)",
    "Error estimate": "(crps|spread|coverage).*",
    "Brier scores": "brier_.*",
    "Quantiles": r"q[\d.]+",
    "Rain": "total|wet_share|fss_.*",
    "Other scores": ".*",
}
LABELS = {
    **{name: name.upper() for name in ("rmse", "mae", "acc", "ssim", "crps")},
    **{name: f"{name.replace('_', ' ')} ({units})" for name, (*_, units) in INDICES.items()},
    "wet_days": "wet days (share)",
    "wettest_5_days": "wettest 5 days (mm)",
    "r2": "R²",
    "psnr": "PSNR (dB)",
    "spread_ratio": "spread / RMSE",
    "crps_pooled": "CRPS of block means",
    "crps_pooled_max": "CRPS of block maxima",
    "rmse_5day": "RMSE over 5 days",
    "crps_5day": "CRPS over 5 days",
    "rmse_area": "RMSE over all places",
    "crps_area": "CRPS over all places",
    "autocorrelation": "day to day",
    "neighbour_correlation": "neighbours",
    "spatial_correlation": "all pairs of places",
}
SPELLINGS = {
    r"brier_(.*)_(.*)": r"\1 ≥ \2",
    r"fss_(.*)": r"FSS, width \1",
    r"return_level_(\d+)day_(\d+)y": r"\1-day, \2 years",
}


def label(metric: str) -> str:
    if metric in LABELS:
        return LABELS[metric]
    if metric.startswith("bias_"):
        return metric.removeprefix("bias_").upper()
    for pattern, spelling in SPELLINGS.items():
        metric = re.sub(f"^{pattern}$", spelling, metric)
    return metric.replace("_", " ")


def _pivot(
    title: str,
    records: Iterable[Record],
    column: Callable[[Record], str],
    cell: Callable[[Record], Cell],
    folded: bool = True,
) -> Table:
    """A row for each field."""
    rows: dict[str, dict[str, Cell]] = defaultdict(dict)
    header: dict[str, None] = {}
    for record in records:
        rows[field_name(record)][column(record)] = cell(record)
        header[column(record)] = None
    body = [
        [Cell(name, kind="name"), *(row.get(key, Cell()) for key in header)] for name, row in rows.items()
    ]
    return Table(title, ["field", *header], body, folded)


def _lead(record: Record) -> str:
    return f"{record['lead_hours']:g} h"


def _scorecard(records: Record, lead: float, metric: str, folded: bool) -> Table:
    def column(record: Record) -> str:
        return f"against {record['reference']}" if "reference" in record else label(metric)

    def cell(record: Record) -> Cell:
        if "reference" in record:
            return change_cell(record)
        return Cell(f"{number(record['value'])} {record['units']}")

    title = f"{label(metric)}, and its change from each other method"
    if lead or len(records["verdicts"]) > 1:
        title += f", at {lead:g} h"
    of_model = [record for record in records["scores"] if record["method"] == "model"] + records[
        "comparisons"
    ]
    shown = [record for record in of_model if (record["metric"], record["lead_hours"]) == (metric, lead)]
    return _pivot(title, shown, column, cell, folded)


def _by_reference(comparisons: Sequence[Record], metric: str) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in comparisons:
        if record["metric"] == metric:
            groups[record["reference"]].append(record)
    return groups


def _by_lead(records: Record, metric: str) -> Iterator[Table]:
    fields = [field for verdict in records["verdicts"] for field in verdict["fields"]]
    rivals = {field["reference"] for field in fields}
    rival = "the best baseline" if len(rivals) > 1 else fields[0]["reference"]
    title = f"Change in {judged_by(*records['verdicts'])} by lead, against {rival}"
    yield _pivot(title, fields, _lead, partial(change_cell, with_rival=len(rivals) > 1), folded=False)
    for reference, compared in _by_reference(records["comparisons"], metric).items():
        if rivals != {reference}:
            yield _pivot(
                f"Change in {label(metric)} by lead, against {reference}", compared, _lead, change_cell
            )


def scorecards(records: Record, lead: float, metric: str) -> Iterator[Table]:
    """`lead` is the model's first, and `metric` the one that it is judged by."""
    several_leads = len(records["verdicts"]) > 1
    others = ("rmse", "crps", "crps_pooled", "crps_pooled_max", f"{metric}_5day", f"{metric}_area")
    for shown in dict.fromkeys((metric, *others)):
        folded = (several_leads and lead > 0) or shown not in (metric, "rmse")
        yield _scorecard(records, lead, shown, folded)
    if several_leads:
        yield from _by_lead(records, metric)
    for reference, compared in _by_reference(records["quarterly_comparisons"], metric).items():
        title = f"Change in {label(metric)} by quarter, against {reference}"
        yield _pivot(title, compared, lambda record: record["quarter"], change_cell)
    fields = [field for variant in records["variants"] for field in variant["fields"]]
    if fields:
        title = f"Change in {judged_by(*records['variants'])} against {fields[0]['reference']}"
        yield _pivot(title, fields, _lead, change_cell, folded=False)


def area_tables(records: Record, lead: float, metric: str) -> Iterator[Table]:
    """The scores of the means over `evaluation.areas`."""
    over_areas = {key: records[f"area_{key}"] for key in ("scores", "comparisons", "verdicts")}
    yield _scorecard(over_areas, lead, metric, folded=False)
    yield from score_tables(over_areas["scores"], lead)


def _score_cell(record: Record | None, of_truth: bool) -> Cell:
    """A method's score, or the truth's figure that it carries."""
    if record is None:
        return Cell()
    keys = ("truth", "truth_low", "truth_high") if of_truth else ("value", "low", "high")
    value, *ends = (number(record[key]) for key in keys if key in record)
    kind = "ours" if record["method"] == "model" and not of_truth else ""
    return Cell(value, " to ".join(ends), kind)


def score_tables(scores: Sequence[Record], lead: float) -> Iterator[Table]:
    """Every score at one lead, with a row for each field and method, and for the truth where it has a figure."""
    units = {field_name(record): record["units"] for record in scores if record["metric"] == "rmse"}
    groups: dict[str, list[Record]] = {title: [] for title in GROUPS}
    for record in scores:
        if record["lead_hours"] == lead:
            title = next(
                title for title, pattern in GROUPS.items() if re.fullmatch(pattern, record["metric"])
            )
            groups[title].append(record)
    for title, records in groups.items():
        metrics = list(dict.fromkeys(record["metric"] for record in records))
        by_field: dict[str, dict[str, dict[str, Record]]] = defaultdict(lambda: defaultdict(dict))
        for record in records:
            if "truth" in record:
                by_field[field_name(record)]["truth"][record["metric"]] = record
            by_field[field_name(record)][record["method"]][record["metric"]] = record
        rows = []
        for field, methods in by_field.items():
            for k, (method, by_metric) in enumerate(methods.items()):
                name = Cell("" if k else f"{field} ({units[field]})", kind="name")
                cells = [_score_cell(by_metric.get(metric), method == "truth") for metric in metrics]
                rows.append([name, Cell(method, kind="text"), *cells])
        heading = f"{title}, at {lead:g} h" if lead else title
        yield Table(heading, ["field", "method", *map(label, metrics)], rows, title not in UNFOLDED)


def realism_table(checks: Sequence[Record]) -> Table:
    """It is open if any statistic is far from the observed one."""
    rows = []
    for check in sorted(checks, key=field_name):
        judgement = Cell("near") if check["realistic"] else Cell("far", kind="change worse shade2")
        units = "" if check["units"] == "1" else f" ({check['units']})"
        words = label("spread_ratio") if check["metric"] == "spread_ratio" else CHECKS[check["metric"]].words
        names = [Cell(field_name(check), kind="name"), Cell(words + units, kind="text")]
        rows.append([*names, Cell(number(check["value"])), Cell(number(check["truth"])), judgement])
    header = ["field", "statistic", "model", "observed", ""]
    return Table("Is it realistic?", header, rows, folded=all(check["realistic"] for check in checks))


def seed_table(seeds: Sequence[Record], metric: str) -> Table:
    def cell(record: Record) -> Cell:
        extremes = f"{number(min(record['values']))} to {number(max(record['values']))}"
        return Cell(f"{number(record['mean'])} ± {record['std']:.2g} {record['units']}", extremes)

    records = [record for record in seeds if record["metric"] == metric]
    title = f"{label(metric)} over seeds: mean ± standard deviation, and range"
    return _pivot(title, records, _lead, cell, folded=False)


def ranking_table(rankings: Sequence[Record]) -> Table:
    title, (header, *texts) = ranking_rows(rankings)
    kinds = {1: "name", 2: "text"}
    rows = [[Cell(text, kind=kinds.get(k, "")) for k, text in enumerate(row)] for row in texts]
    return Table(title, header, rows, folded=False)


def choice_table(choice: Record) -> Table:
    """What the model is made of for each field, with the scores out of sample on which that was chosen."""
    rows = [
        {
            "field": field,
            "the model is": mixture(chosen),
            "score": label(chosen["metric"]),
            **chosen["scores"],
        }
        for field, chosen in choice.items()
    ]
    return record_table("What the model is made of", rows, folded=False)


def checkpoint_table(steps: Sequence[Record]) -> Table:
    records = [field | {"step": step["step"]} for step in steps for field in step["fields"]]
    title = f"Change in validation {judged_by(*steps)} from the best baseline, by step"
    return _pivot(title, records, lambda record: f"{record['step']:,}", change_cell)


def place_table(records: Sequence[Record], kind: str) -> Table:
    """A row for each `station` or `area`."""
    rows = [
        {
            "field": f"{field_name(record)} ({record['units']})",
            kind: record[kind],
            "times": record["times"],
            "bias": record["bias"],
            label(record["metric"]): record["value"],
            "best baseline": record["reference"],
            "its score": record.get("reference_value"),
        }
        for record in sorted(records, key=lambda record: (field_name(record), -record["value"]))
    ]
    return record_table(f"By {kind}, the worst first", rows)
