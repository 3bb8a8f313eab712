"""Merge the profile, the file and the environment into one tree of values, and note where each value came from."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from homing_pigeon.config.file import ENV_PREFIX
from homing_pigeon.config.settings import Settings
from homing_pigeon.system.home import expand_home
from homing_pigeon.text import nearest

MAX_DEPTH = 8
SECRET_KEYS = (
    *("shared_secret", "mailbox_password", "oauth_client_secret", "oauth_refresh_token"),
    *("transport_nats.password", "transport_nats.token", "transport_queues.token", "dri.telegram_bot_token"),
)

# The reference runner's settings that this one lacks. One in NOT_OFFERED is a fault unless its value is in _NOTHING.
_NOTHING: tuple[object, ...] = (None, False, "", "off", [], {})
NOT_OFFERED = (
    *("dag_mode", "require_review", "worker_allowlist", "worker_compartments", "review_patterns_extra"),
    *("inference.artifact_scan", "inference.yara_rules", "security.modes.job_user"),
)
NO_EFFECT = (
    *("task_timeout", "protocol_v2", "verbose", "transport_file.extension_poll_interval_sec"),
    *("security.modes.policy_env", "security.modes.policy_files", "security.modes.policy_args"),
)


class Layers:
    """The merged values. A later layer overrides an earlier one. All problems are collected in `faults`."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.sources: dict[str, str] = {}
        self.faults: list[str] = []
        self.ignored: list[str] = []
        self.secret_files: list[Path] = []

    def add(self, tree: Mapping[str, Any], source: str, folder: Path = Path()) -> None:
        """Merge one layer. The paths of its secret files are relative to `folder`."""
        leaves = dict(_leaves(tree, ()))
        for path, value in leaves.items():
            key = ".".join(path)
            if (secret := _secret_named_by(path)) is not None:
                if value and leaves.get(secret):
                    self.faults.append(f"{key}: {'.'.join(secret)} is set too; keep one of them")
                elif value:
                    file = folder / expand_home(str(value))
                    self._read_secret(secret, file, key, source)
            elif retired := next((old for old in NOT_OFFERED + NO_EFFECT if f"{key}.".startswith(f"{old}.")), None):
                self._retire(retired, value)
            elif not (key in SECRET_KEYS and value in ("", None)):
                self._set(path, value, source)

    def add_environment(self, environ: Mapping[str, str]) -> None:
        """Merge variables such as `PIGEON_METRICS__PORT=9464` and `PIGEON_TRANSPORTS='["file"]'`."""
        known = [*Settings.model_fields, *(f"{key}_file" for key in SECRET_KEYS), "additional_secrets_files"]
        for name in sorted(name for name in environ if name.startswith(ENV_PREFIX)):
            path = name.removeprefix(ENV_PREFIX).lower().split("__")
            if path[0] not in known:
                for near in nearest(path[0], known, 0.85):
                    self.faults.append(f"{name}: not a setting; did you mean {ENV_PREFIX}{near.upper()}?")
                continue
            value: Any = environ[name]
            if value.lstrip().startswith(("[", "{")) and ".".join(path) not in SECRET_KEYS:
                try:
                    value = json.loads(value)
                except (ValueError, RecursionError):
                    self.faults.append(f"{name}: starts like JSON but is not valid JSON")
                    continue
            for part in reversed(path):
                value = {part: value}
            self.add(value, f"environment ({name})")

    def _set(self, path: tuple[str, ...], value: Any, source: str) -> None:
        parent = self.values
        for part in path[:-1]:
            if not isinstance(parent.get(part), dict):
                parent[part] = {}
            parent = parent[part]
        if value != {} or not isinstance(parent.get(path[-1]), dict):
            parent[path[-1]] = value
            self.sources[".".join(path)] = source

    def _read_secret(self, path: tuple[str, ...], file: Path, key: str, source: str) -> None:
        try:
            self._set(path, file.read_text(encoding="utf-8-sig").strip(), source)
            self.secret_files.append(file.absolute())
        except (OSError, ValueError) as error:
            # The value is not shown: it may be the secret itself, put under the wrong key.
            self.faults.append(f"{key}: cannot read that file ({getattr(error, 'strerror', 'not UTF-8 text')})")

    def _retire(self, key: str, value: Any) -> None:
        if key in NOT_OFFERED and value not in _NOTHING:
            self.faults.append(f"{key}: this runner would not enforce it; remove it, and see docs/settings.md")
        elif key not in self.ignored:
            self.ignored.append(key)


def _leaves(tree: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in tree.items():
        if name.startswith("_"):
            continue
        if isinstance(value, dict) and len(above) < MAX_DEPTH:
            yield (*above, name), {}
            yield from _leaves(value, (*above, name))
        else:
            yield (*above, name), value


def _secret_named_by(path: tuple[str, ...]) -> tuple[str, ...] | None:
    """The secret that a `..._file` key stands for."""
    if path[0] == "additional_secrets_files":
        return ("additional_secrets", *path[1:]) if path[1:] else ()
    if path[0] == "job_secrets" and path[2:] == ("value_file",):
        return (*path[:2], "value")
    key = ".".join(path)
    return tuple(key[:-5].split(".")) if key.endswith("_file") and key[:-5] in SECRET_KEYS else None
