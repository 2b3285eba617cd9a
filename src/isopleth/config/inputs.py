"""From the paths, globs and folders that a user names to the files that they stand for."""

import glob
from collections.abc import Iterable
from pathlib import Path

from isopleth.errors import IsoplethError

# What a folder of data often holds besides data.
_BESIDE_DATA = {".idx", ".md", ".json", ".xml", ".yaml", ".yml", ".log", ".py", ".sh", ".md5", ".ini", ".db"}


def is_url(name: str) -> bool:
    return "://" in name


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zgroup", ".zmetadata"))


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir() or is_zarr(path):
        return [path]
    inside = sorted(
        entry
        for entry in path.iterdir()
        if not entry.name.startswith((".", "README")) and entry.suffix.lower() not in _BESIDE_DATA
    )
    return [file for entry in inside for file in _files_in(entry)]


def expand(names: Iterable[str | Path], base: Path = Path(), key: str = "") -> list[str]:
    """Absolute paths of files and Zarr stores, each once. URLs pass through. Relative names start at `base`."""
    paths: list[str] = []
    for name in map(str, names):
        if is_url(name):
            paths.append(name)
            continue
        typed = Path(name).expanduser()
        path = base.absolute() / typed
        if path.exists():
            matches = [path]
        else:  # `base` may hold brackets or stars of its own, so it stays out of the pattern
            hits = glob.glob(str(typed), root_dir=base, recursive=True)  # noqa: PTH207
            matches = [base.absolute() / hit for hit in sorted(hits) if Path(hit).suffix != ".idx"]
        files = [str(file) for match in matches for file in _files_in(match)]
        if not files:
            absent = "does not exist" if name == glob.escape(name) else "matches no file"
            fault = "holds no data files" if matches else absent
            hint = " Relative paths start at data_dir." if key and not typed.is_absolute() else ""
            raise IsoplethError(f"{key + ': ' if key else ''}{base / typed} {fault}.{hint}")
        paths += files
    return list(dict.fromkeys(paths))
