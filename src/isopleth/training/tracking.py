"""A run's settings, curves and scores, sent to MLflow. Nothing that the server does can stop a training."""

import json
import logging
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from isopleth.config.messages import flattened
from isopleth.config.private import portable
from isopleth.config.run import Run
from isopleth.files import read_json, write_json
from isopleth.remote import scrub

SECONDS_BETWEEN = 10  # two updates
SECONDS_TO_END = 20  # that a finished job waits for the server
BATCH = 900  # metrics in one request; MLflow takes 1,000 things, of which 100 may be parameters
GROUPS = {"step": "train", "validation": "validation"}
log = logging.getLogger(__name__)


def _key(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)[:250]


def _scalars(record: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in flattened(record).items():
        if isinstance(value, float) and name != "time":
            yield _key(f"{GROUPS[record['event']]}/{name.replace('.', '/')}"), value


class Tracker:
    """Each update sends what log.jsonl has and the server lacks, so a resumed run or an outage loses nothing.

    `mlflow.json`, beside the log, names the MLflow run. A training that starts afresh gets a new one.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.ended = threading.Event()
        self.warned = False
        self.status = "RUNNING"
        self.scores = dict[str, float]()
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        if self.run.model.train.tracking and not self.thread.ident:
            self.thread.start()

    def close(self, status: str, scores: Mapping[str, float] | None = None) -> None:
        """With one last update."""
        if self.thread.is_alive() or (scores is not None and self.run.model.train.tracking):
            self.status = status
            self.scores = dict(scores or {})
            self.ended.set()
            self.start()
            self.thread.join(SECONDS_TO_END)
            if self.thread.is_alive():
                self._warn("it does not answer")

    def _warn(self, cause: object) -> None:
        if not self.warned:
            self.warned = True
            cause = scrub(" ".join(str(cause).split()))[:200].rstrip(".")
            log.warning(
                "Warning: %s was not sent to MLflow: %s. The next update will catch up.", self.run.name, cause
            )

    def _follow(self) -> None:
        while True:
            last = self.ended.is_set()
            try:
                self._update()
            except ImportError:
                return self._warn("install it with `pip install 'isopleth[mlflow]'`")
            except Exception as error:
                self._warn(error)
            if last:
                return None
            self.ended.wait(SECONDS_BETWEEN)

    def _update(self) -> None:
        for name, value in {
            "DISABLE_TELEMETRY": "true",
            "HTTP_REQUEST_MAX_RETRIES": "1",
            "HTTP_REQUEST_TIMEOUT": "15",
        }.items():
            os.environ.setdefault(f"MLFLOW_{name}", value)
        from mlflow import MlflowClient
        from mlflow.entities import Metric, RunTag

        tracking = self.run.model.train.tracking
        status = self.status
        assert tracking
        client = MlflowClient(tracking.uri)
        records = list(map(json.loads, (self.run.folder / "log.jsonl").read_bytes().split(b"\n")[:-1]))
        tracked = self._open(client, records[0]["time"])
        for event, group in GROUPS.items():
            sent = int(tracked.data.tags.get(f"isopleth.{group}_step", -1))
            tag = f"isopleth.{group}_step"
            new = [r for r in records if r["event"] == event and r["step"] > sent]
            metrics = []
            for record in new:
                when = round(1000 * record["time"])
                metrics += [Metric(key, value, when, record["step"]) for key, value in _scalars(record)]
                if len(metrics) > BATCH // 2 or record is new[-1]:
                    client.log_batch(tracked.info.run_id, metrics, tags=[RunTag(tag, str(record["step"]))])
                    metrics = []
        when = round(1000 * records[-1]["time"])
        step = records[-1]["step"]
        final = [
            Metric(_key(key), x, when, step)
            for key, x in self.scores.items()
            if tracked.data.metrics.get(_key(key)) != x
        ]
        client.log_batch(tracked.info.run_id, final)
        if status == "RUNNING":
            client.update_run(tracked.info.run_id, status)
        else:
            client.set_terminated(tracked.info.run_id, status, when)

    def _open(self, client: Any, began: float) -> Any:
        """The MLflow run of the training whose log starts at that time."""
        from mlflow.entities import Param
        from mlflow.exceptions import MlflowException

        run = self.run
        tracking = self.run.model.train.tracking
        path = self.run.folder / "mlflow.json"
        assert tracking
        name = tracking.experiment or run.layout.root.name
        known = {"uri": tracking.uri, "experiment": name, "began": began}
        tracked = None
        saved = read_json(path) if path.exists() else {}
        if known.items() <= saved.items():
            try:
                tracked = client.get_run(saved["run_id"])
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        if not tracked or tracked.info.lifecycle_stage != "active":
            with suppress(MlflowException):  # it exists, or another job has just made it
                client.create_experiment(name)
            number = client.get_experiment_by_name(name).experiment_id
            tracked = client.create_run(number, round(1000 * began), run_name=run.folder.name)
            write_json(path, known | {"run_id": tracked.info.run_id})
        settings = run.model.training_settings() | {
            "seed": run.seed,
            "splits": run.splits.model_dump(mode="json"),
        }
        texts = {_key(key): str(value)[:500] for key, value in flattened(portable(settings)).items()}
        client.log_batch(
            tracked.info.run_id,
            params=[Param(k, v) for k, v in texts.items() if k not in tracked.data.params],
        )
        return tracked


def _score_key(score: dict[str, Any]) -> str:
    """`test/rmse/t850`, or with a lead `test/rmse/t850/6h`."""
    key = f"test/{score['metric']}/{score['variable']}{score['level'] or ''}"
    if score["lead_hours"]:
        key += f"/{score['lead_hours']:g}h"
    return key


def send_scores(runs: list[Run]) -> None:
    """The stage `track`: each run's test scores, with whatever of its curves the server lacks."""
    for run in runs:
        name, method = (run.name.removesuffix(".control"), "control") if run.control else (run.name, "model")
        scores = {
            _score_key(score): score["value"]
            for score in read_json(run.layout.metrics)["scores"]
            if (score["model"], score["method"]) == (name, method)
        }
        Tracker(run).close("FINISHED", scores)
