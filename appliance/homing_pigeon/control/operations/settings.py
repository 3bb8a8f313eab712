"""Read one setting from a running runner, which has the settings loaded already."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from homing_pigeon.config.file import ENV_PREFIX
from homing_pigeon.control.registry import Control, operation
from homing_pigeon.errors import UsageError

if TYPE_CHECKING:
    from homing_pigeon.config.settings import Settings


@dataclass(frozen=True)
class SettingValue:
    key: str  # in its standard spelling
    value: Any


@operation
def read_setting(control: Control, key: str, config: str, environment: str) -> SettingValue | None:
    """A setting as the file gives it, with no secret. None if the caller has another file or environment."""
    live = control.context.config
    if live.status().refused or (config, environment) != (str(live.loaded.path), environment_digest()):
        return None
    return setting_in(live.loaded.settings, key, reveal=False)


def setting_in(settings: "Settings", key: str, *, reveal: bool) -> SettingValue:
    from homing_pigeon.config.dotted import as_json, find_setting

    setting = find_setting(key, as_json(settings, reveal=False))
    if setting.path[-1].endswith("_file") and setting.annotation is Path:
        raise UsageError(f"Ask for the secret itself, {str(setting).removesuffix('_file')}, with --reveal.")
    return SettingValue(str(setting), as_json(setting.value_in(settings), reveal=reveal))


def environment_digest() -> str:
    """Equal in two processes whose variables give the same settings."""
    names = sorted(name for name in os.environ if name.startswith(ENV_PREFIX) and name != "PIGEON_CONFIG")
    values = {name: os.getenv(name) for name in (*names, "HOME", "XDG_STATE_HOME")}
    return hashlib.sha256(ascii(values).encode()).hexdigest()
