"""A run's records, as JSON lines and as TensorBoard events."""

import json
import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from isopleth.files import remove


def strict(value: Any) -> Any:
    """The same, with null for each number that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Journal:
    """Writes `log.jsonl` and `tensorboard/`, starting both again from `history`.

    Checkpoints carry the history, so a resumed run's records neither repeat a step nor skip one.
    """

    def __init__(self, folder: Path, history: bytes, tensorboard: bool, opened: ExitStack) -> None:
        self.path = folder / "log.jsonl"
        self.history = bytearray()
        self._lines = opened.enter_context(self.path.open("wb"))
        self._events: IO[bytes] | None = None
        remove(folder / "tensorboard")
        if tensorboard:
            (folder / "tensorboard").mkdir()
            events = folder / "tensorboard" / f"events.out.tfevents.{int(time.time())}.isopleth"
            self._events = opened.enter_context(events.open("wb"))
        for line in history.splitlines():
            self.write(**json.loads(line))

    def write(self, event: str, step: int, **values: Any) -> None:
        record = strict({"event": event, "step": step, "time": round(time.time(), 3), **values})
        line = json.dumps(record).encode() + b"\n"
        self.history += line
        self._lines.write(line)
        self._lines.flush()
        if self._events and event in ("step", "validation"):
            _write_scalars(self._events, record)


def _write_scalars(file: IO[bytes], record: dict[str, Any]) -> None:
    """Not through SummaryWriter, whose thread dies on a full disk and leaves the next flush waiting."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    event = Event(wall_time=record["time"], step=record["step"])
    group = "train" if record["event"] == "step" else "validation"
    for key, entry in record.items():
        named = {f"{key}/{name}": entry[name] for name in entry} if isinstance(entry, dict) else {key: entry}
        for tag, value in named.items():
            if isinstance(value, float) and tag != "time":
                event.summary.value.add(tag=f"{group}/{tag}", simple_value=value)
    RecordWriter(file).write(event.SerializeToString())
    file.flush()


class _QuietFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported once, by the write that the run cannot do without."""


@contextmanager
def keep_messages(path: Path, rank: int) -> Iterator[None]:
    """Append notices and Python's warnings to `path`. It outlives the workflow's log, which a retry deletes."""
    handler = _QuietFileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter(f"%(asctime)s rank {rank} %(levelname)s %(message)s"))
    loggers = [logging.getLogger("isopleth"), logging.getLogger("py.warnings")]
    logging.captureWarnings(True)
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        logging.captureWarnings(False)
        with suppress(OSError):
            handler.close()
