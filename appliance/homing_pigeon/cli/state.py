"""Reach the box from a command, whether or not its runner is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from homing_pigeon.cli.asking import tell
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.edit_effect import EditEffect
from homing_pigeon.text import one_line

_NOT_RUNNING = {
    "stopped": "The runner is stopped, so this used its state in {}.",
    "silent": "The runner does not answer, so this used its state in {}.",
}
_NOT_IN_FORCE = {
    "stopped": "The runner is stopped. This takes effect when it starts.",
    "silent": "The runner does not answer, so this may not be in force. Restart it.",
    "none": "No runner has used this config on this machine. This takes effect when one starts.",
}


@contextmanager
def open_box(config: Path | None, *, quiet: bool = False) -> Iterator[ControlClient]:
    """A client for one command. Afterwards it says so if the runner was not running, unless the output is data."""
    client = ControlClient(config)
    yield client
    if client.runner != "running" and not quiet:
        print(end="", flush=True)  # the note follows the command's own output
        tell(_NOT_RUNNING[client.runner].format(client.location.base_dir))


def describe_effect(effect: EditEffect) -> str:
    """Whether a change to the config is in force, in a sentence or a few."""
    lines = [f"Not in force: {one_line(' '.join(reason.split()))}" for reason in effect.refused]
    if effect.waiting:
        lines.append(f"Waiting for a restart of the runner: {one_line(', '.join(effect.waiting))}.")
    if effect.runner == "elsewhere":
        lines.append(f"Not in force. {one_line(effect.note)}")
    return "\n".join(lines) or _NOT_IN_FORCE.get(effect.runner, "It is in force now.")
