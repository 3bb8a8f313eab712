"""Keep a deployed box's config in step with its seed: the settings that a deploy hands to the container.

The owner changes settings in two places, at deploy time and on the box. At each start, what changed in the seed since
the last start is applied to the box's config, and the rest of that config is left as it is.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_origin

from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.settings import Settings

Config = dict[str, Any]

REVISION = "_revision"  # in a seed; a deploy counts it up, and a rollback hands over the earlier number again
BOX_CONFIG = Path("config/config.json")  # in the state folder
HISTORY_NAME = "seed.json"  # beside the box's config

_MISSING: Any = object()
_NAMED_ENTRIES = {name for name, field in Settings.model_fields.items() if get_origin(field.annotation) is dict}


def merge(before: Mapping[str, Any], after: Mapping[str, Any], into: Mapping[str, Any], section: str = "") -> Config:
    """Return `into` with the changes that lead from `before` to `after`. Where both changed a value, `after` wins."""
    merged = {}
    for key in {**into, **after}:
        old, new, own = (config.get(key, _MISSING) for config in (before, after, into))
        if old == new:
            value = own
        elif new is _MISSING and section in _NAMED_ENTRIES:
            value = _MISSING  # a key's policy or a recipe goes whole, since a part of one would mean something else
        elif isinstance(own, dict) and all(side is _MISSING or isinstance(side, dict) for side in (old, new)):
            value = merge(_or_empty(old), _or_empty(new), own, key) or (new if new is _MISSING else {})
        else:
            value = new
        if value is not _MISSING:
            merged[key] = value
    return merged


def _or_empty(section: Any) -> Any:
    return {} if section is _MISSING else section


def apply_seed(seed: Mapping[str, Any], config_file: Path) -> None:
    """Bring `config_file` up to date with `seed`. The history file remembers the last seed that was applied."""
    history_file = config_file.with_name(HISTORY_NAME)
    started = config_file.exists()
    history = read_config(history_file) if started and history_file.exists() else {}
    last, undo = history.get("seed", {}), history.get("undo")
    if started and last == seed:
        return
    config = read_config(config_file) if started else {}
    if undo and REVISION in seed and undo["seed"] == seed:
        # A rollback, which also restores the owner's values that the failed deploy replaced.
        merged, undo = merge(undo["after"], undo["before"], config), None
    else:
        merged = merge(_settings_of(last), _settings_of(seed), config)
        undo = {"seed": last, "before": config, "after": merged}
    # In this order, a crash between the two writes only repeats the merge.
    write_config(config_file, merged)
    write_config(history_file, {"seed": seed, "undo": undo})


def _settings_of(seed: Mapping[str, Any]) -> Config:
    return {key: value for key, value in seed.items() if key != REVISION}
