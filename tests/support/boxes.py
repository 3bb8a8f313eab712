"""A box in the test's own process, for testing one part without a runner."""

import itertools
import time

from homing_pigeon.config.file import write_config
from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import load
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.context import AppContext
from homing_pigeon.protocol.signing import compact
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import Ledger, Origin

_numbers = itertools.count(1)


def base_config(folder, **settings):
    return {"base_dir": str(folder / "state"), "shared_secret": new_secret(), "transports": ["file"]} | settings


def make_box(folder, **settings):
    write_config(folder / "config.json", base_config(folder, **settings))
    loaded = load(folder / "config.json")
    return AppContext(LiveConfig(loaded), Database(loaded.settings.base_dir))


def receive_job(box, script="true", key_id="", **members):
    """Put a job in the ledger, as intake would."""
    job = {"job_id": f"job-{next(_numbers)}", "kind": "exec", "script": script} | members
    key = box.settings.keyring.find(key_id)
    return Ledger(box.db).receive(
        compact(job).encode(),
        Origin("file", box.principals.holding(key).id, key_id, sealed=True),
        job_id=job["job_id"],
        key_name=key.name,
        digest="0" * 96,
        kind=job["kind"],
        title=(script or "")[:80],
        workspace=job.get("workspace"),
        issued_at=time.time(),
    )


def wait_for(find, what="the condition", timeout=30):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        if found := find():
            return found
        time.sleep(0.01)
    raise TimeoutError(f"waited {timeout} s for {what}")
