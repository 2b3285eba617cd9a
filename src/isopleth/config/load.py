"""Reading a config file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from isopleth.config.study import Config, merged
from isopleth.errors import IsoplethError
from isopleth.files import read_json

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with aliases written out


class _Loader(yaml.SafeLoader):
    """Plain scalars stay text for the schema to type: YAML 1.1 reads station 07005 as octal and `no` as false."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is set twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d{0,30})",
    "float": r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def _check_size(text: bytes, path: Path | str) -> None:
    """Count depth and values from the parser's events, before aliases can multiply anything."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # until it is closed: a node within itself has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_nodes) > MAX_DEPTH:
            raise IsoplethError(f"{path} is nested more than {MAX_DEPTH} deep, the limit for a config.")
        if values > MAX_VALUES:
            raise IsoplethError(f"{path} holds more than {MAX_VALUES:,} values, the limit for a config.")


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise IsoplethError(f"The config file {path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise IsoplethError(f"{path} is larger than {MAX_BYTES // 2**20} MB, the limit for a config.")
    text = path.read_bytes()
    try:
        _check_size(text, path)
        settings = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        at = text.find("\N{NO-BREAK SPACE}".encode())
        if at >= 0:
            hint += f" Line {len(text[: at + 1].splitlines())} has a non-breaking space; use a plain one."
        raise IsoplethError(f"{path}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise IsoplethError(
            f"{path} is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8."
        ) from None
    if not isinstance(settings, dict):
        raise IsoplethError(f"{path} holds no `key: value` lines. `isopleth init` writes an example.")
    return settings


def parse_overrides(settings: Sequence[str]) -> dict[str, Any]:
    """From a command line's `KEY=VALUE`, where the key may be dotted and the value is YAML as in a config."""
    overrides: dict[str, Any] = {}
    for setting in settings:
        dotted_key, _, text = setting.partition("=")
        try:
            _check_size(text.encode(), f"--config {dotted_key}")
            value = yaml.load(text, _Loader)
        except yaml.YAMLError as error:
            problem = getattr(error, "problem", "it is no text")
            raise IsoplethError(f"--config {dotted_key}: the value is no YAML: {problem}.") from None
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        overrides = merged(overrides, value)
    return overrides


def _with_borrowed(settings: dict[str, Any]) -> dict[str, Any]:
    """Each borrowed source, and any that it was made from, gets the settings that its study made it with."""
    borrow = settings.get("borrow")
    data = settings.get("data") or {}
    if not (borrow and isinstance(borrow, dict) and isinstance(data, dict)):
        return settings
    borrow = dict(borrow)
    data = dict(data)
    waiting = list(borrow)
    for name in waiting:
        study = Path(str(settings.get("data_dir", ""))).expanduser() / Path(str(borrow[name])).expanduser()
        rules = ("ingest", "generate", "coarsen", "borrow")
        candidates = [study / f"workflow/done/{rule}/{name}.json" for rule in rules]
        receipts = [file for file in candidates if file.is_file()]
        made = read_json(max(receipts, key=lambda file: file.stat().st_mtime)) if receipts else {}
        if "config" not in made:
            raise IsoplethError(
                f"borrow.{name}: {study} has no finished store '{name}'. Name a <results_dir>/<name>, "
                "and run that study, or accept its results, first."
            )
        if name in data:
            raise IsoplethError(
                f"'{name}' is under `data`, and is borrowed too. Rename or remove data.{name}."
            )
        data[name] = source = made["config"]["data"][name]
        parent = source.get("of") or source.get("on")
        if parent and parent not in borrow:
            borrow[parent] = borrow[name]
            waiting.append(parent)
    return settings | {"borrow": borrow, "data": data}


def load_config(
    paths: Path | str | Sequence[Path | str], overrides: Mapping[str, Any] | None = None
) -> Config:
    """A checked config. Later files, and then `overrides`, are laid over the first."""
    files = [Path(paths)] if isinstance(paths, Path | str) else [Path(path) for path in paths]
    settings: dict[str, Any] = {}
    for layer in [*map(read_yaml, files), dict(overrides or {})]:
        settings = merged(settings, layer)
    return Config.checked(_with_borrowed(settings), f"{files[-1]}: " if files else "")
