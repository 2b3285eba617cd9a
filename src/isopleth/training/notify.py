"""The user's own command, told of a run's events. Nothing that it does can stop the training."""

import contextlib
import json
import logging
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from subprocess import DEVNULL, PIPE
from typing import Any

log = logging.getLogger(__name__)


class Notifier:
    """Runs `command` for each event, in the background, with the event as JSON on standard input."""

    def __init__(self, command: Sequence[str], timeout: float, **context: Any) -> None:
        self.command = list(command)
        self.timeout = timeout
        self.context = context
        self.waiting: list[threading.Thread] = []

    def send(self, event: str, **details: Any) -> None:
        if self.command:
            message = json.dumps({"event": event, **self.context, **details}) + "\n"
            earlier = self.waiting[-1] if self.waiting else None
            self.waiting.append(
                threading.Thread(target=self._run, args=(event, message, earlier), daemon=True)
            )
            self.waiting[-1].start()

    def close(self) -> None:
        """Wait for the commands that are still running: about one timeout at most."""
        for thread in self.waiting:
            thread.join()

    def _run(self, event: str, message: str, earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join(min(self.timeout, 2))  # keeps events in order, unless the command is slow
        try:
            process = subprocess.Popen(  # what it prints may quote its token, and would reach the job's log
                self.command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
            )
        except OSError as error:
            log.warning(
                "train.notify could not be started for '%s': %s. Training goes on.", event, error.strerror
            )
            return
        try:
            process.communicate(message.encode(), self.timeout)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            log.warning("train.notify was stopped after %g s on '%s'. Training goes on.", self.timeout, event)
        else:
            if process.returncode:
                log.warning(
                    "train.notify exited with %d on '%s'. Training goes on.", process.returncode, event
                )
