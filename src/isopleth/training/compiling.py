"""Whether a run's steps go through `torch.compile`. It changes results by rounding alone.

The choice follows from the config and the first batches, never from the cache, so a resumed run makes it alike.
"""

import logging
import time
from typing import Any, NoReturn

import torch

from isopleth.config.run import Run
from isopleth.errors import IsoplethError
from isopleth.training.batches import shapes
from isopleth.training.signals import Stopped, StopRequest, on_stop_signal
from isopleth.training.step import Trainer

# Passes after which compiling has paid for itself. docs/speed.md gives the measurements on a CPU.
LONG_RUN = {"cpu": 30_000, "cuda": 5000}
log = logging.getLogger(__name__)


def _cpu_options() -> dict[str, Any]:
    from isopleth.training.masks import RecomputeMasks  # it imports the compiler

    return {"cpp_wrapper": True, "joint_custom_post_pass": RecomputeMasks()}


def compile_steps(run: Run, trainer: Trainer, steps: int, stop: StopRequest) -> dict[str, Any]:
    """Compile as `train.compile` says, and give what the log should say of it."""
    train = run.model.train
    started = time.perf_counter()
    long = (
        steps * train.accumulate >= LONG_RUN[trainer.device.type] and run.model.network.gains_from_compiling
    )
    if not (long if train.compile == "auto" else train.compile):
        return {"compiled": False}
    varied = len({tuple(map(shapes, trainer.load(done).pieces)) for done in range(4)}) > 1
    if varied and train.compile == "auto":
        log.info("The steps are not compiled: batches differ in shape, as when the number of reports varies.")
        return {"compiled": False}

    def give_up() -> NoReturn:
        stop.set()
        raise Stopped(f"{run.name} was asked to stop while it compiled. Run it again to go on.")

    log.info("Compiling the step, which takes a minute or two. Later runs reuse it.")
    objective = trainer.objective
    on_cpu = trainer.device.type == "cpu"
    if on_cpu and not train.deterministic:  # or threads would add gradients up in any order
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    options = _cpu_options() if on_cpu else {}
    if trainer.built_in():  # these modules never change, so no step need check them
        options["guard_filter_fn"] = torch.compiler.skip_guard_on_all_nn_modules_unsafe
    compiled = torch.compile(objective.sums, options=options, dynamic=None if varied else False)
    objective.sums = compiled  # type: ignore[method-assign]
    try:
        with on_stop_signal(give_up):
            if stop:
                give_up()
            for piece in {shapes(piece): piece for piece in trainer.load(0).pieces}.values():
                trainer.rehearse(piece)
    except Exception as error:  # the compiler raises errors of every kind, and wraps ours
        if stop:
            give_up()
        del objective.sums
        trainer.rehearse(trainer.load(0).pieces[0])  # a fault of the network's own shows as itself
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        if train.compile is True:
            raise IsoplethError(f"{run.key}.train.compile: {cause}. Set it to false.") from None
        log.info("The steps are not compiled: %s.", cause)
        return {"compiled": False}
    return {"compiled": True, "compile_seconds": time.perf_counter() - started}
