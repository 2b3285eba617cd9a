"""How a model is trained."""

import itertools
import math
import re
import shlex
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from isopleth.config.base import Name, Section, Strings
from isopleth.config.custom import LossTerm, Own, shipped_or_own

DEFAULT_STEPS = 1000


def _square(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | int | dict) else value


Share = Annotated[float, Field(ge=0, lt=1)]
Kept = Literal["latest", "loss", "rmse", "psnr", "ssim"]
Command = Annotated[list[str], BeforeValidator(_words, json_schema_input_type=str | list[str])]
Optimiser = Annotated[
    Annotated[Literal["adamw", "adam", "muon", "sgd"], Tag("shipped")] | Annotated[Own, Tag("own")],
    Discriminator(shipped_or_own),
]
LossChoice = Annotated[
    Annotated[Literal["l1", "mse", "huber"], Tag("shipped")] | Annotated[LossTerm, Tag("own")],
    Discriminator(shipped_or_own),
]
Shape = tuple[PositiveInt, PositiveInt]
Tile = Annotated[Shape | None, BeforeValidator(_square, json_schema_input_type=PositiveInt | Shape | None)]


class Every(Section):
    every: PositiveInt = Field(description="Every n-th checkpoint, and the last.")


Evaluated = Kept | PositiveInt | Every
EvaluatedList = Annotated[
    list[Evaluated], BeforeValidator(_one_or_more, json_schema_input_type=Evaluated | list[Evaluated])
]


class Tracking(Section):
    """An MLflow server. Its address alone will do."""

    uri: str = Field(min_length=1, description="MLflow's tracking URI, such as http://localhost:5000.")
    experiment: str | None = Field(None, description="The experiment's name. By default, the study's.")

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, given: Any) -> Any:
        given = {"uri": given} if isinstance(given, str) else given
        if isinstance(given, dict) and re.search(r"://[^/]*@|\?", str(given.get("uri"))):
            raise ValueError(
                "a login does not belong in the address; set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and "
                "MLFLOW_TRACKING_PASSWORD, in the environment"
            )
        return given


class OtherModel(Section):
    """A model of a study that has been run."""

    study: str = Field(
        description="That study's `name`, if it has the same `results_dir`; or else its folder."
    )
    model: str = Field(description="The model's name there, such as `downscaler` or `downscaler.wide`.")


class Train(Section):
    """The training of one model. Every task takes every setting."""

    # These change how the work is done or shown. The weights stay the same, up to rounding.
    INCIDENTAL: ClassVar[tuple[str, ...]] = (
        "accumulate",
        "activation_checkpointing",
        "checkpoint_every",
        "compile",
        "log_every",
        "notify",
        "notify_timeout",
        "resume_after_code_change",
        "tensorboard",
        "tracking",
    )
    # These change the result, but a run goes on from its checkpoint when they change.
    RESUMABLE: ClassVar[tuple[str, ...]] = ("steps", "epochs", "export", "evaluate")

    steps: PositiveInt | None = Field(
        None,
        description=f"Optimiser steps; {DEFAULT_STEPS} unless `epochs` is set. More extend a finished run.",
    )
    epochs: PositiveInt | None = Field(None, description="Length in epochs, unless `steps` is set too.")
    repeat: PositiveInt = Field(1, description="Passes over the training times that make one epoch.")
    batch_size: PositiveInt = Field(16, le=2**20, description="Samples in one step, over all ranks together.")
    accumulate: PositiveInt = Field(
        1,
        description="Each rank takes its share of the batch in at least this many pieces; in more if memory needs it.",
    )
    tile: Tile = Field(
        None, description="Rows and columns of a sample, or one number for both. Default: the whole domain."
    )
    tiles: list[tuple[NonNegativeInt, NonNegativeInt]] = Field(
        [], description="The [row, column] origins from which tiles are drawn. Default: anywhere."
    )

    optimizer: Optimiser = Field(
        "adamw", description="The optimiser: one of these, or a class such as `torch.optim:RMSprop`."
    )
    learning_rate: PositiveFloat = Field(2e-3, description="The peak learning rate.")
    betas: tuple[Share, Share] = Field(
        (0.9, 0.999), description="Adam's two decay rates. SGD and Muon take the first as its momentum."
    )
    eps: PositiveFloat | None = Field(
        None, description="Adam's epsilon. Default: 1e-8, but 1e-6 in fp16 and 1e-9 in fp64."
    )
    weight_decay: NonNegativeFloat = Field(1e-5, description="Weight decay.")
    decay_all: bool = Field(False, description="Also decay biases, norms and embeddings.")
    clip: PositiveFloat | None = Field(1.0, description="The largest gradient norm; null for no clipping.")
    ema: Share = Field(
        0.0, description="Decay of the averaged weights, which are then validated and exported; 0 for none."
    )

    schedule: Literal["cosine", "linear", "constant", "multistep"] = Field(
        "cosine", description="How the rate falls after the warm-up."
    )
    warmup_steps: NonNegativeInt | None = Field(None, description="Steps of warm-up, in place of the ratio.")
    warmup_ratio: Share | None = Field(None, description="Warm-up as a share of all steps. Default: 0.05.")
    warmup_from: NonNegativeFloat = Field(1e-8, description="The rate of the first step of the warm-up.")
    floor: float = Field(
        0.0, ge=0, le=1, description="The lowest rate after warm-up, as a share of the peak."
    )
    milestones: list[PositiveInt] = Field(
        [], description="When `multistep` lowers the rate: in epochs if `epochs` is set, else in steps."
    )
    gamma: float = Field(0.5, gt=0, le=1, description="What each milestone multiplies the rate by.")

    loss: LossChoice = Field(
        "l1",
        description="The loss, area-weighted and masked: one of these, or your own, written as a loss term is.",
    )
    loss_terms: dict[Name, LossTerm] = Field({}, description="Terms of your own to add to it, by name.")
    huber_delta: PositiveFloat = Field(1.0, description="Where Huber turns linear, in normalised units.")
    variable_weights: dict[str, NonNegativeFloat] = Field(
        {}, description="Weights in the loss by variable, such as {t: 2}. Others weigh 1."
    )
    level_weights: dict[PositiveFloat, NonNegativeFloat] = Field(
        {}, description="Weights in the loss by level in hPa, such as {50: 0.2}. Others weigh 1."
    )

    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"] = Field(
        "auto",
        description="`auto` is bf16 on a GPU that has it, else fp32. fp16 scales the loss.",
    )
    deterministic: bool = Field(
        False, description="Use only deterministic kernels, so that runs on a GPU repeat bit for bit."
    )
    compile: bool | Literal["auto"] = Field(
        "auto", description="Use torch.compile. `auto` does so for long runs of networks that gain by it."
    )
    activation_checkpointing: bool = Field(
        False, description="Recompute each rollout step in the backward pass, to save memory."
    )

    validate_every: PositiveInt | None = Field(
        None, description="Steps between validations. Default: a tenth of the run."
    )
    validate_epochs: PositiveInt | None = Field(None, description="The same in epochs.")
    checkpoint_every: PositiveInt = Field(200, description="Steps between checkpoints.")
    export: Kept = Field(
        "loss",
        description="The weights that become the model: the latest, or the best by a validation score.",
    )
    best_by: str | None = Field(
        None,
        description="The one variable (`t`) or channel (`t850`) whose RMSE, PSNR and SSIM choose the best weights. "
        "It makes `rmse` the default of `export`. Default: all of them.",
    )
    evaluate: EvaluatedList = Field(
        [],
        description="Further weights to score. Steps, or `{every: N}` for every n-th checkpoint, are scored on "
        "validation data. Names as for `export` are scored beside the model on test data.",
    )
    warm_start: str | OtherModel | None = Field(
        None,
        description="A model.safetensors, or another study's model, whose weights are loaded wherever name and shape "
        "match.",
    )
    freeze: Strings = Field(
        [], description="Patterns of the names of weights that keep their warm start, such as `*.blocks.*`."
    )
    resume_after_code_change: bool = Field(
        False, description="Go on from a checkpoint that other code wrote. The provenance records it."
    )

    log_every: PositiveInt = Field(20, description="Steps between lines of the log.")
    tensorboard: bool = Field(True, description="Write TensorBoard events.")
    tracking: Tracking | None = Field(None, description="Send settings, curves and scores to MLflow.")
    notify: Command = Field(
        [],
        description="A command, run without a shell at start, new best, finish and failure. "
        "It reads the event as JSON on standard input.",
    )
    notify_timeout: PositiveFloat = Field(30.0, description="Seconds after which that command is stopped.")

    @model_validator(mode="before")
    @classmethod
    def _export_follows_best_by(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("best_by"):
            return {"export": "rmse"} | given
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.validate_every and self.validate_epochs:
            raise ValueError("set `validate_every` or `validate_epochs`, not both")
        if self.warmup_steps is not None and self.warmup_ratio is not None:
            raise ValueError("set `warmup_steps` or `warmup_ratio`, not both")
        if self.tiles and self.tile is None:
            raise ValueError("`tiles` lists origins, so `tile` must give the size")
        if (self.schedule == "multistep") != bool(self.milestones):
            raise ValueError("`milestones` and `schedule: multistep` go together")
        if any(later <= earlier for earlier, later in itertools.pairwise(self.milestones)):
            raise ValueError("`milestones` must rise")
        if self.freeze and not self.warm_start:
            raise ValueError("`freeze` needs a `warm_start`, or those weights would stay random")
        if self.warmup_from > self.learning_rate:
            raise ValueError("`warmup_from` is above `learning_rate`, the peak")
        if self.steps and max((x for x in self.evaluate if isinstance(x, int)), default=0) > self.steps:
            raise ValueError(f"`evaluate` names a step after the last, {self.steps}")
        return self

    def exports(self) -> list[str]:
        """The names in `evaluate`."""
        return [entry for entry in self.evaluate if isinstance(entry, str)]

    def evaluated_steps(self, total: int) -> list[int]:
        """The steps in `evaluate`, for a run of that length."""
        steps = {entry for entry in self.evaluate if isinstance(entry, int)}
        for apart in (
            entry.every * self.checkpoint_every for entry in self.evaluate if isinstance(entry, Every)
        ):
            steps |= {*range(apart, total, apart), total}
        return sorted(steps)

    def own_code(self) -> list[str]:
        """The `module:name` of each part of the user's."""
        parts = (self.optimizer, self.loss, *self.loss_terms.values())
        return [part.path for part in parts if isinstance(part, Own)]

    def custom_losses(self) -> list[LossTerm]:
        """The user's loss, if it replaces ours, and the terms that are added."""
        return [part for part in (self.loss, *self.loss_terms.values()) if isinstance(part, LossTerm)]

    def steps_in(self, epochs: int, samples: int) -> int:
        """The steps that so many epochs take, with `samples` training times."""
        return math.ceil(epochs * self.repeat * samples / self.batch_size)

    def total_steps(self, samples: int) -> int:
        """The length of the run, with `samples` training times."""
        return self.steps or (self.steps_in(self.epochs, samples) if self.epochs else DEFAULT_STEPS)
