"""Fitting `MosOi` to a gridded target, stage by stage. Penalties and settings are chosen on validation data."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isopleth.assimilation.baselines.kernel_fit import KernelFit, fit_kernels
from isopleth.assimilation.batches import AnalysisSamples
from isopleth.assimilation.methods.classical import analysis_features, plans_among
from isopleth.assimilation.methods.features import AnalysisFeatures
from isopleth.assimilation.methods.mos_oi import OWN_FEATURES, GroupCovariance, MosOi
from isopleth.config.splits import SplitName
from isopleth.data.grid import cartesian_km
from isopleth.data.least_squares import NormalEquations, ridge, squared_error
from isopleth.data.regrid import spacing

PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 1e3)
OWN_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 1e3)
VALUES = {"train": 2**23, "validation": 2**21}  # that one pass reads, if that is more than the fewest times
FEWEST_TIMES = {"train": 64, "validation": 16}
ROWS = 2**17  # cells × times in a regression that all cells share
MOST_FEATURES = 1200  # of such a regression
OWN_VALUES = 2**24  # in the normal equations of all the cells' own
PATTERN_VALUES = 2**21
MOST_PATTERNS = 150
FEWEST_PATTERNS = 8
TUNING_CELLS = 2**18  # cells × times
PRIOR_TIMES = 5  # a cell's variance is drawn towards the domain's, as if by so many times
CLUSTERS = 16
CLUSTER_VALUES = 64


def layout(channels: int, cells: int, times: int, groups: list[int]) -> dict[str, Any]:
    """The settings of `mos_oi`. What belongs to a cell shrinks as the grid grows."""
    patterns = [min(MOST_PATTERNS, times // 8, VALUES["train"] // (8 * channels * cells)) for _ in groups]
    patterns = [min(count, PATTERN_VALUES // (sum(groups) * cells)) for count in patterns]
    return {
        "scales": int(np.clip((MOST_FEATURES // (2 * channels) - 1) // 4, 1, 4)),
        "own": int(np.clip((OWN_VALUES / (channels * cells)) ** 0.5, 1, OWN_FEATURES)),
        "groups": groups,
        "kernels": 3,
        "patterns": [count * (count >= FEWEST_PATTERNS) for count in patterns],
        "balance": True,
    }


class TargetFit:
    def __init__(self, samples: AnalysisSamples) -> None:
        assert isinstance(samples.analyser.start, MosOi)
        self.samples = samples
        self.analyser = samples.analyser
        self.method = samples.analyser.start
        self.cells = samples.feed.grid.area.size

    def _times(self, split: SplitName, fewest: int = 0) -> int:
        wanted = max(VALUES[split] // (len(self.analyser.channels) * self.cells), FEWEST_TIMES[split], fewest)
        return min(wanted, len(self.samples.data.times(split)))

    def _pass(
        self, split: SplitName, times: int, stations: bool
    ) -> Iterator[tuple[AnalysisFeatures, Any, Tensor, Tensor]]:
        for inputs, wanted, weights in self.samples.some(
            split, times, without=[] if stations else ["stations"]
        ):
            plans = plans_among(inputs, "start", len(self.method.groups))
            yield analysis_features(self.analyser, inputs), plans, wanted, weights

    def _shared(
        self, stations: bool, rows: Callable[..., tuple[Iterable[Tensor], Tensor | int]]
    ) -> list[NormalEquations]:
        """Over training and validation, at some cells. `rows` gives a batch's features, and what is already known."""
        tables = []
        rng = np.random.default_rng(0)
        for split in ("train", "validation"):
            sums = NormalEquations()
            times = self._times(split)
            for now, plans, wanted, weights in self._pass(split, times, stations):
                chosen = torch.from_numpy(rng.permutation(self.cells)[: -(-ROWS // times)])
                blocks, known = rows(now, plans)
                x, y, w = (
                    torch.cat([block.flatten(2).index_select(2, chosen) for block in columns], 1)
                    .mT.flatten(0, 1)
                    .numpy()
                    for columns in (blocks, [wanted - known], [weights])
                )
                sums.add(x, y, w)
            tables.append(sums)
        return tables

    def regression(self) -> None:
        """A situation may lack the tendency or the images, so each of the four cases has weights of its own."""
        method = self.method
        train, validation = self._shared(
            False, lambda now, _: ([*method.shared_features(now), *now.predictors], 0)
        )
        size = method.shared.shape[-1]
        first = size - method.predictors - len(method.gain) * method.stencil
        second = size - method.predictors
        for tendency, images in product((0, 1), (0, 1)):
            columns = np.r_[: second if tendency else first, second : size if images else second]
            method.shared[tendency, images][:, columns] = torch.from_numpy(
                train.best(validation, PENALTIES, columns)
            ).float()

        per_cell = len(method.own)
        grams = []
        for split in ("train", "validation"):
            gram = torch.zeros(len(method.gain), self.cells, per_cell + 1, per_cell + 1, dtype=torch.float64)
            for now, _, wanted, weights in self._pass(
                split, self._times(split, 8 * FEWEST_TIMES[split]), False
            ):
                guess = method.shared_regression(now)[0]
                rows = torch.stack(
                    [x * (weights > 0) for x in (*method.own_features(now, guess), wanted - guess)]
                )
                rows = rows.flatten(3).permute(2, 3, 0, 1).contiguous()
                for total, channel in zip(gram, rows, strict=True):
                    total += channel @ channel.mT
            grams.append(gram.numpy())
        for k, (train, held) in enumerate(zip(*grams, strict=True)):
            fits = [ridge(train[:, :-1, :-1], train[:, :-1, -1:], penalty) for penalty in OWN_PENALTIES]
            best = min(
                [*fits, 0 * fits[0]],
                key=lambda fit: squared_error(fit, held[:, :-1, :-1], held[:, :-1, -1:]).sum(),
            )
            method.own[:, k] = torch.from_numpy(best[..., 0].T).view_as(method.own[:, k])

    def covariance(self, kernels: bool = True) -> None:
        """Of what the regression leaves: its size at each cell; and if asked, its kernels and patterns."""
        method = self.method
        observed = self.method.observed
        kept = []
        clusters = [self._clusters(group) for group in method.groups] if kernels else []
        whole = any(candidate.patterns.numel() for candidate in self._covariances())
        chosen = (
            torch.arange(self.cells)
            if whole
            else torch.cat([torch.zeros(0, dtype=torch.int64), *(x.flatten() for x in clusters)]).unique()
        )
        squares, counts = torch.zeros(2, *method.std.shape)
        for now, _, wanted, weights in self._pass("train", self._times("train"), False):
            left = torch.where(weights > 0, wanted - method.regression(now)[0], torch.nan)
            squares = squares + left.square().nansum(0)
            counts = counts + left.isfinite().sum(0)
            kept.append(left.flatten(2)[:, observed][..., chosen])
        usual = (squares.sum((1, 2), True) / counts.sum((1, 2), True)).nan_to_num(1.0)
        method.std.copy_(((squares + PRIOR_TIMES * usual) / (counts + PRIOR_TIMES)).sqrt().clamp(min=1e-3))
        if not clusters:
            return
        errors = torch.cat(kept) / method.std[observed].flatten(1)[:, chosen]
        grid = self.samples.feed.grid
        position = torch.from_numpy(cartesian_km(grid.latitude, grid.longitude)).flatten(0, 1)
        observer = self.analyser.reporting[0].observer
        generator = torch.Generator().manual_seed(0)
        noises = torch.tensor(observer.site_error() / observer.scale).float() / method.std[observed].mean(
            (1, 2)
        )
        for group, covariance, cells in zip(method.groups, self._covariances(), clusters, strict=True):
            # With the reports' noise on them, the fit attends to the scales that reports can resolve.
            values = errors[:, group][..., torch.searchsorted(chosen, cells)].permute(2, 0, 1, 3)
            noise = noises[group].clamp(0.1, 1)[:, None].expand(len(cells), -1, cells.shape[1])
            values = values + noise[:, None] * torch.randn(values.shape, generator=generator)
            km = max(observer.length_km[group])
            first = KernelFit.first(len(covariance.length), km, noise)
            fit = fit_kernels(values, position[cells], 0 * cells, first, {"log_length", "mixing"})
            covariance.length.copy_(fit.log_length.exp()), covariance.mixing.copy_(fit.mixing)
            count = covariance.patterns.shape[1]
            if count:
                rows = errors[:, group].flatten(1).nan_to_num()
                with torch.random.fork_rng(devices=[]):
                    torch.manual_seed(0)
                    _, sizes, patterns = torch.svd_lowrank(rows, min(count + 10, *rows.shape), niter=3)
                patterns = (patterns * sizes / len(rows) ** 0.5)[:, :count].view(
                    -1, *grid.shape, min(count, len(sizes))
                )
                covariance.patterns[:, : patterns.shape[-1]] = patterns.permute(0, 3, 1, 2)
                covariance.localisation.fill_(4 * km), covariance.share.fill_(0.7)

    def _covariances(self) -> list[GroupCovariance]:
        return [
            covariance for covariance in self.method.covariances if isinstance(covariance, GroupCovariance)
        ]

    def _clusters(self, group: slice) -> Tensor:
        """(cluster, point): cells with a background, at all distances up to a few correlation lengths."""
        grid = self.samples.feed.grid
        rng = np.random.default_rng(0)
        observed = self.method.observed[group]
        allowed = np.flatnonzero(~self.analyser.masked[observed].all(0).numpy())
        allowed = allowed if len(allowed) else np.arange(self.cells)
        reach = 3000 * max(self.analyser.reporting[0].observer.length_km[group]) / spacing(grid)
        size = (CLUSTERS, max(CLUSTER_VALUES // len(observed), 12))
        offsets = np.exp(rng.uniform(0, np.log(max(reach, 2)), size) + 2j * np.pi * rng.random(size))
        rows, columns = np.unravel_index(rng.choice(allowed, (CLUSTERS, 1)), grid.shape)
        cells = [(rows + offsets.real).round().astype(int), (columns + offsets.imag).round().astype(int)]
        return torch.from_numpy(np.ravel_multi_index(cells, grid.shape, "clip"))

    def tune(self) -> None:
        """Moves each setting of the covariance while that lowers the error. All the groups move at once."""
        method = self.method
        observed = self.method.observed
        cases = []
        for now, plans, wanted, weights in self._pass("validation", max(4, TUNING_CELLS // self.cells), True):
            guess = method.first_guess(now, plans)[0]
            cases.append((now, plans, guess, (wanted - guess)[:, observed], weights[:, observed]))

        def score() -> Tensor:
            squares = sum(
                ((wanted - method.interpolation(now, plans, guess)[0]).square() * weights).sum((0, 2, 3))
                for now, plans, guess, wanted, weights in cases
            )
            return torch.as_tensor(squares).nan_to_num(torch.inf).clamp(min=1e-12).log()

        def move(
            knobs: list[tuple[Tensor, Any, slice]], change: Callable[[Tensor], Tensor], best: Tensor
        ) -> Tensor:
            """Each knob is a buffer, an index into it, and the observed channels by which it is judged."""
            while knobs:
                before = [buffer[index].clone() for buffer, index, _ in knobs]
                for (buffer, index, _), old in zip(knobs, before, strict=True):
                    buffer[index] = change(old)
                tried = score()
                gaining = []
                for (buffer, index, judged), old in zip(knobs, before, strict=True):
                    if (tried - best)[judged].sum() < -1e-3:
                        best[judged] = tried[judged]
                        gaining.append((buffer, index, judged))
                    else:
                        buffer[index] = old
                knobs = gaining
            return best

        groups = list(zip(method.groups, self._covariances(), strict=True))
        stretch, inflation = (
            [(x, observed[group], group) for group, _ in groups] for x in (method.stretch, method.inflation)
        )
        hybrid = [(group, covariance) for group, covariance in groups if covariance.patterns.numel()]
        best = score()
        shares = [(covariance.share, ..., group) for group, covariance in hybrid]
        for change in (lambda x: 1 - (1 - x) / 2, lambda x: (x - 0.3).clamp(min=0)):
            best = move(shares, change, best)
        steps: list[tuple[Any, float]] = [
            ([(covariance.localisation, ..., group) for group, covariance in hybrid], 1.6),
            (stretch, 1.35),
            (inflation, 1.5),
        ]
        for knobs, factor in [*steps, (stretch, 1.12)]:
            for by in (factor, 1 / factor):
                best = move(knobs, lambda x, by=by: x * by, best)  # type: ignore[misc]

    def memory(self) -> None:
        """What is left of the regression's error, on the analyses of the earlier reports."""
        method = self.method
        train, validation = self._shared(
            True, lambda now, plans: (method.earlier_features(now, plans), method.regression(now)[0])
        )
        method.memory.copy_(torch.from_numpy(train.best(validation, PENALTIES)))

    def balance(self) -> None:
        method = self.method

        def rows(now: AnalysisFeatures, plans: Any) -> tuple[Iterable[Tensor], Tensor]:
            guess, from_images = method.first_guess(now, plans)
            from_reports = method.interpolation(now, plans, guess)[0]
            known = guess.index_add(1, method.observed, from_reports) if method.groups else guess
            return method.balance_features(now, from_reports, from_images), known

        train, validation = self._shared(True, rows)
        method.balance.copy_(torch.from_numpy(train.best(validation, PENALTIES)))
