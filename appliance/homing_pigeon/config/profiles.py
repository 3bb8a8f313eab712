"""Named sets of defaults."""

import json
from pathlib import Path
from typing import Any

from homing_pigeon.errors import ConfigError

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the profiles inside the package; a checkout keeps them at its top.
_FOLDER = _PACKAGE / "profiles" if (_PACKAGE / "profiles").is_dir() else _PACKAGE.parents[1] / "profiles"


def profile_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.json"))


def read_profile(name: str) -> dict[str, Any]:
    if name not in profile_names():
        raise ConfigError(f"profile: there is no profile {name!r}. Use one of {', '.join(profile_names())}.")
    return dict(json.loads((_FOLDER / f"{name}.json").read_bytes()))
