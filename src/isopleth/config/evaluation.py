"""How predictions are scored."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, FiniteFloat, field_validator

from isopleth.config.base import Name, Section
from isopleth.config.custom import Own
from isopleth.config.splits import Splits
from isopleth.config.train import Train


class Evaluation(Section):
    """Scores and their intervals. Changing these trains nothing again."""

    bootstrap_samples: int = Field(
        1000, ge=100, le=10_000, description="How many times the test period is resampled for an interval."
    )
    block_hours: float | None = Field(
        None,
        gt=0,
        description="Length of a bootstrap block. By default 1.3 √n of the n test times, in whole days.",
    )
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.95, 0.99], max_length=20, description="Quantiles at which predicted and true values are compared."
    )
    wet_threshold: float = Field(
        0.1, gt=0, description="Rain, in mm over one time step, from which a cell counts as wet."
    )
    fractions_windows: list[Annotated[int, Field(ge=1, le=1001)]] = Field(
        [1, 5, 9], max_length=20, description="Odd widths, in cells, of the fractions skill score's windows."
    )

    pool_width: int = Field(4, ge=2, le=256, description="Width, in cells, of the blocks of the pooled CRPS.")
    thresholds: dict[str, Annotated[list[FiniteFloat], Field(max_length=20)]] = Field(
        {"tp": [1, 10], "t2m": [273.15]},
        description="By variable or field, the values for which Brier scores are given, in K, Pa, or mm over a step.",
    )

    areas: Path | None = Field(
        None,
        description="GeoJSON, a GeoPackage or a shapefile of areas, such as catchments, whose means are scored too.",
    )
    metrics: dict[Name, Own] = Field(
        {},
        description="Errors of your own, by name: each `module:name` of a function of a prediction and the truth.",
    )
    keep_baselines: bool = Field(
        False, description="Also write the baselines' predictions of the test period."
    )

    @field_validator("fractions_windows")
    @classmethod
    def _odd(cls, widths: list[int]) -> list[int]:
        if any(width % 2 == 0 for width in widths):
            raise ValueError("a window is centred on a cell, so its width must be odd")
        return widths


class ScoredModel(Section):
    """One `model` of metrics.json."""

    name: str
    task: str
    family: str  # runs that differ only in their seed share this
    seed: int
    splits: Splits
    truth: str  # a data source
    store: Path  # its own, and its statistics
    statistics: Path
    window: tuple[int, int] = (0, 0)  # for `open_series`
    shown_input: Path | None = None  # a store
    methods: dict[str, Path]  # predictions: `model`, and perhaps `control` and `checkpoint:<score>`
    others: Path | None = None  # a folder in which every other `<method>.zarr` is a classical method
    baselines: Path | None = None  # the sums of those that are not written
    model_dir: Path
    sources: dict[str, str]  # the kind of each source that it depends on
    climatology: Path
    areas: Path | None = None  # `evaluation.areas`, from data_dir
    adds_detail: bool = False
    train: Train = Train()
    differs: dict[str, Any] = {}  # the settings that make it a variant, by dotted key
    validation: Path | None = None  # its sums on validation data, and its baselines'
    validation_baselines: Path | None = None
    folds: list["ScoredModel"] = []  # which are pooled in its place
