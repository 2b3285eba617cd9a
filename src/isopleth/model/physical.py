"""The last step of every prediction, which makes it physically possible.

Each value stays within its quantity's range, and rain under a ceiling. No minimum is above the mean or the maximum, and
the measures of humidity agree with each other and with the temperature. Values that already do so are left as they are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from isopleth.data import humidity
from isopleth.data.prediction import Prediction
from isopleth.data.units import conversion
from isopleth.data.variables import Channel
from isopleth.data.vocabulary import UNBOUNDED, VARIABLES, Range

# The minimum, the mean or instant, and the maximum of a quantity, by `Channel.meaning` in lower case.
ORDERED = [
    ("tasmin", "t2m", "tasmax"),
    ("hursmin", "r2", "hursmax"),
    (None, "si10", "sfcwindmax"),
    *[(None, "si10", gust) for gust in ("gust", "fg10", "i10fg", "10fg", "vmax_10m", "wsgsmax", "wind_gust")],
]

# How far two measures of humidity may differ, as a fraction of saturation. Formulas differ a little, and the humidity
# of a day's mean temperature and dew point is not the day's mean humidity.
INSTANT_TOLERANCE = 0.01
MEAN_TOLERANCE = 0.03
_DRIEST = 1e-3  # of saturation, so that there is a dew point

# Rain's ceiling, over the most that training saw anywhere. Twice a record of some years is about the amount of
# once in a thousand years, which leaves room for a new record and for a warmer climate.
RAIN_CEILING = 2.0
_LEAST_RECORD = 1.0  # mm


def rain_ceiling(channel: Channel) -> float:
    """In mm, while the input is within its own record. Infinite for a channel that has no record."""
    if channel.record is None:
        return np.inf
    return RAIN_CEILING * max(channel.record, _LEAST_RECORD)


def _beyond_world_records(channel: Channel) -> Range:
    """The limits of a station's report, for a known variable at the surface."""
    known = VARIABLES.get(channel.variable)
    is_plain = channel.level is None and not channel.component and channel.method != "sum"
    return known.reported if known and is_plain and known.units == channel.units else UNBOUNDED


def runs_away(fields: np.ndarray, channels: Sequence[Channel]) -> bool:
    """Whether states (time, channel, ...) reach a limit that no weather does. Calm and saturation are not such."""
    for k, channel in enumerate(channels):
        low, high = _beyond_world_records(channel)
        too_low = low > channel.range[0] and (fields[:, k] <= low).any()
        too_high = high < channel.range[1] and (fields[:, k] >= high).any()
        if too_low or too_high:
            return True
    return False


def beyond_record(fields: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
    """At each time, the input's heaviest rain over its own record in training, and at least 1.

    `fields` are (time, channel, ...), and may hold several steps of `channels`, one after another.
    """
    ratio = np.ones(len(fields))
    for k, channel in enumerate(channels):
        if channel.rain and channel.record is not None:
            rain = fields[:, k :: len(channels)].reshape(len(fields), -1)
            ratio = np.fmax(ratio, np.fmax.reduce(rain, 1) / max(channel.record, _LEAST_RECORD))
    return ratio


def make_possible(prediction: Prediction, wetter: np.ndarray | float = 1.0) -> Prediction:
    """The prediction after the last step. The ceilings of rain rise by the factor `wetter`, one for each time."""
    fields = _Fields(prediction)
    fields.keep_in_range(np.reshape(wetter, (-1, *[1] * (prediction.values.ndim - 2))))
    for minimum, mean, maximum in ORDERED:
        _put_in_order(fields, fields.find(minimum), fields.find(mean), fields.find(maximum))
    for temperature, dew_point, relative, specific in _moist_layers(fields):
        _reconcile_humidity(fields, temperature, dew_point, relative, specific)
    # A humidity that has moved may have left its own extremes.
    _put_in_order(fields, fields.find("hursmin"), fields.find("r2"), fields.find("hursmax"))
    return replace(prediction, values=fields.values)


class _Fields:
    """A copy of a prediction's values, which is read and written channel by channel, in any units."""

    def __init__(self, prediction: Prediction) -> None:
        self.channels = prediction.channels
        self.values = prediction.values.copy()
        self.spread = prediction.spread

    def find(self, meaning: str | None, level: float | None = None) -> int | None:
        for k, channel in enumerate(self.channels):
            if channel.meaning.lower() == meaning and channel.level == level and not channel.component:
                return k
        return None

    def keep_in_range(self, wetter: np.ndarray) -> None:
        for k, channel in enumerate(self.channels):
            field = self.values[:, :, :, k]
            np.clip(field, *channel.range, out=field)
            if channel.rain:
                np.minimum(field, rain_ceiling(channel) * wetter, out=field, casting="unsafe")
            else:
                np.clip(field, *_beyond_world_records(channel), out=field)

    def converts(self, k: int, units: str) -> bool:
        return conversion(self.channels[k].units, units) is not None

    def _line(self, k: int, units: str) -> tuple[float, float]:
        line = conversion(self.channels[k].units, units)
        assert line is not None
        return line

    def read(self, k: int, units: str) -> np.ndarray:
        scale, offset = self._line(k, units)
        return self.values[:, :, :, k] * np.float32(scale) + np.float32(offset)

    def write(self, k: int, units: str, values: np.ndarray, where: np.ndarray) -> None:
        scale, offset = self._line(k, units)
        np.copyto(self.values[:, :, :, k], (values - offset) / scale, casting="unsafe", where=where)

    def is_analysed(self, k: int) -> bool:
        """False for a channel that an analysis only copies from its background, and so gives no spread."""
        return self.spread is None or bool(np.isfinite(self.spread[:, :, :, k]).any())

    def same_interval(self, first: int, second: int) -> bool:
        """An instant lies at the end of every interval that ends with it."""
        channels = (self.channels[first], self.channels[second])
        periods = {channel.period for channel in channels if channel.over_interval and channel.period}
        return len(periods) < 2


def _put_in_order(fields: _Fields, minimum: int | None, mean: int | None, maximum: int | None) -> None:
    """Extremes that cross change places, which never adds to their error. Then each gives way to the mean."""
    for lower, upper in ((minimum, maximum), (minimum, mean), (mean, maximum)):
        if lower is None or upper is None:
            continue
        units = fields.channels[lower].units
        if not fields.converts(upper, units) or not fields.same_interval(lower, upper):
            continue
        low = fields.read(lower, units)
        high = fields.read(upper, units)
        crossed = low > high
        if lower != mean:
            fields.write(lower, units, high, crossed)
        if upper != mean:
            fields.write(upper, units, low, crossed)


def _moist_layers(fields: _Fields) -> Iterator[tuple[int, int | None, int | None, int | None]]:
    """The channels of temperature, dew point, relative and specific humidity: near the ground, and at each level."""
    layers = [[fields.find(name) for name in ("t2m", "d2m", "r2", "huss")]]
    for level in {channel.level for channel in fields.channels if channel.level}:
        layers.append([fields.find(name, level) for name in ("t", "td", "r", "q")])
    for temperature, *measures in layers:
        if temperature is None or not fields.converts(temperature, "K"):
            continue
        usable = []
        for k, units in zip(measures, ("K", "%", "kg kg-1"), strict=True):
            fits = k is not None and fields.converts(k, units) and _alike(fields, temperature, k)
            usable.append(k if fits else None)
        yield temperature, usable[0], usable[1], usable[2]


def _alike(fields: _Fields, first: int, second: int) -> bool:
    """Whether both are instants, or means over one interval. A channel of which nothing is said may be either."""
    methods = {fields.channels[first].method, fields.channels[second].method} - {None}
    return methods in (set(), {"point"}, {"mean"}) and fields.same_interval(first, second)


def _pressure(fields: _Fields, temperature: int) -> np.ndarray | None:
    """In Pa, where the temperature is; None if the prediction does not say."""
    level = fields.channels[temperature].level
    if level:
        return np.array(100 * level, np.float32)
    surface = fields.find("sp")
    return None if surface is None else fields.read(surface, "Pa")


def _reconcile_humidity(
    fields: _Fields, temperature: int, dew_point: int | None, relative: int | None, specific: int | None
) -> None:
    """Bring each measure near to what they say together, and none above saturation.

    Each is first put as a fraction of saturation over water. Below freezing a relative humidity may be over water or
    over ice, and counts as whichever agrees better.
    """
    pressure = _pressure(fields, temperature)
    if pressure is None:
        specific = None
    if dew_point is None and specific is None:
        return
    kelvin = fields.read(temperature, "K")
    saturation = humidity.saturation_over_water(kelvin)
    tolerance = MEAN_TOLERANCE if fields.channels[temperature].over_interval else INSTANT_TOLERANCE

    fractions = {}
    if dew_point is not None:
        fractions[dew_point] = humidity.saturation_over_water(fields.read(dew_point, "K")) / saturation
    if specific is not None and pressure is not None:
        fractions[specific] = (
            humidity.vapour_pressure(fields.read(specific, "kg kg-1"), pressure) / saturation
        )
    if relative is not None:
        over_water = fields.read(relative, "%") / 100
        ice_ratio = humidity.saturation_over_ice(kelvin) / saturation
        fractions[relative] = np.clip(_mean(list(fractions.values())), over_water * ice_ratio, over_water)

    analysed = [fraction for k, fraction in fractions.items() if fields.is_analysed(k)]
    agreed = np.minimum(_mean(analysed or list(fractions.values())), 1)
    lowest = agreed - tolerance / 2
    highest = agreed + tolerance / 2

    if dew_point is not None:
        wanted = np.clip(fractions[dew_point], lowest, np.minimum(highest, 1))
        moved = np.minimum(humidity.dew_point(np.maximum(wanted, _DRIEST) * saturation), kelvin)
        fields.write(dew_point, "K", moved, _differs(wanted, fractions[dew_point]))
        fields.write(dew_point, "K", kelvin, fields.read(dew_point, "K") > kelvin)
    if specific is not None and pressure is not None:
        wanted = np.clip(fractions[specific], lowest, highest)
        moved = humidity.specific_humidity(wanted * saturation, pressure)
        fields.write(specific, "kg kg-1", moved, _differs(wanted, fractions[specific]))
    if relative is not None:
        wanted = np.clip(over_water, lowest, highest / ice_ratio)
        fields.write(relative, "%", 100 * wanted, _differs(wanted, over_water))
        field = fields.values[:, :, :, relative]
        np.clip(field, *fields.channels[relative].range, out=field)


def _mean(fractions: list[np.ndarray]) -> np.ndarray:
    """Of those that are not missing."""
    count = np.isfinite(fractions).sum(0)
    return np.nansum(fractions, 0) / np.where(count > 0, count, np.nan)


def _differs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """False where either is missing."""
    return (first < second) | (first > second)
