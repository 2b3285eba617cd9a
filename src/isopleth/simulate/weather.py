"""The simulated atmosphere as weather fields: terrain, pressure levels and the surface."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import next_fast_len
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline

from isopleth.config.simulate import AtmosphereSource
from isopleth.simulate.dynamics import LAYERS, Dynamics
from isopleth.simulate.plane import Noise, Plane, block_mean

METRES_A_DEGREE = 111_195.0
GAS_CONSTANT = 287.05  # J/(kg K)
GRAVITY = 9.80665
CORIOLIS = 1e-4  # 1/s
LAPSE_RATE = 0.0065  # K/m
SUMMIT_WARMING = 1e-4  # per m: high ground warms by this fraction more than the coast
RAIN_A_KELVIN = 0.03
SPIN_UP_HOURS = 20 * 24
MARGIN = 1.25  # the plane is wider than the region, so that weather arrives from places that are not stored


def centres(first: float, last: float, count: int, beyond: int = 0) -> np.ndarray:
    """The centres of `count` cells between two edges, and of `beyond` more after them."""
    return first + (np.arange(count + beyond) + 0.5) * (last - first) / count


class Weather:
    """One run of the simulator. Rows go from south to north, and levels are in rising order of pressure."""

    def __init__(self, source: AtmosphereSource) -> None:
        self.source = source
        south, north, west, east = source.region
        self.rows, self.columns = rows, columns = [size * source.refinement for size in source.shape]
        squeeze = np.cos(np.radians(np.linspace(south, north, 32))).mean()
        plane = Plane(
            next_fast_len(round(rows * MARGIN), real=True),
            columns if east - west == 360 else next_fast_len(round(columns * MARGIN), real=True),
            dy=METRES_A_DEGREE * (north - south) / rows,
            dx=float(METRES_A_DEGREE * squeeze * (east - west) / columns),
        )
        latitude = centres(south, north, rows, plane.rows - rows).clip(-90, 90)[:, None]
        self.longitude = centres(west, east, columns, plane.columns - columns).astype(np.float32)
        self.daylight = np.cos(np.radians(latitude)).astype(np.float32)
        hemisphere = np.tanh(latitude / 12).astype(np.float32)

        random = np.random.default_rng(source.seed)
        height, land = _terrain(plane, random)
        self.dynamics = Dynamics(plane, height, land, hemisphere, random, hours=2 - source.step_hours % 2)
        self.height = self._seen(height)
        self.land = self._seen(land)
        self.hemisphere = hemisphere[:rows]

        # The last of these levels serves the surface fields.
        self.pressure = pressure = np.array([*sorted(source.levels), 1000.0])
        self.mean_t, self.mean_z = _climate(pressure, latitude[:rows, 0], source.warming)
        self.of_stream, self.of_shear, self.of_humidity = _profiles(pressure)

    def static(self) -> dict[str, np.ndarray]:
        return self._stored({"orog": self.height, "lsm": self.land})

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        """The fields at each stored time in turn; only the present state is held."""
        step = self.source.step_hours
        first = self.source.start.hour + self.source.start.minute / 60
        self._run(first - step - SPIN_UP_HOURS, SPIN_UP_HOURS)
        for index in range(self.source.length):
            rain = self._run(first + (index - 1) * step, step)
            rain *= (1 + RAIN_A_KELVIN) ** self.source.warming
            yield self._stored(self._fields() | {"tp": self._seen(rain)})

    def _run(self, hour: float, hours: int) -> np.ndarray:
        rain = np.zeros_like(self.dynamics.land)
        for passed in range(self.dynamics.hours, hours + 1, self.dynamics.hours):
            local = (hour + passed) % 24 + self.longitude / 15
            rain += self.dynamics.advance(self.daylight * np.cos((local - 13) * (np.pi / 12)))
        return rain

    def _fields(self) -> dict[str, np.ndarray]:
        """Geostrophic and hydrostatic balance give z = fψ and t = −(f/R) ∂ψ/∂ln p about the climate."""
        state = self.dynamics
        balanced = CORIOLIS * self.hemisphere * self._seen(state.stream)
        near_ground = np.exp(np.minimum(self.pressure - 1000, 0) / 90).astype(np.float32)[:, None, None]
        z = self.mean_z + _mix(self.of_stream, balanced)
        t = (
            self.mean_t
            - _mix(self.of_shear, balanced) / GAS_CONSTANT
            + near_ground * self._seen(state.warmth)
        )
        u = _mix(self.of_stream, self._seen(state.u))
        v = _mix(self.of_stream, self._seen(state.v))
        r = 100 * _mix(self.of_humidity, self._seen(state.humidity))

        t2m = t[-1] - (LAPSE_RATE - SUMMIT_WARMING * self.source.warming) * self.height
        msl = 1e5 * np.exp(z[-1] / (GAS_CONSTANT * self.mean_t[-1]))
        # Friction slows the wind and turns it towards low pressure, more so over land; summits are exposed.
        slowed = (0.8 - 0.35 * self.land) * (1 + self.height / 4000)
        turned = self.hemisphere * (0.2 + 0.3 * self.land)
        return {
            **{"z": z[:-1], "t": t[:-1], "u": u[:-1], "v": v[:-1], "r": r[:-1]},
            "t2m": t2m,
            "u10": slowed * (u[-1] - turned * v[-1]),
            "v10": slowed * (v[-1] + turned * u[-1]),
            "msl": msl,
            "sp": msl * (t2m / t[-1]) ** (GRAVITY / (GAS_CONSTANT * LAPSE_RATE)),
        }

    def _seen(self, field: np.ndarray) -> np.ndarray:
        return field[..., : self.rows, : self.columns]

    def _stored(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: block_mean(field, self.source.refinement) for name, field in fields.items()}


def _terrain(plane: Plane, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Height in m and a land mask: fractal continents, with ridges that rise away from the coast."""
    scale = np.hypot(plane.k, 2 * np.pi / min(2500e3, plane.rows * plane.dy))
    continents, relief = Noise(plane, (scale / scale.min()) ** -2.0).fields(random, 2)
    inland = np.maximum(continents - np.quantile(continents, 0.4), 0)
    height = np.tanh(inland) * (200 + 2200 * np.exp(-2 * np.abs(relief)))
    return height.astype(np.float32), (inland > 0).astype(np.float32)


def _climate(pressure: np.ndarray, latitude: np.ndarray, warming: float) -> tuple[np.ndarray, np.ndarray]:
    """Mean temperature and geopotential, (level, row, 1): a steady lapse rate below an isothermal layer."""
    log_p = np.linspace(np.log(1100), np.log(5), 400)
    surface = 301 + warming - 38 * np.sin(np.radians(latitude)) ** 2
    troposphere = surface * (np.exp(log_p)[:, None] / 1000) ** (GAS_CONSTANT * LAPSE_RATE / GRAVITY)
    t = 3 * np.logaddexp(troposphere / 3, 213 / 3)
    z = CubicSpline(-log_p, GAS_CONSTANT * cumulative_trapezoid(t, -log_p, axis=0, initial=0))
    above_sea = z(-np.log(pressure)) - z(-np.log(1013.25))
    mean_t = CubicSpline(-log_p, t)(-np.log(pressure))
    return mean_t.astype(np.float32)[..., None], above_sea.astype(np.float32)[..., None]


def _profiles(pressure: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights (level, layer) that give a level's streamfunction, its slope in ln p, and its humidity."""
    knots = np.log([10, 100, *LAYERS[::-1], 1050])
    stream = [[0, 0, 0], [0, 0, 0.5], [0, 0, 1], [0, 1, 0], [1, 0, 0], [1.35, -0.35, 0]]
    humidity = np.array([[0, 0, 0.01], [0, 0, 0.1], [0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 0, 0]])
    spline = CubicSpline(knots, stream, bc_type="natural")
    at = np.log(pressure)
    linear = np.stack([np.interp(at, knots, layer) for layer in humidity.T], axis=1)
    return spline(at).astype(np.float32), spline(at, 1).astype(np.float32), linear.astype(np.float32)


def _mix(weights: np.ndarray, layers: np.ndarray) -> np.ndarray:
    return np.einsum("lk,kyx->lyx", weights, layers)
