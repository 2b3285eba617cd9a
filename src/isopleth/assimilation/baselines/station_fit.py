"""Fitting `GaussianKriging` to the reports alone, and each station's bias and error with it."""

import numpy as np
import torch
from torch import Tensor

from isopleth.assimilation.baselines.kernel_fit import FEWEST, KernelFit, fit_kernels
from isopleth.assimilation.batches import AnalysisSamples
from isopleth.assimilation.methods.classical import analysis_features
from isopleth.assimilation.methods.gaussian_kriging import GaussianKriging
from isopleth.assimilation.networks.stations import sample_bilinear
from isopleth.assimilation.observations.observer import Observer
from isopleth.data.least_squares import NormalEquations, cross_validated

PENALTIES = (1e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0, 1e3)
FOLDS = 8  # of stations, by which the penalty is chosen
KEPT = 0.95  # of the regression's best gain: interpolation makes up for what it misses, but not for its noise
ROWS = 2**18  # stations × times
FEWEST_TIMES = 128
CLUSTER_VALUES = 96
PLACE_SHARE = 0.03  # a feature gives the place away if more of its variance lies between the stations


def _reports(samples: AnalysisSamples, method: GaussianKriging, times: int) -> list[Tensor]:
    """A row for each report of a known station: its sample, number, features, time, height and departures."""
    parts = []
    done = 0
    analyser = samples.analyser
    for inputs, wanted, weights in samples.some("train", times, hidden=lambda _, number: number >= 0):
        sampled = sample_bilinear(method.maps(analysis_features(analyser, inputs)), inputs["site_cell"])
        departure = torch.where(weights > 0, wanted, torch.nan)[:, method.observed, 0].mT
        kept = departure.isfinite().any(-1)
        sample = done + torch.arange(len(sampled))[:, None]
        columns = (sample.expand_as(kept), inputs["site_number"], sampled, inputs["site_height"], departure)
        parts.append([column[kept] for column in columns])
        done += len(sampled)
    return [torch.cat(column) for column in zip(*parts, strict=True)]


def _clusters(position: np.ndarray, members: np.ndarray, most: int) -> list[np.ndarray]:
    if len(members) <= most:
        return [members]
    of_members = position[members]
    halves = np.array_split(members[np.argsort(of_members[:, np.ptp(of_members, axis=0).argmax()])], 2)
    return [cluster for half in halves for cluster in _clusters(position, half, most)]


def fit_stations(samples: AnalysisSamples) -> Observer:
    """Fit the analyser's `GaussianKriging`, and give its observer with what was learnt of each station.

    Withheld stations are not used in the fit. Only their bias and observation error are estimated.
    """
    method = samples.analyser.start
    observer = samples.analyser.reporting[0].observer
    assert isinstance(method, GaussianKriging)
    known = observer.known
    count = len(observer.observed)
    times = max(FEWEST_TIMES, ROWS // max(len(known.station), 1))
    sample, number, sampled, height, departure = _reports(samples, method, times)
    withheld = torch.from_numpy(samples.data.is_withheld(np.arange(len(known.station))))
    shown = method.features(*(x[~withheld[number]] for x in (sampled, height)))[0]
    method.centre.copy_(shown.mean(0))
    method.scale.copy_(torch.where(shown.std(0) > 1e-4, shown.std(0), 1))
    owner = number[~withheld[number]]
    sums = torch.zeros(len(withheld), shown.shape[1]).index_add_(
        0, owner, (shown - method.centre) / method.scale
    )
    of_place = (sums.square() / owner.bincount(minlength=len(sums)).clamp(min=1)[:, None]).sum(0) / len(owner)
    here, _, _, far = (of_place < PLACE_SHARE).split(method.parts)
    method.weather.copy_(torch.cat([here, far]))

    folds = [NormalEquations() for _ in range(FOLDS)]
    fold = (~withheld).cumsum(0) % FOLDS
    for k, equations in enumerate(folds):
        for some in ((fold == k) & ~withheld)[number].nonzero()[:, 0].split(2**14):
            read = method.design(*method.features(sampled[some], height[some])).numpy()
            seen = departure[some].isfinite().float().numpy()
            equations.add(read[:, : method.plain], departure[some].nan_to_num().numpy(), seen)
    weights = torch.from_numpy(cross_validated(folds, PENALTIES, KEPT).T)
    method.regression[: len(weights)] = weights.float()

    # The last is padding.
    left = torch.full((int(sample.max()) + 1, count, len(known.station) + 1), torch.nan)
    for rows in torch.arange(len(sample)).split(2**14):
        design = method.design(*method.features(sampled[rows], height[rows]))
        left[sample[rows], :, number[rows]] = departure[rows] - design @ method.regression
    heights = torch.zeros(left.shape[-1]).index_put((number,), height[:, 0])
    enough = left.isfinite().sum(0) >= FEWEST
    bias = torch.where(enough, left.nanmean(0), torch.nan)
    error = torch.full_like(bias, torch.nan)
    position = torch.from_numpy(np.vstack([known.position, np.zeros(3)]))
    for k, group in enumerate(method.groups):
        size = group.stop - group.start
        members = enough[group].any(0).nonzero()[:, 0].numpy()
        clusters = _clusters(known.position, members, max(CLUSTER_VALUES // size, 12))
        index = torch.full((len(clusters), max(1, *map(len, clusters))), -1)
        for row, cluster in zip(index, clusters, strict=True):
            row[: len(cluster)] = torch.from_numpy(cluster)
        values = (left - bias)[:, group][..., index].permute(2, 0, 1, 3)
        where = (position[index], heights[index])
        fit = KernelFit.first(
            len(method.mixing), max(observer.length_km[group]), torch.full_like(values[:, 0], 0.3)
        )
        open_values = values.masked_fill(withheld[index][:, None, None], torch.nan)
        fit = fit_kernels(open_values, *where, fit, set(fit._fields))
        error[group, index] = (
            fit_kernels(values, *where, fit, {"log_noise"}).log_noise.exp().transpose(0, 1).float()
        )
        method.log_length[k] = fit.log_length
        method.vertical[k] = fit.vertical
        method.mixing[:, group, :size] = fit.mixing

    error = torch.where(enough, error.clamp(min=0.02), torch.nan)
    method.nugget.copy_((error**2 + bias**2)[:, :-1][:, ~withheld].nanmean(1).sqrt().nan_to_num(0.5))
    names = [samples.analyser.channels[k].name for k in observer.observed]
    scale = np.array(observer.scale)
    observer = observer.changed(networks=known.with_table("biases", names, bias.numpy().T * scale))
    networks = observer.known.with_table("learned_errors", names, error.numpy().T * scale)
    return observer.changed(networks=networks, new_error=(method.nugget.numpy() * scale).tolist())
