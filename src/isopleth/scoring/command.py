"""From the command's files to metrics.json and the report."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.config.evaluation import Evaluation
from isopleth.config.inputs import expand
from isopleth.config.layout import Layout
from isopleth.data.calendar import HOUR
from isopleth.data.domain import Points
from isopleth.data.statistics import measure
from isopleth.errors import IsoplethError, suggest
from isopleth.files import atomic, read_json, remove, scratch_beside
from isopleth.ingest.given import NewData
from isopleth.remote import public
from isopleth.report.cases import CaseReader
from isopleth.report.chapters import Subject
from isopleth.report.page import write_page
from isopleth.scoring.opening import Opened, UserFiles
from isopleth.scoring.pairing import Pairing
from isopleth.verify import records
from isopleth.verify.aligned import AlignedPredictions
from isopleth.verify.findings import TABLES, Findings
from isopleth.verify.indices import Days
from isopleth.verify.score_sums import ScoreSums
from isopleth.verify.scorer import MissingPredictionError, Scorer

log = logging.getLogger(__name__)

ROLES = ("prediction", "truth", "reference", "evaluation")
OUTPUTS = ("sums", "figures", *(f"{name}.csv" for name in TABLES), "report.html", "metrics.json")


def _name(path: str) -> str:
    name = re.sub(r"(\.(gz|zip|bz2|xz))*$", "", Path(public(path)).name)
    return re.sub(r"[^\w+-]+", "_", Path(name).stem).strip("_-")[:60] or "prediction"


def _check_out(out: Path, overwrite: bool) -> None:
    """Only what an earlier `isopleth score` wrote is ever replaced."""
    if out.exists() and not out.is_dir():
        raise IsoplethError(f"--out must be a folder, and {out} is a file.")
    if there := [name for name in reversed(OUTPUTS) if (out / name).exists()]:
        try:
            ours = read_json(out / "metrics.json")["provenance"]["command"] == "isopleth score"
        except (OSError, ValueError, KeyError, TypeError):
            ours = False
        if not ours:
            raise IsoplethError(
                f"{out / there[0]} is not from `isopleth score`, so it is not replaced. Choose another --out."
            )
        if not overwrite:
            raise IsoplethError(f"{out} already holds scores. Pass --overwrite to replace them.")


def _references(given: list[UserFiles]) -> dict[str, UserFiles]:
    """Each is a method of its own, unless no two have a variable at the same time."""
    if len(given) > 1 and all(files.gridded for files in given):
        pairs = combinations([files.held() for files in given], 2)
        if not any(np.isin(a[name], b[name]).any() for a, b in pairs for name in a.keys() & b.keys()):
            return {"reference": replace(given[0], files=[file for files in given for file in files.files])}
    named: dict[str, UserFiles] = {}
    for files in given:
        name = _name(files.files[0])
        named[f"{name}_{len(named) + 1}" if name in (*named, "model", "truth") else name] = files
    return named


@dataclass(frozen=True)
class Scoring:
    prediction: Sequence[str]
    truth: Sequence[str]
    references: Sequence[str] = ()
    pairing: Pairing = field(default_factory=Pairing)
    stamp: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def write(self, out: Path, overwrite: bool = False) -> None:
        for role in self.settings.keys() - {*ROLES}:
            raise IsoplethError(f"settings: '{role}' is not an input of this command. {suggest(role, ROLES)}")
        _check_out(out, overwrite)
        with scratch_beside(out / "scores" if out.exists() else out) as scratch, ExitStack() as kept:
            new, layout = NewData({}, self.settings, scratch), Layout(root=scratch / "results")
            given = {
                key: list(map(public, getattr(self, key))) for key in ("prediction", "truth", "references")
            }
            settings = new.source(Evaluation, "evaluation", {})
            provenance = {
                "name": _name(self.prediction[0]),
                "command": "isopleth score",
                "config": given
                | asdict(self.pairing)
                | {"stamp": self.stamp, "evaluation": settings.model_dump()},
                "versions": {"isopleth": metadata.version("isopleth")},
            }
            findings = Findings(layout.sums, settings, 0, provenance)
            subject = self._score(new, findings, kept)
            findings.write(layout)
            write_page(layout, [subject], {})
            for name in OUTPUTS:
                if (layout.root / name).exists():
                    with atomic(out / name) as path:
                        (layout.root / name).rename(path)
                else:
                    remove(out / name)

    def _score(self, new: NewData, findings: Findings, kept: ExitStack) -> Subject:
        """Lead by lead. The files of the first stay open in `kept`, for the report's maps."""

        def files(role: str, given: Sequence[str]) -> UserFiles:
            return UserFiles(expand(given), role, new, self.stamp)

        name, ours, theirs = (
            _name(self.prediction[0]),
            files("prediction", self.prediction),
            files("truth", self.truth),
        )
        offered, asked = ours.variables() or theirs.variables(), " ".join(self.pairing.variables)
        named = [variable for variable in offered if re.search(rf"\b{re.escape(variable)}_?[\d.]*\b", asked)]
        truth = theirs.open(kept, named or offered, None, None)
        variables = list(dict.fromkeys(channel.variable for channel in self.pairing.chosen(truth).values()))
        if lacking := [variable for variable in named or ours.variables() if variable not in variables]:
            log.warning(
                "The truth has no %s to score. Name it under `variables` in --settings.", " or ".join(lacking)
            )
        methods = {"model": ours} | _references([files("reference", [file]) for file in self.references])
        places = truth.first.domain if isinstance(truth.first.domain, Points) else None
        subject, leads = None, ours.leads(variables)
        for lead in leads or [None]:  # type: ignore[list-item]
            with ExitStack() as held:
                opened = {
                    m: x.open(held if subject else kept, variables, lead, places) for m, x in methods.items()
                }
                if aligned := self.pairing.align(opened, truth, lead or 0):
                    wanted = ["quantiles", "detail", "ranks", "maps"] * (not subject)
                    wanted += ["spectra"] * (not subject or lead == leads[-1])
                    sums = self._scorer(aligned, findings.settings, wanted, name).sums(
                        name, (lead or 0) / HOUR
                    )
                    findings.add(sums, aligned.domain)
                    findings.metrics["models"].setdefault(name, _described(aligned, truth, sums))
                    subject = subject or Subject(name, [CaseReader(aligned)])
        if not (subject and findings.metrics["scores"]):
            spans = [
                " to ".join(map(x.first.calendar.text, x.first.times[[0, -1]]))
                for x in (opened["model"], truth)
            ]
            raise IsoplethError(
                f"{ours} ({spans[0]}) and the truth ({spans[1]}) have no value at a common time"
                + (" within --period." if self.pairing.period else ".")
            )
        return subject

    def _scorer(
        self, aligned: AlignedPredictions, settings: Evaluation, wanted: Sequence[str], name: str
    ) -> Scorer:
        truth = aligned.truth
        scorer = Scorer(
            *(aligned.domain, truth.calendar, aligned.channels, settings),
            statistics=measure(truth, truth.times).select(
                [c for c in aligned.truth_channels if c.component != "cos"]
            ),
            left_out={"missing": self.pairing.missing(aligned)},
            days=Days.of(truth, aligned.channels, truth.times[0]),
            wanted=wanted,
        )
        try:
            aligned.feed([scorer], name)
        except MissingPredictionError as error:
            raise IsoplethError(
                f"{error} To leave missing values out for every method, pass --skip-missing."
            ) from None
        return scorer


def _described(aligned: AlignedPredictions, truth: Opened, sums: ScoreSums) -> dict[str, Any]:
    source, whole = Path(truth.name).name, truth.first.domain
    return {
        "task": "score",
        "family": sums.model,
        "seed": 0,
        "truth": source,
        "origins": {source: getattr(truth.first, "origin", "real")},
        "coarsened": [],
        **records.coverage(sums),
        "grid": str(aligned.domain) + f", of the truth's {whole}" * (whole.shape != aligned.domain.shape),
        "period": [sums.calendar.text(time) for time in sums.times[[0, -1]]],
        "notes": {},
    }
