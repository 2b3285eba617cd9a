"""The sources of a drafted config: users' files, sorted by kind, with what each holds."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import escape
from pathlib import Path
from typing import Any, Literal

import numpy as np

from isopleth.config.grids import GridSource
from isopleth.config.inputs import expand, is_url
from isopleth.config.intervals import MONTH
from isopleth.config.messages import checked
from isopleth.config.observations import StationSource
from isopleth.config.study import merged
from isopleth.data.alignment import Alignment, align, is_placed, phase_of
from isopleth.data.calendar import DAY, HOUR
from isopleth.data.pairing import Side, UnstampedError, pair_in_time, refuse_unpaired
from isopleth.data.variables import Channel, folded, variables_of
from isopleth.errors import IsoplethError, MissingSettingError, suggest
from isopleth.ingest.command_inputs import holds_reports
from isopleth.ingest.survey import Extent, survey_grids, survey_tables
from isopleth.workflow.questions import Question, QuestionsError, answered

Kind = Literal["grid", "stations"]

GRIDS: tuple[Kind, ...] = ("grid",)
MOST_QUESTIONS = 20  # about one source


@dataclass
class DraftSource:
    """A source as it will stand in the config, and what its store will hold."""

    name: str
    kind: Kind
    files: list[str]
    settings: dict[str, Any]
    extent: Extent

    @property
    def channels(self) -> tuple[Channel, ...]:
        return folded(self.extent.channels)

    @property
    def variables(self) -> list[str]:
        return variables_of(self.channels)

    @property
    def side(self) -> Side:
        return self.name, self.extent, self.extent.channels

    def change(self, **settings: Any) -> None:
        self.settings |= settings
        self.extent = _survey(self.kind, self.files, self.settings)

    def block(self) -> dict[str, Any]:
        """Its entry under `data`."""
        kind = {} if self.kind == "grid" else {"kind": self.kind}
        block = kind | {"files": shortened(self.files)} | self.settings
        if "positions" in block:  # the config lies in another folder
            block["positions"] = expand(checked(StationSource, self.settings).positions)
        return block


def _survey(kind: Kind, files: Sequence[str], settings: Mapping[str, Any]) -> Extent:
    if kind == "grid":
        return survey_grids(checked(GridSource, dict(settings)), files)
    source = checked(StationSource, dict(settings))
    return survey_tables(source, files, expand(source.positions))


class SourceReader:
    """Reads sources with the user's `settings` for each, and gathers the `questions` that their files raise."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = answered(settings)
        self.questions: list[Question] = []
        for name, section in self.settings.items():
            if not isinstance(section, dict):
                raise IsoplethError(
                    f"--settings: put `{name}` under the option whose files it describes, such as "
                    f"`target: {{{name}: ...}}`."
                )

    def read(
        self,
        name: str,
        files: Sequence[str],
        kinds: Collection[Kind],
        defaults: Mapping[str, Any] | None = None,
    ) -> DraftSource | None:
        """A source of one of the `kinds`, or None if it cannot be read.

        After each question it reads on with an example of an answer, which serves only to find more questions.
        """
        tables = [file for file in files if holds_reports(file)]
        kind: Kind = "stations" if tables else "grid"
        if tables and len(tables) < len(files):
            self.refuse(name, f"{tables[0]} is a table, and other files are not. Give files of one kind.")
            return None
        if kind not in kinds:
            self.refuse(name, f"It takes gridded fields, and {files[0]} is a table.")
            return None
        trial = {**(defaults or {}), **self.settings.get(name, {})}
        answers: list[dict[str, Any]] = []
        while len(answers) < MOST_QUESTIONS:
            try:
                return DraftSource(name, kind, list(files), trial, _survey(kind, files, trial))
            except MissingSettingError as error:
                question = Question(name, str(error), error.key, error.example)
            except IsoplethError as error:
                if not answers:  # or else it may object to an example
                    self.refuse(name, str(error))
                return None
            if question.answer in answers:
                break
            self.questions.append(question)
            answers.append(question.answer)
            trial = merged(trial, question.answer)
        return None

    def read_fields(
        self, name: str, files: Sequence[str], kinds: Collection[Kind] = GRIDS
    ) -> DraftSource | None:
        """A source that must change with time."""
        source = self.read(name, files, kinds)
        if source and not source.channels:
            self.refuse(name, "No field there has times. Give static fields as --terrain.")
            return None
        return source

    def read_terrain(self, files: Sequence[str] | None) -> DraftSource | None:
        source = self.read("terrain", files, GRIDS) if files else None
        if source and not source.extent.static:
            self.refuse("terrain", "No field there is static.")
            return None
        return source

    def refuse(self, name: str, text: str) -> None:
        """Note a fault that no setting is known to mend."""
        self.questions.append(Question(name, text))

    def ask_stamp(self, name: str) -> None:
        text = (
            "The files do not say where a value's time lies in the interval that it covers. Set `stamp` to start, "
            "middle or end. If the values are instants, set `cell_methods` to point for each instead."
        )
        self.questions.append(Question(name, text, "stamp", "start"))

    def ask_units_of_rain(self, source: DraftSource) -> None:
        """Of a target, whose rain would otherwise be left out of the study."""
        for heading in source.extent.rain_without_units[:1]:
            text = f"'{heading}' is rain, in no stated units. Set `units`, or leave it out of `variables`."
            self.questions.append(Question(source.name, text, "units.tp", "mm"))

    def finish(self, names: Collection[str]) -> None:
        """Raise all questions at once, if there are any. `names` are those that settings may stand under."""
        for name in self.settings:
            if name not in names:
                raise IsoplethError(
                    f"--settings: '{name}' is not an input of this command. {suggest(name, names)}"
                )
        if self.questions:
            raise QuestionsError(self.questions, self.settings)

    def pair(self, source: DraftSource, target: DraftSource, any_step: bool) -> Alignment | None:
        """Bring two sources to times that can be paired, or note why not. With `any_step` they may be aligned."""
        try:
            if not (any_step and align(*source.side[1:], *target.side[1:])):
                _match_steps(source, target)
            if any_step:
                return pair_in_time(source.side, target.side, "The files")
            refuse_unpaired([source.side, target.side], "The files")
        except UnstampedError as error:
            for name in error.sources:
                self.ask_stamp(name)
        except IsoplethError as error:
            self.refuse(target.name, str(error))
        return None


def _match_steps(first: DraftSource, second: DraftSource) -> None:
    """Bring the source with the shorter step to the other's, by the mean if the other holds means."""
    short, long = sorted([first, second], key=lambda source: source.extent.step or 0)
    step = long.extent.step
    if not step or short.extent.step == step or short.kind != "grid" or "every" in short.settings:
        return
    if not is_placed(long.extent, long.channels):
        raise UnstampedError.of("The files", [long.name])
    settings: dict[str, Any] = {"every": _as_setting(step)}
    if any(channel.method == "mean" for channel in long.channels):
        settings["aggregate"] = "mean"
    if step == DAY and long.extent.stamp and phase_of(long.extent):
        settings["day_start"] = phase_of(long.extent) / HOUR
    short.change(**settings)


def _as_setting(step: int) -> str:
    """A step as the setting `every` takes it."""
    units = {"month": MONTH, "D": DAY, "h": HOUR, "min": 60, "s": 1}
    return next(f"{step // length}{unit}" for unit, length in units.items() if step % length == 0)


def common_times(first: Extent, second: Extent) -> np.ndarray:
    """The times that two paired sources both have. Days and longer intervals count by their dates."""
    unit = DAY if min(first.step or 0, second.step or 0) >= DAY else 1
    ours, theirs = (extent.dates(extent.times) // unit * unit for extent in (first, second))
    return np.intersect1d(ours, theirs)


@dataclass(frozen=True)
class Draft:
    """The sections `splits` and `data` of a config, and its one model."""

    splits: dict[str, Any]
    data: dict[str, Any]
    model_name: str
    model: dict[str, Any]


def by_product(files: Sequence[str]) -> dict[str, list[str]]:
    """Files whose names differ only in their digits, under those names' first word."""
    by_pattern: dict[str, list[str]] = {}
    for file in files:
        by_pattern.setdefault(re.sub(r"\d+", "", Path(file).stem), []).append(file)
    products: dict[str, list[str]] = {}
    for pattern, alike in by_pattern.items():
        word = next(iter(re.findall("[a-z]+", pattern.lower())), "product")[:40]
        if word in (*products, "stations", "satellite"):
            word += f"_{len(products) + 1}"
        products[word] = alike
    return products


def shortened(files: Sequence[str]) -> str | list[str]:
    """A glob, where one stands for just these files."""
    if len(files) == 1:
        return files[0]
    if len(files) > 2 and not any(map(is_url, files)):
        start = os.path.commonprefix(list(files)).rstrip("0123456789")  # noqa: RUF071
        pattern = f"{escape(start)}*{Path(files[0]).suffix}"
        with suppress(IsoplethError):
            if sorted(expand([pattern])) == sorted(files):
                return pattern
    return list(files)
