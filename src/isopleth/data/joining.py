"""Stores and notes of consecutive periods, joined into one."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.data.arrays import ArrayReader, open_array, refusing_damage
from isopleth.data.store import BLOCK_BYTES, read_header
from isopleth.data.writer import fill, seal, times_a_file
from isopleth.files import atomic, link, read_json, write_json


def _blocks(arrays: Sequence[Path]) -> Iterator[np.ndarray]:
    for path in arrays:
        array = open_array(path)
        length = max(BLOCK_BYTES * array.shape[0] // (4 * array.size), 1)
        for start in range(0, array.shape[0], length):
            with refusing_damage(path.parent):
                block = array[start : min(start + length, array.shape[0])].read().result()
            yield block


def _join_array(arrays: Sequence[Path], lengths: Sequence[int], out: Path) -> None:
    """Chunks of one time each are linked. A count that a part lacks is zero there."""
    longest_chunks = max((array for array in arrays if array.exists()), key=times_a_file)
    metadata = read_json(longest_chunks / "zarr.json")
    metadata["shape"][0] = sum(lengths)
    write_json(out / "zarr.json", metadata)
    if len(metadata["shape"]) == 1 or metadata["data_type"] != "float32":
        values = [
            ArrayReader(array).read() if array.exists() else np.zeros(length, np.float32)
            for array, length in zip(arrays, lengths, strict=True)
        ]
        open_array(out).write(np.concatenate(values)).result()
    elif times_a_file(out) > 1:
        fill(out, _blocks(arrays))
    else:
        _link_or_copy(arrays, lengths, out)


def _link_or_copy(arrays: Sequence[Path], lengths: Sequence[int], out: Path) -> None:
    """Chunks can be shared only if they are encoded alike, which those of different releases are not."""
    codecs = read_json(out / "zarr.json")["codecs"]
    if any(read_json(array / "zarr.json")["codecs"] != codecs for array in arrays):
        fill(out, _blocks(arrays))
        return
    chunks = [
        array / "c" / str(k) for array, length in zip(arrays, lengths, strict=True) for k in range(length)
    ]
    for number, chunk in enumerate(chunks):
        shutil.copytree(chunk, out / "c" / str(number), copy_function=link)


def join_stores(parts: Sequence[Path], out: Path, **changed: Any) -> None:
    """Stores or predictions, which stay as they are. The header is the first one's, but for what is `changed`."""
    with atomic(out) as whole:
        if len(parts) == 1:
            shutil.copytree(parts[0], whole, copy_function=link)
            return
        write_json(whole / "zarr.json", read_json(parts[0] / "zarr.json") | {"consolidated_metadata": None})
        lengths = [read_json(part / "time" / "zarr.json")["shape"][0] for part in parts]
        arrays = {path.parent.name: path.parent for part in parts for path in part.glob("*/zarr.json")}
        for name, array in arrays.items():
            dims = read_json(array / "zarr.json").get("dimension_names") or []
            if dims[:1] == ["time"]:
                _join_array([part / name for part in parts], lengths, whole / name)
            else:
                shutil.copytree(array, whole / name, copy_function=link)
        headers = list(map(read_header, parts))
        if "counts" in headers[0]:
            changed["counts"] = list(dict.fromkeys(name for header in headers for name in header["counts"]))
        seal(whole, headers[0] | changed)


def joined_notes(parts: Sequence[Any], fresh: Any) -> Any:
    """A predictor's notes on several periods as one. What it noted when `fresh`, before any prediction, is a setting.

    Other whole numbers are counts. Rows are matched by their texts, and their means weighed by their `reports`.
    """
    parts = [part for part in parts if part is not None]
    if len(parts) < 2 or all(part == fresh for part in parts):
        return next(iter(parts), None)
    if isinstance(parts[0], dict):
        return _joined_dicts(parts, fresh or {})
    if isinstance(parts[0], list):
        return _joined_rows([row for part in parts for row in part])
    if type(parts[0]) is int:
        return sum(parts)
    return parts[0]


def _joined_dicts(parts: Sequence[dict[str, Any]], fresh: dict[str, Any]) -> dict[str, Any]:
    keys = dict.fromkeys(key for part in parts for key in part)
    joined = {key: joined_notes([part.get(key) for part in parts], fresh.get(key)) for key in keys}
    for key in keys:
        scored = [part for part in parts if part.get(key) is not None and part.get("reports")]
        if scored and key.endswith(("_bias", "_rmse")):
            power = 2 if key.endswith("_rmse") else 1
            weights = [part["reports"] for part in scored]
            mean = np.average([part[key] ** power for part in scored], weights=weights)
            joined[key] = float(mean ** (1 / power))
    return joined


def _joined_rows(rows: Sequence[Any]) -> list[Any]:
    alike: dict[Any, list[Any]] = {}
    for row in rows:
        label: Any = repr(row)
        if isinstance(row, dict):
            label = tuple(value for key, value in row.items() if isinstance(value, str) and key != "stations")
        alike.setdefault(label, []).append(row)
    return [joined_notes(same, None) if isinstance(same[0], dict) else same[0] for same in alike.values()]
