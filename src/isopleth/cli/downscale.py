"""The command that downscales."""

from typing import Annotated

from typer import Context, Option

from isopleth.cli import apply
from isopleth.cli.startup import import_quickly


def downscale(
    context: Context,
    model: apply.Model,
    coarse: Annotated[list[str], Option("--input", metavar="FILE...", help="The coarse fields.")],
    out: apply.Out,
    terrain: Annotated[
        str | None,
        Option(metavar="FILE", help="Fine terrain: another domain, or the grid for a model of stations."),
    ] = None,
    at: apply.At = None,
    over: Annotated[
        str | None,
        Option(metavar="AREAS", help="Give means over the polygons of GeoJSON, a GeoPackage or a shapefile."),
    ] = None,
    as_target: Annotated[
        bool, Option("--as-target", help="Use the names and units of the target's own files.")
    ] = False,
    wide: Annotated[
        bool,
        Option(
            "--wide", help="CSV with a column for each station or area, plain dates and the target's units."
        ),
    ] = False,
    members: Annotated[
        int | None,
        Option(min=1, help="How many members an ensemble draws: 20, or one for each of the input's own."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Another seed draws other members.")] = 0,
    historical: Annotated[
        list[str] | None,
        Option(
            metavar="FILE...",
            help="The same climate model's historical run, from which the input is adjusted.",
        ),
    ] = None,
    keep_change: Annotated[
        bool,
        Option(help="With --historical, give a variable that the run has too the run's large-scale change."),
    ] = True,
    overwrite: apply.Overwrite = False,
    tile: apply.Tile = None,
    device: apply.Device = "auto",
    network: apply.Network = None,
    settings: apply.Settings = None,
    extrapolate: apply.Extrapolate = False,
    other_times: apply.OtherTimes = False,
) -> None:
    """Make fine fields from coarse ones."""
    import_quickly("isopleth.downscaling.apply", with_dask=network is not None)
    from isopleth.downscaling.apply import write_downscaled
    from isopleth.model.output_form import OutputForm

    application = apply.application(context, input=coarse, terrain=terrain, at=at, historical=historical)
    form = OutputForm(over, as_target, wide)
    for line in write_downscaled(application, out, members, seed, keep_change, form):
        print(line)
