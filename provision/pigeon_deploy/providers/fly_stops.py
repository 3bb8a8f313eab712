"""Why a Fly machine is stopped.

Fly stops a trial account's machines after five minutes, and says so only in their log. The API does not tell which
accounts are on trial, so the cause is read from how long the machine ran.
"""

from pigeon_deploy.providers.rest import Json

TRIAL_WARNING = "On a trial account, Fly stops the machine after five minutes. Add a card at https://fly.io/trial."
_TRIAL_RUN_SEC = range(285, 346)  # five minutes, and up to 30 seconds in which the runner shuts down


def stop_reason(machine: Json, name: str) -> str | None:
    """What to tell the owner of the deployment `name` if its machine is stopped, or else None."""
    if machine.get("state") != "stopped":
        return None
    restart = f"`pigeon-deploy restart --name {name}`"
    if _last_run_sec(machine) in _TRIAL_RUN_SEC:
        return (
            "Fly stopped the machine five minutes after it started, as it does on a trial account. "
            f"Add a card at https://fly.io/trial, and then run {restart}."
        )
    return (
        f"The machine is stopped: {restart} starts it. "
        "If nobody stopped it, check whether the account is still on trial at https://fly.io/trial."
    )


def _last_run_sec(machine: Json) -> int | None:
    def latest(kind: str) -> int:
        events = machine.get("events") or []
        return max((event.get("timestamp", 0) for event in events if event.get("type") == kind), default=0)

    started, exited = latest("start"), latest("exit")
    return (exited - started) // 1000 if started and exited else None
