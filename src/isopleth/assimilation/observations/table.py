"""The table of observation types. Parts are named and not imported, so that planning a workflow needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class ObservationType:
    """The parts of a type, each as `module:name`. See `assimilation/observations/base.py` for what they do."""

    # For each kind of source, the rule and the function that make its store.
    sources: Mapping[str, tuple[str, str]]
    observations: str  # its `Observations`
    encoder: str  # its `Encoder`


# A network reads the types' images in this order.
OBSERVATION_TYPES = {
    "satellite": ObservationType(
        {
            "satellite": ("ingest", "isopleth.ingest.satellite:ingest"),
            "simulated_satellite": ("generate", "isopleth.simulate.satellite:generate"),
        },
        observations="isopleth.assimilation.observations.radiances:Radiances",
        encoder="isopleth.assimilation.observations.radiance_encoder:RadianceEncoder",
    ),
    "products": ObservationType(
        {"grid": ("ingest", "isopleth.ingest.gridded.stage:ingest")},
        observations="isopleth.assimilation.observations.products:Products",
        encoder="isopleth.assimilation.observations.product_encoder:ProductEncoder",
    ),
    "stations": ObservationType(
        {
            "stations": ("ingest", "isopleth.ingest.stations.stage:ingest"),
            "simulated_stations": ("generate", "isopleth.simulate.stations:generate"),
        },
        observations="isopleth.assimilation.observations.stations:StationReports",
        encoder="isopleth.assimilation.observations.station_encoder:StationEncoder",
    ),
}


def type_of(kind: str) -> str | None:
    """The type of observation that a kind of source holds."""
    return next((name for name, known in OBSERVATION_TYPES.items() if kind in known.sources), None)
