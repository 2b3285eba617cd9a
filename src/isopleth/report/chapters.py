"""The page's chapters: one for each model, and one for each experiment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from isopleth.config.layout import Layout
from isopleth.data.grid import Grid
from isopleth.report import charts, maps, scorecards, tables
from isopleth.report.atlas import Atlas
from isopleth.report.cases import CaseReader, read_cases
from isopleth.report.gallery import Gallery, Picture
from isopleth.report.tables import Table
from isopleth.verify.findings import maps_file
from isopleth.verify.metrics_file import LISTS, MOST_DRAWN, Record, field_name, headline, leading_fields
from isopleth.verify.pooled import sampled_cells
from isopleth.verify.score_sums import ScoreSums
from isopleth.verify.wording import caveats, idle_training, lost_steps

TASKS = {"forecast": "Forecast", "assimilate": "Assimilation", "downscale": "Downscaling"}
MOST_VARIANTS = 5  # of one model, that get figures
MOST_WORST = 10  # stations of each variable
MOST_OPEN_ROWS = 24  # of an experiment's table

Item = Table | Picture


@dataclass(frozen=True)
class Subject:
    """A model of metrics.json, and where to find what its figures show."""

    name: str
    readers: Sequence[CaseReader]  # one for each fold
    trainings: Mapping[str, Path] = field(default_factory=dict)  # their folders, by label


@dataclass
class Chapter:
    anchor: str
    title: str
    text: str
    caveats: list[str]
    parts: dict[str, list[Item]] = field(default_factory=dict)  # by heading


def model_chapter(
    subject: Subject, layout: Layout, metrics: Record, gallery: Gallery, coasts: np.ndarray
) -> Chapter:
    name = subject.name
    model = metrics["models"][name]
    start, end = model["period"]
    zone = " UTC" if ":" in end else ""
    text = (
        f"{TASKS.get(model['task'], 'Predictions')}, scored against {model['truth']} from {start} to {end}{zone}, "
        f"on {model['grid']}."
    )
    if model["members"].get("model"):
        text += f" It has {model['members']['model']} members."
    chapter = Chapter(f"model-{name}", name, text, caveats(model))
    if not any(record["model"] == name for record in metrics["scores"]):
        chapter.text += " The truth is missing throughout, so nothing is scored."
        return chapter

    parts = _ModelParts(subject, layout, metrics, gallery, coasts)
    ranks = [row["rank"] or 0 for row in metrics["rankings"] if row["family"] == name != row["model"]]
    if max(ranks, default=0) > MOST_VARIANTS:
        chapter.text += f" Only the {MOST_VARIANTS} best variants on validation data have figures."
        chapter.parts = {"Scorecard": list(parts.scorecards())}
        return chapter
    by_heading = {
        "Scorecard": [*parts.scorecards(), *parts.errors_by_lead()],
        "Scores": parts.scores(),
        "Means over areas": scorecards.area_tables(parts.records, parts.lead, parts.metric),
        "Maps": parts.maps(),
        "Distributions": parts.distributions(),
        "Spectra": parts.spectra(),
        "Feedback": parts.feedback(),
        "Choosing on validation data": parts.choices(),
        "Training": parts.training(),
        "Recorded by each method": parts.notes(),
    }
    chapter.parts = {heading: list(items) for heading, items in by_heading.items()}
    return chapter


class _ModelParts:
    """The tables and figures of one model's chapter. Most are of its first lead."""

    def __init__(
        self, subject: Subject, layout: Layout, metrics: Record, gallery: Gallery, coasts: np.ndarray
    ) -> None:
        self.subject = subject
        self.layout = layout
        self.metrics = metrics
        self.gallery = gallery
        self.coasts = coasts
        self.name = subject.name
        self.model = metrics["models"][self.name]
        self.records = {key: [r for r in metrics[key] if r.get("model") == self.name] for key in LISTS}
        self.leads = sorted({record["lead_hours"] for record in self.records["scores"]})
        self.lead = self.leads[0]
        self.metric = "crps" if self.model["members"].get("model") else "rmse"
        self.sums = ScoreSums.read(ScoreSums.path(layout.sums, self.name, self.lead))

        scored = [
            field_name(record) for record in self.records["scores"] if record["lead_hours"] == self.lead
        ]
        self.fields = leading_fields(scored, MOST_DRAWN)
        rain = [
            channel.name for channel in self.sums.channels if channel.rain and channel.name in self.fields
        ]
        self.two_fields = list(dict.fromkeys([self.fields[0], *rain, *self.fields]))[:2]
        verdict = headline(metrics, self.name)
        self.judged = {}
        if verdict and verdict["lead_hours"] == self.lead:
            self.judged = {field["field"]: field for field in verdict["fields"]}
        self.rivals = {name: field["reference"] for name, field in self.judged.items()}

    def _picture(self, kind: str, figure: Figure, caption: str) -> Picture:
        return self.gallery.add(f"{self.name}.{kind}", figure, caption)

    def _drawn(self, key: str, lead: float) -> list[Record]:
        """The records of one list that are of the drawn fields."""
        by_field = {
            field_name(record): record for record in self.records[key] if record["lead_hours"] == lead
        }
        return [by_field[field] for field in self.fields if field in by_field]

    def scorecards(self) -> Iterator[Item]:
        yield from scorecards.scorecards(self.records, self.lead, self.metric)
        seeds = [record for record in self.metrics["seeds"] if record["family"] == self.model["family"]]
        yield scorecards.seed_table(seeds, self.metric)

    def errors_by_lead(self) -> Iterator[Item]:
        if len(self.leads) > 1:
            figure = charts.errors_by_lead(
                self.records["scores"], self.fields, self.model["methods"], self.metric
            )
            yield self._picture("leads", figure, f"{self.metric.upper()} by lead time.")

    def scores(self) -> Iterator[Item]:
        yield scorecards.realism_table(self.records["realism"])
        yield from scorecards.score_tables(self.records["scores"], self.lead)
        for kind in ("station", "area"):
            yield scorecards.place_table(self.records[f"{kind}s"], kind)

    def maps(self) -> Iterator[Item]:
        domain = self.subject.readers[0].aligned.domain
        if isinstance(domain, Grid):
            domain = domain.crop(*sampled_cells(domain)[1:])
        atlas = Atlas(domain, self.coasts)
        caption = "The time with the median error, which for rain is among the wetter half, and that with the greatest"
        if self.lead:
            caption += f", forecast from {self.lead:g} h before"
        figure = maps.case_maps(atlas, read_cases(self.subject.readers, self.sums, self.two_fields))
        yield self._picture("maps", figure, f"{caption}. Times are UTC, and grey is missing.")

        with np.load(maps_file(self.layout.sums, self.name)) as saved:
            errors = {field: saved[field] for field in self.fields if field in saved}
        if errors:
            units = {channel.name: channel.units for channel in self.sums.channels}
            caption = "Over the whole period."
            if self.judged:
                caption += " Blue is a gain over the best baseline, and red a loss."
            yield self._picture("errors", maps.error_maps(atlas, errors, units, self.judged), caption)

    def distributions(self) -> Iterator[Item]:
        methods = self.model["methods"]
        plots = self._drawn("quantile_plots", self.lead)
        if plots:
            caption = "Quantiles from 0.1% to 99.9%, over all places and times. Below the diagonal, values are too low."
            yield self._picture("quantiles", charts.quantile_plots(plots, methods), caption)
            caption = "The mean over the domain in the middle of the period, with the best baseline's"
            if "model" in self.sums.members:
                caption += " and the members' range"
            figure = charts.time_series(self.sums, self.two_fields, self.rivals, methods)
            yield self._picture("series", figure, f"{caption}.")
        histograms = [
            record for record in self._drawn("rank_histograms", self.lead) if "model" in record["shares"]
        ]
        if histograms:
            caption = (
                "Where the truth falls among the members, or among the tenths of the estimated error. "
                "Flat is right. A U means too little spread, a hump too much, and a slope a bias."
            )
            yield self._picture("ranks", charts.rank_histograms(histograms, self.rivals, methods), caption)

    def spectra(self) -> Iterator[Item]:
        lead = max((record["lead_hours"] for record in self.records["spectra"]), default=0)
        spectra = [record for record in self._drawn("spectra", lead) if any(record["power"]["truth"])]
        if spectra:
            at_lead = f" at {lead:g} h" if lead else ""
            caption = (
                f"Mean power by wavelength{at_lead}, of single members in an ensemble. "
                "RMSE rewards blur: at short wavelengths, below the truth is too smooth and above it noisy."
            )
            yield self._picture("spectra", charts.spectra(spectra, self.model["methods"]), caption)

    def feedback(self) -> Iterator[Item]:
        rows = self.model["notes"].get("model", {}).get("feedback", [])
        if not rows:
            return
        rows = sorted(rows, key=lambda row: (-(row["background_rmse"] or 0), row["used"] - row["reports"]))
        variables = leading_fields(sorted({row["variable"] for row in rows}), len(rows))
        by_variable = {
            variable: [row for row in rows if row["variable"] == variable] for variable in variables
        }
        mapped = {}
        for variable in variables[:MOST_DRAWN]:
            placed = [row for row in by_variable[variable] if row["latitude"] is not None]
            if placed:
                mapped[variable] = placed
        if mapped:
            caption = "Each station's mean departure from the background. The worst are named."
            yield self._picture("feedback", maps.feedback_maps(mapped, self.coasts), caption)
        worst = [row for stations in by_variable.values() for row in stations[:MOST_WORST]]
        yield tables.record_table("The stations that depart most from the background", worst, folded=False)
        yield tables.record_table("All stations", rows)

    def choices(self) -> Iterator[Item]:
        yield scorecards.choice_table(self.model.get("choice", {}))
        if self.records["rankings"]:
            yield scorecards.ranking_table(self.records["rankings"])
        steps = self.records["checkpoints"]
        if steps:
            caption = "Validation scores by step, beside each field's best baseline, which was tuned on the same data."
            yield self._picture("checkpoints", charts.skill_by_step(steps), caption)
            yield scorecards.checkpoint_table(steps)

    def training(self) -> Iterator[Item]:
        logs = {label: folder / "log.jsonl" for label, folder in self.subject.trainings.items()}
        logs = {label: path for label, path in logs.items() if path.exists()}
        if not logs:
            return
        summary = self.metrics["provenance"].get("training", {}).get(self.name, {})
        exported_step = summary.get("exported", {}).get("model", {}).get("step")
        sentences = [
            "Loss and validation error during training.",
            *lost_steps(self.model, self.name),
            idle_training(self.metrics, self.name),
        ]
        yield self._picture(
            "training", charts.training_curves(logs, exported_step), " ".join(sentences).strip()
        )

    def notes(self) -> Iterator[Item]:
        for method, notes in self.model["notes"].items():
            yield from tables.note_tables(method, {key: notes[key] for key in notes if key != "feedback"})


def experiment_chapter(
    name: str, result: Record, model: Record, gallery: Gallery, coasts: np.ndarray
) -> Chapter:
    """`name` is `<model>.<experiment>`."""
    owner, _, kind = name.rpartition(".")
    title = result.get("title", kind)
    items: list[Item] = [
        tables.record_table(table.get("title", ""), table["rows"], folded=len(table["rows"]) > MOST_OPEN_ROWS)
        for table in result.get("tables", [])
    ]
    if result.get("curves"):
        figure = charts.experiment_curves(result["curves"], model["methods"])
        items.append(gallery.add(f"{name}.curves", figure, f"{title}."))
    if result.get("maps"):
        items.append(gallery.add(f"{name}.fields", maps.experiment_maps(result["maps"], coasts), f"{title}."))
    notes = result.get("caveats", caveats(model))
    return Chapter(f"experiment-{name}", f"{owner}: {title}", result.get("summary", ""), notes, {"": items})
