"""report.html: one file that needs no network and runs no script."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import matplotlib.style
import numpy as np
import yaml

from isopleth.config.evaluation import ScoredModel
from isopleth.config.layout import Layout
from isopleth.data.series import open_series
from isopleth.data.store import Store
from isopleth.files import atomic, read_json
from isopleth.report.cases import CaseReader
from isopleth.report.chapters import Chapter, Subject, experiment_chapter, model_chapter
from isopleth.report.coastlines import coasts_of
from isopleth.report.gallery import STYLE, Gallery
from isopleth.report.tables import Table, record_table
from isopleth.report.verdict import verdict_on
from isopleth.verify.aligned import AlignedPredictions
from isopleth.verify.metrics_file import Record, read_metrics

TRAINING_KEYS = ("iterations", "final_loss", "world_size", "resumed_from", "code_changes")


def _case_reader(entry: ScoredModel, with_input: bool) -> CaseReader:
    """The input of a forecast is the truth at its start."""
    truth = open_series(entry.store, entry.window)
    aligned = AlignedPredictions({"model": entry.methods["model"]}, truth, entry.splits)
    shown = None
    if with_input and entry.shown_input:
        shown = open_series(entry.shown_input)
    elif with_input and aligned.model.lead_hours:
        shown = truth
    return CaseReader(aligned, shown if isinstance(shown, Store) else None)


def write_report(layout: Layout, entries: Sequence[ScoredModel], *, experiments: Mapping[str, Path]) -> None:
    """The report of a study. A model's first seed is shown in full, and the others by their spread."""
    families: dict[str, list[ScoredModel]] = {}
    for entry in entries:
        families.setdefault(entry.family, []).append(entry)
    subjects = []
    for first, *seeds in families.values():
        # An experiment trains nothing, and does not keep its inputs.
        is_trained = first.name not in experiments
        folders = {}
        if is_trained and not first.folds:
            folders = {"model": first.model_dir} | {f"seed {entry.seed}": entry.model_dir for entry in seeds}
            if "control" in first.methods:
                folders["control"] = layout.model_dir(first.methods["control"].stem)
        readers = [_case_reader(entry, is_trained) for entry in first.folds or [first]]
        subjects.append(Subject(first.name, readers, folders))
    write_page(layout, subjects, experiments)


def _chapters(
    layout: Layout,
    metrics: Record,
    subjects: Sequence[Subject],
    experiments: Mapping[str, Path],
    gallery: Gallery,
) -> list[Chapter]:
    coasts: dict[str, np.ndarray] = {}  # by the name of the truth
    chapters = {}
    for subject in subjects:
        truth = metrics["models"][subject.name]["truth"]
        if truth not in coasts:
            coasts[truth] = coasts_of(subject.readers[0].aligned.truth)
        chapters[subject.name] = model_chapter(subject, layout, metrics, gallery, coasts[truth])
    for name, path in experiments.items():
        model = metrics["models"][name.rpartition(".")[0]]
        chapter = experiment_chapter(name, read_json(path), model, gallery, coasts[model["truth"]])
        if name in chapters:  # it is also scored, as cycling is
            chapters[name].text += f" {chapter.text}"
            chapters[name].parts = chapter.parts | chapters[name].parts
        else:
            chapters[name] = chapter
    return list(chapters.values())


def write_page(layout: Layout, subjects: Sequence[Subject], experiments: Mapping[str, Path]) -> None:
    """Write the page, and each of its figures as PNG and PDF."""
    metrics = read_metrics(layout.metrics)
    provenance = metrics["provenance"]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string((files("isopleth.report") / "page.html").read_text("utf-8"))
    with atomic(layout.figures) as folder, matplotlib.style.context(["default", STYLE]):
        folder.mkdir()
        page = template.render(
            name=provenance.get("name", layout.root.name),
            verdicts=[verdict_on(metrics, subject.name) for subject in subjects],
            chapters=_chapters(layout, metrics, subjects, experiments, Gallery(folder)),
            provenance=list(_provenance_tables(provenance)),
            config=yaml.safe_dump(provenance.get("config", {}), allow_unicode=True, sort_keys=False),
        )
        with atomic(layout.report) as scratch:
            scratch.write_text(page, encoding="utf-8")


def _training_row(name: str, summary: Record) -> Record:
    facts = {key: summary[key] for key in TRAINING_KEYS if summary.get(key)}
    exported = summary.get("exported", {}).get("model", {})
    return {"model": name} | facts | {f"exported_{key}": value for key, value in exported.items()}


def _provenance_tables(provenance: Record) -> Iterator[Table]:
    facts = [
        {"": key.replace("_", " "), "value": str(value)}
        for key, value in provenance.items()
        if isinstance(value, str | int)
    ]
    yield record_table("This study", facts, folded=False)
    trainings = [_training_row(name, summary) for name, summary in provenance.get("training", {}).items()]
    yield record_table("Training", trainings, folded=False)
    inputs = [
        {"source": source, "file": file, "SHA-256": digest}
        for source, digests in provenance.get("inputs", {}).items()
        for file, digest in digests.items()
    ]
    yield record_table("Input files", inputs)
    versions = provenance.get("versions", {})
    yield record_table("Versions", [{"package": name, "version": versions[name]} for name in versions])
