"""`pigeon config get`."""

import json
from pathlib import Path
from typing import Annotated

from homing_pigeon.cli.asking import tell
from homing_pigeon.cli.options import Argument, ConfigOption, JsonOption, Option
from homing_pigeon.cli.printing import print_json
from homing_pigeon.cli.state import describe_effect
from homing_pigeon.config.dotted import as_json, find_setting, section_keys
from homing_pigeon.config.loading import load
from homing_pigeon.control import editing
from homing_pigeon.errors import UsageError
from homing_pigeon.text import printable


def _complete_key(incomplete: str) -> list[str]:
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
    loaded = load(config)
    setting = find_setting(key, as_json(loaded.settings, reveal=False))
    if setting.path[-1].endswith("_file") and setting.annotation is Path:
        raise UsageError(f"Ask for the secret itself, {str(setting).removesuffix('_file')}, with --reveal.")
    value = as_json(setting.value_in(loaded.settings), reveal=reveal)
    if as_data:
        print_json(value)
        return
    print(printable(value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)), flush=True)
    effect = editing.effect_of_edit(loaded.path).about(str(setting)) if loaded.path.exists() else None
    if effect and (effect.waiting or effect.refused):
        tell(describe_effect(effect))
