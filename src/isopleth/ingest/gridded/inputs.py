"""The inputs of one store: scanned once, placed on one grid, and read in canonical units."""

import contextlib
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
from isopleth.ingest.gridded.spool import Spool, whole_shape
from isopleth.ingest.gridded.times import spelled_dates
from isopleth.ingest.negative_rain import is_undershoot
from isopleth.progress import track
from isopleth.remote import Remote, public

READ_VALUES = 2**21  # read at once, unless one record is larger
OPEN_FILES = 32
DATASET = "the dataset"


def _numbered(variables: list[FileVariable]) -> list[FileVariable]:
    return [dataclasses.replace(variable, number=number) for number, variable in enumerate(variables)]


def _first_time(field: Field) -> float:
    times = field.variable.times
    return np.inf if times is None else times.min()


def scan(file: str, source: GridSource) -> list[FileVariable]:
    reader = open_input(file, source)
    try:
        with blaming(file):
            return _numbered(reader.scan())
    finally:
        reader.close()


class InputFiles:
    def __init__(self, source: GridSource, files: Sequence[str], dataset: xr.Dataset | None = None) -> None:
        self.source = source
        self.dataset = dataset
        self.spool: Spool | None = None
        self.addresses: dict[str, str] = {}  # only readers see these; all else has the public forms
        for file in files:
            name = public(file)
            if name in self.addresses:  # addresses that differ only in their secrets
                name += f" ({len(self.addresses)})"
            self.addresses[name] = file
        self.files = list(self.addresses)
        self.hashes: dict[str, str] = {}
        self.cutouts: dict[Mesh | None, Cutout] = {}
        self.native: dict[Mesh | None, Cutout] = {}  # the same, before any regridding
        self._placed: dict[Mesh | None, str] = {}
        self._open: dict[str, FileReader] = {}
        self._touched: set[str] = set()

    @classmethod
    def of(cls, source: GridSource, data: Sequence[str] | xr.Dataset) -> "InputFiles":
        if not isinstance(data, xr.Dataset):
            return cls(source, sorted(set(map(str, data))))
        coords = {name: spelled_dates(str(name), axis.variable) for name, axis in data.coords.items()}
        decoded = xr.decode_cf(data.assign_coords(coords), decode_times=False, decode_timedelta=False)
        return cls(source, [DATASET], decoded)

    def __str__(self) -> str:
        if len(self.files) > 1:
            return f"{self.files[0]} (with {len(self.files) - 1} more)"
        return self.files[0]

    def scan_keys(self, ledger: Ledger, *, hashed: bool = True) -> dict[str, str]:
        """Each file's key in the ledger. A remote store is known by its metadata and its chunks' versions.

        Unless they are `hashed`, files are known by their names, which is enough within one command.
        """
        settings = self.source.model_dump(include={"axes", "select"}), self.source.units.get("level")
        keys = {}
        for file in track(self.files, "Hashing files"):
            if self.dataset is not None:
                self.hashes[file] = uuid.uuid4().hex
            elif not hashed:
                self.hashes[file] = digest(file)
            elif is_url(file):
                remote = Remote(self.addresses[file], self.source.storage_options)
                self.hashes[file] = digest(file, remote.state())
            else:
                with blaming(file):
                    self.hashes[file] = ledger.hashes.content(Path(file))
            keys[file] = digest("scan", self.hashes[file], settings)
        return keys

    def scan(self, ledger: Ledger, keys: dict[str, str]) -> list[FileVariable]:
        variables = []
        for file in track(keys, "Scanning files"):
            scanned = ledger.recall(keys[file], functools.partial(self._scan, file))
            if not scanned:
                raise IsoplethError(f"{file} holds no gridded fields.")
            variables += [dataclasses.replace(variable, file=file) for variable in scanned]
        return variables

    def _scan(self, file: str) -> list[FileVariable]:
        self.release()
        with blaming(file):
            variables = _numbered(self._reader(file).scan())
        if self.spool is not None and Path(file).is_file():
            self._set_aside(file, variables, self.spool)
        return variables

    def _set_aside(self, file: str, variables: list[FileVariable], spool: Spool) -> None:
        readable = [variable for variable in variables if not variable.problem]
        if not spool.takes(readable):
            return
        for variable in readable:
            records, levels, rows, columns = whole_shape(variable)
            window = slice(0, rows), slice(0, columns)
            with contextlib.suppress(IsoplethError):  # damage matters only in a variable that is wanted
                with blaming(file):
                    values = self._reader(file).read(
                        variable, np.arange(records), list(range(levels)), window
                    )
                spool.add(dataclasses.replace(variable, file=file), values)

    def place(self, fields: list[Field], variables: list[FileVariable]) -> Grid:
        """Work out how each field reaches the grid, which is that of the earliest one."""
        meshes = list({variable.mesh: None for variable in variables if variable.mesh})
        fields = sorted(fields, key=_first_time)
        grid = None
        for field in fields:
            mesh = field.variable.mesh
            if mesh is None or mesh in self.cutouts:
                continue
            try:
                cutout = self._cutout(mesh, meshes)
            except IsoplethError as error:
                error.args = (f"{field}: {error}",)
                raise
            if grid is None:
                grid = cutout.grid
            elif not cutout.grid.matches(grid):
                raise IsoplethError(
                    f"{field} is on another grid ({cutout.grid}) than {fields[0]} ({grid}). Cut both to "
                    "the cells that they share with `region`, interpolate with `regrid`, or make two stores."
                )
            self.cutouts[mesh] = dataclasses.replace(cutout, grid=grid)
            corner = [side.start for side in cutout.window]
            regrid = [self.source.regrid, self.source.region, self.source.crs] if self.source.regrid else None
            self._placed[mesh] = digest(corner, cutout.rows, cutout.columns, regrid)
        assert grid is not None
        return grid

    def _cutout(self, mesh: Mesh, meshes: list[Mesh]) -> Cutout:
        self.native[mesh] = place(mesh, self.source, meshes)
        if not self.source.regrid:
            return self.native[mesh]
        from isopleth.ingest.gridded.regridding import regridded  # SciPy is slow to import

        return regridded(mesh, self.native[mesh], self.source.regrid, self.source.region)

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
        variable = field.variable
        cutout = self.cutouts[variable.mesh]
        if self.spool is not None and variable in self.spool:
            values = self.spool.read(variable, records, levels, cutout.window)
        else:
            with blaming(variable.file):
                values = self._reader(variable.file).read(variable, records, levels, cutout.window)
        if self.source.origin == "forecast" and field.channel.rain:
            values = np.where(is_undershoot(values * field.scale), 0, values)
        # On such levels as a cloud's top, producers write codes of their own where there is none.
        values = clean(field, values, drop=self.source.impossible == "drop" or variable.elsewhere)
        if field.component:
            function = np.sin if field.component == "sin" else np.cos
            values = function(np.radians(values))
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
