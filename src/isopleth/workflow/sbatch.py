"""What the process that submits jobs asks of Slurm's commands, and how it sizes each request."""

import math
import re
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

_ENDED = {"PREEMPTED", "NODE_FAIL", "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY"}
_MAY_BE_REQUEUED = ("PREEMPTED", "NODE_FAIL")


def _ask(*command: str) -> str | None:
    """What one of Slurm's commands prints, or None if it does not answer."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return None


def sacct_answers() -> bool:
    return _ask("sacct", "-X", "--clusters=all", "--starttime=now") is not None


def final_state(job: str, state: str) -> str:
    """A job's state as the executor must hear it, or it would wait for ever for some jobs that have ended.

    These are jobs that were preempted or lost their node and that Slurm did not requeue, and those `CANCELLED by`.
    """
    if state not in _MAY_BE_REQUEUED:
        return state.partition(" ")[0]
    queued_states = _ask("squeue", "--noheader", "--format=%T", f"--jobs={job}") or ""
    for queued in queued_states.split():
        if queued not in _ENDED:
            return queued
    return "FAILED"


def _minutes(limit: str) -> float:
    """Of a time limit such as `1-12:00:00`, `30:00` or `infinite`."""
    days, _, clock = limit.rpartition("-")
    if ":" not in clock:
        return math.inf
    *hours, minutes, _seconds = clock.split(":")
    return int(days or 0) * 1440 + sum(map(int, hours)) * 60 + int(minutes)


def _partition_limits(command: str) -> dict[str, float]:
    """The most `--mem` (MB) and `-t` (minutes) that an sbatch command's partition allows."""
    named = re.search(r" -p '?([^\s']+)", command)
    memories = []
    times = []
    for line in (_ask("sinfo", "--noheader", "--exact", "--format=%P %m %l") or "").splitlines():
        partition, memory, time_limit = line.split()
        if named:
            is_used = partition.rstrip("*") in named[1].split(",")
        else:
            is_used = partition.endswith("*")  # the default
        if is_used:
            memories.append(int(memory.rstrip("+")))
            times.append(_minutes(time_limit))
    return {"--mem": max(memories, default=math.inf), "-t": max(times, default=math.inf)}


class Requests:
    """Sizes the jobs of the study at `root`. `expected` gives the `--mem` and `-t` that a job's data needs."""

    def __init__(self, root: Path, expected: Callable[[str], Mapping[str, int]]) -> None:
        self.root = root
        self.expected = expected
        self._doublings: dict[str, int] = {}
        self._checkpoints: dict[str, set[Path]] = {}  # of each training, at its last start

    def sized(self, command: str, receipt: Path) -> str:
        """An sbatch command with at least what is expected, doubled at each retry, within the partition's limits."""
        if not receipt.is_relative_to(self.root / "workflow"):
            return command  # of a rule of the user's
        job = f"{receipt.parent.name}/{receipt.stem}"
        factor = 2 ** self._count_attempt(job)
        expected = self.expected(job)
        limits = _partition_limits(command)

        def raised(match: re.Match[str]) -> str:
            option = match[1]
            asked = int(match[2])
            wanted = min(max(asked, expected.get(option, 0)) * factor, limits[option])
            return f" {option} {int(max(wanted, asked))}"

        return re.sub(r" (--mem|-t) (\d+)\b", raised, command)

    def _count_attempt(self, job: str) -> int:
        """How often to double a job's request.

        A training that has got further had enough: it only met its time limit, as a long one does many times.
        """
        rule, _, subject = job.partition("/")
        checkpoints: set[Path] = set()
        if rule == "train":
            checkpoints = set((self.root / "models" / subject).glob("checkpoints/*/step-*"))
        if job not in self._doublings:
            self._doublings[job] = 0
        elif checkpoints <= self._checkpoints[job]:
            self._doublings[job] += 1
        self._checkpoints[job] = checkpoints
        return self._doublings[job]
