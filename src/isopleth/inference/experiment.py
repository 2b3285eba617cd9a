"""What the experiments on an assimilation model share: the methods, their errors, and the result file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from isopleth.baselines.assimilate import fit
from isopleth.config.evaluation import Evaluation
from isopleth.config.run import Run
from isopleth.data.grid import Grid
from isopleth.data.predictor import Predictor
from isopleth.data.variables import Channel
from isopleth.files import write_json
from isopleth.inference.model import open_model
from isopleth.inference.period import ModelPredictor
from isopleth.verify.bootstrap import Resampling, Sums

FORMAT = 1
_BLOCK_CELLS = 2**16

Record = dict[str, Any]


def open_methods(run: Run) -> dict[str, Predictor]:
    """The trained model, `background`, and the classical methods that read observations."""
    custom = run.model.network.target if run.model.network.name == "custom" else None
    model = ModelPredictor(open_model(run.layout.model(run.name), custom, run.model.compute.device))
    return {"model": model} | {name: method for name, method in fit(run).items() if name != "persistence"}


def blocks(times: np.ndarray, grid: Grid, longest: int = _BLOCK_CELLS) -> Iterator[np.ndarray]:
    length = int(np.clip(_BLOCK_CELLS // grid.area.size, 1, longest))
    return (times[start : start + length] for start in range(0, len(times), length))


@dataclass(frozen=True)
class Errors:
    """Weighted sums of one method's errors at each time: (time, channel)."""

    squares: np.ndarray
    total: np.ndarray
    weight: np.ndarray

    @classmethod
    def on_grid(cls, fields: np.ndarray, truth: np.ndarray, grid: Grid) -> "Errors":
        """Area-weighted. A gap in the truth is left out; one in the fields makes the sums NaN."""
        known = np.isfinite(truth)
        error = np.where(known, fields.astype(np.float64) - truth, 0)
        return cls(*((part * grid.weights).sum((-2, -1)) for part in (error**2, error, known)))

    @classmethod
    def join(cls, parts: Sequence["Errors"]) -> "Errors":
        return cls(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    def __getitem__(self, times: np.ndarray) -> "Errors":
        return Errors(self.squares[times], self.total[times], self.weight[times])

    @property
    def rmse(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.sqrt(self.squares.sum(0) / self.weight.sum(0))

    @property
    def bias(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.total.sum(0) / self.weight.sum(0)


def _change(first: Sums, second: Sums) -> np.ndarray:
    return np.sqrt(first["squares"] / first["weight"] * second["weight"] / second["squares"]) - 1


def compare(
    errors: Mapping[str, Errors], times: np.ndarray, channels: Sequence[Channel], seed: int
) -> list[Record]:
    """Each method's RMSE and bias, and the model's relative change from it, with a paired 95% interval."""
    resampling, model, records = Resampling.of(times, Evaluation(), seed), errors["model"], []
    for method, own in errors.items():
        change = margin = np.full(len(channels), np.nan)
        if method != "model":
            with np.errstate(all="ignore"):
                change = model.rmse / own.rmse - 1
            margin = resampling.margin(_change, vars(model), vars(own)) if resampling else margin
        for k, channel in enumerate(channels):
            score = {"variable": channel.name, "method": method, "rmse": own.rmse[k], "bias": own.bias[k]}
            interval = {"change": change[k], "low": change[k] - margin[k], "high": change[k] + margin[k]}
            records.append(score | {"units": channel.units} | interval)
    order = [channel.name for channel in channels]
    return sorted(records, key=lambda record: order.index(record["variable"]))


def curves(
    title: str, x_label: str, x: Sequence[float], rmse: Mapping[str, np.ndarray], channels: Sequence[Channel]
) -> list[Record]:
    """From each method's RMSE (x, channel), one chart for each variable, with its levels pooled."""
    charts = []
    for variable, units in {channel.variable: channel.units for channel in channels}.items():
        levels = [channel.variable == variable for channel in channels]
        series = {
            method: {"x": list(x), "y": np.sqrt(np.square(values[:, levels]).mean(1))}
            for method, values in rmse.items()
        }
        label = f"{variable}, all levels" if sum(levels) > 1 else variable
        charts.append(
            {"title": f"{title}: {label}", "x_label": x_label, "y_label": f"RMSE ({units})", "series": series}
        )
    return charts


def write_result(out: Path, result: Record) -> None:
    write_json(out / "result.json", {"format": FORMAT} | _strict(result))


def _strict(value: Any) -> Any:
    """Plain JSON, with null for what could not be measured."""
    if isinstance(value, Mapping):
        return {key: _strict(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _strict(value.tolist())
    if isinstance(value, list | tuple):
        return [_strict(entry) for entry in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    return value
