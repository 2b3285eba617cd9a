"""Fetching a study's `downloads`."""

import logging
from collections.abc import Mapping
from pathlib import Path

from isopleth.config.downloads import Download
from isopleth.errors import IsoplethError
from isopleth.files import atomic
from isopleth.remote import public

ATTEMPTS = 3


def fetch(downloads: Mapping[str, Download], data_dir: Path) -> None:
    """A file that is there is left alone, and one that is fetched appears only when it is whole."""
    for name, download in downloads.items():
        path = data_dir / name
        if not path.exists():
            with atomic(path) as scratch:
                _download(download, scratch, f"downloads.{name}")


def _download(download: Download, path: Path, key: str) -> None:
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)  # it would show the URL with its secrets
    fetcher = pooch.create(
        path.parent,
        base_url="",
        registry={path.name: f"sha256:{download.sha256}"},
        urls={path.name: download.url},
        retry_if_failed=ATTEMPTS - 1,
    )
    path.touch()
    usual_mode = path.stat().st_mode  # pooch's files can be read by their owner alone
    address = public(download.url)
    advice = "Run again, or put the file in data_dir yourself."
    try:
        fetcher.fetch(path.name, downloader=pooch.HTTPDownloader(progressbar=True, chunk_size=2**16))
    except requests.HTTPError as error:
        assert error.response is not None
        answer = f"{error.response.status_code} {error.response.reason}"
        raise IsoplethError(f"{key}: {address} answered {answer}. {advice}") from None
    except requests.RequestException as error:
        fault = f"the connection to {address} failed {ATTEMPTS} times ({type(error).__name__})"
        raise IsoplethError(f"{key}: {fault}. {advice}") from None
    except ValueError:
        raise IsoplethError(
            f"{key}: {address} gave a file whose SHA-256 is not {download.sha256}, so it was not kept."
        ) from None
    path.chmod(usual_mode)
