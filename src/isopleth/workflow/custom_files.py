"""The files that a user's own part reads: those that its options name, and those that its source names."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import BaseModel

from isopleth.config.custom import Own
from isopleth.config.model import CustomNetwork
from isopleth.config.study import Config
from isopleth.digests import HashCache, digest, files_under
from isopleth.files import read_json, write_json
from isopleth.workflow.code import modules_behind

CustomPart: TypeAlias = Own | CustomNetwork

log = logging.getLogger(__name__)


def _leaves(settings: Any) -> Iterator[Any]:
    """The users' parts and the plain values in any nest of sections, mappings and lists."""
    if isinstance(settings, BaseModel) and not isinstance(settings, CustomPart):
        settings = dict(settings)
    if isinstance(settings, dict):
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        for item in settings:
            yield from _leaves(item)
    else:
        yield settings


def custom_parts(settings: Any) -> list[CustomPart]:
    return [leaf for leaf in _leaves(settings) if isinstance(leaf, CustomPart)]


def files_key(part: CustomPart) -> str:
    """The name under which receipts record a part's files."""
    return f"the files of {part.path} ({digest(part.options)[:6]})"


class CustomFiles:
    """Finds the files of every user's part in a config. What such code has itself written is no input."""

    def __init__(self, config: Config, known: HashCache) -> None:
        models = [run.model for run in config.runs().values()]
        self.parts = {files_key(part): part for part in custom_parts([config.evaluation, *models])}
        self.known = known
        self.results = config.results_dir.resolve()
        self.study_results = config.layout.root.resolve()
        self.records = config.layout.root / "workflow" / "written"

    def named(self, key: str) -> list[Path]:
        """A relative path may start at the working folder or beside the module."""
        part = self.parts[key]
        modules = modules_behind([part.path], self.known, with_isopleth=False)
        modules_of_user = [module for module in modules if not module.is_installed]
        folders = dict.fromkeys([Path.cwd(), *(module.file.parent for module in modules_of_user)])
        options = [leaf for leaf in _leaves(part.options) if isinstance(leaf, str)]
        literals = [text for module in modules_of_user for text in module.outline.strings]

        paths: list[Path] = []
        for folder in folders:
            for text in options:
                paths += _existing(folder, text, as_pattern=True)
            for text in literals:
                paths += [
                    path for path in _existing(folder, text) if path.is_file() or path.suffix == ".zarr"
                ]
        written = self._written()
        return [path for path in dict.fromkeys(paths) if path not in written and self._may_be_input(path)]

    def _may_be_input(self, path: Path) -> bool:
        """An option such as `.` names a folder by chance, and the study's own results change as it runs."""
        holds_the_study = Path.cwd().is_relative_to(path) or self.results.is_relative_to(path)
        return not holds_the_study and not path.is_relative_to(self.study_results)

    def _written(self) -> set[Path]:
        return {Path(name).resolve() for record in self.records.glob("*.json") for name in read_json(record)}

    @contextmanager
    def noting_writes(self, keys: Iterable[str]) -> Iterator[None]:
        """Record the named files that appear within this block, such as a log, as written by the parts `keys`."""
        keys = [key for key in keys if key in self.parts]
        before = self._change_times(keys)
        try:
            yield
        finally:
            after = self._change_times(keys)
            new = sorted(os.path.relpath(path) for path in after.keys() - before.keys())
            if new:
                write_json(self.records / f"{digest(new)[:16]}.json", new)
            for path in before.keys() & after.keys():
                if before[path] != after[path]:
                    log.warning(
                        "%s changed while this stage ran, so it will run again. If your code writes it, delete "
                        "it before the next run, which will then know it for an output.",
                        path,
                    )

    def _change_times(self, keys: Iterable[str]) -> dict[Path, list[int]]:
        paths = [path for key in keys for path in self.named(key)]
        return {path: [file.stat().st_mtime_ns for file in files_under(path)] for path in paths}


def _existing(folder: Path, text: str, as_pattern: bool = False) -> list[Path]:
    """The files and folders that a text names. Most texts are no path, and some are too long for one."""
    if not text or "\0" in text:
        return []
    names = [os.path.expanduser(text)]  # noqa: PTH111, since `Path.expanduser` raises for an unknown user
    if as_pattern and glob.has_magic(text) and Path(text).suffix:
        names += sorted(glob.glob(names[0], root_dir=folder, recursive=True))  # noqa: PTH207
    paths = [folder / name for name in names]
    return [path.resolve() for path in paths if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113
