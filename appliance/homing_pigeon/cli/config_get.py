"""`pigeon config get`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from homing_pigeon.cli.asking import tell
from homing_pigeon.cli.options import Argument, ConfigOption, JsonOption, Option
from homing_pigeon.cli.printing import print_json
from homing_pigeon.cli.state import describe_effect
from homing_pigeon.config.file import config_path
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.edit_effect import effect_of_edit
from homing_pigeon.control.operations.settings import SettingValue, environment_digest, read_setting, setting_in
from homing_pigeon.errors import PigeonError
from homing_pigeon.text import printable


def _complete_key(incomplete: str) -> list[str]:
    from homing_pigeon.config.dotted import section_keys

    return [key for key in section_keys() if key.startswith(incomplete)]


KeyArgument = Annotated[
    str, Argument(metavar="KEY", help="A dotted key, such as folders.app.path.", autocompletion=_complete_key)
]


def get(
    key: KeyArgument,
    reveal: Annotated[bool, Option("--reveal", help="Print secrets too.")] = False,
    config: ConfigOption = None,
    as_data: JsonOption = False,
) -> None:
    """Print a setting as the environment, the file, the profile or the default gives it."""
    setting = (None if reveal else _from_runner(key, config)) or _from_file(key, config, reveal=reveal)
    value, path = setting.value, config_path(config)
    if as_data:
        print_json(value)
        return
    print(printable(value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)), flush=True)
    effect = effect_of_edit(path).about(setting.key) if path.exists() else None
    if effect and (effect.waiting or effect.refused):
        tell(describe_effect(effect))


def _from_runner(key: str, config: Path | None) -> SettingValue | None:
    """This takes a third of the time. Whatever goes wrong here, the file gives the answer or the fault."""
    with suppress(PigeonError, OSError):
        return ControlClient(config).call_if_ready(read_setting, key, str(config_path(config)), environment_digest())
    return None


def _from_file(key: str, config: Path | None, *, reveal: bool) -> SettingValue:
    from homing_pigeon.config.loading import load_settings

    return setting_in(load_settings(config), key, reveal=reveal)
