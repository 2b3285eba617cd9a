"""Arrays under a JSON header as one safetensors file, with a checksum over both. Nothing in it is a pickle.

Models, fitted classical methods and checkpoints are such files. Arrays are written from where they lie,
so that a large model is never in memory twice.
"""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from isopleth.errors import IsoplethError, check_format
from isopleth.files import atomic
from isopleth.migrations import FORMAT, unsealed_tensors_are_whole, upgrade_tensors

_LONGEST_HEADER = 2**24  # the library takes 100 MB; a longer one is stored as the array below
_HEADER = "$header"


class Damaged(IsoplethError):
    """A file that is not what was written."""


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    crc = zlib.crc32(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return crc


def write_tensors(path: Path, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """The file is on the disk when this returns, so an older one may then be deleted."""
    header = json.loads(json.dumps({**header, "format": FORMAT}, allow_nan=False))
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    sealed = json.dumps(header | {"checksum": _checksum(header, arrays)}, sort_keys=True)
    if len(sealed) > _LONGEST_HEADER:
        arrays[_HEADER] = np.frombuffer(sealed.encode(), np.uint8)
        sealed = json.dumps({"format": FORMAT})
    with atomic(path) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode  # the library's file is its owner's alone
        save_file(arrays, scratch, {"isopleth": sealed})
        scratch.chmod(mode)
        with scratch.open("rb") as file:
            os.fsync(file.fileno())


def read_header(path: Path) -> dict[str, Any]:
    """The header alone, which only `read_tensors` can check."""
    try:
        with safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {}).get("isopleth", "{}"))
            if _HEADER in file.keys():  # noqa: SIM118
                header = json.loads(file.get_tensor(_HEADER).tobytes())
    except (SafetensorError, ValueError, FileNotFoundError) as error:
        raise Damaged(f"{path} is truncated or damaged ({error})") from None
    check_format(header.get("format"), FORMAT, path)
    return header


def read_tensors(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays, checked, and in today's form."""
    header = read_header(path)
    with safe_open(path, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys() if name != _HEADER}  # noqa: SIM118
    if "checksum" in header:
        whole = header.pop("checksum") == _checksum(header, arrays)
    else:
        whole = unsealed_tensors_are_whole(header, arrays)
    if not whole:
        raise Damaged(f"{path} is damaged (its checksum is wrong)")
    return upgrade_tensors(header, arrays)
