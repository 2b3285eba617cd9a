"""The one training loop. Every rank runs it, and rank 0 writes."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from isopleth.allocator import release_freed_memory
from isopleth.config.run import TrainJob
from isopleth.errors import IsoplethError
from isopleth.prefetch import Prefetcher
from isopleth.training import checkpoints
from isopleth.training.checkpoints import Checkpoints, Identity, Progress
from isopleth.training.devices import usual_loaders
from isopleth.training.journal import Journal, strict
from isopleth.training.meter import Meter
from isopleth.training.notify import Notifier
from isopleth.training.schedule import Schedule
from isopleth.training.signals import Stopped, StopRequest
from isopleth.training.step import Trainer
from isopleth.training.validation import SCORES, validate

SECONDS_BETWEEN_LINES = 10  # of progress; a NaN on a GPU is noticed at least this often too
MOST_KEPT, KEPT_BYTES = 10, 2**30  # of the weights that are kept unasked, for a later `train.evaluate`
log = logging.getLogger(__name__)


class Loop:
    """A run in progress. Creating it picks up the checkpoint that the run may resume, if there is one."""

    def __init__(
        self,
        job: TrainJob,
        trainer: Trainer,
        stop: StopRequest,
        notifier: Notifier,
        opened: ExitStack,
        last_step: int | None = None,
    ) -> None:
        """`last_step` ends the run before its schedule does."""
        self.name = job.run.name
        self.train = job.run.model.train
        folder = job.run.folder
        self.trainer = trainer
        self.ranks = trainer.ranks
        self.stop = stop
        self.notifier = notifier
        self.model = trainer.task.model
        self.optimizer = trainer.optimizer
        self.schedule = Schedule.of(self.train, trainer.size)
        self.total = self.schedule.total if last_step is None else last_step
        self.loaders = job.run.model.compute.loaders or usual_loaders(self.ranks)
        self.progress = Progress()
        self.meter = Meter(trainer)
        self.waited = self.stepping = 0.0  # seconds of this attempt spent waiting for data, and in steps

        identity = Identity(job.settings_hash, job.data_hash, job.code_hash, job.settings)
        root = folder / "checkpoints"
        any_code = self.train.resume_after_code_change
        line, latest = self.ranks.from_first(
            lambda: [path and path.name for path in checkpoints.choose(root, identity, self.total, any_code)]
        )
        self.checkpoints = Checkpoints(root / line, identity, background=trainer.device.type == "cuda")
        self.saved = (0, -1)  # the step and the last validation of the newest checkpoint
        history = self._resume(root / line / latest) if latest else b""
        self.journal = Journal(folder, history, self.train.tensorboard, opened) if self.ranks.first else None
        self.kept = self._steps_to_keep()
        if self.ranks.first:
            self.checkpoints.forget_after(self.progress.step)

    def _steps_to_keep(self) -> set[int]:
        size = sum(value.nbytes for value in self.model.state_dict().values())
        room = min(MOST_KEPT, KEPT_BYTES // size)
        every = self.train.checkpoint_every
        apart = every * math.ceil(self.schedule.total / every / max(room, 1))
        unasked = [*range(apart, self.total, apart), self.total] if room else []
        return {
            step for step in (*unasked, *self.train.evaluated_steps(self.total)) if step > self.progress.step
        }

    def step_of(self, kept: str) -> int:
        """The step whose weights are the `latest`, or the best by a score."""
        best = self.progress.best
        return best[kept]["step"] if kept in best else self.progress.step

    def _resume(self, path: Path) -> bytes:
        header, tensors = checkpoints.read(path)
        self.progress = progress = Progress(**header["progress"])
        loaders: dict[str, Callable[[dict[str, Tensor]], object]] = {
            "model/": self.model.load_state_dict,
            "optimizer/": self.optimizer.load_state_dict,
        }
        for prefix, load in loaders.items():
            state = {
                key.removeprefix(prefix): tensors.pop(key) for key in list(tensors) if key.startswith(prefix)
            }
            try:
                load(state)
            except (RuntimeError, KeyError) as error:
                raise IsoplethError(
                    f"{path} does not fit the network as it is now: {' '.join(str(error).split())[:300]} "
                    "Remove train.resume_after_code_change to start afresh."
                ) from None
        if len(progress.pieces) == self.ranks.world_size:
            self.trainer.split(progress.pieces[self.ranks.rank])
        progress.resumed_from.append(progress.step)
        self.saved = (progress.step, progress.validated)
        log.info("Resuming from step %d of %d.", progress.step, self.total)
        old = header["identity"]["code"]
        new = self.checkpoints.identity.code
        if old != new:
            log.info("The code has changed since that step. The provenance records it.")
            progress.code_changes.append({"step": progress.step, "from": old, "to": new})
            self.saved = (0, -1)
        return tensors["history"].numpy().tobytes()

    def run(self) -> None:
        """Train to the last step. Raises `Stopped`, after saving, if any rank is asked to stop."""
        progress = self.progress
        meter = self.meter
        first_step = progress.step
        self.started = shown = meter.since = time.perf_counter()
        self.seconds_before = progress.seconds
        self._after_step(stopping=False)
        with closing(Prefetcher(self.trainer.load, range(first_step, self.total), self.loaders)) as shares:
            while progress.step < self.total:
                asked = time.perf_counter()
                share = next(shares)
                now = time.perf_counter()
                rate = self.schedule.rate(progress.step)
                flags = [bool(self.stop), now - shown > SECONDS_BETWEEN_LINES]
                result, (stopping, show) = self.trainer.step(share, rate, progress.step, flags, shares.top_up)
                progress.step += 1
                meter.pending.append(result)
                meter.waited += now - asked
                self.waited += now - asked
                self.stepping += time.perf_counter() - asked

                logged = progress.step % self.train.log_every == 0 or progress.step in (1, self.total)
                if logged or show or (result.is_cpu and not math.isfinite(result[-1])):
                    meter.collect(progress.step)
                if logged:
                    self.record("step", **meter.read(), rate=rate)
                if show:
                    shown = now
                    self._show(progress.step - first_step)
                self._after_step(stopping)

    def _after_step(self, stopping: bool) -> None:
        progress = self.progress
        last = progress.step == self.total
        if progress.step in self.kept:
            with self._between_steps(), self.optimizer.averaged():
                if self.ranks.first:
                    self.checkpoints.keep(progress.step, self.model.state_dict())
        due = last or progress.step % self.schedule.validate_every == 0
        if due and progress.validated < progress.step and (last or not stopping):
            with self._between_steps():
                stopping = not self._validate()
        if stopping or last or (progress.step and progress.step % self.train.checkpoint_every == 0):
            with self._between_steps():
                self._save()
        if stopping or last:
            self.checkpoints.wait()
        if stopping:
            self.ranks.any(True)  # wait for rank 0 to save: a launcher kills all ranks once one has exited
            raise Stopped(
                f"{self.name} was asked to stop, and saved step {progress.step} of {self.total}. "
                "Run it again to go on."
            )

    @contextmanager
    def _between_steps(self) -> Iterator[None]:
        """Nothing is validated or saved after a bad step, and the time taken is not counted as the steps'."""
        self.meter.collect(self.progress.step)
        started = time.perf_counter()
        release_freed_memory()
        yield
        release_freed_memory()
        self.meter.since += time.perf_counter() - started

    def _validate(self) -> bool:
        """False if a request to stop cut it short; the next attempt then validates this step."""
        progress = self.progress
        with self.optimizer.averaged():
            scores = validate(self.trainer, self.stop, self.loaders)
            if scores is None:
                return False
            improved = [
                name
                for name, sign in SCORES.items()
                if math.isfinite(scores["loss"])
                and sign * scores[name]
                < (sign * progress.best[name]["value"] if name in progress.best else math.inf)
            ]
            if improved and self.ranks.first:
                self.checkpoints.save_weights(progress.step, self.model.state_dict())
        progress.validated = progress.step
        progress.finite = math.isfinite(scores["loss"])
        progress.best |= {name: {"step": progress.step, "value": scores[name]} for name in improved}
        if not progress.finite:
            log.warning(
                "The validation loss at step %d is not finite, so its weights are not kept.", progress.step
            )
        self.record("validation", **scores, best=improved)
        if improved and self.ranks.first:
            summary = strict({name: scores[name] for name in SCORES})
            self.notifier.send("best", step=progress.step, improved=improved, scores=summary)
        return True

    def _save(self) -> None:
        progress = self.progress
        if self.saved == (progress.step, progress.validated):
            return
        self.saved = (progress.step, progress.validated)
        progress.seconds = self.seconds_before + time.perf_counter() - self.started
        progress.pieces = self.ranks.gather(self.trainer.forced)
        if self.meter.last_loss is not None:
            progress.loss = self.meter.last_loss
        if self.journal:
            if not torch.stack([weight.isfinite().all() for weight in self.optimizer.weights]).all():
                raise IsoplethError(
                    f"The weights are NaN or infinite after step {progress.step}. "
                    "The last checkpoint is whole. Lower train.learning_rate."
                )
            tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
            tensors |= {f"optimizer/{name}": value for name, value in self.optimizer.state_dict().items()}
            tensors["history"] = torch.from_numpy(np.array(self.journal.history, np.uint8))
            self.checkpoints.save(progress, tensors)

    def _show(self, steps_taken: int) -> None:
        progress = self.progress
        left = (time.perf_counter() - self.started) / steps_taken * (self.total - progress.step)
        best = progress.best.get("loss")
        log.info(
            "Step %d of %d, loss %.4g%s, %s left",
            progress.step,
            self.total,
            self.meter.last_loss,
            f", best validation loss {best['value']:.4g}" if best else "",
            timedelta(seconds=round(left)),
        )

    def record(self, event: str, **values: object) -> None:
        if self.journal:
            self.journal.write(event, self.progress.step, **values)
