"""Commands that look at data files and make stores of them."""

from collections import defaultdict
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from isopleth.cli.startup import import_quickly
from isopleth.errors import IsoplethError

if TYPE_CHECKING:
    from isopleth.config.base import Section

Source = TypeVar("Source", bound="Section")
Files = Annotated[
    list[str], Argument(metavar="FILE...", help="Files, globs, folders, Zarr stores or their URLs.")
]

# The keys of a source that are options of both commands: type, metavar and help.
_OPTIONS: dict[str, tuple[Any, str | None, str]] = {
    "variables": (list[str], "NAME[=NAME_IN_FILE]...", "What to keep. By default, everything."),
    "levels": (list[str], "[NAME=]HPA...", "The pressure levels to keep, or those that files omit."),
    "region": (tuple[float, float, float, float], "S N W E", "In degrees."),
    "period": (tuple[str, str], "START END", "The first and last date to keep."),
    "every": (str, "6h|1D|1month", "The time step. Sums, means and extremes are taken over it."),
    "aggregate": (list[str], "[NAME=]METHOD...", "The mean, sum, minimum or maximum to take over --every."),
    "day_start": (float, "HOUR", "The hour in UTC at which a day starts."),
    "stamp": (str, "start|middle|end", "Where a time lies in its interval, in files without bounds."),
    "member": (int, None, "The ensemble member to read."),
    "lead": (str, "12h", "The lead time to read from overlapping forecasts."),
    "select": (list[str], "DIM=VALUE...", "Where to cut further dimensions."),
    "units": (list[str], "NAME=UNITS...", "Units that the files omit or misstate."),
    "accumulation": (str, "1h|daily|forecast", "What a value of an accumulated field covers."),
    "cell_methods": (list[str], "NAME=METHOD...", "What a value is, where the files do not say."),
    "axes": (list[str], "AXIS=NAME...", "Axes that are not recognised."),
    "crs": (str, None, "The projection, where the files state none, such as EPSG:3035."),
    "regrid": (float, "DEGREES", "Interpolate to a latitude-longitude grid."),
    "sparse": (bool, None, "A Zarr store leaves out empty chunks on purpose."),
    "positions": (list[str], "FILE...", "A table of the stations' positions."),
    "set": (list[str], "KEY=VALUE...", "Any other key of a source, such as time_zone=Europe/Paris."),
}


def _with_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options that the command takes as `**options`."""
    parameters = list(signature(command).parameters.values())[:-1]
    for key, (kind, metavar, text) in _OPTIONS.items():
        option = Annotated[kind | None, Option(f"--{key.replace('_', '-')}", metavar=metavar, help=text)]  # type: ignore[valid-type]
        parameters.append(Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=option))
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return command


def _pairs(option: str, entries: list[str]) -> dict[str, Any]:
    """A name that is given several times has a list."""
    by_name = defaultdict(list)
    for name, equals, value in (entry.partition("=") for entry in entries):
        if not equals:
            raise IsoplethError(f"--{option.replace('_', '-')} takes NAME=VALUE, not '{name}'.")
        by_name[name].append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in by_name.items()}


def _source(kind: type[Source], options: dict[str, Any]) -> Source:
    """A source's settings from the command's options, which have the same names as its keys."""
    from isopleth.config.messages import checked

    given = {key: value for key, value in options.items() if value not in (None, [], ())}
    for key in given.keys() & {"select", "units", "axes", "cell_methods", "aggregate", "set"}:
        one_word = key == "aggregate" and len(given[key]) == 1 and "=" not in given[key][0]
        given[key] = given[key][0] if one_word else _pairs(key, given[key])
    if any("=" in entry for entry in given.get("levels", ())):
        given["levels"] = _pairs("levels", given["levels"])
    if "variables" in given:
        given["variables"] = [name for entry in given["variables"] for name in entry.split(",") if name]
    if "period" in given:
        given["period"] = dict(zip(("start", "end"), given["period"], strict=True))
    for path, value in given.pop("set", {}).items():
        key, _, inner = path.partition(".")
        if inner and not isinstance(given.setdefault(key, {}), dict):
            raise IsoplethError(f"--set {path}: `{key}` is already given as a whole.")
        given[key] = given[key] | {inner: value} if inner else value
    return checked(kind, given)


def _holds_table(file: str) -> bool:
    from isopleth.ingest.formats import file_format
    from isopleth.ingest.netcdf_files import open_netcdf
    from isopleth.ingest.stations.files import holds_stations, is_table

    kind = file_format(file)
    if kind != "netcdf":
        return kind not in ("zarr", "grib") and is_table(file)
    try:
        with open_netcdf(Path(file)) as dataset:
            return holds_stations(dataset)
    except (IsoplethError, OSError, ValueError, RuntimeError):
        return False  # the gridded reader says what is wrong with it


def _sorted_out(names: list[str], out: Path | None = None) -> tuple[list[str], list[Path]]:
    """The gridded inputs, and the station tables. Files that the store `out` already has are not opened."""
    import_quickly("isopleth.ingest.gridded.stage")
    from isopleth.config.inputs import expand
    from isopleth.ingest.gridded.ledger import known_inputs

    known = known_inputs(out) if out else {}
    files = {file: file not in known and _holds_table(file) for file in expand(names)}
    return [file for file, table in files.items() if not table], [
        Path(f) for f, table in files.items() if table
    ]


def _ingest_tables(tables: list[Path], options: dict[str, Any], out: Path, overwrite: bool) -> None:
    from isopleth.config.inputs import expand
    from isopleth.config.observations import StationSource
    from isopleth.ingest.replacing import guard_store
    from isopleth.ingest.stations import stage

    source = _source(StationSource, options)
    positions = [Path(file) for file in expand(source.positions)]
    with guard_store(out, [*tables, *positions]):
        print(stage.ingest(source, tables, positions, out, overwrite))


@_with_source_options
def ingest(
    files: Files,
    out: Annotated[Path, Option(metavar="STORE", help="The store to make, or to bring up to date.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace STORE, whatever it holds.")] = False,
    workers: Annotated[int | None, Option(min=1, help="Processes. By default, one a core, up to 4.")] = None,
    **options: Any,
) -> None:
    """Make a Zarr store from NetCDF, GRIB or Zarr files, or from station tables."""
    grids, tables = _sorted_out(files, out)
    from isopleth.config.grids import GridSource
    from isopleth.data.arrays import usable_cores
    from isopleth.data.store import read_header
    from isopleth.ingest.gridded import stage
    from isopleth.ingest.replacing import guard_store
    from isopleth.remote import public

    with guard_store(out, map(public, files)):
        if grids and tables:
            raise IsoplethError(
                f"{tables[0]} is a table and {public(grids[0])} is not. Make a store of each kind."
            )
        if tables:
            return _ingest_tables(tables, options, out, overwrite)
        workers = workers or min(4, usable_cores())
        stage.ingest(
            _source(GridSource, options), grids, out, workers, overwrite=overwrite, refetch=overwrite
        )
    print(f"{out}: {read_header(out)['notes']['summary']}")


def _inspect_grids(grids: list[str], options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    from isopleth.config.grids import GridSource
    from isopleth.ingest.gridded.inspection import examine

    inspection = examine(_source(GridSource, options), grids)
    if not inspection.lines:
        return {}, inspection.unreadable
    print("\n".join(inspection.lines))
    problems = [*inspection.unreadable.values(), *inspection.problems]
    for title, entries in (("Problems", problems), ("Notices", inspection.notices)):
        print(f"{title:10}" + ("\n" + " " * 10).join(entries or ["none"]))
    settings = inspection.source.model_dump(mode="json", exclude_defaults=True, exclude={"storage_options"})
    return {"files": inspection.files} | settings, inspection.unreadable


def _inspect_tables(tables: list[Path], options: dict[str, Any]) -> dict[str, Any]:
    from isopleth.config.inputs import expand
    from isopleth.config.observations import StationSource
    from isopleth.ingest.stations.stage import describe

    source = _source(StationSource, options)
    text, block = describe(tables, source, [Path(file) for file in expand(source.positions)])
    print(text)
    return block | source.model_dump(mode="json", exclude_defaults=True)


@_with_source_options
def inspect(files: Files, **options: Any) -> None:
    """Show what ingest would see in files, with a config block; or what a model needs, gives and scored."""
    if any(file.endswith(".safetensors") for file in files):
        from isopleth.model.description import describe

        return print("\n\n".join(describe(Path(file)) for file in files))
    import yaml

    grids, tables = _sorted_out(files)
    blocks = {}
    unreadable: dict[str, str] = {}
    if grids:
        blocks["fields"], unreadable = _inspect_grids(grids, options)
    if tables:
        blocks["stations"] = _inspect_tables(tables, options)
    blocks = {name: block for name, block in blocks.items() if block}
    if blocks:
        if len(grids) > 10 and not (tables or unreadable or "://" in "".join(files)):
            blocks["fields"]["files"] = [str(Path(name).absolute()) for name in files]  # the globs as typed
        text = yaml.safe_dump({"data": blocks}, sort_keys=False, default_flow_style=None, allow_unicode=True)
        print(f"\n# To paste into a config:\n{text}", end="")
    if unreadable:
        raise IsoplethError(next(iter(unreadable.values())))
