"""Variables that follow from others: the components of a wind, and humidity aloft."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from isopleth.data.calendar import HOUR
from isopleth.data.humidity import saturation_over_water, specific_humidity
from isopleth.ingest.stations.intervals import Interval

ONLY_INGREDIENTS = {"wdir10", "ws", "wdir", "td", "mixing_ratio"}  # they are stored only if asked for
DIRECTIONS = {"wdir10", "wdir", "ws"}


def _eastward(speed: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """u = −s sin θ, where the wind blows from θ. A calm needs no direction."""
    return -speed * np.sin(np.deg2rad(np.where(speed == 0, 0, direction)))


def _northward(speed: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """v = −s cos θ."""
    return -speed * np.cos(np.deg2rad(np.where(speed == 0, 0, direction)))


def _relative_humidity(temperature: np.ndarray, dew_point: np.ndarray) -> np.ndarray:
    """In %. A dew point 1 K or more above the temperature gives none."""
    humidity = 100 * saturation_over_water(dew_point) / saturation_over_water(temperature)
    return np.where(dew_point < temperature + 1, humidity.clip(max=100), np.nan)


def _specific_humidity(dew_point: np.ndarray, hpa: np.ndarray) -> np.ndarray:
    """In kg/kg. Vapour that would make up a tenth of the air gives none."""
    vapour = saturation_over_water(dew_point)
    pascals = 100 * hpa
    return np.where(vapour < 0.1 * pascals, specific_humidity(vapour, pascals), np.nan)


def _from_mixing_ratio(ratio: np.ndarray) -> np.ndarray:
    return ratio / (1 + ratio)


class Recipe(NamedTuple):
    name: str
    arguments: tuple[str, ...]  # variables, and perhaps the level's `pressure`
    formula: Callable[..., np.ndarray]

    @property
    def ingredients(self) -> list[str]:
        return [name for name in self.arguments if name != "pressure"]


# A value that the table gives comes before any of these.
_RECIPES = [
    Recipe("u10", ("si10", "wdir10"), _eastward),
    Recipe("v10", ("si10", "wdir10"), _northward),
    Recipe("u", ("ws", "wdir"), _eastward),
    Recipe("v", ("ws", "wdir"), _northward),
    Recipe("r", ("t", "td"), _relative_humidity),
    Recipe("q", ("mixing_ratio",), _from_mixing_ratio),
    Recipe("q", ("td", "pressure"), _specific_humidity),
]


def ingredients_of(name: str) -> list[str]:
    return [ingredient for recipe in _RECIPES if recipe.name == name for ingredient in recipe.ingredients]


def derivable(intervals: Mapping[str, Interval], asked: Collection[str]) -> list[Recipe]:
    """The recipes whose ingredients were all read. Means over more than an hour give only a rough one, if asked."""
    recipes = []
    for recipe in _RECIPES:
        if not all(name in intervals for name in recipe.ingredients):
            continue
        longest = max(intervals[name].period or 0 for name in recipe.ingredients)
        if longest <= HOUR or recipe.name in asked:
            recipes.append(recipe)
    return recipes


def derive(rows: pd.DataFrame, recipes: list[Recipe]) -> None:
    """Add the derived variables. What would follow from an impossible value is rejected with it."""
    unknown = np.full(len(rows), np.nan)

    def column(key: str) -> np.ndarray:
        return rows[key].to_numpy(float) if key in rows else unknown

    for name, arguments, formula in recipes:
        rows[name] = _first_known(column(name), formula(*map(column, arguments)))
        if not any(f"{argument} rejected" in rows for argument in arguments):
            continue
        as_reported = [_first_known(column(key), column(f"{key} rejected")) for key in arguments]
        with np.errstate(all="ignore"):
            rejected = np.where(np.isnan(column(name)), formula(*as_reported), np.nan)
        rows[f"{name} rejected"] = _first_known(rejected, column(f"{name} rejected"))


def _first_known(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(first), second, first)
