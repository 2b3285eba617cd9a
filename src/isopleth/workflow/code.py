"""Hashes of the code that can change a stage's results, found without importing it."""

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
from isopleth.workflow import PACKAGE
from isopleth.workflow.reachable import reachable
from isopleth.workflow.syntax import essence, outline

# These start, stop, show or file the work, or serve commands alone; torch is a library like any other.
# The config's code counts member by member, below.
_INERT = re.compile(
    r"torch(\..*)?|isopleth(\.(allocator|cli|config|errors|files|gpus|custom|progress|remote|"
    r"assimilation\.observations\.table|model\.tasks|\w+\.new_data|training\."
    r"(compiling|curves|devices|journal|launch|memory|meter|notify|prefetch|signals|topology|tracking))(\..*)?)?"
)
_RESOLVING = ("layout", "load", "messages", "private", "study")  # they only give settings and paths
_TABLES = (".yaml", ".json", ".csv", ".html", ".css", ".js")  # files that count with the modules beside them


class _Code(NamedTuple):
    hash: str
    names: list[str]  # `name`, `.attribute` and `Called()`
    imports: list[str]  # every name that might be a module


def _describe(tree: ast.AST) -> _Code:
    names, imports = set[str](), list[str]()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name):
                names.add(name)
            case ast.Attribute(attr=name) | ast.Call(ast.Name("getattr"), [_, ast.Constant(name), *_]):
                names.add(f".{name!s}")
            case ast.Call(ast.Name(name)):
                names.add(f"{name}()")
            case ast.Import(aliases):
                imports += [alias.name for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                imports += ["." * level + f"{module}." * bool(module) + alias.name for alias in aliases]
            case ast.Constant(str(text)) if re.fullmatch(r"isopleth[\w.]+:\w+", text):
                imports.append(text.partition(":")[0])
    return _Code(digest(outline(tree))[:16], sorted(names), imports)


def _parse(source: bytes, path: Path) -> ast.Module:
    try:
        return essence(ast.parse(source, str(path)))
    except SyntaxError as error:
        raise IsoplethError(f"{path}, line {error.lineno}: {error.msg}.") from None


@cache
def _module(source: bytes, path: Path) -> _Code:
    return _describe(_parse(source, path))


def _read(path: Path) -> _Code:
    return _module(path.read_bytes(), path)


_RULES = ("code", "reachable", "syntax")
# A cache keeps results under the reader's name, and other rules would give other hashes.
_read.__name__ = digest([(PACKAGE / "workflow" / f"{name}.py").read_bytes() for name in _RULES])[:8]


@cache
def _members(source: bytes, path: Path) -> list[tuple[str, str, str, _Code]]:
    """A config module's parts: how code refers to each, its full name, the network that it belongs to, and itself.

    Fields and validators act through the resolved settings, and so count only where code builds the section.
    """

    def named(body: list[ast.stmt]) -> Iterator[tuple[str, Any]]:
        for node in body:
            match node:
                case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                    yield name, node
                case ast.AnnAssign(ast.Name(name), annotation) if "ClassVar" in ast.unparse(annotation):
                    yield name, node

    found = []
    for name, node in named(_parse(source, path).body):
        full = f"isopleth.config.{path.stem}.{name}"
        if not isinstance(node, ast.ClassDef):
            if not isinstance(
                getattr(node, "value", None), ast.Subscript
            ):  # a type acts through the settings
                found.append((name, full, "", _describe(node)))
            continue
        members = dict(named(node.body))
        network = getattr(getattr(members.pop("TARGET", None), "value", None), "value", "").partition(":")[0]
        found += [(f".{key}", f"{full}.{key}", network, _describe(member)) for key, member in members.items()]
        fields = ast.Module([field for field in node.body if isinstance(field, ast.AnnAssign)], [])
        found.append((f"{name}()", full, network, _describe(fields)))
    return found


def _module_file(name: str, folder: Path) -> Path | None:
    path = folder.joinpath(*name.split("."))
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None)


def _folder_of(module: str) -> Path:
    """The folder that holds a module's top package."""
    top = module.partition(".")[0]
    if top == "isopleth":
        return PACKAGE.parent
    spec = PathFinder.find_spec(top, [*sys.path, str(Path.cwd())])
    places = list(spec.submodule_search_locations or [str(spec.origin)]) if spec else []
    if not places or _module_file(module, Path(places[0]).parent) is None:
        raise IsoplethError(f"The module {module} is neither in the working folder nor installed.")
    return Path(places[0]).parent.absolute()


def code_hashes(entries: Iterable[str], known: HashCache) -> dict[str, str]:
    """By name: the modules of `module:name` entries, what they import from Isopleth or from beside themselves,
    and the functions, properties and constants of the config that any of these mention. Of a user's own module, only
    what the name leads to counts."""
    found, names, seen = dict[str, str](), set[str](), {""}
    waiting = [(entry, _folder_of(entry.partition(":")[0])) for entry in entries]
    while waiting:
        entry, folder = waiting.pop()
        name, _, member = entry.partition(":")
        ours = name.startswith("isopleth.")
        installed = ours or folder.name in ("site-packages", "dist-packages")
        key = name if installed else entry
        if key in seen or _INERT.fullmatch(name):
            continue
        seen.add(key)
        waiting.append((name.rpartition(".")[0], folder))
        if (file := _module_file(name, PACKAGE.parent if ours else folder)) is None:
            continue
        if key == name:
            code = _Code(*known.recall(file, _read))
        else:
            code = _describe(reachable(_parse(file.read_bytes(), file), member))
        found[key] = code.hash
        names.update(code.names)
        for table in file.parent.glob("[!.]*.*") if ours and file.stem == "__init__" else ():
            if table.suffix in _TABLES:
                found[f"{name}/{table.name}"] = digest(table.read_bytes())[:16]
        package = name.split(".")[: None if file.stem == "__init__" else -1]
        for imported in code.imports:
            if dots := len(imported) - len(imported.lstrip(".")):
                imported = ".".join([*package[: len(package) - dots + 1], imported[dots:]])
            if not installed or imported.partition(".")[0] in ("isopleth", name.partition(".")[0]):
                waiting.append((imported, folder))

    files = [file for file in (PACKAGE / "config").glob("[!.]*.py") if file.stem not in _RESOLVING]
    members = [member for file in files for member in _members(file.read_bytes(), file)]
    while reached := {
        full: code
        for use, full, network, code in members
        if use in names and network in seen and full not in found
    }:
        found |= {full: code.hash for full, code in reached.items()}
        names.update(*(code.names for code in reached.values()))
    return found
