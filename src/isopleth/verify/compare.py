"""`isopleth compare`: how runs differ in their settings, and in their scores on the same test data."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

from isopleth.config.evaluation import Evaluation
from isopleth.config.layout import Layout
from isopleth.config.messages import flattened
from isopleth.errors import IsoplethError
from isopleth.verify.bootstrap import Resampling
from isopleth.verify.metrics_file import Record, read_metrics
from isopleth.verify.score_sums import ScoreSums
from isopleth.verify.table import change_cells, columns
from isopleth.verify.verdicts import against_model, mismatch
from isopleth.verify.wording import TOO_SHORT, caveats, judged_values

HEADER = ("model", "lead", "field", "score", "A", "B", "", "change", "95% interval", "B is")


class Results:
    """A finished run, given by its folder or its metrics.json."""

    def __init__(self, path: Path) -> None:
        layout = Layout(root=path.parent if path.is_file() else path)
        self.root = layout.root
        if not layout.metrics.exists():
            inside = [str(file.parent) for file in sorted(self.root.glob("*/metrics.json"))]
            hint = f"Did you mean {' or '.join(inside)}?" if inside else "Give a finished run's folder."
            raise IsoplethError(f"{self.root} has no metrics.json. {hint}")
        self.metrics = read_metrics(layout.metrics)
        self.config: Record = self.metrics["provenance"].get("config", {})
        try:
            sums = [ScoreSums.read(path) for path in layout.sums.glob("[!.]*.npz")]
        except (BadZipFile, EOFError, OSError, ValueError) as error:
            raise IsoplethError(f"{layout.sums} is damaged ({error}). Copy or make it again.") from None
        if not sums:
            raise IsoplethError(f"{layout.sums} is missing or empty. Run the workflow again to make it.")
        sums.sort(key=lambda scored: (scored.model, scored.lead_hours))
        self.sums = {(scored.model, scored.lead_hours): scored for scored in sums}

    def settings(self) -> dict[str, str]:
        """By dotted key, with the hash of its code."""
        texts = {key: json.dumps(value, ensure_ascii=False) for key, value in flattened(self.config).items()}
        return texts | {"(code hash)": str(self.metrics["provenance"].get("code_hash"))[:12]}


def compare(roots: Sequence[Path]) -> None:
    """Print each later run against the first, or nothing if any of them is refused."""
    if len(roots) < 2:
        raise IsoplethError("Give at least two runs to compare, each as <results_dir>/<name>.")
    first, *others = map(Results, roots)
    print("\n\n".join([_compared(first, other) for other in others]))


def _compared(a: Results, b: Results) -> str:
    pairs = _pairs(a, b)
    rows = [row for before, after in pairs for row in _score_rows(a, b, before, after)]
    if not rows:
        raise IsoplethError(f"{a.root} and {b.root} have no model, lead and field in common.")
    notes = []
    for side, (label, run) in enumerate({"A": a, "B": b}.items()):
        paired = {pair[side].model for pair in pairs}
        unpaired = [name for name in run.metrics["models"] if name not in paired]
        if unpaired:
            notes.append(f"Only in {label}: {', '.join(unpaired)}.")
        notes += [note for name in sorted(paired) for note in caveats(run.metrics["models"][name])]
    if any(row[-2] == "none" for row in rows):
        notes.append(TOO_SHORT)
    notes.append("Intervals cover the choice of test period, not the training seed.")
    table = columns([HEADER, *rows], (1, 4, 5, 7, 8))
    return "\n".join([f"A: {a.root}", f"B: {b.root}", "", _settings(a, b), "", table, *dict.fromkeys(notes)])


def _settings(a: Results, b: Results) -> str:
    of_a = a.settings()
    of_b = b.settings()
    rows = [(key, of_a.get(key, "(absent)"), of_b.get(key, "(absent)")) for key in of_a | of_b]
    different = [row for row in rows if row[1] != row[2]]
    if not different:
        return "Settings and code are the same."
    return columns([("setting", "A", "B"), *different])


def _pairs(a: Results, b: Results) -> list[tuple[ScoreSums, ScoreSums]]:
    """Models pair by name, or else if each run has only one."""
    in_a = list(a.metrics["models"])
    in_b = list(b.metrics["models"])
    partner = {name: name for name in in_a if name in in_b}
    if len(in_a) == len(in_b) == 1:
        partner = {in_a[0]: in_b[0]}
    return [
        (scored, b.sums[partner[model], lead])
        for (model, lead), scored in a.sums.items()
        if (partner.get(model), lead) in b.sums
    ]


def _score_rows(a: Results, b: Results, before: ScoreSums, after: ScoreSums) -> Iterator[list[str]]:
    """Every field at a model's first lead, and their mean at each lead."""
    cause = mismatch(before, after)
    if cause:
        raise IsoplethError(
            f"{a.root} and {b.root} were scored on different test data: {before.model} has {cause}. "
            "Give both the same splits.test, files and region, and for simulated data the same seed."
        )
    settings = Evaluation.model_validate(a.config.get("evaluation", {}))
    resampling = Resampling.of(before.times, settings, a.metrics["provenance"].get("seed", 0))
    verdict = against_model(after, before, resampling)
    if verdict is None:
        return
    labels = [" / ".join(dict.fromkeys([before.model, after.model])), f"{before.lead_hours:g} h"]
    fields = verdict["fields"]
    first_lead = min(lead for name, lead in a.sums if name == before.model)
    if len(fields) == 1 or before.lead_hours == first_lead:
        for field in fields:
            of_b, of_a = judged_values(field)
            values = [field["metric"].upper(), of_a, of_b, field["units"]]
            yield [*labels, field["field"], *values, *change_cells(field)]
    if len(fields) > 1:
        yield [*labels, f"all {len(fields)}", "", "", "", "", *change_cells(verdict)]
