"""Bring a store up to date with its inputs.

The next version is built in a hidden folder beside the store, and replaces it only when whole. A refusal or a
kill therefore leaves the store as it was, and the next run goes on from the shards that were finished.
"""

import contextlib
import functools
import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from isopleth.config.grids import GridSource
from isopleth.config.inputs import is_url
from isopleth.data.variables import channels_to_json
from isopleth.data.writer import chunking, lay_out, seal
from isopleth.digests import digest
from isopleth.errors import IsoplethError
from isopleth.files import atomic, remove, try_lock, write_json
from isopleth.ingest.gridded import summary
from isopleth.ingest.gridded.inputs import InputFiles, scan
from isopleth.ingest.gridded.ledger import FOLDER, Ledger, code_hash
from isopleth.ingest.gridded.plan import StorePlan, make_plan
from isopleth.ingest.gridded.reading import reading_of
from isopleth.ingest.gridded.shards import ShardWriter
from isopleth.ingest.gridded.spool import Spool
from isopleth.ingest.gridded.workers import in_parallel
from isopleth.ingest.replacing import check_nothing_lost, guard_store
from isopleth.progress import track
from isopleth.shares import PeriodShare

log = logging.getLogger(__name__)

BYTES_A_WORKER = 2**29  # with less to do than this, starting a process costs more than it saves


def ingest(
    source: GridSource,
    files: Sequence[str],
    out: Path,
    workers: int = 1,
    *,
    overwrite: bool = True,
    refetch: bool = False,
) -> None:
    """Make or update the store `out` from files, Zarr stores or URLs. `source.files` is not consulted.

    With `refetch`, nothing that `out` holds of a URL is reused, whatever its server says of the chunks' versions.
    """
    if not files:
        raise IsoplethError(f"There are no `files` to make {out} from.")
    inputs = InputFiles.of(source, files)
    _update(inputs, out, workers, overwrite=overwrite, afresh=refetch and any(map(is_url, inputs.files)))


def ingest_share(
    source: GridSource, files: Sequence[str], out: Path, workers: int, share: PeriodShare | None
) -> None:
    """Some of the shards of the next version, which `ingest` then finds finished. A call with no share comes first."""
    out = out.resolve()
    with contextlib.closing(InputFiles.of(source, files)) as inputs:
        if share:
            _write_share(inputs, out, workers, share)
        else:
            _prepare_shares(inputs, out, workers)


def _prepare_shares(inputs: InputFiles, out: Path, workers: int) -> None:
    with guard_store(out, inputs.files), _workshop(out, keep=True) as folder:
        ledger = Ledger(out, folder)
        plan = _plan(inputs, ledger, workers)
        ledger.save(folder)
        _frame(plan, folder)
        if plan.channels:
            _writer(plan, out, folder).reuse()


def _write_share(inputs: InputFiles, out: Path, workers: int, share: PeriodShare) -> None:
    """Shards are taken on trust here, so that not every job hashes them all. `ingest` checks them afterwards."""
    folder = _unfinished(out)
    plan = _plan(inputs, Ledger(out, folder), workers)
    if not plan.channels:
        return
    writer = _writer(plan, out, folder)
    left = set(writer.reuse(trusting=True))
    shards = [shard for shard in share.of(writer.shards) if shard in left]
    for shard in track(shards, f"Writing {out.name}"):
        writer.write(shard)


def _unfinished(out: Path) -> Path:
    return out.with_name(f".{out.name}.unfinished")


def ingest_for_a_command(source: GridSource, data: Sequence[str] | xr.Dataset, out: Path) -> None:
    """A scratch store, of files or of an open dataset. No later run updates it, so the files are not hashed."""
    _update(InputFiles.of(source, data), out, 1, overwrite=True, afresh=False, hashed=False)


@contextlib.contextmanager
def _workshop(out: Path, keep: bool = False) -> Iterator[Path]:
    """The folder of the next version, locked against a second writer. It stays only for its finished shards."""
    folder = _unfinished(out)
    (folder / FOLDER).mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        if not try_lock(folder / FOLDER / "lock", held):
            raise IsoplethError(f"Another ingest is writing {out}. Wait for it to end.")
        for scratch in list(folder.rglob("*.partial")):
            remove(scratch)
        try:
            yield folder
        finally:
            if not keep and not any((folder / FOLDER / "shards").glob("*.json")):
                shutil.rmtree(folder, ignore_errors=True)


def _plan(inputs: InputFiles, ledger: Ledger, workers: int, hashed: bool = True) -> StorePlan:
    keys = inputs.scan_keys(ledger, hashed=hashed)
    new = [file for file, key in keys.items() if key not in ledger and Path(file).is_file()]
    size = sum(Path(file).stat().st_size for file in new)
    workers = min(workers, len(new), size // (4 * BYTES_A_WORKER))
    if workers > 1:
        scans = in_parallel(functools.partial(scan, source=inputs.source), new, workers)
        for file, variables in zip(track(new, "Scanning files"), scans, strict=True):
            ledger.recall(keys[file], variables.copy)
    return make_plan(inputs, inputs.scan(ledger, keys), ledger)


def _frame(plan: StorePlan, folder: Path) -> dict[str, Any]:
    """Write coordinates, static fields and metadata anew, round any shards that a killed run left."""
    for entry in folder.iterdir():
        if entry.name != FOLDER and not (entry.name == "fields" and plan.channels):
            remove(entry)
    header = lay_out(
        folder / "frame",
        grid=plan.grid,
        axis=plan.axis,
        channels=plan.channels,
        static=plan.static,
        tile=plan.inputs.source.tile,
    )
    for entry in list((folder / "frame").iterdir()):
        if (folder / entry.name).exists():
            (entry / "zarr.json").replace(folder / entry.name / "zarr.json")
        else:
            entry.rename(folder / entry.name)
    remove(folder / "frame")
    return header


def _writer(plan: StorePlan, old: Path, folder: Path) -> ShardWriter:
    chunks, size = chunking(len(plan.channels), plan.grid.shape, plan.inputs.source.tile)
    layout = digest(code_hash(), channels_to_json(plan.channels), plan.grid.shape, chunks, size)
    return ShardWriter(plan, layout, size[0], old, folder)


def _fill(writer: ShardWriter, out: Path, workers: int) -> dict[str, Any]:
    """Write the shards that are missing, and give the statistics of all."""
    plan = writer.plan
    size = writer.length * len(plan.channels) * plan.grid.area.size
    left = writer.reuse()
    if len(left) < len(writer.shards):
        log.info("%s: %d of %d shards are left to write.", out, len(left), len(writer.shards))
    workers = min(workers, len(left), len(left) * 4 * size // BYTES_A_WORKER)
    if workers > 1:
        plan.inputs.close()
    for _ in zip(track(left, f"Writing {out.name}"), in_parallel(writer.write, left, workers), strict=True):
        pass
    tallies = (shard.receipt()["tally"] for shard in writer.shards)
    return summary.merge(plan.channels, tallies, len(plan.times) * len(plan.grid.y) * len(plan.grid.x))


def _build(plan: StorePlan, old: Path, out: Path, folder: Path, workers: int) -> None:
    """Make the whole next version of `out` in `folder`, with what can be reused of the store `old`."""
    inputs = plan.inputs
    header = _frame(plan, folder)
    statistics = {}
    if plan.channels:
        statistics = _fill(_writer(plan, old, folder), out, workers)
    for channel, values in plan.static.items():
        statistics |= summary.merge([channel], [summary.tally(values[None, None])], values.size)
    try:
        summary.check([*plan.channels, *plan.static], statistics, str(inputs))
    except IsoplethError:
        remove(folder)  # other channels make other shards, so none of these could be kept
        raise
    write_json(folder / FOLDER / "manifest.json", {"inputs": inputs.hashes})
    notes = {"statistics": statistics, "summary": summary.describe(plan, statistics)}
    seal(folder, header | {"origin": inputs.source.origin, "reading": reading_of(plan), "notes": notes})


@contextlib.contextmanager
def _spooling(inputs: InputFiles, folder: Path) -> Iterator[None]:
    path = folder / FOLDER / "spool.partial"
    inputs.spool = Spool(path, inputs.source)
    try:
        yield
    finally:
        inputs.spool = None
        path.unlink(missing_ok=True)


def _update(
    inputs: InputFiles, out: Path, workers: int, *, overwrite: bool, afresh: bool, hashed: bool = True
) -> None:
    out = Path(out).resolve()
    try:
        with guard_store(out, inputs.files), _workshop(out) as folder, contextlib.closing(inputs):
            old = folder / "no earlier store" if afresh else out
            ledger = Ledger(old, folder)
            with _spooling(inputs, folder):
                plan = _plan(inputs, ledger, workers, hashed)
                if not overwrite:
                    check_nothing_lost(out, plan)
                ledger.save(folder)
                _build(plan, old, out, folder, workers)
            with atomic(out) as whole:
                folder.rename(whole)
    except OSError as error:
        raise IsoplethError(f"{out} cannot be written: {error.strerror or error}.") from error
