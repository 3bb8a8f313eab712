"""The settings that are in force in a running runner. They follow the config file, except where a restart is needed."""

import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from homing_pigeon.config.faults import approval_faults, sandbox_faults
from homing_pigeon.config.loading import Loaded, load
from homing_pigeon.config.paging import missing_half, paging_faults
from homing_pigeon.config.sections import Section
from homing_pigeon.config.settings import MailSettings, Settings
from homing_pigeon.config.status import ConfigStatus, is_within
from homing_pigeon.errors import ConfigError

log = logging.getLogger(__name__)

# The settings that connections, listeners and the sandbox are built from at the start.
_NEED_RESTART = (
    *("base_dir", "runner_id", "transports", "transport_file", "transport_nats", "transport_dtls", "transport_queues"),
    *("dtls_greeting", "poll_interval_sec", *MailSettings.model_fields, "security.modes", "security.confinement"),
    *("sensors", "local_signals", "local_signal_port", "extensions_dir", "extension_review", "metrics"),
    *("backend", "allow_no_sandbox", "chat.email", "chat.proposals", "chat.addresses"),
)
_HOLDERS = "mailbox_login_holders"
_EXCEPTIONS = ("security.confinement.allowed_hosts", _HOLDERS)


def needs_restart(key: str) -> bool:
    return key not in _EXCEPTIONS and any(is_within(key, section) for section in _NEED_RESTART)


class LiveConfig:
    """Checks the config file and its secret files whenever the settings are read, and reloads them if they changed."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded  # the last version of the file that was applied
        self._settings = loaded.settings
        self._status = ConfigStatus()
        self._watched = (loaded.path, *loaded.secret_files)
        self._stamp = _stamp(self._watched)
        self._lock = threading.Lock()
        self._listeners: list[Callable[[Settings, Loaded], object]] = []

    def current(self) -> Settings:
        if _stamp(self._watched) != self._stamp:
            with self._lock:
                if (stamp := _stamp(self._watched)) != self._stamp:
                    try:
                        self._reload()
                    finally:
                        self._stamp = stamp  # set last, so that other threads wait for the new settings
        return self._settings

    @property
    def last_read(self) -> Settings:
        """What `current` last returned, with no look at the file. It is for right after a call that has looked."""
        return self._settings

    def status(self) -> ConfigStatus:
        self.current()
        return self._status

    def on_reload(self, listener: Callable[[Settings, Loaded], object]) -> None:
        """Have `listener` called with the new settings and the file that they came from, before anything can use them.

        It runs in whichever thread noticed the change, perhaps inside a transaction. So it must be quick, and must use
        neither `current` nor the database.
        """
        self._listeners.append(listener)

    def _reload(self) -> None:
        before = self._status
        try:
            edited = load(self.loaded.path)
        except ConfigError as error:
            self._status = ConfigStatus(before.waiting, [" ".join(str(error).split())])
            log.error("config not reloaded, so the running settings stay. %s", self._status.refused[0])
            return
        self._watched = (edited.path, *edited.secret_files)
        settings, self._status = apply_edit(self._settings, edited.settings)
        for listener in self._listeners:
            listener(settings, edited)
        self._settings, self.loaded = settings, edited
        for reason in self._status.refused:
            log.error("config not reloaded in full. %s", reason)
        if self._status.waiting:
            log.warning("restart the runner to apply: %s", ", ".join(self._status.waiting))
        if not self._status.refused:
            log.info("config reloaded")


def apply_edit(running: Settings, edited: Settings) -> tuple[Settings, ConfigStatus]:
    """The settings that hold after an edit, and what of the edit does not hold yet."""
    waiting = [key for key in changed_keys(running, edited) if needs_restart(key)]
    if edited.transport_file == running.transport_file and edited.transports == [*running.transports, "file"]:
        waiting.remove("transports")  # the runner starts this one at once, for an assistant on the same machine
    if edited.max_job_bytes > running.max_job_bytes:
        waiting.append("max_job_bytes")  # the transports keep the limit that they were opened with
    merged = edited
    for key in waiting:
        merged = _copy_value(running, merged, key.split("."))
    if holders := _holders_until_restart(running, edited):
        waiting.append(_HOLDERS)
        merged = merged.replacing({_HOLDERS: holders})
    # Only `sensors` limits a sensor's key to filing alerts, so that key must wait for it.
    early = [
        name
        for name, secret in edited.additional_secrets.items()
        if _is_sensor_key(edited, name) and not _is_sensor_key(merged, name)
        if secret != running.additional_secrets.get(name)
    ]
    waiting += [f"additional_secrets.{name}" for name in early]
    merged = merged.replacing({"additional_secrets": _without(merged.additional_secrets, early)})
    refused = []
    if edited.dri.enabled and edited.dri != running.dri:
        refused += [*paging_faults(edited.dri), *missing_half(edited.dri)]
        merged = merged.replacing({"dri": running.dri}) if refused else merged
    if [*approval_faults(merged), *sandbox_faults(merged)]:
        refused.append(f"The edit relies on {', '.join(waiting)}, so all of it waits until the runner is restarted.")
        return _with_common_keys(running, edited), ConfigStatus(waiting, refused)
    return merged, ConfigStatus(waiting, refused, "dri" if refused else None)


def changed_keys(old: BaseModel, new: BaseModel, prefix: str = "") -> Iterator[str]:
    """The dotted keys whose values differ. Sections are compared member by member."""
    for name in type(old).model_fields:
        was, now = getattr(old, name), getattr(new, name)
        if isinstance(was, Section) and isinstance(now, Section):
            yield from changed_keys(was, now, f"{prefix}{name}.")
        elif was != now:
            yield prefix + name


def _copy_value(source: Any, target: Any, path: list[str]) -> Any:
    """A copy of `target` that has the value which `source` has at `path`."""
    name, *rest = path
    value = _copy_value(getattr(source, name), getattr(target, name), rest) if rest else getattr(source, name)
    return target.replacing({name: value}) if isinstance(target, Settings) else target.model_copy(update={name: value})


def _holders_until_restart(running: Settings, edited: Settings) -> list[str]:
    """Empty unless the edit drops a holder of the mailbox's login, with which the runner may still be signed in."""
    if edited.mailbox_login_holders is None or "email" not in running.transports:
        return []
    assumed = [name for name in running.additional_secrets if not _is_sensor_key(running, name)]
    before = assumed if running.mailbox_login_holders is None else running.mailbox_login_holders
    return [] if set(before) <= set(edited.mailbox_login_holders) else sorted({*before, *edited.mailbox_login_holders})


def _is_sensor_key(settings: Settings, name: str) -> bool:
    key = settings.keyring.find(name)
    return key is not None and any(key.answers_to(sensor.key_id) for sensor in settings.sensors.values())


def _with_common_keys(running: Settings, edited: Settings) -> Settings:
    """The running settings without the secrets that the edit removed or replaced, since that cannot wait."""
    gone = [name for name, old in running.additional_secrets.items() if edited.additional_secrets.get(name) != old]
    shared = running.shared_secret if running.shared_secret == edited.shared_secret else None
    return running.replacing(
        {"shared_secret": shared, "additional_secrets": _without(running.additional_secrets, gone)}
    )


def _without(mapping: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in names}


def _stamp(paths: tuple[Path, ...]) -> list[tuple[int, ...] | None]:
    return [file_stamp(path) for path in paths]


def file_stamp(path: Path) -> tuple[int, ...] | None:
    """A value that differs once the file has changed. None if it is not there."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
