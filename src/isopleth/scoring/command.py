"""`isopleth score`, and its Python function: from users' data to metrics.json and the report."""

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from isopleth.allocator import warm_heap
from isopleth.config.evaluation import Evaluation
from isopleth.config.layout import Layout
from isopleth.data.calendar import HOUR
from isopleth.data.domain import Points
from isopleth.data.statistics import measure
from isopleth.errors import IsoplethError, suggest
from isopleth.files import scratch_beside
from isopleth.ingest.command_inputs import CommandInputs
from isopleth.remote import public
from isopleth.scoring.folder import COMMAND, guarded_folder, publish
from isopleth.scoring.inputs import Input, MethodSeries, is_named, meanings_of
from isopleth.scoring.opening import Data, as_list, name_of, open_input, open_references, read_terrain
from isopleth.scoring.pairing import Pairing, PairingOptions
from isopleth.scoring.places import places_with_values
from isopleth.scoring.result import Scores
from isopleth.verify import records
from isopleth.verify.aligned import AlignedPredictions
from isopleth.verify.daily import DailySample
from isopleth.verify.findings import Findings
from isopleth.verify.indices import Days
from isopleth.verify.score_sums import ScoreSums, dated_interval
from isopleth.verify.scorer import MissingPredictionError, Scorer

log = logging.getLogger(__name__)

ROLES = ("prediction", "truth", "reference", "terrain", "evaluation")
AT_FIRST_LEAD = ("quantiles", "detail", "ranks", "maps", "spectra")


def score(
    prediction: Data,
    truth: Data,
    reference: Data | Mapping[str, Data] | None = None,
    *,
    variables: str | Sequence[str] = (),
    period: Sequence[Any] | None = None,
    regrid: Literal["bilinear", "nearest", "conservative"] | None = None,
    terrain: Data | None = None,
    over: Path | str | None = None,
    stamp: Literal["start", "middle", "end"] | None = None,
    skip_missing: bool = False,
    as_stamped: bool = False,
    settings: Mapping[str, Any] | None = None,
    out: Path | str | None = None,
    overwrite: bool = False,
) -> Scores:
    """Score a `prediction` against the `truth`. Each is a Dataset, a DataArray, a DataFrame or paths.

    `reference` is another method, a list of them, or a dict of them by name. The keywords are the options of
    `isopleth score`. With `out`, that folder gets metrics.json and the report too.

    The result shows as a table in a notebook. Its `scores` is a DataFrame with the columns `model`, `method`,
    `variable`, `level`, `lead_hours`, `metric`, `value` and `units`. It also has `verdict`, `comparisons`, `realism`,
    `stations` and `areas`. Raises `IsoplethError` on bad input.
    """
    settings = settings or {}
    for role in settings:
        if role not in ROLES:
            raise IsoplethError(f"settings: '{role}' is not an input of this command. {suggest(role, ROLES)}")
    if period is not None and (isinstance(period, str) or len(period) != 2):
        raise IsoplethError("period: give a start and an end.")
    options = PairingOptions(
        [variables] if isinstance(variables, str) else list(variables),
        (str(period[0]), str(period[1])) if period else None,
        regrid,
        skip_missing,
        as_stamped,
    )
    warm_heap()
    with ExitStack() as held:
        held.enter_context(_saying_once())
        if out is None:
            scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="isopleth-")))
        else:
            held.enter_context(guarded_folder(Path(out), overwrite))
            scratch = held.enter_context(scratch_beside(Path(out) / "scores"))
        new = CommandInputs({}, settings, scratch)
        evaluation = new.source(Evaluation, "evaluation", {})
        pairing = Pairing(options, None if terrain is None else read_terrain(terrain, new))
        over = over or evaluation.areas
        if over:
            from isopleth.ingest.polygons import read_polygons  # GDAL is slow to load

            pairing.polygons = read_polygons(over)

        methods = {"model": open_input(prediction, "prediction", new, stamp)}
        if reference is not None:
            methods |= open_references(reference, new, stamp)
        name = name_of(prediction, "prediction")
        config = {
            "prediction": _shown(prediction),
            "truth": _shown(truth),
            "references": _shown([] if reference is None else reference),
            "terrain": _shown([] if terrain is None else terrain),
            "over": over and str(over),
            **asdict(options),
            "stamp": stamp,
            "evaluation": evaluation.model_dump(mode="json"),
        }
        versions = {"isopleth": metadata.version("isopleth")}
        provenance = {"name": name, "command": COMMAND, "config": config, "versions": versions}
        layout = Layout(root=scratch / "results")
        findings = Findings(layout.sums, evaluation, 0, provenance)
        first_lead = Scoring(name, methods, open_input(truth, "truth", new, stamp), pairing, findings).run(
            held
        )
        if out is not None:
            findings.write(layout)
            write_report(layout, name, first_lead)
            publish(layout.root, Path(out))
    return Scores(findings.metrics)


def write_report(layout: Layout, name: str, aligned: AlignedPredictions) -> None:
    from isopleth.report.cases import CaseReader  # matplotlib is slow to load
    from isopleth.report.chapters import Subject
    from isopleth.report.page import write_page

    write_page(layout, [Subject(name, [CaseReader(aligned)])], {})


def _shown(data: Any) -> list[str]:
    """For the provenance: paths without any secret, and of an object its type."""
    if isinstance(data, dict):
        return [shown for part in data.values() for shown in _shown(part)]
    return [
        public(str(item)) if isinstance(item, str | Path) else type(item).__name__ for item in as_list(data)
    ]


@contextmanager
def _saying_once() -> Iterator[None]:
    """Each member and lead is read on its own, and would repeat ingest's warnings. Gaps concern training alone."""
    said = set[str]()

    def is_news(record: logging.LogRecord) -> bool:
        repeated = record.getMessage() in said
        said.add(record.getMessage())
        return not repeated and not getattr(record, "concerns_training", False)

    names = [name for name in logging.root.manager.loggerDict if name.startswith("isopleth.ingest.")]
    with ExitStack() as filters:
        for logger in map(logging.getLogger, names):
            logger.addFilter(is_news)
            filters.callback(logger.removeFilter, is_news)
        yield


@dataclass
class Scoring:
    """Adds the methods' scores to `findings`."""

    name: str
    methods: Mapping[str, Input]  # `model` first
    truth: Input
    pairing: Pairing
    findings: Findings

    def run(self, held: ExitStack) -> AlignedPredictions:
        """Score lead by lead, and give the first lead, whose files stay open in `held` for the report's maps."""
        areas = self.pairing.polygons.areas() if self.pairing.polygons else None
        truth, meanings = self._open_truth(held, areas)
        places = areas or (truth.first.domain if isinstance(truth.first.domain, Points) else None)
        leads: list[Any] = self.methods["model"].leads(meanings) or [None]
        first = None
        for lead in leads:
            with ExitStack() as of_lead:
                files = of_lead if first else held
                methods = {name: x.open(files, meanings, lead, places) for name, x in self.methods.items()}
                aligned = self.pairing.align(methods, truth, lead or 0)
                if aligned is None:
                    continue
                if first is None:
                    sums = self._sums(aligned, lead, AT_FIRST_LEAD)
                    self.findings.metrics["models"][self.name] = self._described(aligned, truth, sums)
                    first = aligned
                else:
                    sums = self._sums(aligned, lead, ["spectra"] if lead == leads[-1] else [])
                self.findings.add(sums, aligned.domain)
        if first is None or not self.findings.metrics["scores"]:
            within = " within --period" if self.pairing.options.period else ""
            raise IsoplethError(
                f"{self.methods['model']} ({_span(methods['model'])}) and the truth ({_span(truth)}) "
                f"have no value at a common time{within}."
            )
        return first

    def _open_truth(self, held: ExitStack, areas: Points | None) -> tuple[MethodSeries, list[str]]:
        """The truth, and the names and meanings of those of its variables that may be scored."""
        predicted = self.methods["model"].meanings()
        offered = predicted or self.truth.meanings()
        variables = self.pairing.options.variables
        named = {
            name: x for name, x in offered.items() if is_named(name, variables) or is_named(x, variables)
        }
        wanted = named or offered
        truth = self.truth.open(held, list(dict.fromkeys([*wanted, *wanted.values()])), None, areas)
        observed = meanings_of(truth.first)
        meanings = list(dict.fromkeys([*observed, *observed.values()]))
        lacking = [
            name for name, meaning in wanted.items() if name not in meanings and meaning not in meanings
        ]
        if predicted and lacking:
            log.warning(
                "The truth has no %s to score. Name it under `variables` in --settings.", " or ".join(lacking)
            )
        if named:
            meanings = [name for name in meanings if name in named or name in named.values()] or meanings
        return truth, meanings

    def _sums(self, aligned: AlignedPredictions, lead: int | None, wanted: Sequence[str]) -> ScoreSums:
        truth = aligned.truth
        sample = None
        if "maps" in wanted:
            sample = DailySample.of(
                truth, aligned.channels, aligned.domain, places_with_values(truth, truth.times)
            )
        scorer = Scorer(
            aligned.domain,
            truth.calendar,
            aligned.channels,
            self.findings.settings,
            statistics=measure(truth, truth.times).select(
                [c for c in aligned.truth_channels if c.component != "cos"]
            ),
            left_out={"missing": self.pairing.missing(aligned)},
            days=Days.of(truth, aligned.channels, truth.times[0]),
            sample=sample,
            wanted=wanted,
            interval=dated_interval(truth),
        )
        try:
            aligned.feed([scorer], self.name)
        except MissingPredictionError as error:
            raise IsoplethError(
                f"{error} To leave missing values out for every method, pass --skip-missing."
            ) from None
        return scorer.sums(self.name, (lead or 0) / HOUR)

    def _described(self, aligned: AlignedPredictions, truth: MethodSeries, sums: ScoreSums) -> dict[str, Any]:
        source = Path(truth.name).name
        places = str(aligned.domain)
        if truth.first.domain.shape != aligned.domain.shape:
            places += f", of the truth's {truth.first.domain}"
        return {
            "task": "score",
            "family": self.name,
            "seed": 0,
            "truth": source,
            "origins": {source: getattr(truth.first, "origin", "real")},
            "coarsened": [],
            **records.coverage(sums),
            "without_terrain": self.pairing.without_terrain,
            "grid": places,
            "period": sums.period(),
            "notes": {},
        }


def _span(method: MethodSeries) -> str:
    return " to ".join(map(method.first.calendar.text, method.first.times[[0, -1]]))
