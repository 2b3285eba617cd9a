"""The options that all commands which apply a trained model share."""

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option
from typer.core import TyperCommand

if TYPE_CHECKING:
    from isopleth.model.apply import Application


class ListCommand(TyperCommand):
    """Lets a repeatable option take several values, as a shell's glob gives them: `--input a.nc b.nc`."""

    ONE_VALUE_EACH = frozenset({"--only"})  # a config may follow this one

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        repeatable = {name for param in self.params if param.multiple for name in param.opts}
        repeatable -= self.ONE_VALUE_EACH
        spread: list[str] = []
        option = None
        for arg in args:
            if arg.startswith("--"):
                option = arg.partition("=")[0]
            elif option in repeatable and spread[-1] != option:
                spread.append(str(option))
            spread.append(arg)
        return super().parse_args(ctx, spread)


Model = Annotated[
    Path, Argument(help="A model.safetensors; to downscale, also a baseline's file in fitted/.")
]
Out = Annotated[Path, Option(help="NetCDF or Zarr, by its suffix: .nc or .zarr. For points also .csv.")]
At = Annotated[str | None, Option(metavar="SITES", help="A table of positions at which to give values.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace OUT if it exists.")]
Tile = Annotated[int | None, Option(min=8, help="Cells along a tile's side. Smaller tiles need less memory.")]
Device = Annotated[
    Literal["auto", "cpu", "cuda"], Option(help="Where the model runs. `auto` takes a GPU if one is free.")
]
Network = Annotated[str | None, Option(help="module:Class, for a model with a custom network.")]
Settings = Annotated[
    Path | None,
    Option(
        help="A YAML file with settings for reading the inputs, by option name, as under `data` in a config."
    ),
]
OtherTimes = Annotated[
    bool, Option("--other-times", help="Accept seasons and hours that training never saw.")
]
Extrapolate = Annotated[bool, Option("--extrapolate", help="Accept values far outside those of training.")]


def application(context: Context, **inputs: Any) -> "Application":
    """From a command's options, and its inputs by role."""
    from isopleth.allocator import keep_freed_memory
    from isopleth.config.load import read_yaml
    from isopleth.model.apply import Application, period_of

    keep_freed_memory()
    names = {field.name for field in fields(Application)}
    options = {name: value for name, value in context.params.items() if name in names}
    options["settings"] = read_yaml(Path(options["settings"])) if options["settings"] else {}
    options["period"] = period_of(options.get("period") or None)
    if options.get("feedback"):
        options["feedback"] = Path(options["feedback"])
    return Application(inputs=inputs, **options)
