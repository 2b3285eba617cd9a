"""What each input of a sample holds, by task. Shapes are those of one sample. `*` stands for any further letters."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

_DESCRIPTIONS = {
    "downscale": {
        "coarse": "(step × input, block y, block x): the input in physical units, with a margin of blocks round the "
        "target. At stations it is (station, step × input, y, x), a window round each.",
        "time": "(4, block y, block x): the cosine and sine of the local time of day, and of the year.",
        "guess": "(channel, y, x): the classical start, in the units of the target `mean`.",
        "terrain": "The static fields in their own units, and then the fine detail of each: (2 × field, y, x). With "
        "`method: quantiles`, standardised features of each place.",
        "patterns": "(pattern,): the leading EOFs of the whole input.",
        "corners": "(2,): the tile's first row and column of blocks.",
        "shares": "(channel, y, x): each cell's fraction of the area of its block.",
        "known": "(channel, y, x): 1 where training ever had a target, and else 0.",
        "seeds": "An integer from which to draw the sample's random numbers.",
        "keys": "(1, member): an integer from which to draw each member's random numbers.",
        "rings": "(place, point × field): the standardised input at each place, and its differences round it.",
        "cycles": "(place, 4): the cosine and sine of the local time of day, and of the year.",
        "cells": "(place,): the number of each place.",
        "blocks": "(block y, block x, field): the standardised input, for a network that reads whole fields.",
        "block_index": "(place, 2): each place's row and column in `blocks`.",
        "fold_weights": "(fold,): what the network of each fold counts for this sample.",
        "truth": "The target itself in physical units, for the loss. No network may read it.",
    },
    "assimilate": {
        "background": "(channel, y, x): the background, in physical units.",
        "previous": "(channel, y, x): the background one step before, in physical units, or NaN.",
        "earlier": "(step, channel, y, x): the backgrounds of `history`, in physical units, or NaN.",
        "context": "(feature, y, x): standardised static fields, and sines and cosines of the place and the time.",
        "position": "(3, y, x): each cell's place in km from the centre of the Earth.",
        "cell": "(y, x): each cell's number in the flattened grid.",
        "satellite": "(frame × channel, y, x): brightness temperatures in K, and NaN where there are none.",
        "products": "(frame, y, x): the gridded products, and NaN where there are none.",
        "station": "The numbers of the stations that are to be predicted.",
        "station_*": "A property of the reports that may be read, along an axis of stations that is padded.",
        "site_*": "A property of the hidden stations at which the analysis is scored.",
        "rollout_*": "What the frozen forecast model reads beside the analysis: times, origins and boundaries.",
        "*": "Bookkeeping of the built-in solver, such as the reports near each place.",
    },
    "forecast": {
        "state": "(channel, y, x): the state to start from, in the units of the target `mean`.",
        "rollout_time": "(step, 4): sines and cosines of the time of day and of the year, as each step starts.",
        "rollout_origins": "(2,): the tile's first row and column.",
        "rollout_rim": "(1, y, x): true on the tile's rim, where the truth replaces the forecast between steps.",
        "rollout_boundary*": "(channel, y, x): the truth after that step in physical units, to be read on the rim.",
    },
}


def describe_inputs(task: str, names: Iterable[str]) -> dict[str, str]:
    """A sentence for each name."""
    descriptions = _DESCRIPTIONS[task]
    return {
        name: next((text for pattern, text in descriptions.items() if fnmatchcase(name, pattern)), "")
        for name in names
    }
