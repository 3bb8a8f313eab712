"""Find, read and safely change config.json."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from homing_pigeon.atomic import remove_unfinished, write_atomically
from homing_pigeon.errors import ConfigError
from homing_pigeon.system import fs
from homing_pigeon.system.home import expand_home
from homing_pigeon.system.locks import lock_folder

APP_NAME = "homing-pigeon"
ENV_PREFIX = "PIGEON_"
MAX_CONFIG_BYTES = 1024 * 1024
DEPLOYMENT_MARK = "_deployment"  # in the copy of a seed on the owner's computer; holds the deployment's name


def default_config_path() -> Path:
    if named := os.environ.get("PIGEON_CONFIG"):
        return Path(named)
    from platformdirs import user_config_path

    return user_config_path(APP_NAME) / "config.json"


def default_state_folder() -> Path:
    from platformdirs import user_state_path

    return user_state_path(APP_NAME)


def config_path(given: Path | None) -> Path:
    """The absolute path of the config that `--config` names, or of the default one."""
    return expand_home(given or default_config_path()).absolute()


def state_pointer(config: Path) -> Path:
    """The file beside a config in which a runner notes its state folder, for use while the config is broken."""
    return config.with_name(f".{config.name}.state")


def read_config(path: Path) -> dict[str, Any]:
    try:
        with open(path, "rb", opener=fs.open) as file:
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
        content = (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode()
    except UnicodeEncodeError:
        raise ConfigError(f"{path} takes only UTF-8 text, and was not changed.") from None
    write_private_file(path, content)


def write_private_file(path: Path, content: bytes) -> None:
    """Replace a file whole, with mode 0600. It keeps its owner, so that sudo does not lock the runner out."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        old = path.stat() if path.exists() else None
        real = path.resolve()
        remove_unfinished(real.parent, real.name)  # it would hold secrets
        write_atomically(real, content)
        if old and old.st_uid != path.stat().st_uid:
            with suppress(PermissionError):
                os.chown(path, old.st_uid, old.st_gid)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def editing_config(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the file's own keys, comments included, and write them back unless the block raises."""
    with config_lock(path):
        config = read_config(path)
        yield config
        write_config(path, config)


@contextmanager
def config_lock(path: Path) -> Iterator[None]:
    """Make other editors of this config wait, so that no change is lost. The lock is on its folder, which stays."""
    if not path.parent.is_dir():
        yield
        return
    folder = lock_folder(path.resolve().parent)
    try:
        yield
    finally:
        os.close(folder)


def _refuse_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in members).items():
        if count > 1 and not name.startswith("_"):
            raise ConfigError(f"The config sets {name!r} twice in one place. Keep the one that you mean.")
    return dict(members)
