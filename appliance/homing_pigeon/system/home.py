"""Read `~` in a path that a user typed."""

import os
from pathlib import Path


def expand_home(path: str | Path) -> Path:
    """As in a shell, `~name` stays as it is if there is no such user. `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
