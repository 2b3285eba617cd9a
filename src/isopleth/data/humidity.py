"""Conversions between measures of humidity. Temperatures are in K, and pressures in Pa."""

import numpy as np

_FREEZING = 273.15
_AT_FREEZING = 611.2  # Pa of vapour, at saturation
_VAPOUR_OVER_DRY_AIR = 0.622  # the ratio of their molar masses


def saturation_over_water(temperature: np.ndarray) -> np.ndarray:
    """The vapour pressure at saturation (Bolton 1980). At the dew point, that is the air's own vapour pressure."""
    return _AT_FREEZING * np.exp(17.67 * (temperature - _FREEZING) / (temperature - 29.65))


def saturation_over_ice(temperature: np.ndarray) -> np.ndarray:
    """The vapour pressure at saturation over ice, by Magnus's formula; above freezing, that over water."""
    over_ice = _AT_FREEZING * np.exp(22.46 * (temperature - _FREEZING) / (temperature - 0.53))
    return np.minimum(over_ice, saturation_over_water(temperature))


def dew_point(vapour_pressure: np.ndarray) -> np.ndarray:
    """The inverse of `saturation_over_water`."""
    exponent = np.log(vapour_pressure / _AT_FREEZING)
    return (17.67 * _FREEZING - 29.65 * exponent) / (17.67 - exponent)


def specific_humidity(vapour_pressure: np.ndarray, pressure: np.ndarray) -> np.ndarray:
    """In kg kg-1."""
    return _VAPOUR_OVER_DRY_AIR * vapour_pressure / (pressure - (1 - _VAPOUR_OVER_DRY_AIR) * vapour_pressure)


def vapour_pressure(specific_humidity: np.ndarray, pressure: np.ndarray) -> np.ndarray:
    """The inverse of `specific_humidity`."""
    return (
        specific_humidity * pressure / (_VAPOUR_OVER_DRY_AIR + (1 - _VAPOUR_OVER_DRY_AIR) * specific_humidity)
    )
