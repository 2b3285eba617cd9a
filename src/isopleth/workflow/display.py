"""What `isopleth run` shows in place of Snakemake's own output, which still goes to its log."""

import atexit
import json
import logging
import re
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import rich.console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from isopleth.config.layout import Layout
from isopleth.workflow.adapter import Console
from isopleth.workflow.locks import is_running
from isopleth.workflow.plan import Plan

STYLES = {
    "done": "green",
    "running": "cyan",
    "queued": "yellow",
    "stopped": "yellow",
    "failed": "bold red",
    "waiting": "dim",
}
SECONDS_BETWEEN_LINES = 30  # of a training's progress, where the output is no terminal


class Progress(NamedTuple):
    step: int
    steps: int
    words: str  # with the loss and the time left


def training_progress(log: Path) -> Progress | None:
    """From a training's `log.jsonl`, which may be read while it is written."""
    with suppress(OSError, ValueError, TypeError, ZeroDivisionError):
        whole_lines = log.read_bytes().split(b"\n")[:-1]
        start = _last_event(whole_lines, b"start")
        latest = _last_event(whole_lines, b"step")
        seconds_a_step = (latest["time"] - start["time"]) / (latest["step"] - start["step"])
        left = timedelta(seconds=round(seconds_a_step * (start["steps"] - latest["step"])))
        words = f"step {latest['step']} of {start['steps']}, loss {latest['loss']:.4g}, {left} left"
        return Progress(latest["step"], start["steps"], words)
    return None


def _last_event(lines: list[bytes], event: bytes) -> dict[str, Any]:
    for line in reversed(lines):
        if line.startswith(b'{"event": "%s"' % event):
            return json.loads(line)
    raise ValueError(event)


@dataclass
class _Row:
    """A stage, or a job of a rule of the user's."""

    state: str
    shown_state: str = ""
    shown_at: float = 0
    started_at: float | None = None
    seconds: float | None = None


class Display:
    """Holds Snakemake's messages back until it is told whether jobs will run."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.terminal = rich.console.Console(stderr=True, highlight=False)
        self.live = Live(
            console=self.terminal, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self.snakemake = Console(self._job_started, self._job_ended)
        self.rows: dict[str, _Row] = {}
        self.warnings: set[str] = set()
        self.local = True
        self.interrupted = False
        self.ended = threading.Event()
        self.drawer: threading.Thread | None = None
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._interrupt)
        atexit.register(self.close)

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True
        raise KeyboardInterrupt

    def release(self) -> None:
        """Nothing will run, as in a dry run, so Snakemake speaks for itself."""
        self.snakemake.release(self.snakemake.held)

    def follow(self, plan: Plan, local: bool) -> None:
        self.local = local
        if not plan.files.unread:
            for name in plan.stages:
                self.rows[name] = _Row("waiting", "waiting") if name in plan.reasons else _Row("done")
        if self.drawer is None:
            self.drawer = threading.Thread(target=self._keep_drawing, daemon=True)
            self.drawer.start()

    def _job_started(self, rule: str, log: str) -> str:
        stage = re.search(r"logs/([^/]+/[^/]+)\.log$", log)
        name = stage[1] if stage else rule
        self.rows[name] = _Row("running" if self.local else "queued", started_at=time.time())
        return name

    def _job_ended(self, name: str, succeeded: bool) -> None:
        row = self.rows[name]
        if row.seconds is None and row.started_at is not None:
            row.seconds = time.time() - row.started_at
        if succeeded:
            row.state = "done"
        else:
            row.state = "stopped" if self.interrupted else "failed"

    def _log_lines(self, name: str) -> list[str]:
        with suppress(OSError):
            return self.layout.log(name).read_text("utf-8", "replace").splitlines()
        return []

    def _say(self, text: str, style: str = "") -> None:
        self.terminal.print(Text(text, style), soft_wrap=True)

    def _keep_drawing(self) -> None:
        while not self.ended.wait(0.5):
            self._draw()

    def _draw(self) -> None:
        rows = dict(self.rows)  # Snakemake's threads change it
        width = max(map(len, rows), default=0)
        hidden = self._hidden(rows)
        table = Table.grid(padding=(0, 2))
        for name, row in rows.items():
            if row.state == "queued" and is_running(self.layout.root, name):
                row.state = "running"
            state = row.state
            if row.started_at and (state == "running" or state != row.shown_state):
                self._repeat_warnings(name)
            progress = self._progress(name, row)
            words = progress.words if progress else _time_taken(row)
            progress_is_due = progress and time.time() - row.shown_at > SECONDS_BETWEEN_LINES
            if not self.terminal.is_terminal and (progress_is_due or state != row.shown_state):
                self._say(f"{name:{width}}  {state:7}  {words}".rstrip())
                row.shown_at = time.time()
            row.shown_state = state
            if name not in hidden:
                details = Table.grid(padding=(0, 1))
                bars = [ProgressBar(progress.steps, progress.step, 20)] if progress else []
                details.add_row(*bars, Text(words, no_wrap=True))
                table.add_row(name, Text(state, STYLES[state]), details)
        if self.terminal.is_terminal:
            self.live.start()
            self.live.update(table, refresh=True)

    def _hidden(self, rows: dict[str, _Row]) -> list[str]:
        """While a study that is too long for the terminal runs, the rows that make way for those under way."""
        excess = len(rows) - self.terminal.height + 2
        if excess <= 0 or self.ended.is_set():
            return []
        idle = [name for state in ("done", "waiting") for name, row in rows.items() if row.state == state]
        return idle[:excess]

    def _repeat_warnings(self, name: str) -> None:
        for line in self._log_lines(name):
            if "Warning: " in line and line not in self.warnings:
                self.warnings.add(line)
                self._say(line, "yellow")

    def _progress(self, name: str, row: _Row) -> Progress | None:
        rule, _, subject = name.partition("/")
        if rule != "train" or row.state != "running" or row.started_at is None:
            return None
        log = self.layout.model_dir(subject) / "log.jsonl"
        if log.exists() and log.stat().st_mtime > row.started_at:
            return training_progress(log)
        return None

    def stop(self) -> None:
        if self.drawer and not self.ended.is_set():
            self.ended.set()
            self.drawer.join()
            self._draw()
            self.live.stop()

    def close(self) -> None:
        """End with the cause of a failure: a stage's own words if it has any, and else Snakemake's."""
        unfinished = ("queued", "running")
        for row in self.rows.values():
            if self.interrupted and row.state in unfinished:
                row.state = "stopped"
        self.stop()
        errors = [record for record in self.snakemake.held if record.levelno >= logging.ERROR]
        messages = {name: self._last_words(name) for name, row in self.rows.items() if row.state == "failed"}
        is_explained = self.interrupted or (messages and all(messages.values()))
        self.snakemake.release([] if is_explained else errors)

        for name, message in messages.items():
            self._say(f"\n{name} failed. Its log is {self.layout.log(name)}.")
            self._say(
                message or "Error: it ended without a message, as when it is killed for lack of memory.",
                "red",
            )
        if self.interrupted:
            self._say("\nInterrupted. Run again to go on: finished stages and checkpoints are kept.")
        elif self.drawer and not errors and not any(row.started_at for row in self.rows.values()):
            self._say("Nothing to be done.")

    def _last_words(self, name: str) -> str:
        """A failed stage's log, from its first error on."""
        lines = self._log_lines(name)
        for number, line in enumerate(lines):
            if line.startswith(("Error: ", "Traceback")):
                return "\n".join(lines[number:])
        return ""


def _time_taken(row: _Row) -> str:
    if row.seconds is not None:
        return str(timedelta(seconds=round(row.seconds)))
    return "up to date" if row.state == "done" else ""
