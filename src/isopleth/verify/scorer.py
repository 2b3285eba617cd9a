"""The verifier: several methods' predictions beside their truth, a few times at once, of which only sums are kept."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from isopleth.config.evaluation import Evaluation
from isopleth.data.areas import AreaMeans, Areas
from isopleth.data.calendar import Calendar
from isopleth.data.climatology import Climatology
from isopleth.data.domain import Domain, Points
from isopleth.data.grid import Grid
from isopleth.data.prediction import LEFT_MISSING, Prediction
from isopleth.data.statistics import Statistics
from isopleth.data.variables import Channel, fold_angles, folded
from isopleth.errors import IsoplethError
from isopleth.verify.daily import DailyRecorder, DailySample
from isopleth.verify.distribution import histogram, ranks
from isopleth.verify.indices import DailyRain, Days
from isopleth.verify.metrics import Metric, metrics_for
from isopleth.verify.metrics_file import MOST_DRAWN, leading_fields
from isopleth.verify.pair import Pair, Truth
from isopleth.verify.pooled import TRUTH, Pooled, sampled_cells
from isopleth.verify.score_sums import ScoreSums, SumsByMethod, time_label
from isopleth.verify.spectra import Rings, spacing_km

# Of one field at one time. Beyond this, spectra, quantiles and indices take fewer members.
POOLED_VALUES = 2**22


class MissingPredictionError(IsoplethError):
    """A method has no value where the truth has one."""


def in_degrees(values: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
    """Values (time, channel, ...) with each angle in degrees, where it was a sine and a cosine as in a store."""
    stored = [part for channel in channels for part in channel.components()]
    if values.shape[1] != len(stored):
        return values
    return fold_angles(values, stored)[0]


class Scorer:
    """Gathers the sums of every method at one lead. Missing truth is left out, and a missing prediction is refused.

    The first method is the model. Another may lack a channel, as a lapse rate says nothing of wind.

    - `wanted` adds what costs more than all the rest: `detail`, `quantiles`, `spectra`, `ranks` and `maps`.
    - `days` adds climate indices, and `sample` the scores of daily series.
    - `areas` scores means over areas as well, with a scorer of their own.
    - `only` keeps to some metrics.
    - `left_out` gives, by a reason, a function from times to where no method is scored.
    - `interval` is the length of the days or months that end at the times.
    """

    def __init__(
        self,
        domain: Domain,
        calendar: Calendar,
        channels: Sequence[Channel],
        settings: Evaluation,
        *,
        statistics: Statistics | None = None,
        climatology: Climatology | None = None,
        left_out: Mapping[str, Callable[[np.ndarray], np.ndarray]] | None = None,
        days: Days | None = None,
        sample: DailySample | None = None,
        areas: "tuple[AreaMeans, Scorer] | None" = None,
        wanted: Collection[str] = (),
        only: Collection[str] | None = None,
        interval: int = 0,
    ) -> None:
        self.domain = domain
        self.calendar = calendar
        self.channels = folded(channels)
        self.statistics = statistics
        self.climatology = climatology
        self.left_out = left_out or {}
        self.days = days
        self.sample = sample
        self.areas = areas
        self.interval = interval
        self.is_angle = np.array([channel.quantity.kind == "angle" for channel in self.channels])
        self.at_stations = isinstance(domain, Points) and not isinstance(domain, Areas)
        self.table = {
            name: metric
            for name, metric in metrics_for(settings).items()
            if (only is None or name in only) and any(map(metric.takes, self.channels))
        }
        facts = {
            "grid": isinstance(domain, Grid),
            "places": domain.weights.size > 1 and not isinstance(domain, Areas),
            "statistics": statistics,
            "climate": climatology,
            "rain": True,
        }
        self.offers = {*wanted, *(name for name, holds in facts.items() if holds)}

        self.cells = sampled_cells(domain)
        self.rings = None
        if "spectra" in wanted and isinstance(domain, Grid) and min(domain.shape) >= 4:
            self.rings = Rings(domain.shape, spacing_km(domain))
        names = [channel.name for channel in self.channels]
        mapped = names if isinstance(domain, Points) else leading_fields(names, MOST_DRAWN)
        self.pooled = Pooled(
            wavelength_km=self.rings.wavelength_km.tolist() if self.rings else [],
            mapped=[names.index(name) for name in mapped],
            daily=np.flatnonzero(days.channels).tolist() if days else [],
        )
        self.times: list[np.ndarray] = []
        self.checksums: list[list[int]] = []
        self.parts: dict[str, list[dict[str, np.ndarray]]] = defaultdict(list)
        self.station_sums: SumsByMethod = {}
        self.metrics: dict[str, dict[str, Metric]] = {}
        self.members: dict[str, int] = {}
        self.daily_rain: dict[str, DailyRain] = {}
        self.recorders: dict[str, DailyRecorder] = {}

    @property
    def maps(self) -> dict[str, np.ndarray]:
        """By method, (count, error, squared error and CRPS; channel, ...), summed over time."""
        return self.pooled.sums["maps"]

    @property
    def day_shift(self) -> int | None:
        """The seconds from a time to within its day, if any score needs whole days."""
        by_day = self.days or self.sample
        return by_day.shift if by_day else None

    def add(self, times: np.ndarray, values: np.ndarray, predictions: Mapping[str, Prediction]) -> None:
        """The true `values` (time, channel, ...) at `times`, when the predictions are valid."""
        truth = self.begin(times, values, next(iter(predictions.values())))
        for method, prediction in predictions.items():
            self.score(method, prediction, truth)

    def begin(self, times: np.ndarray, values: np.ndarray, first: Prediction) -> Truth:
        """The truth at further times, less where the first method's input has a gap. `score` each method next."""
        values = in_degrees(values, self.channels)
        masks = {reason: where(times) for reason, where in self.left_out.items()}
        has_gap = np.asarray(first.counts.get(LEFT_MISSING, 0)) > 0
        if has_gap.any():
            missing = np.isnan(first.folded().values[:, 0, 0])
            masks["gaps"] = missing & has_gap.reshape(-1, *[1] * (values.ndim - 1))
        for reason, mask in masks.items():
            if mask.any():
                self.pooled.add("left_out", reason, np.atleast_1d((mask & np.isfinite(values)).sum()))
                values = np.where(mask, np.float32("nan"), values)
        return self._begin(times, values)

    def _begin(self, times: np.ndarray, values: np.ndarray) -> Truth:
        climate = None
        if self.climatology:
            climate = in_degrees(self.climatology.everywhere(times), self.channels)
        truth = Truth(np.ascontiguousarray(values), self.domain.weights, self.statistics, climate)
        self.times.append(times)
        self.checksums += [[zlib.crc32(field.data) for field in fields] for fields in truth.values]
        self._of_truth = {
            "weight": truth.weight,
            "times": 1.0 * (truth.weight > 0),
            "true": truth.total(truth.values),
        }
        self._pool(TRUTH, Pair(truth, truth.values[None]))
        if self.areas:
            means, scorer = self.areas
            of_areas = means(truth.raw)
            of_areas[:, self.is_angle] = np.nan
            self._truth_of_areas = scorer._begin(times, of_areas)
        return truth

    def score(self, method: str, prediction: Prediction, truth: Truth) -> None:
        self._score(method, *self._pair(method, prediction.folded(), truth))

    def _score(self, method: str, pair: Pair, has_channel: np.ndarray) -> None:
        truth = pair.truth
        facts = {
            "spread": pair.spread is not None,
            "members": pair.is_ensemble,
            "uncertainty": pair.is_uncertain,
        }
        offers = self.offers | {name for name, holds in facts.items() if holds}
        metrics = {name: metric for name, metric in self.table.items() if offers >= {*metric.needs}}
        self.metrics[method] = metrics

        sums = self._sums_of(metrics.values(), pair)
        if pair.is_ensemble:
            self.members[method] = len(pair.members)
            totals = [truth.total(member) for member in pair.members]
            sums |= {"lowest_member": np.min(totals, 0), "highest_member": np.max(totals, 0)}
        sums = {name: np.where(has_channel, values, np.nan) for name, values in sums.items()}
        self.parts[method].append(sums | self._of_truth)
        self._pool(method, pair)
        if self.at_stations:
            self._add_by_station(method, pair, has_channel)
        if self.areas:
            means, scorer = self.areas
            of_areas = np.array([means(np.where(truth.valid, member, np.nan)) for member in pair.members])
            area_truth = self._truth_of_areas
            scorer._score(method, Pair(area_truth, area_truth.masked(of_areas)), has_channel)

    def _sums_of(self, metrics: Iterable[Metric], pair: Pair) -> dict[str, np.ndarray]:
        """Each is NaN in the channels that its metric does not take. Metrics that share sums take them once."""
        pairs: dict[tuple[bool, ...], Pair] = {}
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.full(pair.truth.weight.shape, np.nan))
        jobs = dict.fromkeys((metric.sums, tuple(map(metric.takes, self.channels))) for metric in metrics)
        for take_sums, taken in jobs:
            channels = np.array(taken)
            if taken not in pairs:
                pairs[taken] = pair.only(channels)
            for name, values in take_sums(pairs[taken]).items():
                sums[name][:, channels] = values
        return sums

    def _add_by_station(self, method: str, pair: Pair, has_channel: np.ndarray) -> None:
        truth = pair.truth.by_station
        compared = [metric for metric in self.metrics[method].values() if metric.better and metric.by_station]
        sums = self._sums_of(compared, Pair(truth, pair.members, pair.spread))
        sums = {name: np.where(has_channel, values, np.nan) for name, values in sums.items()}
        totals = self.station_sums.setdefault(method, {})
        for name, values in (sums | {"weight": truth.weight}).items():
            totals[name] = totals.get(name, 0) + values

    def _pair(self, method: str, prediction: Prediction, truth: Truth) -> tuple[Pair, np.ndarray]:
        """A prediction in the scored channels beside the truth, and whether the method has each channel."""
        names = [channel.name for channel in prediction.channels]
        has_channel = np.array([channel.name in names for channel in self.channels])
        order = [names.index(channel.name) if channel.name in names else 0 for channel in self.channels]
        usable_as_it_is = order == list(range(len(names))) and truth.complete and not self.is_angle.any()

        def checked(array: np.ndarray, least: float, fault: str) -> np.ndarray:
            array = array[:, 0].swapaxes(0, 1)
            if not usable_as_it_is:
                array = np.take(array, order, 2)
                np.copyto(array, 0, where=~(truth.valid & truth.by_channel(has_channel)))
            if not least <= array.min() <= array.max() < np.inf:
                raise self._refusal(method, fault, ~((array >= least) & (array < np.inf)))
            return np.ascontiguousarray(array)

        members = checked(prediction.values, -1e38, "is missing or infinite")
        if self.is_angle.any():  # by the shorter way round
            true = truth.values[:, self.is_angle]
            members[:, :, self.is_angle] = true + (members[:, :, self.is_angle] - true + 180) % 360 - 180
        spread = None
        if prediction.spread is not None and len(members) == 1:
            spread = checked(prediction.spread, 0, "has a missing or negative spread")[0]
        return Pair(truth, members, spread), has_channel

    def _refusal(self, method: str, fault: str, faulty: np.ndarray) -> MissingPredictionError:
        _, row, k, *cell = np.unravel_index(faulty.argmax(), faulty.shape)
        domain = self.domain
        if isinstance(domain, Points):
            place = f"{domain.dims[0]} {domain.station[*cell]}"
        else:
            place = f"{domain.latitude[*cell]:g}°N {domain.longitude[*cell]:g}°E"
        return MissingPredictionError(
            f"The method '{method}' cannot be scored: {self.channels[k].name} {fault} at {place}, "
            f"{time_label(self.calendar, self.times[-1][row], self.interval)}, where the truth is known."
        )

    def _pool(self, method: str, pair: Pair) -> None:
        truth = pair.truth
        members = pair.members[: max(POOLED_VALUES // truth.area.size, 2)]
        if "quantiles" in self.offers and self.statistics:
            self.pooled.add("histogram", method, histogram(members, truth))
        if self.rings:
            self.pooled.add(
                "power", method, np.mean([self.rings.power(member, truth) for member in members], 0)
            )
        if "ranks" in self.offers and pair.is_uncertain:
            self.pooled.add("ranks", method, ranks(pair))
        if "maps" in self.offers and method != TRUTH:
            self.pooled.add("maps", method, self._map_sums(pair))
        if self.days:
            daily = self.daily_rain.setdefault(method, DailyRain(self.days, truth.area[self.cells]))
            rain = members[self.cells][:, :, self.days.channels]
            valid = truth.valid[self.cells][:, self.days.channels]
            for day in daily.add(self.times[-1], rain, valid):
                self.pooled.add_days(method, day)
        if self.sample:
            recorder = self.recorders.setdefault(method, DailyRecorder(self.sample))
            recorder.add(self.times[-1], pair.members, truth.valid)

    def _map_sums(self, pair: Pair) -> np.ndarray:
        def mapped(field: np.ndarray) -> np.ndarray:
            return field[self.cells][:, self.pooled.mapped]

        error = mapped(pair.error)
        crps = mapped(pair.crps) if pair.is_uncertain else np.abs(error)
        fields = [mapped(pair.truth.valid), error, error**2, crps]
        return np.array([field.sum(0, float) for field in fields])

    def sums(self, model: str = "", lead_hours: float = 0) -> ScoreSums:
        for method, daily in self.daily_rain.items():
            for day in daily.close():
                self.pooled.add_days(method, day)
        for method, recorder in self.recorders.items():
            self.pooled.series[method] = recorder.series()
        unknown = np.full(len(self.channels), np.nan)
        return ScoreSums(
            model=model,
            lead_hours=lead_hours,
            calendar=self.calendar,
            channels=self.channels,
            times=np.concatenate(self.times),
            low=self.statistics.minimum if self.statistics else unknown,
            high=self.statistics.maximum if self.statistics else unknown,
            checksums=np.array(self.checksums, np.uint32),
            sums={
                method: {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
                for method, parts in self.parts.items()
            },
            metrics=self.metrics,
            members=self.members,
            pooled=self.pooled,
            station_sums=self.station_sums,
            interval=self.interval,
            areas=self.areas[1].sums(model, lead_hours) if self.areas else None,
        )
