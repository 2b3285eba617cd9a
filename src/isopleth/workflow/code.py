"""Hashes of the code that can change a stage's results, found without importing it.

A module counts by its syntax tree without docstrings, so comments and layout do not.
"""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from isopleth.digests import HashCache, digest
from isopleth.errors import IsoplethError
from isopleth.files import sha256
from isopleth.workflow import PACKAGE

# The modules and folders of Isopleth that cannot change a result. One that is renamed counts until it is listed.
NEUTRAL = (
    # These start, stop, show or file the work.
    *("allocator", "cli", "custom", "errors", "files", "gpus", "interrupts", "outputs", "progress", "remote"),
    *("training.compiling", "training.curves", "training.devices", "training.journal", "training.launch"),
    *("training.memory", "training.meter", "training.notify", "training.signals"),
    *("training.topology", "training.tracking", "workflow", "prefetch", "model.description"),
    # These only give settings, paths and the names of other modules, all of which count for themselves.
    *("config.layout", "config.load", "config.messages", "config.private", "config.study"),
    *("assimilation.observations.table", "model.tasks"),
)

_TABLE_SUFFIXES = (".yaml", ".json", ".csv", ".html", ".css", ".js")  # such files count with their package
_ENTRY_POINT = re.compile(r"isopleth[\w.]+:\w+")
_LONGEST_PATH = 255
_VERSION = sha256(Path(__file__))[:8]  # of the hashes in a cache, since other rules would give others


class Outline(NamedTuple):
    """What planning needs to know of a module's source."""

    hash: str
    imports: list[str]  # every name that might be a module, with leading dots if it is relative
    strings: list[str]  # the literals that might name a file or a module


class Module(NamedTuple):
    name: str
    file: Path
    outline: Outline
    is_installed: bool  # Isopleth or a library, as against a user's own file


def code_hashes(entries: Iterable[str], known: HashCache) -> dict[str, str]:
    """By name, the hash of each module in `modules_behind` the entries, and of the tables in Isopleth's packages."""
    hashes = {}
    for module in modules_behind(entries, known):
        hashes[module.name] = module.outline.hash
        if is_isopleths(module.name) and module.file.stem == "__init__":
            for table in module.file.parent.glob("[!.]*.*"):
                if table.suffix in _TABLE_SUFFIXES:
                    hashes[f"{module.name}/{table.name}"] = digest(table.read_bytes())[:16]
    return hashes


def modules_behind(entries: Iterable[str], known: HashCache, with_isopleth: bool = True) -> Iterator[Module]:
    """The modules of `module:name` entries, and what they import from Isopleth, their package or their folder."""
    names = [entry.partition(":")[0] for entry in entries]
    waiting = [(name, _top_folder(name)) for name in names if not _is_neutral(name)]
    seen = {""}
    while waiting:
        name, folder = waiting.pop()
        if name in seen or _is_neutral(name) or (is_isopleths(name) and not with_isopleth):
            continue
        seen.add(name)
        if is_isopleths(name):
            folder = PACKAGE.parent
        waiting.append((name.rpartition(".")[0], folder))
        file = _module_file(name, folder)
        if file is None:
            continue
        is_installed = is_isopleths(name) or folder.name in ("site-packages", "dist-packages")
        module = Module(name, file, Outline(*known.recall(file, _outline_file, _VERSION)), is_installed)
        yield module
        waiting += [(imported, folder) for imported in _imported_by(module)]


def is_isopleths(name: str) -> bool:
    return name.startswith("isopleth.")


@cache
def _is_neutral(name: str) -> bool:
    if name == "isopleth" or name.partition(".")[0] == "torch":  # a config may name one of torch's optimisers
        return True
    return f"{name}.".startswith(tuple(f"isopleth.{neutral}." for neutral in NEUTRAL))


def _imported_by(module: Module) -> Iterator[str]:
    package = module.name.split(".")
    if module.file.stem != "__init__":
        package.pop()
    for name in module.outline.imports:
        dots = len(name) - len(name.lstrip("."))
        if dots:
            name = ".".join([*package[: len(package) - dots + 1], name[dots:]])
        if not module.is_installed or name.partition(".")[0] in ("isopleth", module.name.partition(".")[0]):
            yield name
    if not module.name.startswith("isopleth.config."):  # which names every network, whichever is chosen
        for text in module.outline.strings:
            if _ENTRY_POINT.fullmatch(text):
                yield text.partition(":")[0]


def _module_file(name: str, folder: Path) -> Path | None:
    path = folder.joinpath(*name.split("."))
    for file in (path / "__init__.py", path.with_suffix(".py")):
        if file.is_file():
            return file
    return None


def _top_folder(module: str) -> Path:
    """The folder that holds a module's top package."""
    if is_isopleths(module):
        places = [str(PACKAGE)]
    else:
        spec = PathFinder.find_spec(module.partition(".")[0], [*sys.path, str(Path.cwd())])
        places = list(spec.submodule_search_locations or [str(spec.origin)]) if spec else []
    if not places or _module_file(module, Path(places[0]).parent) is None:
        raise IsoplethError(f"The module {module} is neither in the working folder nor installed.")
    return Path(places[0]).parent.absolute()


def _outline_file(path: Path) -> Outline:
    return outline(path.read_bytes(), path)


@cache
def outline(source: bytes, path: Path) -> Outline:
    try:
        tree = ast.parse(source, str(path))
    except SyntaxError as error:
        raise IsoplethError(f"{path}, line {error.lineno}: {error.msg}.") from None
    imports: list[str] = []
    strings: dict[str, None] = {}

    def as_json(node: Any) -> Any:
        """Unlike `ast.dump`, this leaves out empty fields, which differ between releases of Python."""
        match node:
            case list():
                return [as_json(item) for item in node if not _is_docstring(item)]
            case ast.Constant(str(text)) if len(text) <= _LONGEST_PATH and ("." in text or "/" in text):
                strings[text] = None
            case ast.Import(aliases):
                imports.extend(alias.name for alias in aliases)
            case ast.ImportFrom(module, aliases, level):
                package = "." * level + (f"{module}." if module else "")
                imports.extend(package + alias.name for alias in aliases)
        if not isinstance(node, ast.AST):
            return repr(node)
        fields = {name: as_json(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]

    return Outline(digest(as_json(tree))[:16], imports, list(strings))


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
