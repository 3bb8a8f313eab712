"""Choose the backend that the settings ask for."""

import logging
import os
import sys
from importlib.util import find_spec

from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.portable import missing_consent, portable_faults
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError, Unavailable
from homing_pigeon.execution.backends.bubblewrap import kill_strays
from homing_pigeon.execution.backends.cgroups import take_delegated_cgroup
from homing_pigeon.execution.backends.interface import Backend
from homing_pigeon.execution.backends.mount_points import remove_noted_mount_points
from homing_pigeon.execution.backends.sandboxed import SandboxedBackend
from homing_pigeon.execution.trial import sandbox_fault
from homing_pigeon.workspaces.exposure import private_paths

log = logging.getLogger(__name__)


def open_backend(config: LiveConfig) -> Backend:
    """Clear away what a killed runner left of its sandboxes, and make the backend. Hold the state folder's lock.

    Raises Unavailable if the sandbox is asked for and cannot run a trial job.
    """
    settings = config.current()
    if (folder := settings.real_base_dir / "sandbox").exists():
        kill_strays(folder)  # first, since removing a mount point lifts its mask
        remove_noted_mount_points(folder)
    if settings.portable:
        return _portable_backend(settings)
    if settings.security.modes.confinement == "audit":
        verdict = sandbox_fault(settings) or "the sandbox works, and `enforce` would use it"
        log.warning("confinement is `audit`: %s", verdict)
    if not settings.sandboxed:
        from homing_pigeon.execution.backends.unsandboxed import UnsandboxedBackend

        return UnsandboxedBackend()
    backend = SandboxedBackend(settings, folder, lambda: private_paths(config.loaded))
    backend.cgroups = take_delegated_cgroup(settings.security.confinement)
    if fault := sandbox_fault(settings, backend):
        raise Unavailable(f"security.modes.confinement is `enforce`, so no job is taken. {fault}")
    if os.geteuid() == 0:
        log.warning("running as root weakens the sandbox; use an ordinary user (docs/security.md)")
    return backend


def _portable_backend(settings: Settings) -> Backend:
    if refusal := missing_consent(settings) or "\n".join(portable_faults(settings)):
        raise ConfigError(refusal)
    if find_spec("watchdog") is None:  # on Linux it is not installed with the runner
        raise Unavailable("The portable backend needs watchdog. Run: pip install watchdog")
    if sys.platform == "win32":
        from homing_pigeon.execution.backends.windows import WindowsBackend

        return WindowsBackend(settings.base_dir)
    from homing_pigeon.execution.backends.portable import PortableBackend

    return PortableBackend(settings.base_dir)
