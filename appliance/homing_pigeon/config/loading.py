"""Load and check the settings. The environment overrides the file, which overrides the profile."""

import os
import shlex
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from homing_pigeon.config.faults import mail_faults, meaning_faults, secret_faults, shape_faults
from homing_pigeon.config.file import config_path, read_config, state_pointer
from homing_pigeon.config.layers import Layers
from homing_pigeon.config.profiles import read_profile
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.protocol.keys import DEFAULT_KEY, Key


class InvalidSettings(ConfigError):
    """The config was read, and has these faults."""

    def __init__(self, what: str, faults: list[str]) -> None:
        super().__init__("\n  - ".join([f"{what} cannot be used:", *faults]))
        self.faults = faults


@dataclass(frozen=True)
class Loaded:
    """Checked settings, and where they came from."""

    settings: Settings
    path: Path  # may not exist, when all comes from the environment
    sources: Mapping[str, str]  # where each dotted key that is not at its default came from
    warnings: tuple[str, ...]
    secret_files: tuple[Path, ...]

    @cached_property
    def files(self) -> tuple[Path, ...]:
        """The files that no job may read or change."""
        return self.path, state_pointer(self.path), *self.secret_files


def load(path: Path | None = None, *, needs_mailbox: bool = True) -> Loaded:
    """A path that is given must exist. The default one need not, since the environment can supply everything."""
    chosen = config_path(path)
    exists = path is not None or os.path.lexists(chosen)
    layers = _stack(read_config(chosen) if exists else {}, os.environ, chosen.parent)
    warnings = _check_mode(chosen) if exists else []
    what = f"The settings in {chosen}" if exists else f"With no config at {chosen}, the settings"
    settings = _validate(layers, what, needs_mailbox=needs_mailbox)
    if layers.ignored:
        warnings.append(f"these settings have no effect in this runner: {', '.join(layers.ignored)}")
    return Loaded(settings, chosen, layers.sources, tuple(warnings), tuple(layers.secret_files))


def load_settings(path: Path | None = None) -> Settings:
    return load(path).settings


def parse_settings(config: Mapping[str, Any], *, needs_mailbox: bool = True) -> Settings:
    """Settings from what a file would hold, with its profile but without the environment."""
    return _validate(_stack(config, {}, Path()), "The settings", needs_mailbox=needs_mailbox)


def check_edit(config: Mapping[str, Any], path: Path) -> Settings:
    """The settings that `load` would give if `config` were saved at `path`."""
    return _validate(_stack(config, os.environ, path.parent), "With this change, the settings", needs_mailbox=True)


def readable_keys(path: Path) -> list[Key]:
    """The keys in a config that may have faults. There are none if it is not JSON."""
    try:
        values = _stack(read_config(path) if os.path.lexists(path) else {}, os.environ, path.parent).values
    except ConfigError:
        return []
    named = values.get("additional_secrets")
    secrets = {DEFAULT_KEY: values.get("shared_secret")} | (named if isinstance(named, dict) else {})
    return [Key(name, secret.strip()) for name, secret in secrets.items() if isinstance(secret, str)]


def _stack(config: Mapping[str, Any], environ: Mapping[str, str], folder: Path) -> Layers:
    layers = Layers()
    if default := environ.get("PIGEON_DEFAULT_PROFILE"):  # the image sets it, and its sandbox outlasts another profile
        layers.add({"security": read_profile(default).get("security", {})}, f"profile {default}")
    named = environ.get("PIGEON_PROFILE", config.get("profile", default))
    if profile := str(named or "").strip().lower():
        layers.add(read_profile(profile) | {"profile": profile}, f"profile {profile}")
    layers.add(config, "config file", folder)
    layers.add_environment(environ)
    return layers


def _validate(layers: Layers, what: str, *, needs_mailbox: bool) -> Settings:
    faults = [*layers.faults, *secret_faults(layers.values), *(mail_faults(layers.values) if needs_mailbox else ())]
    try:
        settings = Settings.model_validate(layers.values)
    except ValidationError as invalid:
        faults += shape_faults(invalid)
    else:
        faults += meaning_faults(settings)
    if faults:
        raise InvalidSettings(what, faults)
    return settings


def _check_mode(path: Path) -> list[str]:
    mode = path.stat().st_mode if os.name == "posix" else 0
    mend = shlex.join(["chmod", "600", str(path)])
    if mode & stat.S_IWOTH and stat.S_ISREG(mode):
        raise ConfigError(f"Anyone on this machine can change {path}. Run: {mend}")
    return [f"others can read {path}; run: {mend}"] if mode & 0o077 else []
