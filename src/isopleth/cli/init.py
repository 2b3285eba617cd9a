"""`isopleth init`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from isopleth.errors import IsoplethError, suggest
from isopleth.workflow import SHIPPED


def _files(text: str) -> Any:
    return Option(metavar="FILE...", help=text)


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    example: Annotated[
        str | None,
        Option(
            metavar="NAME", help="On public data: europe-downscaling, europe-assimilation or uk-downscaling."
        ),
    ] = None,
    input: Annotated[list[str] | None, _files("Coarse fields to downscale.")] = None,
    target: Annotated[
        list[str] | None,
        _files(
            "What the model should match: fields, or station tables. Alone, its block means are the input."
        ),
    ] = None,
    background: Annotated[list[str] | None, _files("Forecasts to correct, by valid time.")] = None,
    observations: Annotated[
        list[str] | None,
        _files(
            "Station reports and any list of their positions, gridded products, or Level-1 satellite files."
        ),
    ] = None,
    terrain: Annotated[list[str] | None, _files("Static fields, such as height and land mask.")] = None,
    settings: Annotated[
        Path | None, Option(help="A YAML file with settings for reading the files, by option name.")
    ] = None,
    test: Annotated[
        tuple[str, str] | None,
        Option(metavar="START END", help="The first and last date to test on. By default, the last fifth."),
    ] = None,
) -> None:
    """Write a config that runs as it is, and the Slurm profile: for your files, an example, or generated data."""
    config = folder / "config.yaml"
    profile = folder / "slurm/config.yaml"
    for path in (config, profile):
        if path.exists():
            raise IsoplethError(f"{path} already exists. Choose another folder.")
    roles = {
        "input": input,
        "background": background,
        "observations": observations,
        "target": target,
        "terrain": terrain,
    }
    files = {role: names for role, names in roles.items() if names}
    if not (files or settings or test):
        text = _shipped(example).read_text("utf-8")
    elif example is None:
        text = _drafted(folder, files, settings, test)
    else:
        raise IsoplethError("An --example has its own files. Leave out either it or yours.")
    profile.parent.mkdir(parents=True, exist_ok=True)
    profile.write_bytes((SHIPPED / "slurm/config.yaml").read_bytes())
    config.write_text(text, "utf-8")
    print(f"Wrote {config}. Run it from that folder with: isopleth run")


def _shipped(example: str | None) -> Path:
    """The config of an example, or else the demo's."""
    if example is None:
        return SHIPPED / "config/config.yaml"
    examples = {path.stem: path for path in SHIPPED.glob("config/examples/*.yaml")}
    if example not in examples:
        raise IsoplethError(f"There is no example '{example}'. {suggest(example, examples)}")
    return examples[example]


def _drafted(
    folder: Path, files: Mapping[str, list[str]], settings: Path | None, test: tuple[str, str] | None
) -> str:
    """The text of a config for the user's files. If there are questions, a settings file is written in its place."""
    from isopleth.config.load import read_yaml
    from isopleth.config.messages import checked
    from isopleth.config.splits import Period
    from isopleth.workflow.questions import QuestionsError
    from isopleth.workflow.starter import config_text, draft_config, try_draft

    try:
        period = checked(Period, {"start": test[0], "end": test[1]}) if test else None
    except IsoplethError as error:
        raise IsoplethError(f"--test: {error}") from None
    try:
        config = draft_config(folder.resolve().name, files, read_yaml(settings) if settings else {}, period)
    except QuestionsError as error:
        if not error.questions:
            raise IsoplethError(
                f"{error}\nSettings for reading files go under those names in --settings."
            ) from None
        form = _write_form(folder, error.form())
        raise IsoplethError(
            f"{error}\nFill in {form}, and repeat the command with --settings {form}"
        ) from None
    if not try_draft(config):
        print("The files are large, so only their headers were checked. The run checks their values first.")
    return config_text(config)


def _write_form(folder: Path, text: str) -> Path:
    """Write a settings file under a name that replaces nothing of the user's."""
    folder.mkdir(parents=True, exist_ok=True)
    form = folder / "settings.yaml"
    number = 1
    while form.exists() and form.read_bytes() != text.encode():
        number += 1
        form = folder / f"settings-{number}.yaml"
    form.write_text(text, "utf-8")
    return form
