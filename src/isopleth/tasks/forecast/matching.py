"""Whether a forecast model fits the analysis that uses it."""

from collections.abc import Sequence

from isopleth.config.assimilate import AssimilateConfig
from isopleth.config.run import Run
from isopleth.data.calendar import HOUR
from isopleth.data.store import Store
from isopleth.data.variables import Channel
from isopleth.errors import IsoplethError
from isopleth.tasks.forecast.feed import offsets, open_feed


def check_pairs(runs: Sequence[Run]) -> None:
    """Refuse, before it is trained, a forecast model that cannot serve an analysis that names it."""
    feeds = {run.name: open_feed(run) for run in runs if run.model.task == "forecast"}
    for run in runs:
        config = run.model
        if not isinstance(config, AssimilateConfig):
            continue
        truth = Store(run.store(config.target))
        for key, name in config.sources().items():
            if name in feeds and not feeds[name].grid.matches(truth.grid):
                raise IsoplethError(
                    f"{run.key}.{key}: '{name}' forecasts {feeds[name].grid}, but the target has {truth.grid}."
                )
        if made := feeds.get(config.background):
            channels = made.store.select(config.variables) if config.variables else made.channels
            if absent := [channel.name for channel in channels if channel not in made.channels]:
                raise IsoplethError(
                    f"{run.key}.variables: '{config.background}' does not forecast {', '.join(absent)}."
                )
        else:
            channels = Store(run.store(config.background)).select(config.variables)
        if frozen := feeds.get(str(config.forecast)):
            names, step = [channel.name for channel in frozen.channels], offsets(frozen.store, 1)[0]
            require_same(f"'{config.forecast}' of {run.key}", names, step, channels, offsets(truth, 1)[0])


def require_same(
    model: object, names: Sequence[str], step: float, channels: Sequence[Channel], data_step: int
) -> None:
    """Refuse a model whose channels, in any order, or whose time step are not the analysis's."""
    wanted = [channel.name for channel in channels]
    faults = [
        f"{fault} {', '.join(found)}"
        for fault, found in [
            ("lacks", [name for name in wanted if name not in names]),
            ("also needs", [name for name in names if name not in wanted]),
            ("names twice", [name for name in wanted if names.count(name) > 1]),
        ]
        if found
    ]
    if faults:
        raise IsoplethError(
            f"The forecast model {model} must have the analysis's channels, but it {' and '.join(faults)}. "
            "Give both the same `variables`."
        )
    if step != data_step:
        raise IsoplethError(
            f"The forecast model {model} steps {step / HOUR:g} h, but the data's step is {data_step / HOUR:g} h."
        )
