"""Records what this release stores and offers, for later ones to be held to: `python -m tests.promises.freeze`."""

import hashlib
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from homing_pigeon import __version__
from tests.promises.surface import surface
from tests.support.boxes import wait_for
from tests.support.runners import Runner

RELEASES = Path(__file__).with_name("releases")
FOR_EVER = 10**9
# Databases are copied apart from the rest. The others belong to one run, or to the transport.
NOT_STORED = ("*.db", "*.db-*", "doorbell", "runner.lock", "control.sock", "config-path", "*inbox", "outbox")
CONFIG = {
    "_comment": "Nothing here expires, so that a test in any year finds it all.",
    **dict.fromkeys(("max_job_age_sec", "approval_timeout_sec", "result_stash_retention_sec"), FOR_EVER),
    **dict.fromkeys(("output_retention_days", "workspace_retention_days"), 10**5),
    "transports": ["file"],
    "profile": "eyes-open",
    "max_result_view": "redacted",
    "approval": "flagged",
    "key_policies": {"default": {"denied_env": ["TOKEN"], "max_args": 8}},
    "recipes": {"greet": {"script": 'echo "hello $1"', "args_pattern": "[a-z]+"}},
    "local_signal_port": 0,
    "resources": {"enabled": False},
}


def runner_for(folder, config):
    runner = Runner(folder)
    runner.config = config | {"base_dir": str(runner.state), "shared_secret": hashlib.sha256(b"release").hexdigest()}
    runner.reconfigure()
    return runner


def live_a_little(runner):
    """Leaves a job in each state, and a row in most tables."""
    client = runner.client
    runner.run("echo kept | tee note", job_id="finished", workspace="desk")
    runner.run("no-such-tool", job_id="failed")
    runner.run("printf 'cat ~/.s%s/id_rsa' sh > next.sh", job_id="remediated")
    client.submit('[ -n "$RUN_THE_REST" ] || exit 0\nmkfs.ext4 /dev/absent', job_id="held")
    wait_for(lambda: client.status("held")["state"] == "held")
    runner.owner("note", "The loft is in the attic.")
    client.submit("sleep 60", job_id="started")
    client.submit("echo later", job_id="queued")
    wait_for(lambda: [client.status(name)["state"] for name in ("started", "queued")] == ["running", "queued"])
    runner.kill()


def freeze(target):
    target.mkdir(parents=True)  # a release is frozen once
    with tempfile.TemporaryDirectory() as scratch:
        (target / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(surface(Path(scratch)))))
        (target / "config.json").write_text(json.dumps(CONFIG, indent=2) + "\n")
        live_a_little(runner := runner_for(Path(scratch, "box"), CONFIG).start())
        shutil.copytree(runner.state, target / "state", ignore=shutil.ignore_patterns(*NOT_STORED))
        for database in runner.state.rglob("*.db"):
            with closing(sqlite3.connect(database)) as db:
                db.execute("VACUUM INTO ?", [str(target / "state" / database.relative_to(runner.state))])


if __name__ == "__main__":
    freeze(RELEASES / __version__)
