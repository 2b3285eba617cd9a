"""A config for a user's own files."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from glob import escape
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from isopleth.config.grids import GridSource
from isopleth.config.inputs import expand, is_url
from isopleth.config.messages import checked
from isopleth.config.observations import StationSource
from isopleth.config.study import Config
from isopleth.data.calendar import DAY, duration
from isopleth.data.pairing import refuse_unpaired
from isopleth.data.proposed_splits import propose_splits
from isopleth.data.splits import dated
from isopleth.data.variables import folded
from isopleth.errors import IsoplethError, suggest
from isopleth.ingest.given import holds_reports
from isopleth.ingest.survey import Extent, survey_grids, survey_tables
from isopleth.workflow.sizing import analysis_settings, downscaler_settings

_COMMENTS = {
    "name": "Written by `isopleth init`. `isopleth check` says what it will cost, and `isopleth run` runs it.",
    "splits": "Models are fitted on the first period, chosen on the second and scored on the third.",
    "data": "Each source becomes one store. `isopleth inspect FILE` shows what else a file holds.",
    "models": "The network and the length of training are sized for this record. More `steps` extend a finished run.",
}


@dataclass
class _Given:
    """A source as it will stand in the config, and what it holds."""

    role: str
    files: list[str]
    block: dict[str, Any]

    def __post_init__(self) -> None:
        self.tables = all(map(holds_reports, self.files))
        self.change()

    def change(self, **settings: Any) -> None:
        self.block |= settings
        try:
            if self.tables:
                self.extent = survey_tables(checked(StationSource, self.block), self.files)
            else:
                self.extent = survey_grids(checked(GridSource, self.block), self.files)
        except IsoplethError as error:
            raise IsoplethError(
                f"--{self.role}: {error} Settings go under `{self.role}` in --settings."
            ) from None

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(channel.variable for channel in folded(self.extent.channels)))

    def written(self) -> dict[str, Any]:
        return ({"kind": "stations"} if self.tables else {}) | {"files": _shortened(self.files)} | self.block


def _shortened(files: list[str]) -> str | list[str]:
    """A glob, where one stands for just these files."""
    if len(files) > 2 and not any(map(is_url, files)):
        start = os.path.commonprefix(files).rstrip("0123456789")  # noqa: RUF071
        pattern = f"{escape(start)}*{Path(files[0]).suffix}"
        with suppress(IsoplethError):
            if sorted(expand([pattern])) == sorted(files):
                return pattern
    return files[0] if len(files) == 1 else files


def _match_steps(first: _Given, second: _Given) -> None:
    """Bring the source with the shorter step to the other's, by the mean if the other holds means."""
    short, long = sorted([first, second], key=lambda given: given.extent.step or 0)
    step, channels = long.extent.step, long.extent.channels
    known = (step or 0) < DAY or all(channel.method for channel in channels)  # or else the user is asked
    if step and known and short.extent.step != step and "every" not in short.block:
        means = {"aggregate": "mean"} if any(channel.method == "mean" for channel in channels) else {}
        if not short.tables or any(channel.over_interval for channel in channels):
            short.change(every=duration(step).replace(" d", "D").replace(" ", ""), **means)


def _common_times(paired: Sequence[Any], within: Sequence[Extent]) -> np.ndarray:
    """The times, or the days, that all of `paired` have in the period of each of `within`."""
    unit = DAY if all((extent.step or 0) >= DAY for extent in paired) else 1
    times = reduce(np.intersect1d, [dated(extent, extent.times) // unit * unit for extent in paired])
    for extent in within:
        times = times[(times >= extent.times[0]) & (times <= extent.times[-1])]
    return times


def starter(name: str, named: Mapping[str, Sequence[str]], settings: Mapping[str, Any]) -> tuple[str, str]:
    """The text of a config, and what it still needs from the user, if anything. `named` has files by role."""
    roles = named.keys() - {"terrain"}
    if roles not in (
        {"input", "target"},
        {"background", "observations"},
        {"background", "observations", "target"},
    ):
        raise IsoplethError(
            "Give --input and --target to downscale, or --background and --observations to assimilate."
        )
    for role in settings.keys() - named.keys():
        raise IsoplethError(f"--settings: '{role}' is not an input of this command. {suggest(role, named)}")
    given: dict[str, _Given] = {}
    for role in sorted(
        named
    ):  # the background comes before the observations, of which only its variables are read
        wanted = {"variables": given["background"].variables} if role == "observations" else {}
        given[role] = _Given(role, expand(named[role]), wanted | dict(settings.get(role) or {}))
        if wanted and "variables" not in (settings.get(role) or {}):
            given[role].block["variables"] = given[role].variables
    for role, source in given.items():
        if role != "target" and source.tables != (role == "observations"):
            raise IsoplethError(
                f"--{role} takes {'gridded fields' if source.tables else 'tables of reports'}."
            )
        if not (source.extent.static if role == "terrain" else source.extent.channels):
            raise IsoplethError(
                f"--{role}: no field there {'is static' if role == 'terrain' else 'has times'}."
            )

    main = given.get("input") or given["background"]
    paired, question = [main, *filter(None, [given.get("target")])], ""
    if len(paired) == 2:
        _match_steps(*paired)
        try:
            sides: Any = [(source.role, source.extent, source.extent.channels) for source in paired]
            refuse_unpaired(sides, "data")
        except IsoplethError as error:
            question = str(error)
    reports = [given["observations"].extent] if "observations" in given else []
    times = _common_times([source.extent for source in paired], reports)
    splits = propose_splits(main.extent.calendar, times)

    model: dict[str, Any] = {"task": "assimilate" if reports else "downscale"} | {
        role: role for role in given
    }
    output, samples = paired[-1].extent, math.ceil(0.65 * len(times))
    if reports:
        main.block.setdefault("origin", "forecast")
        model["variables"] = [v for v in main.variables if all(v in given[role].variables for role in roles)]
        if not model["variables"]:
            held = "; ".join(f"--{role} has {', '.join(given[role].variables)}" for role in sorted(roles))
            raise IsoplethError(f"The files have no variable in common: {held}.")
        model |= analysis_settings(samples, main.extent, "target" in given)
    else:
        model |= {"input_variables": main.variables, "variables": paired[1].variables}
        model |= downscaler_settings(samples, main.extent, output)
    config = {
        "name": re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_")[:64] or "study",
        "splits": splits,
        "data": {role: source.written() for role, source in given.items()},
        "models": {"analysis" if reports else "downscaler": model},
    }
    Config.checked(config)
    flow = {key: None if isinstance(value, dict) else False for key, value in config.items()}
    parts = (
        yaml.safe_dump({key: config[key]}, sort_keys=False, default_flow_style=flow[key], allow_unicode=True)
        for key in config
    )
    return "\n".join(f"# {_COMMENTS[key]}\n{part}" for key, part in zip(config, parts, strict=True)), question
