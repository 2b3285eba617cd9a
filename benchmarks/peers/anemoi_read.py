"""anemoi_read.py DATASET [SAMPLES]: time anemoi-datasets' reader on the samples, or print its statistics."""

import json
import sys
import time

import numpy as np
from anemoi.datasets import open_dataset

BATCH = 16


def read(path: str, samples: str) -> dict[str, object]:
    drawn = np.load(samples)
    index, origins, (height, width) = drawn["index"].tolist(), drawn["origins"].tolist(), drawn["shape"]
    started = time.perf_counter()
    dataset = open_dataset(path)
    mean, std = (dataset.statistics[name].astype(np.float32)[:, None, None] for name in ("mean", "stdev"))
    shape = (len(mean), *dataset.field_shape)
    batch = np.empty((BATCH, len(mean), height, width), np.float32)
    for start in range(0, len(index), BATCH):
        for k in range(BATCH):
            row, column = origins[start + k]
            field = dataset[index[start + k]].reshape(shape)[:, ::-1]  # the files run from north to south
            batch[k] = field[:, row : row + height, column : column + width]
        batch -= mean
        batch /= std
    seconds = time.perf_counter() - started
    answer = batch[:, np.argsort(dataset.variables), 3, 5].ravel()[::37].tolist()
    return {"seconds": seconds, "samples": len(index), "answer": answer}


def statistics(path: str) -> dict[str, object]:
    dataset = open_dataset(path)
    order = np.argsort(dataset.variables)
    return {"statistics": [dataset.statistics[name][order].tolist() for name in ("mean", "stdev")]}


print(json.dumps(read(*sys.argv[1:]) if len(sys.argv) > 2 else statistics(sys.argv[1])))
