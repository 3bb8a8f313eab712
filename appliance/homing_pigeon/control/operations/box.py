"""The box as a whole: how it is, what it allows, and the pause switch."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from homing_pigeon import __version__
from homing_pigeon.config.live import ConfigStatus
from homing_pigeon.config.posture import REACH
from homing_pigeon.config.posture_report import Posture, SourcedStatement, explain
from homing_pigeon.control.health import saved_statuses
from homing_pigeon.control.limits import limit_statements
from homing_pigeon.control.operations.grants import list_grants
from homing_pigeon.control.operations.services import list_services
from homing_pigeon.control.registry import Control, operation, operation_without_settings
from homing_pigeon.execution.backends.cgroups import JobLimits
from homing_pigeon.execution.backends.sandboxed import SandboxedBackend
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.store.pause import is_paused, set_paused
from homing_pigeon.store.revocations import is_revoked
from homing_pigeon.transports.email.holders import login_holders


@dataclass(frozen=True)
class BoxStatus:
    version: str
    running: bool  # whether the runner is
    paused: bool
    state_folder: Path
    config_file: Path
    config: ConfigStatus
    jobs: dict[str, int]  # how many are running, queued and held
    transports: dict[str, str | None]  # what is wrong with each, if anything; empty unless the runner is running
    metrics_port: int | None


@operation_without_settings
def status(control: Control) -> BoxStatus:
    ledger, settings, config, now = Ledger(control.db), control.settings, control.context.config, time.time()
    running = control.jobs is not None
    transports = saved_statuses(control.db) if running else {}
    return BoxStatus(
        version=__version__,
        running=running,
        paused=is_paused(control.db),
        state_folder=settings.base_dir,
        config_file=config.loaded.path,
        config=config.status(),
        jobs={"running": ledger.count("started"), "queued": ledger.count("received"), "held": ledger.count("held")},
        transports={name: heard.fault(settings, now) for name, heard in transports.items()},
        metrics_port=settings.metrics.port or None,
    )


@operation_without_settings
def check_ledger(control: Control) -> None:
    """Raises unless the database can be written."""
    if not control.db.path.is_file():
        raise StoreError(f"{control.db.path} was removed while it was in use. Restart the runner.")
    KeyValueStore(control.db).set("health.checked_at", time.time())


@operation
def posture(control: Control) -> Posture:
    """What the settings in force allow, in plain words."""
    settings, config = control.settings, control.context.config
    revoked = [key for key in settings.keyring if is_revoked(control.db, key)]
    limits = limit_statements(settings.security.confinement, _job_limits(control)) if settings.sandboxed else []
    told = explain(settings, config.loaded, config.status(), revoked, login_holders(settings, control.db), limits)
    services = [
        SourcedStatement(
            REACH,
            f"The service {each.name} of {each.key_name} is running in {each.workspace}, with the ports {each.ports}.",
            {f"job {each.job_id}": each.key_name},
        )
        for each in list_services(control)
    ]
    granted = [
        SourcedStatement(
            REACH, f"Jobs of {grant.key_name} may also reach {grant.host}, {grant.term}.", {f"grant {grant.id}": "you"}
        )
        for grant in list_grants(control)
    ]
    end = 1 + max(index for index, statement in enumerate(told.statements) if statement.topic == REACH)
    return replace(told, statements=[*told.statements[:end], *granted, *services, *told.statements[end:]])


def _job_limits(control: Control) -> JobLimits | None:
    """The limits that the running runner sets on each whole job."""
    if control.jobs is None:
        return None
    backend = control.jobs.backend
    return backend.cgroups.limits if isinstance(backend, SandboxedBackend) and backend.cgroups else JobLimits()


@operation_without_settings
def pause(control: Control) -> None:
    """End running jobs, and reject waiting and new ones until `resume`."""
    with control.db.transaction():
        set_paused(control.db, paused=True)
        control.audit("paused")
    control.apply()


@operation_without_settings
def resume(control: Control) -> bool:
    """Returns whether the box was paused."""
    with control.db.transaction():
        if not is_paused(control.db):
            return False
        set_paused(control.db, paused=False)
        control.audit("resumed")
    control.apply()
    return True


@operation_without_settings
def apply_decisions(control: Control) -> None:
    """Have the runner act on the pause, revocations and approvals that are in the database."""
    control.apply()
