"""The folder of `isopleth score`, in which only what an earlier call wrote is ever replaced."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from isopleth.config.layout import Layout
from isopleth.errors import IsoplethError
from isopleth.files import atomic, read_json
from isopleth.outputs import guard_output
from isopleth.verify.findings import TABLES, maps_file
from isopleth.verify.metrics_file import Record
from isopleth.verify.score_sums import ScoreSums

COMMAND = "isopleth score"
FIGURES = ("leads", "maps", "errors", "quantiles", "series", "ranks", "spectra")


def _earlier_metrics(layout: Layout) -> Record | None:
    try:
        metrics = read_json(layout.metrics)
        return metrics if metrics["provenance"]["command"] == COMMAND else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _earlier_files(layout: Layout) -> set[Path]:
    """Those that the call which wrote the folder's metrics.json may have written."""
    metrics = _earlier_metrics(layout)
    if metrics is None:
        return set()
    files = {layout.metrics, layout.report}
    files |= {layout.root / f"{table}.csv" for table in TABLES if metrics.get(table)}
    files |= {ScoreSums.path(layout.sums, score["model"], score["lead_hours"]) for score in metrics["scores"]}
    for model in metrics["models"]:
        files.add(maps_file(layout.sums, model))
        stem = model.replace("+", "_")  # as the gallery spells it
        files |= {layout.figures / f"{stem}.{kind}.{suffix}" for kind in FIGURES for suffix in ("png", "pdf")}
    return files


def _foreign(path: Path) -> IsoplethError:
    return IsoplethError(f"{path} is not from `{COMMAND}`, so it is not replaced. Choose another --out.")


@contextmanager
def guarded_folder(out: Path, overwrite: bool) -> Iterator[None]:
    """Refuse a folder that holds other results, or earlier scores that are not to be overwritten."""
    layout = Layout(root=out)
    if out.exists() and not out.is_dir():
        raise IsoplethError(f"--out must be a folder, and {out} is a file.")
    if _earlier_metrics(layout) is None:
        for path in (layout.metrics, layout.report, layout.figures, layout.sums):
            if path.exists():
                raise _foreign(path)
    with guard_output(layout.metrics, overwrite=overwrite):
        yield


def publish(results: Path, out: Path) -> None:
    """Move finished results into `out`, in place of the earlier ones."""
    earlier = _earlier_files(Layout(root=out))
    moves = {out / path.relative_to(results): path for path in results.rglob("*") if path.is_file()}
    for target in moves.keys() - earlier:
        if target.exists():
            raise _foreign(target)
    for stale in earlier - moves.keys():
        stale.unlink(missing_ok=True)
    # metrics.json goes first, so that after an interruption it still tells which files are ours.
    for target in sorted(moves, key=lambda path: path != Layout(root=out).metrics):
        with atomic(target) as scratch:
            moves[target].rename(scratch)
