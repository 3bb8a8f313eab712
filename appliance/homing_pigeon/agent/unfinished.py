"""Tell the owner of the jobs that a turn leaves unfinished, whatever the model says about them."""

import json
from collections.abc import Iterable
from typing import Any

from homing_pigeon.agent.turns import ToolUse

_WHAT_TO_DO = "I am not told when a job ends. Write to me then, and I will fetch its result."


def unfinished_jobs_notice(uses: Iterable[ToolUse]) -> str:
    """A line for each job that was still pending when the turn last heard of it, and what to do. Otherwise ""."""
    states: dict[str, str | None] = {}
    for use in uses:
        result = _members(use.result)
        if result.get("pending"):
            states[result["job_id"]] = result.get("state")
        elif use.name in ("wait_for_job", "cancel_job") or result.get("state") == "finished":
            states.pop(str(_members(use.arguments).get("job_id")), None)
    return "\n".join([*map(_line, states, states.values()), _WHAT_TO_DO]) if states else ""


def _line(job_id: str, state: str | None) -> str:
    if state == "held":
        return f"A job waits for you. Read it with `pigeon approve {job_id} --show`, and approve it without --show."
    if state is None:
        return f"I have no word of job {job_id}, which may still run. `pigeon health` says whether the box is up."
    return f"Job {job_id} has not finished."


def _members(text: str) -> dict[str, Any]:
    """A file's content never passes as a JSON object here, since the file tools add a footer to it."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
