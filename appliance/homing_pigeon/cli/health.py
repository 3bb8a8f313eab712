"""`pigeon health`: the check that a container engine or a deploy runs."""

import time
from contextlib import closing

from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.config.loading import load_settings
from homing_pigeon.errors import PigeonError
from homing_pigeon.runner.health import saved_statuses
from homing_pigeon.store.database import Database
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.store.lock import runner_is_running


def health(config: ConfigOption = None) -> None:
    """Exit with 0 if the runner is running, its transports are alive and its ledger is writable, else with 1."""
    try:
        print(f"healthy: {_examine(config)}")
    except PigeonError as error:
        raise PigeonError(f"unhealthy: {error}") from None  # engines define only 0 and 1


def _examine(config: ConfigOption) -> str:
    settings = load_settings(config)
    if not runner_is_running(settings.base_dir):
        raise PigeonError(f"no runner is using {settings.base_dir}. Start one with `pigeon run`.")
    now = time.time()
    with closing(Database(settings.base_dir)) as db:
        KeyValueStore(db).set("health.checked_at", now)
        statuses = saved_statuses(db)
    if not statuses:
        raise PigeonError("the runner is still starting.")
    if faults := [f"{name} {fault}" for name, status in statuses.items() if (fault := status.fault(settings, now))]:
        raise PigeonError("; ".join(f"the transport {fault}" for fault in faults))
    return f"the ledger is writable, and these transports are alive: {', '.join(statuses)}"
