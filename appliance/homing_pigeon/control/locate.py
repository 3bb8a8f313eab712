"""Find the state folder of the box that a config belongs to, even while that config is broken."""

import json
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from homing_pigeon.atomic import remove_unfinished, write_atomically
from homing_pigeon.config.file import (
    DEPLOYMENT_MARK,
    MAX_CONFIG_BYTES,
    config_path,
    default_state_folder,
    read_config,
    state_pointer,
)
from homing_pigeon.errors import ConfigError, Unavailable
from homing_pigeon.store.database import FILE_NAME
from homing_pigeon.store.lock import runner_is_running
from homing_pigeon.system.home import expand_home

if TYPE_CHECKING:
    from homing_pigeon.config.loading import Loaded

CONFIG_POINTER = "config-path"  # in the state folder: the config that the last runner was started with
_BASE_DIR = re.compile(r'"base_dir"\s*:\s*("(?:[^"\\\n]|\\.)*")')


class NoBox(Unavailable):
    """No box on this machine belongs to the config."""


@dataclass(frozen=True)
class BoxLocation:
    """Where a box keeps its state, and what its config says now."""

    config: Path
    base_dir: Path
    given: Path | None  # by `--config`

    @cached_property
    def loaded(self) -> "Loaded | ConfigError":
        return _load(self.given)

    def settings_or_defaults(self) -> "Loaded":
        """The config as it loads. If it is broken: the defaults, with no keys and the right state folder."""
        from homing_pigeon.config.loading import Loaded
        from homing_pigeon.config.settings import Settings

        if isinstance(self.loaded, Loaded):
            return self.loaded
        defaults = Settings.model_construct(base_dir=self.base_dir)
        # The owner's own limit is unknown, so nothing may be trimmed from the audit list.
        security = defaults.security.model_copy(update={"audit_max_lines": 2**53})
        return Loaded(defaults.replacing({"security": security}), self.config, {}, (), ())


def note_location(loaded: "Loaded") -> None:
    """Have the config and the state folder each name the other. The runner calls this at its start."""
    base_dir = loaded.settings.base_dir
    notes = {base_dir / CONFIG_POINTER: loaded.path}
    if loaded.path.is_file():
        notes[state_pointer(loaded.path)] = base_dir
    for file, target in notes.items():
        with suppress(OSError):  # the config's folder may be read-only
            if _read_pointer(file) != target:
                remove_unfinished(file.parent, file.name)
                write_atomically(file, os.fsencode(target))


def locate_box(config: Path | None) -> BoxLocation:
    """Raises NoBox, saying where the box may be, or ConfigError if a broken config leads nowhere. Creates nothing."""
    refuse_deployed(path := config_path(config))
    noted = _noted_folder(path)
    if noted and has_state(noted) and (runner_is_running(noted) or noted == _written_folder(path)):
        return BoxLocation(path, noted, config)  # the usual case, which need not wait for the settings to load
    location = expected_location(config)
    if has_state(location.base_dir):
        _check_ownership(location)
        return location
    if isinstance(location.loaded, ConfigError):
        raise location.loaded
    raise NoBox(
        f"There is no box here: no runner has used {location.base_dir}, the state folder of {location.config}."
        " Nothing was done.\n"
        "  - If it has never run, start it: pigeon run\n"
        "  - If it has another config or runs as another user, pass --config, as that user.\n"
        "  - If it is in a container: podman exec pigeon pigeon COMMAND\n"
        "  - If pigeon-deploy set it up: pigeon-deploy exec -- COMMAND"
    )


def expected_location(config: Path | None) -> BoxLocation:
    """Where the state of this config's box is, or would be. It may not exist."""
    path = config_path(config)
    noted, loaded = _noted_folder(path), _load(config)
    if isinstance(loaded, ConfigError):
        if not (noted or os.path.lexists(path) or config is None):
            raise loaded  # a mistyped --config must not lead to the default box
        return BoxLocation(path, _base_dir_of_broken(path, noted), config)
    # While a change of base_dir waits for a restart, the box is where its runner is.
    return BoxLocation(path, noted if noted and runner_is_running(noted) else loaded.settings.base_dir, config)


def has_state(base_dir: Path) -> bool:
    try:
        return (base_dir / FILE_NAME).exists() or runner_is_running(base_dir)
    except PermissionError:
        raise Unavailable(f"{base_dir} belongs to another user. Run the command as the runner's user.") from None


def refuse_deployed(config: Path) -> None:
    """Raises NoBox for the config that pigeon-deploy keeps of a box on another machine."""
    if deployment := deployment_name(config):
        raise NoBox(
            f"{config} is the copy that pigeon-deploy keeps, and its box is on another machine. Nothing was done."
            f" Run the command there: pigeon-deploy exec --name {deployment} -- COMMAND"
        )


def deployment_name(config: Path) -> str | None:
    """The name of the deployment, if pigeon-deploy wrote this config."""
    with suppress(ConfigError):
        if name := read_config(config).get(DEPLOYMENT_MARK):
            return str(name)
    # The record beside it tells too, for a config that is broken or was written by 1.0.0.
    with suppress(ConfigError):
        record = read_config(config.resolve().with_name("record.json"))
        if config.resolve().name == "config.json" and {"format", "kind", "name"} <= record.keys():
            return str(record["name"])
    return None


def _load(config: Path | None) -> "Loaded | ConfigError":
    from homing_pigeon.config.loading import load

    try:
        return load(config)
    except ConfigError as error:
        return error


def _noted_folder(config: Path) -> Path | None:
    """The state folder of the last runner with this config.

    None if a runner with another config has used that folder since, or if the config was copied.
    """
    noted = _read_pointer(state_pointer(config))
    return noted if noted and _read_pointer(noted / CONFIG_POINTER) == config else None


def _written_folder(config: Path) -> Path | None:
    """The state folder that the environment or the config names, or the default. None if the config is unreadable."""
    try:
        named = read_config(config).get("base_dir")
    except ConfigError:
        return None
    named = next((value for name, value in os.environ.items() if name.upper() == "PIGEON_BASE_DIR"), named)
    return expand_home(str(named)).absolute() if named else default_state_folder()


def _base_dir_of_broken(config: Path, noted: Path | None) -> Path:
    if noted and runner_is_running(noted):
        return noted
    named = os.environ.get("PIGEON_BASE_DIR")
    with suppress(OSError, ValueError), config.open("rb") as file:
        content = file.read(MAX_CONFIG_BYTES)
        if not named and (found := _BASE_DIR.search(content.decode(json.detect_encoding(content), "replace"))):
            named = json.loads(found[1])
    if named:
        return expand_home(named).absolute()
    return noted or default_state_folder()


def _check_ownership(location: BoxLocation) -> None:
    """Two configs may name one state folder, often the default. They are of one box only if they share a key."""
    other = _read_pointer(location.base_dir / CONFIG_POINTER)
    if other is None or not other.exists() or other.resolve() == location.config.resolve():
        return
    if isinstance(location.loaded, ConfigError):
        raise location.loaded
    if not isinstance(theirs := _load(other), ConfigError):
        secrets = {key.secret for key in theirs.settings.keyring}
        if any(key.secret in secrets for key in location.loaded.settings.keyring):
            return
    raise NoBox(
        f"The box in {location.base_dir} runs on {other}, and {location.config} does not hold one of its keys. Nothing"
        f" was done. For that box, pass --config {shlex.quote(str(other))}."
        " For a deployed one: pigeon-deploy exec -- COMMAND"
    )


def _read_pointer(file: Path) -> Path | None:
    try:
        content = file.read_bytes()
    except OSError:
        return None
    return Path(os.fsdecode(content)) if content and b"\0" not in content else None
