"""Settings that follow the file while the runner runs."""

import logging
import threading
from pathlib import Path

from homing_pigeon.config.faults import approval_faults
from homing_pigeon.config.loading import Loaded, load
from homing_pigeon.config.settings import IdentitySettings, MailSettings, Settings
from homing_pigeon.errors import ConfigError

log = logging.getLogger(__name__)

# What threads, sockets and the sandbox were built from.
NEED_RESTART = (
    *IdentitySettings.model_fields,
    *MailSettings.model_fields,
    *("transports", "transport_file", "transport_nats", "transport_dtls", "transport_queues", "security", "folders"),
    *("sensors", "local_signals", "local_signal_port", "extensions_dir", "extension_review", "metrics"),
    *("chat", "dri"),
)


class LiveConfig:
    """Looks at the file whenever the settings are wanted, so an edit holds for the next job with no polling."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded
        self._settings = loaded.settings
        self._stamp = _stamp(loaded.path)
        self._lock = threading.Lock()

    def current(self) -> Settings:
        if _stamp(self.loaded.path) != self._stamp:
            with self._lock:
                if (stamp := _stamp(self.loaded.path)) != self._stamp:
                    try:
                        self._reload()
                    finally:
                        self._stamp = stamp  # last, so that other threads wait for the new settings
        return self._settings

    def _reload(self) -> None:
        try:
            edited = load(self.loaded.path).settings
        except ConfigError as error:
            log.error("config not reloaded, so the running settings stay. %s", " ".join(str(error).split()))
            return
        kept = {name: getattr(self._settings, name) for name in NEED_RESTART if name != "profile"}
        # Taking a key away cannot wait for a restart.
        keys = self._settings.additional_secrets
        kept["additional_secrets"] = {name: keys[name] for name in keys if name in edited.additional_secrets}
        if waiting := [name for name, value in kept.items() if getattr(edited, name) != value]:
            log.warning("restart the runner to apply: %s", ", ".join(waiting))
        merged = edited.replacing(kept)
        if fault := next(approval_faults(merged), None):  # between an edited setting and one that waits for a restart
            log.error("config not reloaded, so the running settings stay. %s", fault)
            return
        self._settings = merged
        log.info("config reloaded")


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
