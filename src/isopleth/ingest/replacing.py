"""What an ingest may replace: never an input or a folder that is no store, and unasked nothing that it would lose."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from isopleth.data.report_store import ReportStore
from isopleth.data.store import Store, read_header
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError, check_format
from isopleth.files import read_json
from isopleth.ingest.gridded.ledger import known_inputs
from isopleth.ingest.gridded.plan import StorePlan
from isopleth.migrations import FORMAT
from isopleth.outputs import guard_output


def _has_header(out: Path) -> bool:
    """Whether `out` is a store whose header can be read. One of a newer format is refused."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        check_format(read_json(out / "zarr.json")["attributes"]["isopleth"]["format"], FORMAT, out)
        return True
    return False


def _is_store_or_empty(out: Path) -> bool:
    """A store that has lost its header is known by its list of inputs."""
    return _has_header(out) or bool(known_inputs(out)) or (out.is_dir() and not any(out.iterdir()))


@contextlib.contextmanager
def guard_store(out: Path, inputs: Iterable[str | Path]) -> Iterator[None]:
    with guard_output(out, inputs, overwrite=True, replaceable=_is_store_or_empty):
        yield


def _lost_channels(old: Iterable[Channel], new: Iterable[Channel]) -> str:
    lost = {channel.name for channel in old} - {channel.name for channel in new}
    return ", ".join(sorted(lost)[:5])


def _lost_fields(old: Store, new: StorePlan) -> str:
    """In words, what the old store holds and the new one would not. Empty if nothing."""
    if not old.grid.matches(new.grid):
        return f"another grid ({old.grid})"
    lost = _lost_channels([*old.channels, *old.static_channels], [*new.channels, *new.static])
    if lost:
        return lost
    with contextlib.suppress(IsoplethError):  # a damaged store is repaired
        old_times = old.labels
        new_times = new.axis.shown(new.channels)
        if not np.isin(old_times, new_times).all():  # the same intervals may be stamped otherwise
            old_times = old.times
            new_times = new.times
        lost_times = np.setdiff1d(old_times, new_times)
        if lost_times.size:
            return f"{len(lost_times):,} other times, from {old.calendar.text(lost_times[0])}"
        if not _keeps_inputs(old, new) and not _keeps_values(old, old_times, new, new_times):
            return "other values, from other files"
    return ""


def _keeps_inputs(old: Store, new: StorePlan) -> bool:
    """Whether each earlier file is still an input, under its name or with its content."""
    before = known_inputs(old.path)
    now = new.inputs.hashes
    contents = set(now.values())
    return bool(before) and all(file in now or content in contents for file, content in before.items())


def _keeps_values(old: Store, old_times: np.ndarray, new: StorePlan, new_times: np.ndarray) -> bool:
    """Judged by the static fields, and by the first and the last of the old times."""
    pairs = [(old.static[c.name], values) for c, values in new.static.items() if c.name in old.static]
    names = [channel.name for channel in new.channels]
    order = [names.index(channel.name) for channel in old.channels if channel in new.channels]
    if old_times.size:
        for k in {0, len(old_times) - 1}:
            rows = np.flatnonzero(new_times == old_times[k])
            pairs.append((old.read(old.times[[k]]), new.read(rows)[:, order]))
    return all(a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-2, equal_nan=True) for a, b in pairs)


def _lost_reports(old: ReportStore, new: ReportStore) -> str:
    lost_channels = _lost_channels(old.channels, new.channels)
    if lost_channels:
        return lost_channels
    lost = 0
    for block in old.blocks():
        now = new.between(block.time[0], block.time[-1])
        before = set(zip(block.station, block.time, strict=True))
        lost += len(before.difference(zip(now.station, now.time, strict=True)))
    return f"{lost:,} other reports" if lost else ""


def check_nothing_lost(out: Path, new: StorePlan | ReportStore) -> None:
    if not _has_header(out):
        return
    kind = read_header(out)["kind"]
    if kind == "stations" and isinstance(new, ReportStore):
        lost = _lost_reports(ReportStore(out), new)
    elif kind == "grid" and isinstance(new, StorePlan):
        lost = _lost_fields(Store(out), new)
    else:
        lost = "another kind of data"
    if lost:
        raise IsoplethError(
            f"{out} holds {lost}, which would be lost. To add to it, name its earlier files too; to replace it, "
            "pass --overwrite."
        )
