"""Change the config file, and learn from the box whether the change is in force.

These run in the owner's own process and not in the runner, because they must also work before a box has any state.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from homing_pigeon.config.dotted import SettingKey, find_setting, remove_written
from homing_pigeon.config.file import editing_config
from homing_pigeon.config.live import is_within
from homing_pigeon.config.loading import InvalidSettings, check_edit, load
from homing_pigeon.config.paging import paging_faults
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


@contextmanager
def checked_edit(path: Path, *, mending: str | None = None) -> Iterator[dict[str, Any]]:
    """Yield the file's keys, and save them unless the block raises or has added a fault.

    Faults that were there before may stay, so that a broken config can be mended one key at a time. Mending a fault
    can bring hidden ones to light, so an edit also passes if it clears the faults of the key `mending`.
    """
    with editing_config(path) as config:
        original = copy.deepcopy(config)
        yield config
        if after := faults_of(config, path):
            before = faults_of(original, path)
            mended = mending and _blames(before, mending) and not _blames(after, mending)
            if not mended and (added := [fault for fault in after if fault not in before]):
                raise InvalidSettings("Nothing was changed. With this change, the settings", added)


def faults_of(config: Mapping[str, Any], path: Path) -> list[str]:
    """What would be wrong with `config` if it were saved at `path`."""
    try:
        settings = check_edit(config, path)
        if settings.inference.endpoint:
            from homing_pigeon.llm.client import ModelEndpoint

            ModelEndpoint.parse(settings.inference.endpoint)
        return list(paging_faults(settings.dri))
    except InvalidSettings as invalid:
        return invalid.faults
    except ConfigError as error:
        return [str(error)]


def set_setting(path: Path, dotted: str, text: str) -> SettingKey:
    """Set one key to a value as it was typed."""
    with checked_edit(path, mending=dotted) as config:
        key = find_setting(dotted, config)
        key.put(config, key.parse(text))
    return key


def unset_setting(path: Path, dotted: str) -> bool:
    """Remove one key from the file, even a misspelled one. Returns whether it was there."""
    with checked_edit(path, mending=dotted) as config:
        return remove_written(config, dotted) or remove_written(config, str(find_setting(dotted, config)))


def overriding_variable(path: Path, key: str) -> str | None:
    """The environment's source of this key, if it has one. That overrides the file."""
    try:
        sources = load(path).sources
    except ConfigError:
        return None
    within = (source for name, source in sources.items() if is_within(name, key))
    return next((source for source in within if source.startswith("environment")), None)


def _blames(faults: list[str], key: str) -> bool:
    return any(is_within(fault.partition(":")[0], key) for fault in faults)
