"""An analysis as a model file, which can be applied to new data."""

from typing import Self

from isopleth.assimilation.analyser import Analyser
from isopleth.assimilation.data import AnalysisFeed
from isopleth.assimilation.new_data import background_of, feed_on
from isopleth.config.splits import Period
from isopleth.ingest.command_inputs import CommandInputs


class AnalysisModel(Analyser):
    """It has two kinds: `TiledModel` analyses a grid, and `KrigingModel` any places. Either may have no network."""

    def feed(self, new: CommandInputs, period: Period | None = None) -> AnalysisFeed:
        """The roles are `background` and `observations`. Backgrounds before the period are read, but not analysed."""
        store, times = background_of(self, new, period)
        feed = feed_on(self, new, store)
        feed.times = times
        return feed

    def without_fold(self, fold: int) -> Self:
        """Without what it learnt from a fold of the stations. A tiled model never saw the one that is scored."""
        return self
