"""One rank, from start to end: it joins the others, takes the run's lock, trains, and says why if it fails."""

import json
import logging
import os
import pkgutil
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

import torch
import yaml

from isopleth.allocator import keep_freed_memory
from isopleth.config.private import portable
from isopleth.config.run import TrainJob
from isopleth.errors import IsoplethError
from isopleth.files import atomic, try_lock
from isopleth.training.compiling import compile_steps
from isopleth.training.devices import choose_device
from isopleth.training.export import export
from isopleth.training.journal import keep_messages
from isopleth.training.loop import Loop
from isopleth.training.memory import out_of_memory, splittable
from isopleth.training.notify import Notifier
from isopleth.training.optimizer import count_parameters
from isopleth.training.precision import arithmetic, choose_precision
from isopleth.training.ranks import Ranks
from isopleth.training.refit import LearnsInFolds, refit_job
from isopleth.training.signals import Stopped, StopRequest
from isopleth.training.step import Trainer
from isopleth.training.topology import Topology
from isopleth.training.tracking import Tracker
from isopleth.training.warm_start import warm_start

log = logging.getLogger(__name__)


class Worker:
    """`prepare` is the "module:function" that makes the task."""

    def __init__(
        self, job: TrainJob, topology: Topology, threads: int, stop: StopRequest, prepare: str
    ) -> None:
        self.job = job
        self.run = job.run
        self.train = job.run.model.train
        self.threads = threads
        self.stop = stop
        self.prepare = prepare
        self.trainer: Trainer | None = None
        keep_freed_memory()
        self.ranks = Ranks(topology, choose_device(self.run.model.compute, topology))
        self.notifier = Notifier(
            self.train.notify or json.loads(os.environ.get("ISOPLETH_NOTIFY", "[]")),
            self.train.notify_timeout,
            model=self.run.name,
            folder=str(self.run.folder),
        )
        self.tracker = Tracker(self.run)

    def work(self) -> None:
        """A lone rank raises what stopped it. One of several prints it, once for all, and exits."""
        if not self.ranks.first:
            logging.getLogger("isopleth").setLevel(logging.WARNING)
        self.ranks.watch(lambda message: self._exit(IsoplethError(message)))
        with ExitStack() as kept:
            try:
                self.run.folder.mkdir(parents=True, exist_ok=True)
                kept.enter_context(keep_messages(self.run.folder / "train.log", self.ranks.rank))
                self._lock(kept)
                with arithmetic(self.train, self.threads), ExitStack() as opened:
                    self._train(opened)
                self.trainer = None
                self.notifier.close()
                self.ranks.leave()
                self.tracker.close("FINISHED")
            except Exception as error:
                cause = self._explain(error)
                if self.ranks.world_size > 1:
                    self._exit(cause)
                self._announce(cause)
                if cause is error:
                    raise
                raise cause from error

    def _lock(self, held: ExitStack) -> None:
        """Wait, and do not refuse: the workflow would delete the other job's results if this one failed."""
        told = False
        while not self.ranks.from_first(lambda: try_lock(self.run.folder / ".lock", held)):
            if not told:
                log.info("Another job is training in %s. Waiting for it to end.", self.run.folder)
                told = True
            if self.ranks.any(bool(self.stop)):
                raise Stopped(f"{self.run.name} was asked to stop while it waited for another job.")
            time.sleep(0.5)

    def _train(self, opened: ExitStack) -> None:
        run = self.run
        ranks = self.ranks
        try:
            shares = run.model.compute.split_batch(self.train.batch_size, ranks.world_size)
        except ValueError as error:
            raise IsoplethError(f"{run.key}: {error}.") from None
        precision = choose_precision(self.train.precision, ranks.device)

        def new_loop(job: TrainJob, notifier: Notifier, last_step: int | None = None) -> Loop:
            torch.manual_seed(run.seed % 2**64)
            task = pkgutil.resolve_name(self.prepare)(job.run)
            report = None
            if self.train.warm_start:
                report = warm_start(task.model, run.files["train.warm_start"], self.train.freeze)
            self.trainer = Trainer(task, self.train, precision, ranks, shares, run.seed)
            loop = Loop(job, self.trainer, self.stop, notifier, opened, last_step)
            loop.progress.warm_start = report
            return loop

        loop = new_loop(self.job.model_copy(update={"run": run.held_out()}), self.notifier)
        trainer = loop.trainer
        task = trainer.task
        setup: dict[str, Any] = {
            "world_size": ranks.world_size,
            "hosts": ranks.hosts,
            "device": ranks.device.type,
            "threads": self.threads,
            "precision": precision.name,
            "batch_shares": shares,
            "pieces": len(trainer.places),
            "parameters": count_parameters(task.model),
            "optimizer_groups": trainer.optimizer.describe(),
        }
        setup |= compile_steps(run, trainer, loop.total, self.stop)
        if ranks.first:
            self._begin(loop, setup)
        loop.run()
        refit = None
        if run.model.refit and not isinstance(task, LearnsInFolds):
            job = refit_job(self.job, loop.total)
            job.run.folder.mkdir(exist_ok=True)
            refit = new_loop(job, Notifier([], self.train.notify_timeout), loop.step_of(self.train.export))
            log.info("Training again for %d steps, with the validation split too.", refit.total)
            compile_steps(job.run, refit.trainer, refit.total, self.stop)
            refit.run()
        if ranks.first:
            summary = export(self.job, loop, setup, refit)
            self.notifier.send("finish", step=loop.total, summary=summary)

    def _begin(self, loop: Loop, setup: dict[str, Any]) -> None:
        run = self.run
        counts = setup["parameters"]
        resolved = run.model_dump(mode="json", include={"name", "seed", "control", "model", "splits", "data"})
        with atomic(run.folder / "config.yaml") as scratch:
            scratch.write_text(
                yaml.safe_dump(portable(resolved), sort_keys=False, allow_unicode=True), encoding="utf-8"
            )
        log.info(
            f"{loop.total} steps of {self.train.batch_size} samples on {setup['world_size']} × "
            f"{setup['device']} in {setup['precision']}; {counts['total']:,} parameters "
            f"({counts['trainable']:,} trainable: {counts['embedding']:,} embedding, {counts['other']:,} other)."
        )
        loop.record("start", steps=loop.total, **setup)
        self.tracker.start()
        self.notifier.send("start", step=loop.progress.step, steps=loop.total)

    def _explain(self, error: Exception) -> Exception:
        """A message for the failures that are no bug: a full disk, too little memory, a lost rank."""
        if isinstance(error, IsoplethError):
            return error
        if isinstance(error, OSError) and error.strerror:
            return IsoplethError(
                f"{self.run.name} stopped at {error.filename or self.run.folder}: {error.strerror}. "
                "The last checkpoint is whole; once that is put right, run again to go on from it."
            )
        if out_of_memory(error):
            return IsoplethError(
                f"{self.run.name} ran out of memory on rank {self.ranks.rank}. {self._to_save_memory()}"
            )
        dead = self.ranks.find_dead()
        return IsoplethError(dead) if dead else error

    def _to_save_memory(self) -> str:
        trainer = self.trainer
        key = self.run.key
        smaller = "Give it more memory, or a smaller network, fewer variables or a smaller"
        if not (trainer and trainer.in_passes):
            return f"{smaller} region: a smaller batch would not help."
        if trainer.can_split():
            return f"Set {key}.train.accumulate to {2 * len(trainer.places)}, and it goes on from its checkpoint."
        if not splittable(trainer.task.model):
            return f"Lower {key}.train.batch_size: a network with batch norm cannot take its batch in pieces."
        rollout = getattr(trainer.task, "rollout", None) and not self.train.activation_checkpointing
        return f"Even one sample does not fit. {smaller} {key}.train.tile" + (
            ", or set `activation_checkpointing` beside it." if rollout else "."
        )

    def _announce(self, cause: Exception) -> None:
        """Tell `train.log` and the user's command."""
        message = str(cause) if isinstance(cause, IsoplethError) else f"{type(cause).__name__}: {cause}"
        with suppress(OSError), (self.run.folder / "train.log").open("a", encoding="utf-8") as file:
            file.write(f"{time.strftime('%F %T')} rank {self.ranks.rank} ERROR {message}\n")
        self.notifier.send("stop" if isinstance(cause, Stopped) else "failure", message=message)
        self.notifier.close()
        self.tracker.close("KILLED" if isinstance(cause, Stopped) else "FAILED")

    def _exit(self, cause: Exception) -> NoReturn:
        """End at once, since a normal exit would wait for collectives that can no longer finish."""

        def report() -> None:
            if not isinstance(cause, IsoplethError):
                traceback.print_exception(cause)
            with suppress(OSError):  # the full disk may hold the log too
                print(f"Error: {cause}", file=sys.stderr, flush=True)
            self._announce(cause)

        try:
            self.ranks.report_once(report)
        finally:
            os._exit(1)
