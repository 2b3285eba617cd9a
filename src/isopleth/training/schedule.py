"""The learning rate, as a pure function of the step."""

import bisect
import math
from dataclasses import dataclass

from isopleth.config.train import Train

DEFAULT_WARMUP_RATIO = 0.05
VALIDATIONS = 10  # in a run, unless the config says how often


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up of W steps, then a fall towards the floor f.

    With s steps done of N, and p = (s − W) / (N − W), the share of the peak rate is
    f + (1 − f)(1 + cos πp) / 2 for cosine, f + (1 − f)(1 − p) for linear, and
    max(f, gamma ^ milestones passed) for multistep. The last step has p < 1, so it still learns.
    """

    train: Train
    total: int
    warmup: int
    milestones: tuple[int, ...]
    validate_every: int  # steps

    @classmethod
    def of(cls, train: Train, samples: int) -> "Schedule":
        """The schedule of a run over `samples` training times."""
        total = train.total_steps(samples)
        ratio = DEFAULT_WARMUP_RATIO if train.warmup_ratio is None else train.warmup_ratio
        warmup = math.ceil(round(ratio * total, 6)) if train.warmup_steps is None else train.warmup_steps
        milestones = [train.steps_in(at, samples) if train.epochs else at for at in train.milestones]
        validate_every = train.validate_every or math.ceil(total / VALIDATIONS)
        if train.validate_epochs:
            validate_every = train.steps_in(train.validate_epochs, samples)
        return cls(train, total, warmup, tuple(milestones), validate_every)

    def rate(self, done: int) -> float:
        """The rate of the step that follows `done` steps."""
        train = self.train
        if done < self.warmup:
            return train.warmup_from + (train.learning_rate - train.warmup_from) * done / self.warmup
        progress = (done - self.warmup) / max(self.total - self.warmup, 1)
        match train.schedule:
            case "cosine":
                share = train.floor + (1 - train.floor) * (1 + math.cos(math.pi * progress)) / 2
            case "linear":
                share = train.floor + (1 - train.floor) * (1 - progress)
            case "multistep":
                share = max(train.floor, train.gamma ** bisect.bisect_right(self.milestones, done))
            case "constant":
                share = 1.0
        return train.learning_rate * share
