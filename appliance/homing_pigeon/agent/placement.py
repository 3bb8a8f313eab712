"""Decide whether a folder can be the agent's home, which no job of the box may read or change."""

import os
import sys
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import UsageError
from homing_pigeon.workspaces.exposure import is_within, route, shown_to_jobs


def check_home(home: Path, box: Settings) -> None:
    """Raises UsageError unless `private_paths` can hide `home`, which is a real path, and hides nothing else by it."""
    state = route(box.base_dir).real
    advice = f"Pass --home with a folder of its own, such as {state / 'agent'}."
    if os.path.lexists(home) and not home.is_dir():
        raise UsageError(f"{home} is not a folder. {advice}")
    shown = [route(path).real for path in (*shown_to_jobs(box), Path("/usr"), Path(sys.prefix))]
    for needed in (*shown, state, Path.home(), Path("/tmp")):
        if needed.is_relative_to(home):
            raise UsageError(f"The agent's home is hidden from jobs, so it cannot be or hold {needed}. {advice}")
    # A job may have been there already, or be running now with a view of it.
    hidden = is_within(home, [state, *(route(path).real for path in box.private_paths)])
    if is_within(home, [state / "workspaces", state / "jobs"]) or (is_within(home, shown) and not hidden):
        raise UsageError(f"Jobs can reach {home}, and the agent's home holds its keys. {advice}")
