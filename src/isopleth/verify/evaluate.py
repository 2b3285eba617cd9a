"""The evaluation stage: predictions and the baselines' sums in, metrics.json and the sums behind it out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.config.evaluation import Evaluation, ScoredModel
from isopleth.config.layout import Layout, forecasts_from
from isopleth.data import tensors
from isopleth.data.domain import Domain
from isopleth.data.prediction import LEFT_MISSING
from isopleth.data.prediction_files import PredictionStore
from isopleth.data.store import read_header
from isopleth.errors import IsoplethError
from isopleth.files import atomic, read_json
from isopleth.shares import ALONE, PeriodShare, Shares
from isopleth.verify import records
from isopleth.verify.choosing import by_step, ranking
from isopleth.verify.findings import Findings
from isopleth.verify.metrics_file import Record
from isopleth.verify.score_sums import ScoreSums
from isopleth.verify.tally import KEPT, beside, in_time, read_notes, read_tallies, study_polygons, tally
from isopleth.verify.verdicts import against_model, mismatch


def prediction_sets(entry: ScoredModel) -> list[dict[str, Path]]:
    """Each method's written predictions, `model` first; then the forecasts that start from them, if there are any."""
    stores = sorted(entry.others.glob("[!.]*.zarr")) if entry.others else []
    forecasts = set(map(forecasts_from, stores))
    paths = {"model": entry.methods["model"]} | entry.methods
    paths |= {path.stem: path for path in stores if path not in forecasts and path.stem not in paths}
    onward = {method: forecasts_from(path) for method, path in paths.items() if forecasts_from(path).exists()}
    return [paths, onward] if "model" in onward else [paths]


def evaluate(
    entries: Sequence[ScoredModel],
    *,
    layout: Layout,
    settings: Evaluation,
    seed: int,
    experiments: Mapping[str, Path],
    provenance: Mapping[str, Any],
    shares: Shares = ALONE,
) -> None:
    """Score every method of every entry over its test split."""

    def work(out: Path, share: PeriodShare) -> None:
        for entry in entries:
            for fold in entry.folds or [entry]:
                tally(fold, prediction_sets(fold), settings, "test", out / fold.name, share)

    with shares.made(work, layout.sums) as folders:
        if not folders:
            return
        with atomic(layout.sums) as folder:
            findings = Findings(folder, settings, seed, provenance)
            for entry in entries:
                _add_model(entry, folders, layout, findings)
            metrics = findings.metrics
            summaries = {entry.name: entry.model_dir / "summary.json" for entry in entries if not entry.folds}
            metrics["provenance"]["training"] = {
                name: read_json(path) for name, path in summaries.items() if path.exists()
            }
            metrics["seeds"] = list(records.seed_spread(metrics["scores"], metrics["models"]))
            trained = [entry for entry in entries if entry.name not in experiments and not entry.folds]
            for entry in trained:
                metrics["models"][entry.name]["validation_gain"] = _validation_gain(entry.model_dir)
            metrics["variants"] = list(_variants(trained, findings))
            _add_validation([entry for entry in trained if entry.validation], findings)
            metrics["experiments"] = {name: read_json(path) for name, path in experiments.items()}
            findings.write(layout)


def _add_model(entry: ScoredModel, folders: Sequence[Path], layout: Layout, findings: Findings) -> None:
    domain = _domain(entry)
    polygons = study_polygons(entry)
    for sums in _gathered(entry, folders, findings.settings):
        findings.add(sums, domain, polygons.areas() if polygons else None)
        if entry.name not in findings.metrics["models"]:
            findings.metrics["models"][entry.name] = _described(entry, layout, sums)


def _domain(entry: ScoredModel) -> Domain:
    first, *others = (PredictionStore(fold.methods["model"]).domain for fold in entry.folds or [entry])
    for other in others:
        if not other.matches(first):
            raise IsoplethError(
                f"{entry.name}: one fold is predicted on {first} and another on {other}, so they cannot be pooled."
            )
    return first


def _gathered(entry: ScoredModel, folders: Sequence[Path], settings: Evaluation) -> Iterator[ScoreSums]:
    """At each lead, with the baselines' sums, and over all folds."""
    folds_by_lead: dict[float, list[ScoreSums]] = {}
    for fold in entry.folds or [entry]:
        baselines = read_tallies([fold.baselines] if fold.baselines else [], settings)
        for hours, sums in read_tallies([folder / fold.name for folder in folders], settings).items():
            if hours in baselines:
                sums = beside(sums, baselines[hours])
            folds_by_lead.setdefault(hours, []).append(sums)
    for hours in sorted(folds_by_lead):
        sums = in_time(folds_by_lead.pop(hours))
        yield replace(sums, model=entry.name, areas=sums.areas and replace(sums.areas, model=entry.name))


def _validation_gain(model_dir: Path) -> float | None:
    """The share by which training lowered the validation loss of the untrained model, where that is known."""
    if not (model_dir / "log.jsonl").exists():
        return None
    events = map(json.loads, (model_dir / "log.jsonl").read_bytes().splitlines())
    losses = [(e["step"], e["loss"]) for e in events if e.get("event") == "validation" and e.get("loss")]
    if not losses or losses[0][0] != 0:
        return None
    untrained = losses[0][1]
    return (untrained - min(loss for _, loss in losses)) / abs(untrained)


def _add_validation(entries: Sequence[ScoredModel], findings: Findings) -> None:
    metrics = findings.metrics
    summaries = metrics["provenance"]["training"]
    validated = {}
    for entry in entries:
        assert entry.validation
        hours, sums = next(iter(read_tallies([entry.validation], findings.settings).items()))
        validated[entry.name] = sums
        if entry.validation_baselines:
            sums = beside(sums, read_tallies([entry.validation_baselines], findings.settings)[hours])
            summary = summaries[entry.name]
            exported_step = summary["exported"]["model"]["step"]
            metrics["checkpoints"] += by_step(sums, exported_step, findings.resampling(sums))
            kept = read_json(entry.validation / KEPT)
            lost = [step for step in entry.train.evaluated_steps(summary["iterations"]) if step not in kept]
            metrics["models"][entry.name] |= {"steps_kept": kept, "steps_not_kept": lost}
    by_base: dict[str, list[ScoredModel]] = {}
    for entry in entries:
        by_base.setdefault(entry.name.partition(".")[0], []).append(entry)
    for runs in by_base.values():
        if len(runs) > 1:
            metrics["rankings"] += ranking(runs, validated, summaries)


def _variants(entries: Sequence[ScoredModel], findings: Findings) -> Iterator[Record]:
    """Each `<model>.<variant>` against `<model>`, at every lead at which they have the same test data."""
    bases = {entry.name: entry.name.partition(".")[0] for entry in entries if entry.name == entry.family}
    scored = dict.fromkeys((record["model"], record["lead_hours"]) for record in findings.metrics["scores"])
    for name, hours in scored:
        base = bases.get(name, name)
        if base == name or (base, hours) not in scored:
            continue
        sums = ScoreSums.read(ScoreSums.path(findings.folder, name, hours))
        reference = ScoreSums.read(ScoreSums.path(findings.folder, base, hours))
        if mismatch(sums, reference):
            continue
        verdict = against_model(sums, reference, findings.resampling(sums))
        if verdict:
            yield verdict


def _described(entry: ScoredModel, layout: Layout, sums: ScoreSums) -> Record:
    """What a reader must know of a model to weigh its scores."""
    folds = [PredictionStore(fold.methods["model"]) for fold in entry.folds or [entry]]
    periods = [[sums.label(time) for time in fold.times[[0, -1]]] for fold in folds]
    notes = {}
    model_sha256 = None
    if not entry.folds:
        notes = {name: read_header(path)["notes"] for name, path in prediction_sets(entry)[0].items()}
        model_sha256 = read_json(folds[0].path / "zarr.json")["attributes"].get("model_sha256")
    if entry.baselines:
        notes |= {method: recorded["notes"] for method, recorded in read_notes([entry.baselines]).items()}
    choice = entry.model_dir / "choice.json"
    stores = {source: layout.store(source) for source in (entry.truth, *entry.sources)}
    origins = {
        source: read_header(path).get("origin", "real") for source, path in stores.items() if path.exists()
    }
    if _reads_block_means(entry):
        origins |= {source: "coarsened" for source, path in stores.items() if path == entry.shown_input}
    coarsened = [source for source in origins if "coarsened" in (origins[source], entry.sources.get(source))]
    return {
        "task": entry.task,
        "family": entry.family,
        "seed": entry.seed,
        "model_sha256": model_sha256,
        "truth": entry.truth,
        "origins": origins,
        "coarsened": [source for source in coarsened if source != entry.truth],
        **records.coverage(sums),
        "values_left_missing": sum(int(np.sum(fold.counts.get(LEFT_MISSING, 0))) for fold in folds),
        "grid": str(folds[0].domain),
        "period": [periods[0][0], periods[-1][1]],
        "folds": periods if entry.folds else [],
        "choice": read_json(choice) if choice.exists() else {},
        "notes": {method: recorded for method, recorded in notes.items() if recorded},
    }


def _reads_block_means(entry: ScoredModel) -> bool:
    """Whether training found a downscaler's input to be its target, coarsened."""
    path = (entry.folds or [entry])[0].model_dir / "model.safetensors"
    return path.exists() and tensors.read_header(path).get("input_origin") == "coarsened"
