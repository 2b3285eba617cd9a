"""What Level-1 satellite files hold: their reader, infrared bands, and the frames that their scans fill."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from isopleth.config.observations import SatelliteSource
from isopleth.data.time_axis import TimeAxis
from isopleth.errors import IsoplethError
from isopleth.ingest.satellite import infrared_bands, read_scans

# satpy's readers of geostationary imagers.
READERS = (
    "abi_l1b",
    "ahi_hsd",
    "ahi_hrit",
    "ami_l1b",
    "agri_fy4a_l1",
    "agri_fy4b_l1",
    "fci_l1c_nc",
    "seviri_l1b_native",
    "seviri_l1b_hrit",
    "seviri_l1b_nc",
    "goes-imager_nc",
    "insat3d_img_l1b_h5",
)
MOST_FRAMES = 4
MINUTES_BEFORE = 60  # the analysis, from which scans are read
MINUTES_AFTER = 20


def split_level_1(files: Sequence[str]) -> tuple[str, list[str], list[str]]:
    """The satpy reader that knows some files by their names, those files, and the others."""
    dated = [file for file in files if re.search(r"\d{4}.*\d{4}", Path(file).name)]
    for reader in READERS if dated and find_spec("satpy") else ():
        patterns = _file_patterns(reader)
        images = [file for file in dated if any(fnmatch(Path(file).name, pattern) for pattern in patterns)]
        if images:
            return reader, images, sorted(set(files) - set(images))
    return "", [], list(files)


def _file_patterns(reader: str) -> list[str]:
    """A reader's file names as globs. The reader itself is not imported, since it may need further packages."""
    from trollsift import globify

    description = resources.files("satpy") / "etc" / "readers" / f"{reader}.yaml"
    if not description.is_file():
        return []
    file_types = yaml.load(description.read_bytes(), yaml.BaseLoader)["file_types"]
    return [globify(pattern) for file_type in file_types.values() for pattern in file_type["file_patterns"]]


def satellite_settings(
    reader: str, files: Sequence[str], analyses: TimeAxis
) -> tuple[dict[str, Any], np.ndarray]:
    """The settings of a source of these files, and the times of their first and last scan."""
    source = SatelliteSource(reader=reader, bands=["any"], on="background")
    scans = read_scans(source, list(files))
    starts = np.array([round(scan.start) for scan in scans])
    usual = max(scans, key=lambda scan: len(scan.files))
    bands = infrared_bands(usual, source)
    if not bands:
        raise IsoplethError(f"{usual} has no infrared band.")
    frames = _frames(starts, analyses)
    settings: dict[str, Any] = {"reader": reader, "bands": bands, "frames": frames}
    if len(frames) > 1:
        settings["tolerance_minutes"] = min(source.tolerance_minutes, int(np.diff(frames).min()) / 2)
    return settings, starts[[0, -1]]


def _frames(starts: np.ndarray, analyses: TimeAxis) -> list[int]:
    """The minutes from an analysis, in fives, at which scans usually begin. The nearest to it are taken."""
    following = np.searchsorted(analyses.times, starts - 60 * MINUTES_AFTER).clip(max=len(analyses.times) - 1)
    minutes = 5 * np.round((starts - analyses.times[following]) / 300).astype(int)
    frames, counts = np.unique(
        minutes[(minutes >= -MINUTES_BEFORE) & (minutes <= MINUTES_AFTER)], return_counts=True
    )
    if not len(frames):
        text = analyses.calendar.text
        raise IsoplethError(
            f"No scan begins from {MINUTES_BEFORE} minutes before a time of the background to {MINUTES_AFTER} after. "
            f"The scans run from {text(starts[0])} to {text(starts[-1])}, and the background from "
            f"{text(analyses.times[0])} to {text(analyses.times[-1])}."
        )
    usual = frames[2 * counts >= counts.max()].tolist()
    return sorted(sorted(usual, key=abs)[:MOST_FRAMES])
