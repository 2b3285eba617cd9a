"""A moist three-layer quasi-geostrophic atmosphere on a beta plane (Phillips's model, with one layer more).

Each layer's potential vorticity, q = ∇²ψ + Sψ, is carried by the wind. A fixed westerly shear feeds
baroclinic waves, random forcing stands for what the layers cannot resolve, and a drag that grows with the
eddies' energy holds the climate steady on any domain. Humidity rises in ascending air and rains out.
"""

import numpy as np

from isopleth.simulate.plane import Noise, Plane, Upwind

HOUR = 3600.0  # s
DAY = 24 * HOUR
LAYERS = (850, 550, 300)  # hPa
WESTERLIES = np.array([3.0, 10.0, 19.0])  # m/s
BETA = 1.6e-11  # 1/(m s)
STRETCHING = np.array([[-1, 1, 0], [1, -2, 1], [0, 1, -1]]) / 600e3**2  # S, in 1/m²
FRICTION = 1 / (6 * DAY)  # on the lowest layer's vorticity
EDDY_WIND = 11.0  # m/s; at this strength the drag removes eddies in 12 days

FORCING = 3.0e5  # m²/s of streamfunction in an hour, in each layer
FORCING_WAVELENGTH = 2000e3
MOISTENING = 0.025  # relative change of humidity in an hour, at random
MOISTENING_WAVELENGTH = 900e3


def _by_layer(*values: float) -> np.ndarray:
    return np.array(values, np.float32)[:, None, None]


USUAL_HUMIDITY = _by_layer(0.72, 0.52, 0.48)
SATURATED_WATER = _by_layer(22.0, 9.0, 1.5)  # mm
RAIN_THRESHOLD = 0.9


class Dynamics:
    """The state, advanced `hours` at a time. Arrays are (layer, row, column), lowest layer first.

    `hemisphere` is the Coriolis parameter's sign, passing smoothly through zero at the equator.
    """

    def __init__(
        self,
        plane: Plane,
        height: np.ndarray,
        land: np.ndarray,
        hemisphere: np.ndarray,
        random: np.random.Generator,
        hours: int,
    ) -> None:
        self.hours = hours
        self.step = hours * HOUR
        self.plane = plane
        self.land = land
        self.hemisphere = hemisphere
        self.random = random
        self.coupling = 1 - np.exp(-hours * (0.08 + 0.4 * land))  # of the boundary layer to the ground
        self.slope = plane.gradient(height)
        self.stirring = Noise.of_wavelength(plane, FORCING_WAVELENGTH)
        self.moistening = Noise.of_wavelength(plane, MOISTENING_WAVELENGTH)
        self.to_vorticity, self.to_stream = _operators(plane, self.step)

        self.humidity = USUAL_HUMIDITY * np.ones_like(height)  # relative, 0 to 1
        self.warmth = np.zeros((1, *height.shape), np.float32)  # K; the boundary layer's own anomaly
        self._set(10 * FORCING * self.stirring.waves(random, len(LAYERS)))

    def advance(self, sun: np.ndarray) -> np.ndarray:
        """Take one step under a heating `sun` between −1 and 1. Returns the step's rain in mm."""
        plane = self.plane
        step = self.step
        spread = self.hours**0.5
        carry = Upwind(self.v * (step / plane.dy), self.u * (step / plane.dx))
        drag = (self.eddy_wind / EDDY_WIND) ** 4 / (12 * DAY)
        waves = _apply(self.to_stream, plane.to_waves(carry(self.vorticity))) / np.float32(1 + step * drag)
        self._set(waves + spread * FORCING * self.stirring.waves(self.random, len(LAYERS)))

        heating = 6 * self.land * sun * (1.3 - self.humidity[0])  # cloud damps the daily cycle
        warmth = carry(self.warmth)
        self.warmth = warmth + self.coupling * (2 * heating - warmth)

        change = self._ascent() * (step / 2500) + spread * MOISTENING * self.moistening.fields(
            self.random, len(LAYERS)
        )
        humidity = carry(self.humidity) * (1 + np.clip(change, -0.5, 0.5))
        humidity += (USUAL_HUMIDITY - humidity) * (step / (2 * DAY))
        self.humidity = np.minimum(
            humidity - (1 - 0.5**self.hours) * np.maximum(humidity - RAIN_THRESHOLD, 0), 1
        )
        return ((humidity - self.humidity) * SATURATED_WATER).sum(axis=0)

    def _set(self, waves: np.ndarray) -> None:
        self.stream = self.plane.to_cells(waves)
        self.vorticity = self.plane.to_cells(_apply(self.to_vorticity, waves))
        north, self.v = self.plane.gradient(self.stream)
        self.u = _by_layer(*WESTERLIES) - north
        self.eddy_wind = float(np.sqrt(np.mean(north**2 + self.v**2)))

    def _ascent(self) -> np.ndarray:
        """Vertical wind in m/s: air glides up the isentropes where it advects warmth, and up the terrain."""
        warm_advection = self.hemisphere * (self.u[2] * self.v[0] - self.v[2] * self.u[0])
        upslope = self.v[0] * self.slope[0] + self.u[0] * self.slope[1]
        return _by_layer(1.2e-4, 2e-4, 2e-4) * warm_advection + _by_layer(1.5, 0.7, 0.2) * upslope


def _operators(plane: Plane, step: float) -> tuple[np.ndarray, np.ndarray]:
    """For each wave, the matrices from ψ to q, and from q to ψ one step of the linear terms later.

    Those terms are ∂q/∂t = −(β − SU) ∂ψ/∂x − friction, taken by the trapezoidal rule.
    """
    identity = np.eye(len(LAYERS))
    k2 = plane.k[..., None, None] ** 2
    kx = plane.kx[..., None, None]
    to_vorticity = STRETCHING - np.where(k2 > 0, k2, 1) * identity
    tendency = -1j * kx * np.diag(BETA - STRETCHING @ WESTERLIES) + k2 * np.diag([FRICTION, 0, 0])
    before = (to_vorticity + step / 2 * tendency) @ np.linalg.inv(to_vorticity)
    to_stream = np.linalg.solve(to_vorticity - step / 2 * tendency, before) * (k2 > 0)
    return (
        np.moveaxis(to_vorticity, (2, 3), (0, 1)).astype(np.complex64, order="C"),
        np.moveaxis(to_stream, (2, 3), (0, 1)).astype(np.complex64, order="C"),
    )


def _apply(matrices: np.ndarray, waves: np.ndarray) -> np.ndarray:
    return matrices[:, 0] * waves[0] + matrices[:, 1] * waves[1] + matrices[:, 2] * waves[2]
