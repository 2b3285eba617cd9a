"""Fitting both classical methods from stations alone: on all stations, and without each fold of them."""

import numpy as np
import torch

from isopleth.assimilation.baselines.background_errors import BackgroundErrors
from isopleth.assimilation.batches import fill, plain_card
from isopleth.assimilation.card import AnalysisCard, FineTerrain, Folds
from isopleth.assimilation.data import AnalysisData
from isopleth.assimilation.kriging.estimate import NEIGHBOURS, Observed
from isopleth.assimilation.kriging.fit import Fitting, leave_one_out, spread_factor, station_means
from isopleth.assimilation.kriging.model import CLASSICAL, KrigingModel
from isopleth.assimilation.kriging.record import Record, read_record
from isopleth.assimilation.observations.observer import SMALLEST_ERROR, Observer
from isopleth.data.domain import Points

FIRST_REPORTS = 2**16  # from which the stations' errors are first taken
SCORED_REPORTS = 2**15
TIE = 0.005  # within which `mos_oi` is taken, since it also helps where reports are lacking
OVER_ANY_SURFACE = ("msl", "sp")


def fit_kriging(data: AnalysisData, errors: BackgroundErrors) -> KrigingModel:
    """A model with no network, which uses for each variable the method that did better at the folds."""
    observer = Observer.model_validate(errors.operators["stations"].settings)
    # The buddy check needs each station's error, so a first fit finds these without it.
    unchecked = observer.changed(quality=observer.quality.model_copy(update={"buddy": None}))
    model = _blank_model(data, errors, unchecked)
    record = _standardised(model, read_record(model, data, FIRST_REPORTS))
    every_row = np.arange(len(record.observed.slot))
    fittings = [_fitting(model, record, variable, every_row) for variable in range(len(model.observed))]
    for fitting in fittings:
        fitting.optimal_interpolation()
    observer = _with_station_errors(observer, model, record.observed, fittings)

    model = _blank_model(data, errors, observer)
    record = _standardised(model, read_record(model, data))
    fold_of_row = folds_of(model, record.observed.station)
    fittings = []
    for variable in range(len(model.observed)):
        for fold in range(model.folds + 1):
            fitting = _fitting(model, record, variable, np.flatnonzero(fold_of_row != fold))
            model.store_fit(0, fold, variable, fitting.optimal_interpolation())
            model.store_fit(1, fold, variable, fitting.regression_kriging())
        fittings.append(fitting)
    _judge(model, record)

    observer = _with_station_errors(observer, model, record.observed, fittings)
    return model.with_card(
        observations=model.card.observations | {"stations": observer.model_dump(mode="json")}
    )


def folds_of(model: KrigingModel, station: np.ndarray) -> np.ndarray:
    """The fold of each station, or -1 for one that is in none."""
    assert model.card.folds is not None
    return np.array([*model.card.folds.of_station, -1])[station]


def _card(data: AnalysisData, errors: BackgroundErrors, observer: Observer) -> AnalysisCard:
    fold = np.full(len(observer.known.station), -1)
    fold[: len(data.withheld.fold)] = data.withheld.fold
    fine = None
    if data.fine_terrain:
        fields = sorted(data.fine_terrain.static.keys() & {"orog", "lsm"})
        fine = FineTerrain(grid=data.fine_terrain.grid.to_json(), fields=fields)
    card = plain_card(data, errors, None)
    return card.changed(
        observations=card.observations | {"stations": observer.model_dump(mode="json")},
        history=data.feed.history.tolist() if data.config.by_folds else [],
        folds=Folds(count=data.withheld.folds, of_station=fold.tolist()),
        fine_terrain=fine,
    )


def _blank_model(data: AnalysisData, errors: BackgroundErrors, observer: Observer) -> KrigingModel:
    model = KrigingModel(_card(data, errors, observer))
    fill(model, data, errors)
    for buffer, name in zip(model.reader.fine_static, model.reader.fine_names, strict=True):
        assert data.fine_terrain is not None
        buffer.copy_(torch.tensor(data.fine_terrain.static[name]))
    columns = [
        np.concatenate([np.array(network.stations[name], kind) for network in observer.networks])
        for name, kind in (("station", object), ("latitude", float), ("longitude", float), ("height", float))
    ]
    inputs = data.feed.inputs(data.times("train")[:1])
    model.known_places.copy_(torch.from_numpy(model.reader.describe(inputs, Points(*columns))))
    return model


def _standardised(model: KrigingModel, record: Record) -> Record:
    predictors = model.reader.measure(record.observed.predictors)
    return record._replace(observed=record.observed._replace(predictors=predictors))


def _fitting(model: KrigingModel, record: Record, variable: int, rows: np.ndarray) -> Fitting:
    channel = model.channels[model.observed[variable]]
    on_surface = channel.near_surface and channel.meaning not in OVER_ANY_SURFACE
    return Fitting(model.method(variable, model.blank), record.observed, record.times, rows, on_surface)


def _with_station_errors(
    observer: Observer, model: KrigingModel, observed: Observed, fittings: list[Fitting]
) -> Observer:
    """With what quality control needs: each station's mean departure beyond the usual one, and its error."""
    count = len(model.known_places)
    means = np.ma.masked_invalid([station_means(observed.station, x, count) for x in observed.departure.T]).T
    bias = (means - np.ma.median(means, 0)).filled(np.nan)
    error = np.stack([fitting.station_errors for fitting in fittings], 1).clip(min=SMALLEST_ERROR)
    at_new_place = np.sqrt(np.ma.masked_invalid(error**2 + bias**2).mean(0).filled(0.5**2))
    names = [model.channels[k].name for k in model.observed]
    observer = observer.changed(networks=observer.known.with_table("biases", names, bias * model.scale))
    networks = observer.known.with_table("learned_errors", names, error * model.scale)
    return observer.changed(networks=networks, new_error=(at_new_place * model.scale).tolist())


def _judge(model: KrigingModel, record: Record) -> None:
    """Score each method at every fold by its fit without that fold, bring its spread to size, and choose."""
    slots = np.random.default_rng(0).permutation(len(record.times))
    slots = slots[: max(1, SCORED_REPORTS * len(slots) // max(len(record.observed.slot), 1))]
    observed = record.observed.take(np.flatnonzero(np.isin(record.observed.slot, slots)))
    fold_of_row = folds_of(model, observed.station)
    for variable in range(len(model.observed)):
        errors, spreads = np.full((2, len(CLASSICAL), len(fold_of_row)), np.nan)
        for fold in range(model.folds):
            rows = np.flatnonzero((fold_of_row == fold) & np.isfinite(observed.departure[:, variable]))
            neighbours = leave_one_out(observed, variable, rows, NEIGHBOURS)
            for k in range(len(CLASSICAL)):
                method = model.without_fold(fold).fitted(variable, k)
                local = method.local(method.stations).take(observed.station[rows])
                residuals = method.residuals(observed)
                estimate = method.estimate(observed.predictors.take(rows), local, residuals, neighbours)
                errors[k, rows] = estimate.increment - observed.departure[rows, variable]
                spreads[k, rows] = estimate.spread
        scored = np.isfinite(errors).all(0)
        if not scored.any():
            continue
        for k, (error, spread) in enumerate(zip(errors[:, scored], spreads[:, scored], strict=True)):
            model.fits.get_buffer("spread")[k, :, variable] *= spread_factor(error, spread)
            model.out_of_sample[k, variable] = float(np.sqrt(np.mean(error**2)))
    plain, with_regression = model.out_of_sample
    model.start.copy_(with_regression < plain * (1 + TIE))
