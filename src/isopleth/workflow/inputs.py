"""The files and remote stores that a study reads, known by their content."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import NamedTuple

from isopleth.config.inputs import expand, is_url
from isopleth.config.study import Config
from isopleth.digests import HashCache, digest, files_under
from isopleth.errors import IsoplethError
from isopleth.remote import Remote, public
from isopleth.workflow.custom_files import CustomFiles

PLANNING_READS = 2**28  # bytes; more is left to a job


class Content(NamedTuple):
    """Hashes of the files that one key names. Either is empty if an earlier release did not record it."""

    sizes: str  # where these differ, nothing need be read
    bytes: str


def areas_file(config: Config) -> Path:
    assert config.evaluation.areas
    return (config.data_dir / config.evaluation.areas.expanduser()).absolute()


class InputHashes:
    """Inputs by the key that names them: one of the config, such as `data.era5.files`, or a part's `files_key`."""

    def __init__(
        self, config: Config, patient: bool = True, has_rule: Callable[[str], bool] = lambda _: False
    ) -> None:
        """Unless `patient`, it reads little, and lists the rest as `unread`.

        `has_rule` says whether a rule of the user's own Snakefile makes a path.
        """
        self.config = config
        self.patient = patient
        self.has_rule = has_rule
        self.unread: set[str] = set()
        self.folder = config.layout.root / "workflow" / "hashes"
        self.cache = HashCache(*sorted(self.folder.glob("*.json"), key=os.path.getmtime))
        self.custom = CustomFiles(config, self.cache)

        self._single_files = {f"borrow.{name}": config.borrowed(name) for name in config.borrow}
        if config.evaluation.areas:
            self._single_files["evaluation.areas"] = areas_file(config)
        for run in config.runs().values():
            for key, file in run.files.items():
                self._single_files[f"models.{run.family}.{key}"] = file

        # The files are looked at once, so that all of a plan rests on one state of them.
        self.names = cache(self._names)
        self.awaited = cache(self._awaited)
        self.hashes = cache(self._hashes)
        self._sizes = cache(self._read_sizes)

    def _names(self, key: str) -> list[str]:
        """The paths and addresses that a key stands for."""
        if key in self.custom.parts:
            return [str(path) for path in self.custom.named(key)]
        if key in self._single_files:
            file = self._single_files[key]
            if not file.exists():
                raise IsoplethError(f"{key}: {file} does not exist. Relative paths start at data_dir.")
            if file.suffix.lower() == ".shp":  # its names and its projection lie in other files
                return sorted(str(part) for part in file.parent.iterdir() if part.stem == file.stem)
            return [str(file)]
        return expand(self._as_typed(key), self.config.data_dir, key)

    def _as_typed(self, key: str) -> list[str]:
        if key in self.custom.parts:
            return []
        if key in self._single_files:
            return [str(self._single_files[key])]
        _, source, setting = key.split(".")
        return getattr(self.config.data[source], setting)

    def _typed_paths(self, key: str) -> list[Path]:
        """Absolute, but with globs as they were typed."""
        local_names = [name for name in self._as_typed(key) if not is_url(str(name))]
        return [(self.config.data_dir / Path(name).expanduser()).absolute() for name in local_names]

    def from_rules(self, key: str) -> list[str]:
        """Those of a key's paths that a rule of the user's makes, spelt as that rule spells them."""
        paths = []
        for path in self._typed_paths(key):
            spellings = [name for name in (os.path.relpath(path), str(path)) if self.has_rule(name)]
            paths += spellings[:1]
        return paths

    def _awaited(self, key: str) -> bool:
        """Whether a key names a file that is still to be made or fetched."""
        if not all(Path(path).exists() for path in self.from_rules(key)):
            return True
        downloads = [(self.config.data_dir / name).absolute() for name in self.config.downloads]
        return any(
            file.is_relative_to(path) or fnmatch(str(file), str(path))
            for file in downloads
            if not file.exists()
            for path in self._typed_paths(key)
        )

    def _local_files(self, key: str) -> list[Path]:
        return [file for name in self.names(key) if not is_url(name) for file in files_under(Path(name))]

    def _read_sizes(self, key: str) -> list[int]:
        return sorted(file.stat().st_size for file in self._local_files(key))

    def size(self, key: str) -> int:
        """In bytes, without any remote store."""
        return sum(self._sizes(key))

    def _hashes(self, key: str) -> dict[str, str]:
        """By path or public address. A file is read only if it has been touched since it was last."""
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.cache.content, self._local_files(key)))
        return {public(name): self._hash(key, name) for name in self.names(key)}

    def _hash(self, key: str, name: str) -> str:
        if not is_url(name):
            return self.cache.content(Path(name))
        source = self.config.data[key.split(".")[1]]
        try:
            return Remote(name, getattr(source, "storage_options", {})).state()
        except IsoplethError as error:
            raise IsoplethError(
                f"{key}: {error} To go on with what was ingested, set ISOPLETH_OFFLINE=1."
            ) from None

    def each(self, keys: Iterable[str]) -> dict[str, str]:
        """The hash of each file of these keys."""
        return {name: file_hash for key in keys for name, file_hash in self.hashes(key).items()}

    def content(self, key: str) -> Content:
        hashes = list(self.hashes(key).values())
        if key not in self.custom.parts:  # a source's files may be renamed, but a part's have their roles
            hashes.sort()
        return Content(digest(self._sizes(key)), digest(hashes))

    def changed(self, key: str, recorded: Content | None, read: bool = True) -> bool:
        """Whether a key's files differ from what a receipt `recorded`. Unless it may `read`, only sizes count."""
        if recorded is None:
            return key not in self.custom.parts  # whose files earlier releases did not record
        if self.awaited(key) or (recorded.sizes and recorded.sizes != digest(self._sizes(key))):
            return True
        offline = os.environ.get("ISOPLETH_OFFLINE") == "1" and any(map(is_url, self.names(key)))
        if not read or not recorded.bytes or offline:
            return False
        if not self.patient and (key in self.unread or self._bytes_to_read(key) > PLANNING_READS):
            self.unread.add(key)
            return False
        return recorded.bytes != self.content(key).bytes

    def _bytes_to_read(self, key: str) -> int:
        return sum(file.stat().st_size for file in self._local_files(key) if not self.cache.knows(file))

    def save(self, name: str) -> None:
        """Keep the hashes that were used, under a name that no other process writes."""
        self.cache.save(self.folder / f"{name.replace('/', '.')}.json")
