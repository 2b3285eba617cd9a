"""An assimilation study for a user's own files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isopleth.config.splits import Period
from isopleth.data.alignment import is_placed
from isopleth.data.proposed_splits import propose_splits
from isopleth.errors import IsoplethError
from isopleth.ingest.command_inputs import holds_reports
from isopleth.ingest.satellite_survey import satellite_settings, split_level_1
from isopleth.workflow.draft_sources import (
    Draft,
    DraftSource,
    SourceReader,
    by_product,
    common_times,
    shortened,
)
from isopleth.workflow.sizing import analysis_settings, training_samples

WINDOW_MINUTES = (30, 10)  # how early and how late a report may be, where the step leaves room


def draft_assimilation(
    files: Mapping[str, Sequence[str]], reader: SourceReader, test: Period | None
) -> Draft:
    """From a `background` and `observations`, which are tables, gridded products or Level-1 satellite files."""
    background = reader.read_fields("background", files["background"])
    target = reader.read_fields("target", files["target"]) if "target" in files else None
    terrain = reader.read_terrain(files.get("terrain"))
    satpy_reader, images, others = split_level_1(files["observations"])
    tables = [file for file in others if holds_reports(file)]
    products = by_product([file for file in others if file not in tables])
    names = _source_names(bool(tables), bool(images), list(products), taken=[*files])

    wanted = {"variables": _meanings(background)} if background else {}
    stations = reader.read(names["stations"], tables, ["stations"], wanted) if tables else None
    if stations and "variables" not in reader.settings.get(stations.name, {}):
        stations.settings["variables"] = stations.variables
    if not tables and len(products) > 1:  # settings under the option's name hold for all
        for name in products:
            reader.settings[names[name]] = reader.settings.get("observations", {}) | reader.settings.get(
                names[name], {}
            )
    gridded = [reader.read_fields(names[name], product) for name, product in products.items()]
    observed = [source for source in (stations, *gridded) if source]
    if (images or products) and "target" not in files:
        reader.refuse(
            "observations", "A network learns to read images from a gridded truth. Give one as --target."
        )
    if background and target:
        reader.pair(background, target, any_step=False)
    if background:
        _ask_stamps([background, *observed], reader)
    reader.finish([*files, *names.values()])
    assert background

    background.settings.setdefault("origin", "forecast")
    sources = [source for source in (background, target, terrain, *observed) if source]
    data = {source.name: source.block() for source in sources}
    spans = [source.extent.dates(source.extent.times[[0, -1]]) for source in observed]
    if images:
        given = reader.settings.get(names["satellite"], {})
        settings, span = satellite_settings(given.get("reader", satpy_reader), images, background.extent)
        data[names["satellite"]] = {"kind": "satellite", "files": shortened(images), "on": "background"}
        data[names["satellite"]] |= settings | given
        spans.append(span)
    times = _observed_times(background, target, spans)

    model: dict[str, Any] = {"task": "assimilate"}
    model |= {source.name: source.name for source in (background, target, terrain) if source}
    model["observations"] = list(names.values())
    model["variables"] = _analysed(background, target, None if images or products else stations)
    if observed:
        model["window_minutes"] = _window(background, [source for source in gridded if source])
    model |= analysis_settings(
        training_samples(times), background.extent, bool(target), bool(images or products)
    )
    return Draft(propose_splits(background.extent.calendar, times, test), data, "analysis", model)


def _source_names(
    tables: bool, images: bool, products: Sequence[str], taken: Sequence[str]
) -> dict[str, str]:
    """Each source's name, by `stations`, `satellite` or its product. A lone one is called `observations`."""
    names = {}
    if tables:
        names["stations"] = "observations"
    if images:
        names["satellite"] = "satellite"
    for product in products:
        names[product] = f"{product}_grid" if product in taken else product
    return dict.fromkeys(names, "observations") if len(names) == 1 else names


def _window(background: DraftSource, products: Sequence[DraftSource]) -> list[int]:
    """Minutes before and after an analysis. No observation lies in the windows of two."""
    minutes = (background.extent.step or 3600) // 60
    before = min(WINDOW_MINUTES[0], minutes // 2)
    after = min(WINDOW_MINUTES[1], max(minutes // 2 - 1, 0))
    at_other_times = any(
        np.isin(product.extent.times, background.extent.times).mean() < 0.5 for product in products
    )
    covers_interval = background.extent.stamp and all(
        channel.over_interval for channel in background.channels
    )
    if at_other_times and not covers_interval:  # then each scene since the last analysis counts
        before = min(max(minutes - after - 1, 0), 1440)
    return [before, after]


def _meanings(source: DraftSource) -> list[str]:
    """Its variables under the names that station reports have."""
    return list(dict.fromkeys(channel.meaning for channel in source.channels))


def _ask_stamps(sources: Sequence[DraftSource], reader: SourceReader) -> None:
    """Beside daily values whose intervals are known, all others need theirs."""
    if not any(source.extent.stamp for source in sources):
        return
    asked = {question.source for question in reader.questions if question.key == "stamp"}
    for source in sources:
        if source.name not in asked and not is_placed(source.extent, source.channels):
            reader.ask_stamp(source.name)


def _observed_times(
    background: DraftSource, target: DraftSource | None, spans: Sequence[np.ndarray]
) -> np.ndarray:
    """The dates of the backgrounds that have a truth, from the first observation to the last."""
    times = background.extent.dates(background.extent.times)
    if target:
        times = common_times(background.extent, target.extent)
    step = background.extent.step or 1
    first = min(span[0] for span in spans)
    last = max(span[1] for span in spans)
    return times[(times > first - step) & (times < last + step)]


def _analysed(background: DraftSource, target: DraftSource | None, stations: DraftSource | None) -> list[str]:
    """The background's variables that have a truth and, if `stations` are all that observe them, reports."""
    channels = background.channels
    if target:
        channels = tuple(channel for channel in channels if channel.variable in target.variables)
    if stations:
        channels = tuple(channel for channel in channels if channel.meaning in _meanings(stations))
    if not channels:
        sources = [source for source in (background, target, stations) if source]
        held = "; ".join(f"{source.name} has {', '.join(source.variables)}" for source in sources)
        raise IsoplethError(f"The files have no variable in common: {held}.")
    return list(dict.fromkeys(channel.variable for channel in channels))
