"""Add keys to the config file, change their policies, give them new secrets and take them out."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from homing_pigeon.config.file import write_private_file
from homing_pigeon.config.loading import Loaded, check_edit
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.config.settings import Settings
from homing_pigeon.control.editing import checked_edit
from homing_pigeon.errors import ConfigError, UsageError
from homing_pigeon.protocol.framing import is_id
from homing_pigeon.protocol.keys import DEFAULT_KEY, Key
from homing_pigeon.system.home import expand_home

_FILES = "additional_secrets_files"


def find_key(settings: Settings, name: str) -> Key:
    if (key := settings.keyring.find(name.strip() or " ")) is None:
        raise UsageError(f"There is no key {name}. See `pigeon key list`.")
    return key


def new_key(settings: Settings, name: str) -> Key:
    if not is_id(name) or name.startswith(("k-", "_")) or name == DEFAULT_KEY:
        raise UsageError(f"Choose another name than {name!r}: a new one, of letters, digits, dots and dashes.")
    if settings.keyring.find(name):
        raise UsageError(f"There is a key {name} already. Choose another name, or change it with `pigeon key set`.")
    return Key(name, new_secret())


def put_secret(config: dict[str, Any], name: str, secret: str) -> None:
    """Write a key's secret into the config itself, in place of any file that held it."""
    if name == DEFAULT_KEY:
        config.pop("shared_secret_file", None)
        config["shared_secret"] = secret
    else:
        config.get(_FILES, {}).pop(name, None)
        config.setdefault("additional_secrets", {})[name] = secret


def add_key(config: dict[str, Any], key: Key, rules: Mapping[str, Any]) -> None:
    if key.name in config.get("additional_secrets", {}):  # another command has just added it
        raise UsageError(f"There is a key {key.name} already. Choose another name.")
    put_secret(config, key.name, key.secret)
    config.setdefault("key_policies", {})[key.name] = dict(rules)


def change_policy(
    config: dict[str, Any], settings: Settings, key: Key, rules: Mapping[str, Any], cleared: Collection[str]
) -> None:
    """Set and clear some rules of a key's policy. Its other rules stay."""
    if any(key.answers_to(sensor.key_id) for sensor in settings.sensors.values()):
        raise UsageError(f"The key {key.name} belongs to a sensor, so it can only file alerts.")
    _refer_by_name(config, key)
    # A key with no policy may set any variable. Changing another rule must not take that away unasked.
    unrestricted = settings.written_policy(key) is None and not settings.key_policies_default_deny
    start = {"allow_dangerous_env": True} if unrestricted else {}
    policy = config.setdefault("key_policies", {}).setdefault(key.name, start)
    for rule in cleared:
        if rule not in policy:
            raise UsageError(f"The policy of {key.name} has no rule {rule}. It has: {', '.join(policy) or 'none'}.")
        del policy[rule]
    policy.update(rules)


@contextmanager
def rotating(loaded: Loaded, key: Key) -> Iterator[tuple[dict[str, Any], Key]]:
    """Yield the config and the key with a new secret, which then goes into the config or its secret file."""
    setting = "shared_secret" if key.name == DEFAULT_KEY else f"additional_secrets.{key.name}"
    if (source := loaded.sources.get(setting, "")).startswith("environment"):
        raise UsageError(f"The secret of {key.name} comes from the {source}. Change it there, and restart the runner.")
    rotated = Key(key.name, new_secret())
    with checked_edit(loaded.path) as config:
        _refer_by_name(config, key)
        named = config.get("shared_secret_file") if key.name == DEFAULT_KEY else config.get(_FILES, {}).get(key.name)
        file = (loaded.path.parent / expand_home(named)).resolve() if named else None
        if file is None:
            put_secret(config, key.name, rotated.secret)
        elif not os.access(file.parent, os.W_OK):
            raise UsageError(f"The secret of {key.name} is in {file}, which cannot be replaced. Change it there.")
        yield config, rotated
    if file:
        write_private_file(file, f"{rotated.secret}\n".encode())


def remove_key(path: Path, name: str, fingerprints: Collection[str]) -> bool:
    """Take a revoked key and its policy out of the config. Returns False if the config cannot do without it."""
    try:
        with checked_edit(path) as config:
            check_edit(config, path)  # a broken config is left as it is, for its owner to mend
            for section in ("additional_secrets", _FILES, "key_policies"):
                config[section] = {n: v for n, v in config.get(section, {}).items() if n not in (name, *fingerprints)}
                if not config[section]:
                    del config[section]
            if any(map(check_edit(config, path).keyring.find, fingerprints)):
                raise ConfigError("it comes from elsewhere")
    except ConfigError:
        return False
    return True


def _refer_by_name(config: dict[str, Any], key: Key) -> None:
    """Policies and sensors may name a key by its fingerprint, which changes with the secret."""
    policies = config.get("key_policies", {})
    for alias in [name for name in policies if name != key.name and key.answers_to(name)]:
        policies[key.name] = policies.pop(alias)
    for sensor in config.get("sensors", {}).values():
        if isinstance(sensor, dict) and sensor.get("key_id") == key.fingerprint:
            sensor["key_id"] = key.name
