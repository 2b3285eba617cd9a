"""Remote stores: their addresses without secrets, reads that are tried again, and their state."""

import hashlib
import json
import math
import random
import re
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import parse_qsl, unquote

from isopleth.digests import digest
from isopleth.errors import IsoplethError

PAUSES = (0.1, 0.3, 1.0, 2.0, 4.0, 8.0)  # seconds before each further attempt
METADATA = ("zarr.json", ".zmetadata", ".zgroup", ".zattrs", ".zarray")
WATCHED_CHUNKS = 2_000  # whose versions are asked for; a store with more is watched through a sample
HASHED_BYTES = 2**26  # of those chunks, where the server gives no versions
_REQUESTS_AT_ONCE = 32
# A password may hold @ or /, but what follows a port is a path.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:?]*:(?!\d+/)[^\s?]*|[^/\s?]*)@")
_VERSION_KEYS = (
    "etag",
    "content-md5",
    "digest",
    "last-modified",
    "lastmodified",
    "last_modified",
    "mtime",
    "generation",
)


def public(address: str) -> str:
    """A URL without its login and query, which may hold a password, a token or a signature. Paths pass through."""
    if "://" not in address:
        return address
    return re.split("[?#]", _LOGIN.sub("", address))[0]


def scrub(text: str, secrets: Iterable[object] = ()) -> str:
    """Text with every URL in its public form, and with `secrets` blotted out."""
    text = re.sub(r"\w://(?:\S*[^\s.,:;)\]'\"])", lambda url: public(url[0]), text)
    for secret in sorted((s for s in secrets if isinstance(s, str) and len(s) > 5), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _array_metadata(documents: Mapping[str, bytes]) -> dict[str, dict[str, Any]]:
    """Each array's metadata by its name, from the metadata files of a Zarr 2 or Zarr 3 store."""
    nodes = {}
    for key, text in documents.items():
        content = json.loads(text)
        nodes[key] = content
        nodes |= (content.get("consolidated_metadata") or content).get("metadata", {})
    arrays = {key: node for key, node in nodes.items() if "shape" in node and not key.endswith(".zattrs")}
    return {key.removesuffix("/.zarray").removesuffix("/zarr.json"): node for key, node in arrays.items()}


def _chunk_counts(array: Mapping[str, Any]) -> list[int]:
    """The number of an array's files along each axis."""
    chunks = array["chunks"] if "chunks" in array else array["chunk_grid"]["configuration"]["chunk_shape"]
    return [math.ceil(size / max(chunk, 1)) for size, chunk in zip(array["shape"], chunks, strict=True)]


def _chunk_key(array: Mapping[str, Any], number: int) -> str:
    """The name of an array's file, with files numbered in C order."""
    index: list[str] = []
    for count in reversed(_chunk_counts(array)):
        number, position = divmod(number, count)
        index.insert(0, str(position))
    encoding = array.get("chunk_key_encoding", {"name": "v2"})
    separator = encoding.get("configuration", {}).get("separator") or array.get("dimension_separator")
    if encoding["name"] == "v2":
        return (separator or ".").join(index or ["0"])
    return (separator or "/").join(["c", *index])


def watched_chunks(arrays: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The keys of all chunks, if they are few. Else each array's last ones, which producers revise, and a sample."""
    totals = {name: math.prod(_chunk_counts(array)) for name, array in arrays.items()}
    room = WATCHED_CHUNKS
    keys = []
    for done, name in enumerate(sorted(totals, key=lambda name: (totals[name], name))):
        count = min(totals[name], max(2, room // (len(totals) - done)))
        room -= count
        earlier = totals[name] - count // 2
        numbers = [
            *range(earlier, totals[name]),
            *random.Random(0).sample(range(earlier), count - count // 2),
        ]
        keys += [f"{name}/{_chunk_key(arrays[name], number)}" for number in numbers]
    return keys


class Remote:
    """A folder behind fsspec. Its errors name it by its public address alone."""

    def __init__(self, url: str, storage_options: Mapping[str, Any]) -> None:
        from fsspec.core import url_to_fs

        self.name = public(url)
        self.denied = False
        options = dict(storage_options)
        query = parse_qsl(url.partition("?")[2], keep_blank_values=True)
        login = [word for match in _LOGIN.findall(url) for word in match[:-1].split(":", 1)]
        nested = [value for inner in options.values() if isinstance(inner, dict) for value in inner.values()]
        self._secrets = [*options.values(), *nested, *login, *map(unquote, login), *dict(query).values()]
        self._is_http = url.startswith(("http://", "https://"))
        if self._is_http:  # the query goes with each key; aiohttp ignores proxies unasked
            url = url.partition("?")[0]
            options |= {
                "params": query,
                "client_kwargs": {"trust_env": True} | options.get("client_kwargs", {}),
            }
        try:
            self.fs, self.root = url_to_fs(url.rstrip("/"), **options)
        except Exception as error:
            raise self.fault(f"{error}. Install that protocol's package, or use https://") from None

    def fault(self, cause: str) -> IsoplethError:
        return IsoplethError(f"{self.name}: {scrub(cause, self._secrets)}.")

    def _patiently(self, key: str, call: Callable[[str], Any], absent_after: int) -> Any:
        """None if the key is absent that many times. A bucket that may not be listed answers a probe with 403."""
        for attempt, pause in enumerate((*PAUSES, 0.0), 1):
            try:
                return call(f"{self.root}/{key}".rstrip("/"))
            except Exception as error:  # each fsspec protocol raises errors of its own
                if isinstance(error, FileNotFoundError | NotADirectoryError) and attempt >= absent_after:
                    return None
                cause = f"{type(error).__name__}: {error}. Run again: what was written is kept"
                if getattr(error, "status", None) in (401, 403) or isinstance(error, PermissionError):
                    self.denied = True
                    if not key or key.endswith(METADATA):
                        return None
                    cause = f"{error}. If the store needs credentials, or `anon: true`, set `storage_options`"
                    break
            time.sleep(pause)
        raise self.fault(f"cannot read {key or 'its listing'} ({attempt} attempts): {cause}")

    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        tries = 1 if key.endswith(METADATA) else 3
        value = self._patiently(key, lambda path: self.fs.cat_file(path, start, end), tries)
        if start and start < 0:
            asked = -start
        else:
            asked = end - (start or 0) if end else 0
        if value and asked and len(value) > asked:  # some servers ignore ranges
            return value[start:end]
        return value

    def names(self, key: str = "") -> list[str]:
        paths = self._patiently(key, lambda path: self.fs.ls(path, detail=False), 1) or []
        return sorted({path.rstrip("/").rpartition("/")[2] for path in paths})

    def _info(self, path: str) -> dict[str, Any]:
        """fsspec reports any failure over HTTP as an absent file, and a passing one must not look like a change."""
        try:
            return dict(self.fs.info(path))
        except FileNotFoundError as error:
            if (
                self._is_http
                and error.__cause__
                and getattr(error.__cause__, "status", None) not in (403, 404)
            ):
                raise error.__cause__ from None
            raise

    def _version(self, key: str) -> dict[str, Any]:
        """A key's size, and what the server says of when it was written. Empty if it is absent."""
        info = self._patiently(key, self._info, 1) or {}
        return {name: value for name, value in info.items() if name.lower() in ("size", *_VERSION_KEYS)}

    def _metadata(self) -> dict[str, bytes]:
        def read_all(keys: Iterable[str]) -> dict[str, bytes]:
            texts = {key: self.read(key) for key in keys}
            return {key: text for key, text in texts.items() if text}

        documents = read_all(METADATA[:3])
        if not documents and self.denied:
            raise self.fault(
                "access is denied. If it needs credentials, or `anon: true`, set `storage_options`"
            )
        if not documents:
            raise IsoplethError(f"{self.name} is not a Zarr store. Download other files first.")
        if b'"metadata"' not in b"".join(documents.values()):  # not consolidated
            files = METADATA[:1] if "zarr.json" in documents else METADATA[3:]
            arrays = [name for name in self.names() if name not in METADATA]
            documents |= read_all(f"{name}/{file}" for name in arrays for file in files)
        return documents

    def state(self) -> str:
        """A hash that changes when the store grows or is replaced, and when a watched chunk is rewritten."""
        documents = self._metadata()
        try:
            chunks = watched_chunks(_array_metadata(documents))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self.fault("its metadata is not that of a Zarr store") from None
        keys = [next(iter(documents)), *chunks]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            versions = dict(zip(keys, pool.map(self._version, keys), strict=True))
        hashed = 0
        for key in chunks:
            if versions[key].keys() == {"size"} and hashed < HASHED_BYTES:
                content = self.read(key) or b""
                versions[key]["sha256"] = hashlib.sha256(content).hexdigest()
                hashed += len(content)
        return digest(documents, versions)
