"""The stages that score what is not written: the baselines, and a model on validation data."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from isopleth.config.evaluation import Evaluation, ScoredModel
from isopleth.config.run import Run
from isopleth.config.splits import SplitName
from isopleth.files import write_json
from isopleth.model.custom_baselines import OwnBaseline
from isopleth.model.fitting import load_baseline, open_data
from isopleth.model.predictor import Predictor
from isopleth.model.run_data import RunData
from isopleth.model.split_predictions import computed
from isopleth.model.tasks import TASKS
from isopleth.shares import ALONE, PeriodShare, Shares
from isopleth.verify.tally import NOTES, join_tallies, tally


def tally_methods(
    data: RunData,
    methods: Mapping[str, Callable[[], Predictor]],
    entry: ScoredModel,
    settings: Evaluation,
    split: SplitName,
    out: Path,
    share: PeriodShare,
) -> None:
    sets = computed(data, methods, split)
    # The first must have every channel.
    widest = sorted(methods, key=lambda name: -len(sets[0][name].channels))
    tally(
        entry,
        [{name: by_method[name] for name in widest if name in by_method} for by_method in sets],
        settings,
        split,
        out,
        share,
    )
    notes = {
        name: {"fresh": by_method.fresh, "notes": by_method.predictor.notes()}
        for name, by_method in sets[0].items()
    }
    write_json(out / NOTES, notes)


def score_baselines(
    run: Run, entry: ScoredModel, settings: Evaluation, split: SplitName, out: Path, shares: Shares = ALONE
) -> None:
    def work(folder: Path, share: PeriodShare) -> None:
        data = open_data(run.held_out() if split == "validation" else run)
        names = sorted(TASKS[run.model.task].baselines)
        methods: dict[str, Callable[[], Predictor]] = {
            name: partial(load_baseline, data, name) for name in names if run.fitted(name).exists()
        }
        methods |= {name: partial(OwnBaseline.load, data, name) for name in run.model.baselines}
        tally_methods(data, methods, entry, settings, split, folder, share)

    with shares.made(work, out) as folders:
        if folders:
            join_tallies(folders, settings, out)
