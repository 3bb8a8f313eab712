"""config.json on disk: where it is, reading it, and changing it safely."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from homing_pigeon.atomic import write_atomically
from homing_pigeon.config.settings import APP_NAME
from homing_pigeon.errors import ConfigError

MAX_CONFIG_BYTES = 1024 * 1024


def default_config_path() -> Path:
    return Path(os.environ.get("PIGEON_CONFIG") or user_config_path(APP_NAME) / "config.json")


def read_config(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is larger than 1 MiB, which no config is. Check the path.")
        config = json.loads(content, object_pairs_hook=_refuse_repeats)
    except FileNotFoundError:
        raise ConfigError(f"There is no config at {path}. Make one with `pigeon init`, or pass --config.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
            " JSON takes straight double quotes, and no comments or trailing commas."
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path} nests too deeply or holds too long a number. Check the path.") from None
    if not isinstance(config, dict):
        raise ConfigError(f"{path} must hold one JSON object, in braces.")
    return config


def write_config(path: Path, config: Mapping[str, Any]) -> None:
    """Replace the file whole, readable by its owner alone."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path.resolve(), (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def editing_config(path: Path) -> Iterator[dict[str, Any]]:
    """The file's own keys, comments included, written back if the block ends well."""
    config = read_config(path)
    yield config
    write_config(path, config)


def _refuse_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in members).items():
        if count > 1 and not name.startswith("_"):
            raise ConfigError(f"The config sets {name!r} twice in one place. Keep the one that you mean.")
    return dict(members)
