"""`pigeon posture`: what this box allows, and where each setting came from."""

from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json
from homing_pigeon.config.file import config_path
from homing_pigeon.config.posture_types import Posture
from homing_pigeon.config.status import ConfigStatus, is_within
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.locate import NoBox, refuse_deployed
from homing_pigeon.control.operations import box
from homing_pigeon.control.operations import posture as operations
from homing_pigeon.text import one_line

_BASIS = {
    "running": "running, and this is what is in force",
    "stopped": "stopped, and this is what holds once it starts",
    "silent": "it does not answer, and this is what the file says",
    "none": "none on this machine, and this is only what the file says",
}


def posture(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Say in plain words what this box allows, where each setting came from, and which edits are not in force."""
    runner, paused, told = _ask(config)
    if as_json:
        print_json(asdict(told) | {"runner": runner, "paused": paused})
        return
    print(one_line(f"Config: {told.config_file or 'no file'}"))
    print(f"Profile: {told.profile or 'none'}")
    print(f"Runner: {_BASIS[runner]}")
    if paused:
        print("The box is PAUSED: it rejects every job until `pigeon resume`.")
    for reason in told.refused:
        print(one_line(f"Refused: {reason}"))
    if told.waiting:
        print(one_line(f"Waiting for a restart: {', '.join(told.waiting)}"))
    for topic, statements in groupby(told.statements, lambda statement: statement.topic):
        print(f"\n{topic}")
        for statement in statements:
            why = "; ".join(f"{key}: {source}" for key, source in statement.sources.items())
            print(f"  {one_line(statement.text)}\n      {one_line(why)}")
    cited = ["profile", *(key for statement in told.statements for key in statement.sources)]
    if others := [key for key in told.sources if not any(is_within(key, area) for area in cited)]:
        print("\nAlso set")
        for key in sorted(others):
            print(f"  {one_line(key)}: {one_line(told.sources[key])}")
    for warning in told.warnings:
        print(f"\nWarning: {one_line(warning)}")


def _ask(config: Path | None) -> tuple[str, bool, Posture]:
    """How the runner is, whether the box is paused, and its posture."""
    refuse_deployed(config_path(config))
    try:
        client = ControlClient(config)
    except NoBox:
        return "none", False, _from_file(config)
    told = client.call(operations.posture)
    return client.runner, client.call(box.status).paused, told


def _from_file(config: Path | None) -> Posture:
    from homing_pigeon.config.loading import load
    from homing_pigeon.config.posture_report import explain
    from homing_pigeon.transports.email.holders import login_holders

    loaded = load(config)
    return explain(loaded.settings, loaded, ConfigStatus(), (), login_holders(loaded.settings, None))
