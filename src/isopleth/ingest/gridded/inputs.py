"""The inputs of one store: scanned once, placed on one grid, and read in canonical units."""

import dataclasses
import functools
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from isopleth.config.grids import GridSource
from isopleth.config.inputs import is_url
from isopleth.data.grid import Grid
from isopleth.digests import digest
from isopleth.errors import IsoplethError
from isopleth.ingest.formats import blaming
from isopleth.ingest.gridded.cutout import Cutout, place
from isopleth.ingest.gridded.fields import Field
from isopleth.ingest.gridded.file_variables import FileReader, FileVariable, Mesh
from isopleth.ingest.gridded.ledger import Ledger
from isopleth.ingest.gridded.netcdf import NetcdfReader
from isopleth.ingest.gridded.opening import open_input
from isopleth.ingest.gridded.plausible import clean
from isopleth.ingest.gridded.times import spelled_dates
from isopleth.ingest.negative_rain import is_undershoot
from isopleth.progress import track
from isopleth.remote import Remote, public

READ_VALUES = 2**21  # read at once, unless one record is larger
OPEN_FILES = 32
DATASET = "the dataset"


def scan(file: str, source: GridSource) -> list[FileVariable]:
    reader = open_input(file, source)
    try:
        with blaming(file):
            return reader.scan()
    finally:
        reader.close()


class InputFiles:
    def __init__(self, source: GridSource, files: Sequence[str], dataset: xr.Dataset | None = None) -> None:
        self.source, self.dataset = source, dataset
        self.addresses: dict[str, str] = {}  # only readers see these; all else has the public forms
        for file in files:
            self.addresses[public(file) + f" ({len(self.addresses)})" * (public(file) in self.addresses)] = (
                file
            )
        self.files = list(self.addresses)
        self.hashes: dict[str, str] = {}
        self.cutouts: dict[Mesh | None, Cutout] = {}
        self.native: dict[Mesh | None, Cutout] = {}  # the same, before any regridding
        self._placed: dict[Mesh | None, str] = {}
        self._open: dict[str, FileReader] = {}
        self._touched: set[str] = set()

    @classmethod
    def of(cls, source: GridSource, given: Sequence[str] | xr.Dataset) -> "InputFiles":
        if not isinstance(given, xr.Dataset):
            return cls(source, sorted(set(map(str, given))))
        coords = {name: spelled_dates(str(name), axis.variable) for name, axis in given.coords.items()}
        decoded = xr.decode_cf(given.assign_coords(coords), decode_times=False, decode_timedelta=False)
        return cls(source, [DATASET], decoded)

    def __str__(self) -> str:
        return self.files[0] + (f" (with {len(self.files) - 1} more)" if len(self.files) > 1 else "")

    def scan_keys(self, ledger: Ledger, *, hashed: bool = True) -> dict[str, str]:
        """Each file's key in the ledger. A remote store is known by its metadata."""
        settings = self.source.model_dump(include={"axes", "select"}), self.source.units.get("level")
        keys = {}
        for file in track(self.files, "Hashing files"):
            if self.dataset is not None or not hashed:
                self.hashes[file] = uuid.uuid4().hex
            elif is_url(file):
                self.hashes[file] = digest(
                    file, Remote(self.addresses[file], self.source.storage_options).state()
                )
            else:
                with blaming(file):
                    self.hashes[file] = ledger.hashes.content(Path(file))
            keys[file] = digest("scan", self.hashes[file], settings)
        return keys

    def scan(self, ledger: Ledger, keys: dict[str, str]) -> list[FileVariable]:
        variables = []
        for file in track(keys, "Scanning files"):
            found = ledger.recall(keys[file], functools.partial(self._scan, file))
            if not found:
                raise IsoplethError(f"{file} holds no gridded fields.")
            variables += [dataclasses.replace(variable, file=file) for variable in found]
        return variables

    def _scan(self, file: str) -> list[FileVariable]:
        self.release()
        with blaming(file):
            return self._reader(file).scan()

    def place(self, fields: list[Field], variables: list[FileVariable]) -> Grid:
        """Work out how each field reaches the grid, which is that of the earliest one."""
        meshes = list({variable.mesh: None for variable in variables if variable.mesh})
        source, first = self.source, None
        for field in sorted(
            fields, key=lambda f: np.inf if f.variable.times is None else f.variable.times.min()
        ):
            mesh = field.variable.mesh
            if mesh is None or mesh in self.cutouts:
                continue
            try:
                cutout = self.native[mesh] = place(mesh, source, meshes)
                if source.regrid:
                    from isopleth.ingest.gridded.regridding import regridded  # SciPy is slow to import

                    cutout = regridded(mesh, cutout, source.regrid, source.region)
            except IsoplethError as error:
                error.args = (f"{field}: {error}",)
                raise
            first = first or (field, cutout.grid)
            if cutout.grid is not first[1] and not cutout.grid.matches(first[1]):
                raise IsoplethError(
                    f"{field} is on another grid ({cutout.grid}) than {first[0]} ({first[1]}). Cut both to "
                    "the cells that they share with `region`, interpolate with `regrid`, or make two stores."
                )
            self.cutouts[mesh] = dataclasses.replace(cutout, grid=first[1])
            corner = [side.start for side in cutout.window]
            regrid = [source.regrid, source.region, source.crs] if source.regrid else None
            self._placed[mesh] = digest(corner, cutout.rows, cutout.columns, regrid)
        assert first is not None
        return first[1]

    def key(self, field: Field) -> str:
        """A hash of all that decides a field's values, and of nothing else, such as its file's name."""
        variable = field.variable
        which = [variable.name, variable.member, variable.levels, variable.address]
        how = [
            field.scale,
            field.offset,
            field.component,
            field.categorical,
            self.source.impossible,
            self.source.winds,
        ]
        what = [*which, field.meaning, field.standard_name, *how]
        return digest(self.hashes[variable.file], self._placed[variable.mesh], what)

    def read(self, field: Field, records: np.ndarray, levels: list[int]) -> np.ndarray:
        """(records, levels, y, x) on the grid, in canonical units. Records and levels ascend."""
        variable, cutout = field.variable, self.cutouts[field.variable.mesh]
        with blaming(variable.file):
            values = self._reader(variable.file).read(variable, records, levels, cutout.window)
        if self.source.origin == "forecast" and field.channel.rain:
            values = np.where(is_undershoot(values * field.scale), 0, values)
        # On such levels as a cloud's top, producers write codes of their own where there is none.
        values = clean(field, values, drop=self.source.impossible == "drop" or variable.elsewhere)
        if field.component:
            values = (np.sin if field.component == "sin" else np.cos)(np.radians(values))
        return cutout.apply(values, categorical=field.categorical)

    def batches(self, field: Field, count: int, levels: int = 1) -> Iterator[slice]:
        """Slices of `count` records that are each small enough to read at once."""
        cutout = self.cutouts[field.variable.mesh]
        cells = max(cutout.cells_read, cutout.grid.shape[0] * cutout.grid.shape[1])
        length = max(1, READ_VALUES // (cells * levels))
        return (slice(start, start + length) for start in range(0, count, length))

    def _reader(self, file: str) -> FileReader:
        if self.dataset is not None:
            return NetcdfReader(file, self.dataset, self.source)
        reader = self._open.pop(file, None) or open_input(self.addresses[file], self.source)
        self._open[file] = reader
        self._touched.add(file)
        if len(self._open) > OPEN_FILES:
            self._open.pop(next(iter(self._open))).close()
        return reader

    def release(self) -> None:
        """Close the files that were not read since the last call."""
        for file in self._open.keys() - self._touched:
            self._open.pop(file).close()
        self._touched.clear()

    def close(self) -> None:
        self._touched.clear()
        self.release()
