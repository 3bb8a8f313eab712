"""Find the processes that the runner started, on any system."""

import os
from collections.abc import Iterator
from contextlib import suppress

import psutil

# The portable backend gives each command this variable. Its children inherit it, even those that leave its tree.
TREE_VARIABLE = "HOMING_JOB_TREE"
_RUNNER = f"-{os.getpid()}-"


def new_tree_mark(box: str) -> str:
    """A value for TREE_VARIABLE that starts with `box`, and names this process and one command of it."""
    return f"{box}{_RUNNER}{os.urandom(8).hex()}"


def marked_processes(prefix: str) -> Iterator[psutil.Process]:
    """The living processes whose mark starts with `prefix`."""
    return (process for process in psutil.process_iter() if _mark_of(process).startswith(prefix))


def was_started_by_us(pid: int) -> bool:
    """Whether a process descends from this one, or has the mark of one of its commands."""
    with suppress(psutil.Error):  # an ancestor has ended, or belongs to another user and is hidden from us
        process: psutil.Process | None = psutil.Process(pid)
        if process and _RUNNER in _mark_of(process):
            return True
        seen = {pid}  # Windows keeps the id of a parent that has ended, so the chain can be a circle
        while process and (process := process.parent()) and process.pid not in seen:
            if process.pid == os.getpid():
                return True
            seen.add(process.pid)
    return False


def _mark_of(process: psutil.Process) -> str:
    try:
        return process.environ().get(TREE_VARIABLE, "")
    except (psutil.Error, OSError):
        return ""
