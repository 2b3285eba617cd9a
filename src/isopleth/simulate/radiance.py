"""What an infrared imager sees: a grey emission model that is linear in temperature.

Each stored level stands for a layer. A band's brightness temperature is the mean of the layers' and the
surface's temperatures, weighted by how much of each one's emission reaches space.
"""

from typing import NamedTuple

import numpy as np

from isopleth.data.grid import EARTH_RADIUS

ORBIT_RADIUS = 42_164_000.0  # m
CLOUD_ONSET = 0.8  # the relative humidity at which cloud begins


class Band(NamedTuple):
    """Optical depth from space down to p is dry·(p/1000 hPa)² + wet·r·(p/1000 hPa)⁴, for humidity r."""

    name: str  # by wavelength, in hundredths of a µm
    dry: float
    wet: float
    noise: float  # K


BANDS = (
    Band("ir0375", 0.05, 0.05, 0.3),
    Band("wv0625", 0.0, 170.0, 0.3),  # at 50% humidity these three peak near 330, 450 and 600 hPa
    Band("wv0695", 0.0, 50.0, 0.3),
    Band("wv0742", 0.0, 15.0, 0.3),
    Band("ir0855", 0.1, 0.9, 0.2),
    Band("ir1080", 0.0, 0.3, 0.2),
    Band("ir1200", 0.0, 0.7, 0.2),
    Band("ir1330", 2.0, 0.3, 0.5),  # carbon dioxide: lower-tropospheric temperature
)


def cos_zenith(latitude: np.ndarray, east_of_satellite: np.ndarray) -> np.ndarray:
    """The cosine of a geostationary satellite's zenith angle; negative where it is below the horizon."""
    cos_arc = np.cos(np.radians(latitude)) * np.cos(np.radians(east_of_satellite))
    ratio = EARTH_RADIUS / ORBIT_RADIUS
    return (cos_arc - ratio) / np.sqrt(1 + ratio**2 - 2 * ratio * cos_arc)


class Imager:
    """Looks along paths of relative length `slant` at ground whose pressure is `ground` hPa, both (y, x)."""

    def __init__(self, levels: np.ndarray, ground: np.ndarray, slant: np.ndarray, cloud: float) -> None:
        bounds = np.concatenate([[0], (levels[1:] + levels[:-1]) / 2, [np.inf]])
        depth = np.minimum(bounds[:, None, None], ground) / 1000
        dry, wet = np.array([[band.dry, band.wet] for band in BANDS]).T[:, :, None, None]
        self.dry = (dry * (slant * np.diff(depth**2, axis=0))[:, None]).astype(np.float32)
        self.wet = (wet * (slant * np.diff(depth**4, axis=0))[:, None]).astype(np.float32)
        # Cloud in a layer 250 hPa deep covers as much as `cloud` says, however finely levels divide it.
        self.cloud = cloud
        self.thickness = (np.diff(depth, axis=0) / 0.25).astype(np.float32)

    def __call__(self, t: np.ndarray, r: np.ndarray, surface: np.ndarray) -> np.ndarray:
        """Brightness temperatures (band, y, x) from t in K and r from 0 to 1, both (level, y, x), top first."""
        cover = self.cloud * np.clip((r - CLOUD_ONSET) / (1 - CLOUD_ONSET), 0, 1) ** 2
        clear = (1 - cover) ** self.thickness
        seen = surface
        for level in reversed(range(len(t))):
            passed = np.exp(-self.dry[level] - self.wet[level] * r[level]) * clear[level]
            seen = t[level] + passed * (seen - t[level])
        return seen
