"""The evaluation stage: predictions in, metrics.json and the sums behind it out."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from isopleth.config.evaluation import Evaluation
from isopleth.config.layout import Layout
from isopleth.config.run import Scored
from isopleth.config.splits import Splits
from isopleth.data.predictions import Predictions
from isopleth.data.statistics import Statistics
from isopleth.data.store import Store, read_header
from isopleth.files import atomic, read_json, write_json
from isopleth.verify import records
from isopleth.verify.aligned import Aligned, prediction_sets
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.climatology import Climatology
from isopleth.verify.metrics_file import FORMAT, Record
from isopleth.verify.scan import Lead, Wanted, scan
from isopleth.verify.tally import Tally
from isopleth.verify.verdicts import against_best_baseline, against_model, mismatch

log = logging.getLogger(__name__)

LISTS = ("verdicts", "scores", "comparisons", "quarterly_scores", "quarterly_comparisons", "spectra")
QUARTERLY = ("rmse", "mae", "bias", "spread_ratio")


def evaluate(
    entries: Sequence[Scored],
    *,
    layout: Layout,
    splits: Splits,
    settings: Evaluation,
    seed: int,
    experiments: Mapping[str, Path],
    provenance: Mapping[str, Any],
) -> None:
    """Score every method of every entry over the test split."""
    metrics: dict[str, Any] = {"format": FORMAT, "provenance": dict(provenance), "models": {}}
    metrics |= {key: [] for key in LISTS}
    with atomic(layout.sums) as folder:
        folder.mkdir()
        for entry in entries:
            truth, statistics = (
                Store(layout.store(entry.truth)),
                Statistics.read(layout.statistics(entry.truth)),
            )
            for paths in prediction_sets(entry):
                aligned = Aligned(paths, truth, splits)
                for tally, lead in _tallies(entry, aligned, statistics, splits, settings):
                    tally.write(folder)
                    _add_records(metrics, tally, lead, settings, seed)

        metrics["models"] = {entry.name: _described(entry, layout) for entry in entries}
        summaries = {entry.name: entry.model_dir / "summary.json" for entry in entries}
        metrics["provenance"]["training"] = {
            name: read_json(path) for name, path in summaries.items() if path.exists()
        }
        metrics["seeds"] = list(records.seed_spread(metrics["scores"], metrics["models"]))
        variants = [entry for entry in entries if entry.name not in experiments]
        metrics["variants"] = list(_variants(variants, metrics["scores"], folder, settings, seed))
        metrics["experiments"] = {name: read_json(path) for name, path in experiments.items()}
        write_json(layout.metrics, metrics)


def _tallies(
    entry: Scored, aligned: Aligned, statistics: Statistics, splits: Splits, settings: Evaluation
) -> Iterator[tuple[Tally, Lead]]:
    statistics = statistics.select(aligned.channels)
    downscaled = entry.task == "downscale"
    checkpoints = any(method.startswith("checkpoint:") for method in aligned.methods)
    own = aligned.paths["model"] == entry.methods["model"]  # and not forecasts that start from it
    reached = [hours for k, hours in enumerate(aligned.leads) if aligned.scored[:, k].any()]
    leads = []
    for hours in aligned.leads:
        wanted = Wanted(
            ssim=own and hours == reached[0] and (downscaled or checkpoints),
            quantiles=downscaled,
            spectra=own and hours in (reached[0], reached[-1]),
        )
        leads.append(Lead(aligned, statistics, settings, wanted))
    scan(aligned, Climatology(aligned.truth, aligned.channels, splits), leads, entry.name)
    for hours, lead in zip(aligned.leads, leads, strict=True):
        if hours in reached:
            yield lead.tally(entry.name, hours), lead
        else:
            log.warning("%s is not scored at %g h: no such forecast ends in splits.test.", entry.name, hours)


def _add_records(metrics: dict[str, Any], tally: Tally, lead: Lead, settings: Evaluation, seed: int) -> None:
    resampling = Resampling.of(tally.times, settings, seed)
    if verdict := against_best_baseline(tally, resampling):
        metrics["verdicts"].append(verdict)
    metrics["scores"] += [*records.scores(tally), *records.quantiles(tally, lead, settings.quantiles)]
    metrics["comparisons"] += records.comparisons(tally, resampling)
    metrics["spectra"] += records.spectra(tally, lead)
    if tally.lead_hours == 0:
        for quarter, part in records.quarters(tally).items():
            label = {"quarter": quarter}
            compared = records.comparisons(part, Resampling.of(part.times, settings, seed), ["rmse"])
            metrics["quarterly_scores"] += [label | record for record in records.scores(part, QUARTERLY)]
            metrics["quarterly_comparisons"] += [label | record for record in compared]


def _variants(
    entries: Sequence[Scored], scores: list[Record], folder: Path, settings: Evaluation, seed: int
) -> Iterator[Record]:
    """Each `<model>.<variant>` against `<model>`, at every lead at which they have the same test data."""
    bases = {entry.name: entry.name.partition(".")[0] for entry in entries if entry.name == entry.family}
    scored = dict.fromkeys((record["model"], record["lead_hours"]) for record in scores)
    for name, hours in scored:
        base = bases.get(name) or name
        if base != name and (base, hours) in scored:
            tally, reference = (Tally.read(Tally.path(folder, model, hours)) for model in (name, base))
            if not mismatch(tally, reference):
                yield from filter(
                    None, [against_model(tally, reference, Resampling.of(tally.times, settings, seed))]
                )


def _described(entry: Scored, layout: Layout) -> Record:
    """What a reader must know of a model to weigh its scores."""
    found = {method: Predictions(path) for method, path in prediction_sets(entry)[0].items()}
    model = found["model"]
    stores = {source: layout.store(source) for source in (entry.truth, *entry.sources)}
    origins = {
        source: read_header(path).get("origin", "real") for source, path in stores.items() if path.exists()
    }
    coarsened = [source for source in origins if "coarsened" in (origins[source], entry.sources.get(source))]
    return {
        "task": entry.task,
        "family": entry.family,
        "seed": entry.seed,
        "truth": entry.truth,
        "origins": origins,
        "coarsened": [source for source in coarsened if source != entry.truth],
        "methods": list(found),
        "grid": str(model.grid),
        "period": [model.calendar.text(time) for time in model.times[[0, -1]]],
        "notes": {method: predictions.notes for method, predictions in found.items() if predictions.notes},
    }
