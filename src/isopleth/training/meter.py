"""The losses and times of the steps since the last line of the log."""

import time
from typing import Any

import torch
from torch import Tensor

from isopleth.errors import IsoplethError
from isopleth.training.step import Trainer

SMALLEST_LOSS_SCALE = 2.0**-14


class Meter:
    """Results stay on the device until `collect`, so that a step need not wait for it."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.pending: list[Tensor] = []
        self.rows: list[Tensor] = []  # (step, each term and then the gradient norm), over all ranks
        self.last_loss: float | None = None
        self.waited = 0.0
        self.since = time.perf_counter()

    def collect(self, step: int) -> None:
        """Add the pending results over the ranks. All raise alike if a loss or a gradient was not finite."""
        if not self.pending:
            return
        ranks = self.trainer.ranks
        table = torch.zeros(ranks.world_size, len(self.pending), len(self.pending[0]), dtype=torch.float64)
        table[ranks.rank] = torch.stack(self.pending).cpu()
        self.pending.clear()
        ranks.sum(table)
        if not table.isfinite().all():
            self._refuse(table, step - table.shape[1] + 1)
        self.rows.append(torch.cat([table[..., :-1].sum(0), table[0, :, -1:]], 1))
        self.last_loss = float(self.rows[-1][-1, :-1] @ self.trainer.loss.factors)

    def _refuse(self, table: Tensor, first_step: int) -> None:
        scaler = self.trainer.optimizer.scaler
        # With loss scaling, a gradient that overflows only skips its step and lowers the scale.
        expected = scaler.is_enabled() and scaler.get_scale() >= SMALLEST_LOSS_SCALE
        advice = (
            "The last checkpoint is whole. Lower train.learning_rate, "
            f"{'use another train.precision, ' if self.trainer.precision.products else ''}"
            "or look for bad values in the data."
        )
        for step, results in enumerate(table.unbind(1), first_step):
            for rank, term in (~results[:, :-1].isfinite()).nonzero().tolist():
                kind = "NaN" if results[rank, term].isnan() else "infinite"
                name = self.trainer.loss.names[term]
                raise IsoplethError(f"The loss ('{name}') is {kind} at step {step} on rank {rank}. {advice}")
            if not expected and not results[:, -1].isfinite().all():
                raise IsoplethError(f"The gradient is NaN or infinite at step {step}. {advice}")

    def read(self) -> dict[str, Any]:
        """Means over the collected steps, which are then forgotten."""
        rows = torch.cat(self.rows)
        now = time.perf_counter()
        parts = rows[:, :-1].mean(0)
        norms = rows[:, -1]
        seconds = now - self.since
        record = {
            "loss": float(parts @ self.trainer.loss.factors),
            "parts": self.trainer.loss.describe(parts.tolist()),
            "gradient_norm": float(norms[norms.isfinite()].mean()),
            "samples_per_second": len(rows) * sum(self.trainer.shares) / seconds,
            "data_wait": self.waited / seconds,
        }
        if self.trainer.optimizer.scaler.is_enabled():
            record["loss_scale"] = self.trainer.optimizer.scaler.get_scale()
        self.rows = []
        self.waited = 0.0
        self.since = now
        return record
