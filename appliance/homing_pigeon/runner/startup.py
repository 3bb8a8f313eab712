"""What has to hold before the runner takes a job."""

import logging
import os

from homing_pigeon.context import AppContext
from homing_pigeon.errors import Unavailable
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.execution.trial import sandbox_fault
from homing_pigeon.workspaces.exposure import private_paths

log = logging.getLogger(__name__)


def open_sandbox_builder(context: AppContext) -> SandboxBuilder:
    """Raises unless the sandbox, if it is asked for, has run a trial job."""
    settings, loaded = context.settings, context.config.loaded
    builder = SandboxBuilder(settings, settings.base_dir.resolve() / "sandbox", private_paths(loaded))
    context.config.on_reload(lambda new, edited: builder.follow(new, private_paths(edited)))
    if settings.sandboxed and (fault := sandbox_fault(settings, builder)):
        raise Unavailable(f"security.modes.confinement is `enforce`, so no job is taken. {fault}")
    if settings.sandboxed and os.geteuid() == 0:
        log.warning("running as root weakens the sandbox; use an ordinary user (docs/security.md)")
    if settings.security.modes.confinement == "audit":
        log.warning(
            "confinement is `audit`: %s", sandbox_fault(settings) or "the sandbox works, and `enforce` would use it"
        )
    return builder
