"""Reading metrics.json, and finding its records."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isopleth.errors import IsoplethError, check_format
from isopleth.files import read_json
from isopleth.migrations import FORMAT

Record = dict[str, Any]

LISTS = (
    "verdicts",
    "realism",
    "scores",
    "comparisons",
    "quarterly_scores",
    "quarterly_comparisons",
    "spectra",
    "quantile_plots",
    "rank_histograms",
    "stations",
    "areas",
    "area_verdicts",
    "area_scores",
    "area_comparisons",
    "seeds",
    "variants",
    "rankings",
    "checkpoints",
)
LEVEL = 0.01  # a smaller change is no win and no loss, however sure it is
MOST_DRAWN = 4  # fields in a figure
USUAL_FIELDS = ("t2m", "msl", "t850", "z500", "r500", "r700", "tp", "si10", "u10", "u850")


def read_metrics(path: Path) -> Record:
    from isopleth.migrations import upgrade_metrics  # with numpy, which the Snakefile does without

    try:
        metrics = read_json(path)
    except OSError as error:
        raise IsoplethError(f"{path} cannot be read ({error.strerror}). Has the workflow finished?") from None
    except ValueError as error:
        raise IsoplethError(f"{path} is not JSON ({error}). Delete it and run the workflow again.") from None
    check_format(metrics.get("format") if isinstance(metrics, dict) else None, FORMAT, path)
    return upgrade_metrics({key: [] for key in LISTS} | metrics)


def field_name(record: Record) -> str:
    """`t850`, or `t2m`."""
    return record["variable"] + ("" if record["level"] is None else f"{record['level']:g}")


def leading_fields(names: Sequence[str], most: int) -> list[str]:
    """The fields to show where there is no room for all: chosen by convention, never by their scores."""
    usual = [name for name in USUAL_FIELDS if name in names]
    return list(dict.fromkeys([*usual, *names]))[:most]


def headline(metrics: Record, model: str, key: str = "verdicts") -> Record | None:
    """A model's verdict at its first lead."""
    verdicts = [verdict for verdict in metrics[key] if verdict["model"] == model]
    return min(verdicts, key=lambda verdict: verdict["lead_hours"], default=None)


def first_seeds(metrics: Record) -> list[str]:
    """One model of each set that differs only in its seed."""
    families: dict[str, str] = {}
    for name, model in metrics["models"].items():
        families.setdefault(model["family"], name)
    return list(families.values())
