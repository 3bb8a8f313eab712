"""The box as a whole: how it is, what it allows, and the pause switch."""

import time
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon import __version__
from homing_pigeon.config.status import ConfigStatus
from homing_pigeon.control.registry import Control, operation_without_settings
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.store.pause import is_paused, set_paused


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
    from homing_pigeon.control.health import saved_statuses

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
