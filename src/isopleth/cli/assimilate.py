"""Commands that make analyses and forecasts."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Context, Option, Typer

from isopleth.cli import apply
from isopleth.cli.startup import import_quickly
from isopleth.errors import IsoplethError

Observations = Annotated[list[str], Option(metavar="FILE...", help="Station tables or satellite data.")]
Period = Annotated[
    tuple[str, str] | None,
    Option(metavar="START END", help="Keep to these times, in UTC, such as 2024-06-30T18:00."),
]
Blacklist = Annotated[Path | None, Option(metavar="FILE", help="A list of stations to leave out.")]
Feedback = Annotated[
    Path | None, Option(metavar="FILE", help="Also write what became of each report: .csv or .nc.")
]


def assimilate(
    context: Context,
    model: apply.Model,
    background: Annotated[list[str], Option(metavar="FILE...", help="The forecasts to correct.")],
    observations: Observations,
    out: apply.Out,
    at: apply.At = None,
    terrain: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Heights on a finer grid, on which to give the analysis."),
    ] = None,
    leads: Annotated[
        list[float] | None,
        Option(
            metavar="HOURS...", help="Correct the background so long after each analysis, from its reports."
        ),
    ] = None,
    period: Period = None,
    blacklist: Blacklist = None,
    feedback: Feedback = None,
    memory: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Where quality control remembers earlier calls: a .memory file. With --period, or for one "
            "analysis, the default is a hidden file in OUT's folder.",
        ),
    ] = None,
    no_memory: Annotated[bool, Option("--no-memory", help="Neither read nor write that file.")] = False,
    overwrite: apply.Overwrite = False,
    tile: apply.Tile = None,
    device: apply.Device = "auto",
    network: apply.Network = None,
    settings: apply.Settings = None,
    extrapolate: apply.Extrapolate = False,
    other_times: apply.OtherTimes = False,
    other_grid: Annotated[
        bool, Option("--other-grid", help="Accept a grid that training never saw.")
    ] = False,
) -> None:
    """Make analyses from backgrounds and observations."""
    import_quickly("isopleth.assimilation.apply", with_dask=network is not None or _may_read_radiances(model))
    from isopleth.assimilation.apply import write_analyses

    application = apply.application(
        context, background=background, observations=observations, at=at, terrain=terrain
    )
    write_analyses(application, out, False if no_memory else memory or True, leads)


def forecast(
    context: Context,
    model: apply.Model,
    initial: Annotated[
        list[str], Option(metavar="FILE...", help="The states to start from, such as analyses.")
    ],
    steps: Annotated[int, Option(help="How many of the model's time steps to go ahead.")],
    out: apply.Out,
    at: apply.At = None,
    period: Period = None,
    overwrite: apply.Overwrite = False,
    tile: apply.Tile = None,
    device: apply.Device = "auto",
    network: apply.Network = None,
    settings: apply.Settings = None,
    extrapolate: apply.Extrapolate = False,
    other_times: apply.OtherTimes = False,
) -> None:
    """Make forecasts from each of some states."""
    import_quickly("isopleth.forecasting.apply", with_dask=network is not None)
    from isopleth.forecasting.apply import write_forecasts

    write_forecasts(apply.application(context, initial=initial, at=at), steps, out)


def cycle(
    context: Context,
    model: apply.Model,
    forecast: Annotated[
        Path, Option(metavar="MODEL", help="A forecast model: a model.safetensors, or a .pt2.")
    ],
    background: Annotated[
        list[str],
        Option(
            metavar="FILE", help="Its first time is the first background. Or another cycle, to go on from."
        ),
    ],
    observations: Observations,
    out: Annotated[Path, Option(help="NetCDF or Zarr, by its suffix. If it holds a cycle, that goes on.")],
    period: Period = None,
    blacklist: Blacklist = None,
    feedback: Feedback = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Start anew, and replace OUT.")] = False,
    tile: apply.Tile = None,
    device: apply.Device = "auto",
    network: apply.Network = None,
    forecast_network: Annotated[str | None, Option(help="The same, for the forecast model.")] = None,
    settings: apply.Settings = None,
    extrapolate: apply.Extrapolate = False,
    other_times: apply.OtherTimes = False,
) -> None:
    """Make analyses, each from a forecast of the one before, up to the last observation."""
    runs_own_code = bool(network or forecast_network)
    import_quickly("isopleth.assimilation.cycle", with_dask=runs_own_code or _may_read_radiances(model))
    from isopleth.assimilation.cycle import ForecastChoice, write_cycle

    application = apply.application(context, background=background, observations=observations)
    write_cycle(application, ForecastChoice(forecast, forecast_network), out)


def _may_read_radiances(model: Path) -> bool:
    """Unless its card says otherwise. satpy needs dask. A file that is no model is refused later, by name."""
    from isopleth.data.tensors import read_header

    with suppress(IsoplethError, OSError):
        observations = read_header(model).get("observations")
        return not observations or "satellite" in observations
    return True


def register(app: Typer) -> None:
    for command in (assimilate, forecast, cycle):
        app.command(cls=apply.ListCommand)(command)
