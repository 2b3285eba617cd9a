"""The command that scores fields from any source."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from isopleth.cli import apply
from isopleth.cli.startup import import_quickly

Files = list[str] | None


def score(
    prediction: Annotated[
        list[str], Argument(help="Fields on a grid or at stations, with any members and leads.")
    ],
    truth: Annotated[
        list[str], Option(metavar="FILE...", help="Gridded fields, or tables of station reports.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for metrics.json and report.html.")],
    reference: Annotated[
        Files, Option(metavar="FILE...", help="Other methods to compare with, a file or a quoted glob each.")
    ] = None,
    variables: Annotated[
        Files, Option(metavar="NAME...", help="By default, all that prediction and truth share.")
    ] = None,
    period: Annotated[tuple[str, str] | None, Option(metavar="START END", help="The dates to score.")] = None,
    regrid: Annotated[
        Literal["bilinear", "nearest", "conservative"] | None,
        Option(help="How to bring fields to the truth's grid."),
    ] = None,
    terrain: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Terrain, to take fields that come without any to the stations' heights."
        ),
    ] = None,
    over: Annotated[
        Path | None,
        Option(
            metavar="AREAS", help="Score means over the polygons of GeoJSON, a GeoPackage or a shapefile."
        ),
    ] = None,
    stamp: Annotated[
        Literal["start", "middle", "end"] | None,
        Option(help="Where a day's or month's time lies, in files that do not say."),
    ] = None,
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave out, for all, whatever any method lacks.")
    ] = False,
    as_stamped: Annotated[
        bool, Option("--as-stamped", help="Accept a prediction that seems a step early or late.")
    ] = False,
    settings: apply.Settings = None,
    overwrite: apply.Overwrite = False,
) -> None:
    """Score predictions from any source, and write a report."""
    import_quickly("isopleth.scoring.command", "isopleth.report.page", with_dask=settings is not None)
    from isopleth.config.load import read_yaml
    from isopleth.scoring import command

    scores = command.score(
        prediction,
        truth,
        reference or None,
        variables=variables or [],
        period=period,
        regrid=regrid,
        terrain=terrain,
        over=over,
        stamp=stamp,
        skip_missing=skip_missing,
        as_stamped=as_stamped,
        settings=read_yaml(settings) if settings else {},
        out=out,
        overwrite=overwrite,
    )
    print(scores)
    print(f"\nScores: {out / 'metrics.json'}\nReport: {out / 'report.html'}")
