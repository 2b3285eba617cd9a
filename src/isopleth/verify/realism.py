"""Whether a model's values behave like the observed ones. A low error does not say so: blur has one too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from isopleth.verify.metrics_file import Record


@dataclass(frozen=True)
class Check:
    """A statistic is far from the observed one if it is off by more than `factor` and by more than `difference`."""

    aspect: str
    words: str
    factor: float | None = None
    difference: float = 0.0

    def passes(self, value: float, observed: float) -> bool:
        if abs(value - observed) <= self.difference:
            return True
        return self.factor is not None and observed / self.factor <= value <= observed * self.factor


CHECKS = {
    "wet_days": Check("wet days", "share of wet days", 1.25, 0.02),
    "wet_share": Check("wet share", "wet share", 1.25, 0.02),
    "wettest_day": Check("extremes", "wettest day of a year", 4 / 3, 1),
    "wettest_5_days": Check("extremes", "wettest five days of a year", 4 / 3, 1),
    "range_98": Check("extremes", "range from the 1st to the 99th percentile", 4 / 3),
    "longest_wet_spell": Check("spells", "longest wet spell", 1.4, 2),
    "longest_dry_spell": Check("spells", "longest dry spell", 1.4, 2),
    "autocorrelation": Check("persistence", "correlation from day to day", difference=0.15),
    "neighbour_correlation": Check("patterns", "correlation between neighbours", difference=0.15),
    "spread_ratio": Check("spread", "spread", 4 / 3),
}


def _central_range(plot: Record, method: str) -> float:
    values = dict(zip(plot["shares"], plot["quantiles"][method], strict=True))
    return values[0.99] - values[0.01]


def realism(scores: Sequence[Record], quantile_plots: Sequence[Record]) -> Iterator[Record]:
    """A record for each check that one model's scores at one lead allow."""
    statistics = [record for record in scores if record["method"] == "model" and record["metric"] in CHECKS]
    has_wet_days = {record["variable"] for record in statistics if record["metric"] == "wet_days"}
    for plot in quantile_plots:
        ranges = {"value": _central_range(plot, "model"), "truth": _central_range(plot, "truth")}
        if ranges["truth"] > 0:
            statistics.append(plot | ranges | {"metric": "range_98"})
    for record in statistics:
        metric = record["metric"]
        observed = 1.0 if metric == "spread_ratio" else record.get("truth")
        if observed is None or (metric == "wet_share" and record["variable"] in has_wet_days):
            continue
        check = CHECKS[metric]
        yield {
            **{
                key: record[key]
                for key in ("model", "variable", "level", "lead_hours", "metric", "value", "units")
            },
            "truth": observed,
            "aspect": check.aspect,
            "realistic": bool(check.passes(record["value"], observed)),
        }
