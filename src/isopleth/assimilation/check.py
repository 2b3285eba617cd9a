"""Whether an analysis fits its data, and the forecast models that it names, before any of them is trained."""

from collections.abc import Mapping

from isopleth.assimilation.data import AnalysisData
from isopleth.config.run import Run
from isopleth.errors import IsoplethError
from isopleth.forecasting.data import ForecastData, offsets, require_same


def check(run: Run, runs: Mapping[str, Run]) -> None:
    data = AnalysisData(run, made=False)
    data.check()
    config = data.config
    channels = data.channels
    forecasts = {name: ForecastData(runs[name]) for name in config.sources().values() if name in runs}
    for key, name in config.sources().items():
        if name in forecasts and not forecasts[name].grid.matches(data.grid):
            raise IsoplethError(
                f"{run.key}.{key}: '{name}' forecasts {forecasts[name].grid}, but the target has {data.grid}."
            )
    made = forecasts.get(config.background)
    if made:
        channels = made.truth.select(config.variables) if config.variables else made.channels
        absent = [channel.name for channel in channels if channel not in made.channels]
        if absent:
            raise IsoplethError(
                f"{run.key}.variables: '{config.background}' does not forecast {', '.join(absent)}."
            )
    frozen = forecasts.get(str(config.forecast))
    if frozen:
        names = [channel.name for channel in frozen.channels]
        step = offsets(frozen.truth, 1)[0]
        require_same(f"'{config.forecast}' of {run.key}", names, step, channels, data.step)
    if "forecast" in run.files:
        from isopleth.forecasting.exported import check_exported

        check_exported(run, data.target, channels, data.tiles().shape)
