"""Change the config file.

These run in the owner's own process and not in the runner, because they must also work before a box has any state.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from homing_pigeon.config.dotted import SettingKey, find_setting, remove_written
from homing_pigeon.config.file import editing_config
from homing_pigeon.config.loading import InvalidSettings, check_edit, load
from homing_pigeon.config.paging import paging_faults
from homing_pigeon.config.status import is_within
from homing_pigeon.errors import ConfigError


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
