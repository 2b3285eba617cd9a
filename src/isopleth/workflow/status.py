"""The state of a study's stages, in words."""

from collections.abc import Sequence
from datetime import timedelta

from isopleth.verify.table import columns
from isopleth.workflow.locks import is_running
from isopleth.workflow.plan import Cause, Plan


def listing(plan: Plan, names: Sequence[str]) -> str:
    """A line for each of these stages, and advice."""
    lines = [columns([[name, *_state(plan, name)] for name in names])]
    if any(name in names and not is_running(plan.root, name) for name in plan.stale_from(Cause.CODE)):
        lines.append(
            "To keep what only a change of code has made stale, trainings above all, use `isopleth accept`."
        )
    if plan.files.unread:
        keys = ", ".join(sorted(plan.files.unread))
        lines.append(f"{keys}: touched or moved. A run first checks whether the content has changed.")
    return "\n".join(lines)


def _state(plan: Plan, name: str) -> tuple[str, str]:
    if is_running(plan.root, name):
        return "running", ""
    if name in plan.stale_from(Cause.NEW):
        return "to do", ""
    if name in plan.reasons:
        return "stale", str(plan.reasons[name])
    receipt = plan.receipts[name]
    if receipt.accepted:
        return "done", "accepted from other code"
    return "done", f"{timedelta(seconds=round(receipt.seconds))}, {receipt.peak_mb} MB"
