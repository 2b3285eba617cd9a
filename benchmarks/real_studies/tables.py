"""The tables of README.md and docs/results.md. Each function gives a header and then rows of cells."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from benchmarks.real_studies.studies import STUDIES
from benchmarks.real_studies.uses import measured
from isopleth.verify import wording
from isopleth.verify.metrics_file import Record, headline

Rows = Iterator[list[str]]

JUDGED = ["Field", "Best classical", "Isopleth", "Change (95% interval)"]
ENSEMBLES = ("britain", "germany", "balearics", "iberia", "gauges", "radar", "radar-flow", "efas")
# A row of the README: its title, study and model.
HEADLINES = [
    ("ERA5 to 12 km rain over Britain", "britain", "downscaler"),
    ("The same, by GeoAN", "britain", "downscaler.geoan"),
    *[(STUDIES[name].title, name, "downscaler") for name in ENSEMBLES[1:-2]],
    ("ERA5 from block means of 4° to 1°, by GeoAN", "europe-geoan", "downscaler.geoan"),
    ("ERA5 from 1° to 0.25°, with 25 days to learn from", "uk", "downscaler"),
    *[(STUDIES[name].title, name, "analysis") for name in ("ecad", "france")],
    ("Satellite retrievals (not radiances) into soil water, by FuXi-DA", "soil", "analysis"),
]


def _minus(text: str) -> str:
    return text.replace("-", "−")


def _with_units(number: str, units: str) -> str:
    return f"{number} {units}".removesuffix(" 1")


def _amount(value: float, units: str) -> str:
    return _with_units(wording.number(value), units)


def _change(record: Record) -> str:
    if record["outcome"] == "level":
        return "level"
    interval = "" if record["low"] is None else f" ({wording.interval(record).replace('%', '')})"
    return _minus(wording.percent(record["change"]) + interval) + f", {record['outcome']}"


def _sides(field: Record) -> tuple[str, str]:
    """The rival's score with its units, and the model's."""
    ours, theirs = wording.judged_values(field)
    return _with_units(theirs, field["units"]), ours


def _judged(field: Record) -> list[str]:
    rival, ours = _sides(field)
    return [field["field"], f"{rival}, `{field['reference']}`", ours, _change(field)]


def _fields(metrics: Record, model: str) -> list[Record]:
    return headline(metrics, model)["fields"]


def _titled(title: str, rows: Iterable[list[str]], *last: str) -> Rows:
    """Rows, of which the first alone has the title and the `last` cells."""
    for k, row in enumerate(rows):
        yield [title, *row, *last] if k == 0 else ["", *row, *[""] * len(last)]


def _study_rows(name: str, model: str) -> Rows:
    study = STUDIES[name]
    rows = map(_judged, _fields(study.metrics, model))
    return _titled(f"`{name}`: {study.title}", rows, f"{study.minutes:.1f}")


def _score(metrics: Record, variable: str, metric: str, method: str = "model", model: str = "") -> Record:
    wanted = (variable, metric, method)
    return next(
        record
        for record in metrics["scores"]
        if (record["variable"], record["metric"], record["method"]) == wanted
        and model in ("", record["model"])
    )


def _variables(metrics: Record) -> list[str]:
    return list(dict.fromkeys(record["variable"] for record in metrics["scores"]))


def headlines() -> Rows:
    yield ["Task", "Score", "Best classical", "Isopleth", "Verdict"]
    for title, name, model in HEADLINES:
        rows = (
            [f"{field['metric'].upper()} of {field['field']}", *_sides(field), field["outcome"]]
            for field in _fields(STUDIES[name].metrics, model)
        )
        yield from _titled(title, rows)


def ensembles() -> Rows:
    yield ["Study", *JUDGED, "Minutes"]
    for name in ENSEMBLES:
        yield from _study_rows(name, "downscaler")
        if name == "britain":
            with_geoan = map(_judged, _fields(STUDIES[name].metrics, "downscaler.geoan"))
            yield from _titled("The same with `network: {name: geoan}`", with_geoan, "")


def realism() -> Rows:
    ratios = {"Spread over error": "spread_ratio", "Wet share": "wet_share", "99th percentile": "q99"}
    ratios["Yearly maximum"] = "wettest_day"
    yield ["Study", *ratios, "Not realistic in"]
    for name in ENSEMBLES:
        metrics = STUDIES[name].metrics
        ours = (r for r in metrics["scores"] if (r["model"], r["method"]) == ("downscaler", "model"))
        of_rain = {
            r["metric"]: f"{r['value'] / (r.get('truth') or 1):.2f}" for r in ours if r["variable"] == "tp"
        }
        checks = [check for check in metrics["realism"] if check["model"] == "downscaler"]
        faults = dict.fromkeys(f"{c['aspect']} of {c['variable']}" for c in checks if not c["realistic"])
        cells = [of_rain.get(metric, "") for metric in ratios.values()]
        yield [f"`{name}`", *cells, ", ".join(faults) or "nothing"]


def references() -> Rows:
    """Of each network, the variant with the best validation score."""
    metrics = STUDIES["iberia-networks"].metrics
    titles = {
        "downscaler": "`stencil`",
        "downscaler.unet": "U-Net, correcting the ridge",
        "downscaler.deepesd": "DeepESD, correcting the ridge",
        "downscaler.deepesd_alone": "DeepESD with its published layers, and no ridge",
    }
    yield ["Network", "Field", "Best classical", "The network", JUDGED[-1]]
    for network, title in titles.items():
        best = next(row["family"] for row in metrics["rankings"] if row["family"].split("-")[0] == network)
        yield from _titled(title, map(_judged, _fields(metrics, best)))


def projection() -> Rows:
    yield ["Field", "", "Bias", "Spread from day to day, over the observed", "Change by 2080–2100"]
    for name, versions in measured("projection").items():
        bias, change = ("{:.0%}", "{:+.1%}") if name == "tp" else ("{:.2f} K", "{:+.2f} K")
        rows = (
            [version, bias.format(x["bias"]), f"{x['daily']:.2f}", _minus(change.format(x["change"]))]
            for version, x in versions.items()
        )
        yield from _titled(name, rows)


def unseen() -> Rows:
    yield ["Score", "Regression kriging", "Isopleth", "Change (95% interval)"]
    for row in STUDIES["anywhere"].metrics["experiments"]["downscaler.unseen"]["tables"][0]["rows"]:
        if "outcome" in row:
            rival = _amount(row["regression_kriging"], row["units"])
            yield [row["score"], rival, wording.number(row["model"]), _change(row)]


def block_means() -> Rows:
    yield ["Study", *JUDGED, "Minutes"]
    yield from _study_rows("europe", "downscaler")
    yield from _study_rows("europe-geoan", "downscaler.geoan")
    yield from _study_rows("uk", "downscaler")
    yield from _study_rows("western-usa", "downscaler")


def _withheld_rows() -> Rows:
    rows = STUDIES["synop"].metrics["experiments"]["analysis.withheld"]["tables"][0]["rows"]
    for variable, group in groupby(rows, lambda row: row["variable"]):
        methods = {row["method"]: row for row in group if row["method"] != "target"}
        ours = methods.pop("model")["rmse"]
        best = min(methods.values(), key=lambda row: row["rmse"])
        rival = f"{_amount(best['rmse'], best['units'])}, `{best['method']}`"
        yield [variable, rival, wording.number(ours), _change(best)]


def analyses() -> Rows:
    yield ["Study", *JUDGED, "Minutes"]
    for name in ("ecad", "france", "soil"):
        yield from _study_rows(name, "analysis")
    synop = STUDIES["synop"]
    yield from _titled(f"`synop`: {synop.title}", _withheld_rows(), f"{synop.minutes:.1f}")
    yield from _study_rows("stations", "analysis")
    yield from _study_rows("cycling", "analysis.cycling")


def soil() -> Rows:
    metrics = STUDIES["soil"].metrics
    titles = {
        "background": "The background",
        "control": "The control, which sees no satellite",
        "regression": "`regression` on the same products",
    }
    changes = {
        r["reference"]: r for r in metrics["comparisons"] if (r["model"], r["metric"]) == ("analysis", "rmse")
    }
    yield ["Method", "RMSE (m³/m³)", "FuXi-DA's change from it (95% interval)"]
    for method, title in titles.items():
        value = _score(metrics, "swvl1", "rmse", method, "analysis")["value"]
        yield [title, wording.number(value), _change(changes[method])]


def cycle_spread() -> Rows:
    yield ["Stations", "Field", "RMSE", "Spread", "Within the 90% interval"]
    for title, metrics in measured("cycle_spread").items():
        rows = []
        for variable in _variables(metrics):
            error, spread, within = (_score(metrics, variable, m) for m in ("rmse", "spread", "coverage_90"))
            amounts = _amount(error["value"], error["units"]), wording.number(spread["value"])
            rows.append([variable, *amounts, f"{within['value']:.0%}"])
        yield from _titled(title, rows)


def quality_control() -> Rows:
    faults = ["spike", "offset", "stuck", "frozen"]
    yield ["Field", "Method", "Sound", *map(str.capitalize, faults)]
    for variable, group in groupby(measured("quality_control"), lambda row: row["variable"]):
        rows = (
            [x["method"], f"{100 * x['none']:.2f}", *(f"{100 * x[f]:.0f}" for f in faults)] for x in group
        )
        yield from _titled(variable, rows)


def examples() -> Rows:
    yield ["Example", *JUDGED, "Minutes"]
    yield from _study_rows("europe-downscaling", "downscaler")
    yield from _study_rows("europe-assimilation", "analysis")
    yield from _study_rows("uk-downscaling", "downscaler")


def simulator() -> Rows:
    yield ["Model", *JUDGED]
    for title, name, model, shown in [
        ("The demo's FuXi-DA", "demo", "analysis", ("t2m", "msl", "z500", "r500")),
        ("The demo's GeoAN", "demo", "downscaler", ("tp", "t2m", "sp")),
        ("`soundings`", "soundings", "analysis", ("t500", "z500")),
    ]:
        verdict = headline(STUDIES[name].metrics, model)
        rows = [_judged(field) for field in verdict["fields"] if field["field"] in shown]
        yield from _titled(title, [*rows, [f"all {len(verdict['fields'])}", "", "", _change(verdict)]])


def optimisers() -> Rows:
    metrics = STUDIES["demo"].metrics
    demo = metrics["provenance"]["config"]["models"]["analysis"]["train"]
    yield ["Optimiser", "Learning rate", "Steps", "Change over all fields (95% interval)"]
    for row in metrics["rankings"]:
        if row["model"] == "analysis":
            used = [
                row["settings"].get(f"train.{key}", demo[key])
                for key in ("optimizer", "learning_rate", "steps")
            ]
            yield [*map(str, used), _change(headline(metrics, row["family"]))]


TABLES: dict[str, Callable[[], Rows]] = {
    table.__name__: table
    for table in (
        *(headlines, ensembles, realism, references, projection, unseen, block_means, analyses, soil),
        *(cycle_spread, quality_control, examples, simulator, optimisers),
    )
}
