"""A config for a user's own files."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from isopleth.config.inputs import expand, is_url
from isopleth.config.splits import Period
from isopleth.config.study import Config
from isopleth.errors import IsoplethError
from isopleth.workflow.draft_assimilation import draft_assimilation
from isopleth.workflow.draft_downscaling import draft_block_means, draft_downscaling
from isopleth.workflow.draft_sources import SourceReader

MOST_BYTES_TRIED = 300 * 10**6  # of files that are ingested only to try a draft

_DRAFTERS = {
    frozenset({"input", "target"}): draft_downscaling,
    frozenset({"target"}): draft_block_means,
    frozenset({"background", "observations"}): draft_assimilation,
    frozenset({"background", "observations", "target"}): draft_assimilation,
}
_COMMENTS = {
    "name": "Written by `isopleth init`. `isopleth check` says what it will cost, and `isopleth run` runs it.",
    "splits": "Settings are fitted on the first period and chosen on the second. The third is only scored.",
    "data": "Each source becomes one store. `isopleth inspect FILE` shows what else a file holds.",
    "models": "The method and the length of training fit this record. More `steps` extend a finished run.",
}


def draft_config(
    name: str,
    files: Mapping[str, Sequence[str | Path]],
    settings: Mapping[str, Any] | None = None,
    test: Period | None = None,
) -> dict[str, Any]:
    """A config with one model, `downscaler` or `analysis`, as a mapping that `Config.checked` takes.

    `files` are paths or globs by role: `input`, `target`, `background`, `observations` and `terrain`. `settings` say by
    role how to read them. What the files leave unsaid is raised as one `QuestionsError`.
    """
    drafter = _DRAFTERS.get(frozenset(files) - {"terrain"})
    if drafter is None:
        raise IsoplethError(
            "Give --input and --target to downscale, --target alone to downscale its block means, "
            "or --background and --observations to assimilate."
        )
    paths = {role: expand(names) for role, names in files.items()}
    draft = drafter(paths, SourceReader(settings or {}), test)
    config = {
        "name": re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_")[:64] or "study",
        "splits": draft.splits,
        "data": draft.data,
        "models": {draft.model_name: draft.model},
    }
    Config.checked(config)
    return config


def config_text(config: Mapping[str, Any]) -> str:
    """A drafted config as YAML, with a comment on each section."""
    sections = []
    for key, value in config.items():
        flow = None if isinstance(value, dict) else False
        text = yaml.safe_dump({key: value}, sort_keys=False, default_flow_style=flow, allow_unicode=True)
        sections.append(f"# {_COMMENTS[key]}\n{text}")
    return "\n".join(sections)


def try_draft(config: Mapping[str, Any]) -> bool:
    """Refuse a draft that a run would refuse, by making its stores in a scratch folder. False if they are too large."""
    from isopleth.workflow.execute import execute
    from isopleth.workflow.plan import Plan

    with tempfile.TemporaryDirectory(prefix="isopleth-") as folder:
        study = Config.checked({**config, "results_dir": folder})
        files = expand(name for source in study.data.values() for name in getattr(source, "files", []))
        if any(map(is_url, files)) or sum(map(_size, files)) > MOST_BYTES_TRIED:
            return False
        plan = Plan(study)
        written = plan.write()
        for stage in plan.stages["check/all"].chain:
            execute(written, stage, 1)
    return True


def _size(file: str) -> int:
    """The bytes of a file, or of a Zarr store."""
    path = Path(file)
    return sum(part.stat().st_size for part in (path, *path.rglob("*")))
