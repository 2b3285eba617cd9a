"""Line plots: errors by lead, distributions, spectra, training curves, and the curves of experiments."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from pathlib import Path

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullLocator

from isopleth.report.gallery import add_legend, line_styles, panels
from isopleth.verify.metrics_file import MOST_DRAWN, Record, field_name, leading_fields
from isopleth.verify.score_sums import ScoreSums

MOST_POINTS = 300
MOST_TIMES = 120  # in a time series


def errors_by_lead(
    scores: Sequence[Record], fields: Sequence[str], methods: Sequence[str], metric: str
) -> Figure:
    figure, grid = panels(len(fields))
    styles = line_styles(methods)
    for axes, field in zip(grid, fields, strict=True):
        lines = defaultdict(list)
        for record in scores:
            if record["metric"] == metric and field_name(record) == field:
                lines[record["method"]].append((record["lead_hours"], record["value"]))
                axes.set_ylabel(f"{metric.upper()} ({record['units']})")
        for method, points in lines.items():
            axes.plot(*np.transpose(sorted(points)), marker="o", markersize=3, label=method, **styles[method])
        axes.set(title=field, xlabel="lead (h)", ylim=(0, None))
        axes.xaxis.set_major_locator(
            FixedLocator(sorted({record["lead_hours"] for record in scores}), nbins=6)
        )
    add_legend(figure)
    return figure


def quantile_plots(records: Sequence[Record], methods: Sequence[str]) -> Figure:
    figure, grid = panels(len(records))
    styles = line_styles(methods)
    for axes, record in zip(grid, records, strict=True):
        for method, values in record["quantiles"].items():
            axes.plot(
                record["quantiles"]["truth"],
                values,
                label=method,
                marker="." if method == "model" else "",
                **styles[method],
            )
        axes.set(title=field_name(record), xlabel=f"truth ({record['units']})", ylabel="prediction")
        axes.locator_params(nbins=4)
    add_legend(figure)
    return figure


def rank_histograms(records: Sequence[Record], rivals: Mapping[str, str], methods: Sequence[str]) -> Figure:
    """The model's and its best baseline's, scaled so that ensembles of any size are flat at 1."""
    figure, grid = panels(len(records))
    styles = line_styles(methods)
    for axes, record in zip(grid, records, strict=True):
        for method, shares in record["shares"].items():
            if method in ("model", rivals.get(field_name(record))):
                x = np.linspace(0, 1, len(shares) + 1)
                y = np.multiply([*shares, shares[-1]], len(shares))
                axes.step(x, y, where="post", label=method, **styles[method])
        axes.axhline(1, color="black", linewidth=0.6)
        axes.set(title=field_name(record), xlabel="rank of the truth", ylabel="relative frequency")
        axes.set_xticks([0, 1], ["lowest", "highest"])
        axes.set_ylim(0, max(axes.get_ylim()[1], 2))
        axes.locator_params("y", nbins=4)
    add_legend(figure)
    return figure


def time_series(
    sums: ScoreSums, fields: Sequence[str], rivals: Mapping[str, str], methods: Sequence[str]
) -> Figure:
    """Times stand side by side, whatever gaps lie between them."""
    figure, grid = panels(len(fields), 1, wide=True)
    styles = line_styles(methods)
    for axes, field in zip(grid, fields, strict=True):
        k = [channel.name for channel in sums.channels].index(field)
        known = np.flatnonzero(sums.sums["model"]["weight"][:, k])
        part = sums.during(known[max((len(known) - MOST_TIMES) // 2, 0) :][:MOST_TIMES])
        model = part.sums["model"]
        x = np.arange(len(part.times))
        weight = model["weight"][:, k]
        true = model["true"][:, k]
        axes.plot(true / weight, label="truth", color="black", linewidth=1.4)
        for method in filter(None, ("model", rivals.get(field))):
            values = (true + part.sums[method]["error"][:, k]) / weight
            axes.plot(values, label=method, **styles[method])[0].set_linewidth(1.2)
        if "lowest_member" in model:
            lowest, highest = (model[name][:, k] / weight for name in ("lowest_member", "highest_member"))
            axes.fill_between(x, lowest, highest, color=styles["model"]["color"], alpha=0.2, linewidth=0)
        ticks = x[:: ceil(len(x) / 6)]
        axes.set_xticks(ticks, [sums.label(time, sums.channels[k]) for time in part.times[ticks]])
        axes.set(title=field, ylabel=sums.channels[k].units)
        axes.locator_params("y", nbins=5)
    add_legend(figure)
    return figure


def _plain_log(axis: Axis, subs: Sequence[float], spelling: str | Callable[[float, float], str]) -> None:
    axis.set_major_locator(LogLocator(subs=subs, numticks=7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(spelling)


def spectra(records: Sequence[Record], methods: Sequence[str]) -> Figure:
    """Above, each field's power; below, each method's as a share of the truth's."""
    figure, grid = panels(2 * len(records), max(len(records), 2))
    styles = line_styles(methods)
    for above, below, record in zip(grid, grid[len(records) :], records, strict=False):
        wavelength = record["wavelength_km"]
        power = {
            method: np.where(np.greater(values, 0), values, np.nan)
            for method, values in record["power"].items()
        }
        above.set(
            title=field_name(record), yscale="log", ylabel=f"power, {record['units'].replace('^2', '²')}"
        )
        below.set(ylabel="power / truth's", yscale="log")
        for method, values in power.items():
            above.plot(wavelength, values, label=method, **styles[method])
            below.plot(wavelength, values / power["truth"], **styles[method])
        _plain_log(above.yaxis, [1], lambda y, _: f"1e{np.log10(y):.0f}")
        low, high = below.get_ylim()
        below.set_ylim(np.clip(low, 0.01, 0.45), np.clip(high, 2.2, 100))
        _plain_log(below.yaxis, [1, 2, 5] if high < 50 * low else [1], "{x:g}")
        for axes in (above, below):
            axes.set(
                xscale="log", xlabel="wavelength (km)", xlim=(1.1 * max(wavelength), min(wavelength) / 1.1)
            )
            _plain_log(axes.xaxis, [1, 2, 5] if max(wavelength) < 40 * min(wavelength) else [1], "{x:g}")
    add_legend(figure)
    return figure


def _series(records: Sequence[Record], event: str, key: str) -> np.ndarray:
    """Steps and values, averaged down to a few hundred points. After a resume, the later record counts."""
    by_step = {r["step"]: r[key] for r in records if r.get("event") == event and r.get(key) is not None}
    points = np.array(sorted(by_step.items()), float).reshape(-1, 2)
    if len(points) > MOST_POINTS:
        points = np.array([part.mean(0) for part in np.array_split(points, MOST_POINTS)])
    return points.T


def training_curves(logs: Mapping[str, Path], exported: int | None) -> Figure:
    titles = {
        ("step", "loss"): "training loss",
        ("validation", "loss"): "validation loss",
        ("validation", "rmse"): "validation RMSE (normalised)",
    }
    figure, grid = panels(len(titles))
    styles = line_styles(logs)
    for label, path in logs.items():
        records = [json.loads(line) for line in path.read_bytes().splitlines()]
        for axes, ((event, key), title) in zip(grid, titles.items(), strict=True):
            steps, values = _series(records, event, key)
            marker = "o" if len(steps) < 20 else ""
            axes.plot(steps, values, marker=marker, markersize=3, label=label, **styles[label])
            axes.set(title=title, xlabel="step")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if exported is not None:
        for axes in grid:
            axes.axvline(exported, color="black", linewidth=0.9, label=f"exported: step {exported:,}")
    add_legend(figure)
    return figure


def skill_by_step(steps: Sequence[Record]) -> Figure:
    names = leading_fields([field["field"] for field in steps[0]["fields"]], MOST_DRAWN)
    figure, grid = panels(len(names))
    styles = line_styles(field["reference"] for step in steps for field in step["fields"])
    for axes, name in zip(grid, names, strict=True):
        by_step = {
            step["step"]: field for step in steps for field in step["fields"] if field["field"] == name
        }
        last = by_step[max(by_step)]
        metric = last["metric"]
        scores = [field[metric] for field in by_step.values()]
        axes.plot(list(by_step), scores, marker="o", markersize=3, label="model", **styles["model"])
        axes.axhline(last[f"reference_{metric}"], label=last["reference"], **styles[last["reference"]])
        for step in (step["step"] for step in steps if step["exported"]):
            axes.axvline(step, color="black", linewidth=0.9, label=f"exported: step {step:,}")
        axes.set(title=name, xlabel="step", ylabel=f"{metric.upper()} ({last['units']})")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    add_legend(figure)
    return figure


def experiment_curves(curves: Sequence[Record], methods: Sequence[str]) -> Figure:
    figure, grid = panels(len(curves), 3)
    styles = line_styles([*methods, *(label for curve in curves for label in curve["series"])])
    for axes, curve in zip(grid, curves, strict=True):
        for label, series in curve["series"].items():
            marker = "o" if len(series["x"]) < 20 else ""
            values = np.array(series["y"], float)
            axes.plot(series["x"], values, marker=marker, markersize=3, label=label, **styles[label])
        axes.set(title=curve.get("title"), xlabel=curve.get("x_label"), ylabel=curve.get("y_label"))
        axes.xaxis.set_major_locator(MaxNLocator(6))
    add_legend(figure)
    return figure
