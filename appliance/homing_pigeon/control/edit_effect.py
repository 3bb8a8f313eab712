"""Learn from the box whether the config file, as it is now, is in force."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from homing_pigeon.config.status import is_within
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.locate import NoBox, deployment_name
from homing_pigeon.control.operations import box
from homing_pigeon.errors import ConfigError


@dataclass(frozen=True)
class EditEffect:
    """What the box has made of its config file."""

    # `none`: the config has no state on this machine. `elsewhere`: the runner does not read this file.
    runner: Literal["running", "stopped", "silent", "none", "elsewhere"]
    waiting: list[str] = field(default_factory=list)  # dotted keys that take effect at the next start
    refused: list[str] = field(default_factory=list)
    note: str = ""  # for `elsewhere`: where to make the change
    refused_section: str | None = None  # as in ConfigStatus

    @property
    def in_force(self) -> bool:
        return self.runner == "running" and not (self.waiting or self.refused)

    def about(self, key: str) -> "EditEffect":
        """The same, without what concerns only other keys."""
        waiting = [name for name in self.waiting if is_within(name, key) or is_within(key, name)]
        unaffected = self.refused_section and not is_within(key, self.refused_section)
        return replace(self, waiting=waiting, refused=[] if unaffected else self.refused)


def effect_of_edit(path: Path) -> EditEffect:
    """Have a running runner read the file now, and report what came of it."""
    if name := deployment_name(path):
        command = f"pigeon-deploy exec --name {name} -- COMMAND"
        return EditEffect("elsewhere", note=f"This is pigeon-deploy's copy. To change the box itself: {command}")
    try:
        client = ControlClient(path)
    except NoBox:
        return EditEffect("none")
    except ConfigError as error:
        return EditEffect("none", refused=[str(error)])
    status = client.call(box.status)
    if client.runner != "running":
        broken = client.location.loaded
        return EditEffect(client.runner, refused=[str(broken)] if isinstance(broken, ConfigError) else [])
    if status.config_file.resolve() != path.resolve():
        return EditEffect("elsewhere", note=f"The runner reads another file, {status.config_file}.")
    return EditEffect("running", **asdict(status.config))
