"""Going back after a failed upgrade, when the failed version has already migrated the ledger."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from homing_pigeon.errors import PigeonError
from homing_pigeon.store.answered import Answered
from homing_pigeon.store.database import Database
from homing_pigeon.store.pause import set_paused
from homing_pigeon.store.revocations import revoke_fingerprint
from homing_pigeon.store.rollback import RollbackGuard
from pigeon_deploy import proof
from pigeon_deploy.recipes.operations import template
from tests.promises.freeze import RELEASES
from tests.support import wire
from tests.support.boxes import wait_for
from tests.support.hosts import PROGRAMS, break_release, running_version

RELEASED_LEDGER = RELEASES / "1.0.0/state/pigeon.db"
# Each version but the first migrates the ledger when it starts.
MIGRATE = """
cd "$(grep -o '/etc/pigeon-appliance/[0-9a-f]*' /etc/systemd/system/pigeon-appliance.service)"
grep -qF 1.9.0 about.json || /usr/bin/python3 -c "import sqlite3
sqlite3.connect('/var/lib/pigeon-appliance/state/pigeon.db').execute('PRAGMA user_version = 99')"
"""


def ask(file, sql):
    with closing(sqlite3.connect(file)) as db, db:
        return db.execute(sql).fetchall()


@pytest.fixture
def ledger(tmp_path):
    """The ledger of release 1.0.0, migrated, with the copy from before that beside it."""
    for name in ("pigeon.db", "copy.db"):
        shutil.copy(RELEASED_LEDGER, tmp_path / name)
    Database(tmp_path).close()
    return tmp_path / "pigeon.db"


def restore(ledger):
    line = [sys.executable, "-I", "-S", "-", ledger, ledger.with_name("copy.db"), ledger.with_name("abandoned.db")]
    return subprocess.run(line, input=template("restore_ledger.py"), capture_output=True, text=True)


def test_what_was_decided_under_the_failed_version_stays_decided(ledger):
    with closing(Database(ledger.parent)) as db:
        set_paused(db, paused=True)
        revoke_fingerprint(db, "k-lost", "laptop")
        db.execute("UPDATE jobs SET state = 'finished' WHERE job_id = 'queued'")
        db.execute("UPDATE sqlite_sequence SET seq = 40 WHERE name = 'jobs'")
    assert "as it was before" in restore(ledger).stdout
    assert ask(ledger, "PRAGMA user_version") == [(6,)] < ask(ledger.with_name("abandoned.db"), "PRAGMA user_version")
    assert ask(ledger, "SELECT name FROM revoked_keys WHERE key = 'k-lost'") == [("laptop",)]
    assert ask(ledger, "SELECT count(*) FROM marks WHERE name = 'paused_at'") == [(1,)]
    states = dict(ask(ledger, "SELECT job_id, state FROM jobs"))
    assert (states["queued"], states["held"]) == ("started", "held")
    assert ask(ledger, "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'") == [(40,)]


def test_a_job_that_the_failed_version_took_and_never_started_cannot_come_again(ledger):
    """Its sender was told that it was refused or cancelled, and may have sent it anew. No start notes such a job."""
    now = time.time() + 1000
    columns = "job_id, key, key_name, digest, kind, title, origin, state, issued_at, received_at"
    for job_id, issued_at in (("cancelled", now), ("dated-next-year", now + 3e7)):
        values = f"'{job_id}', 'k', 'k', '', 'exec', '', '{{}}', 'finished', {issued_at}, {now}"
        ask(ledger, f"INSERT INTO jobs ({columns}) VALUES ({values})")
    ask(ledger, f"INSERT INTO cancellations VALUES ('not-yet-here', 'k', {now})")
    assert "as it was before" in restore(ledger).stdout
    with closing(Database(ledger.parent)) as db:
        assert RollbackGuard(db).hides(now) and not RollbackGuard(db).hides(now + 2)
        assert Answered(db).was_cancelled("not-yet-here", "k")


def test_a_job_that_the_failed_version_ran_does_not_run_again(make_runner, tmp_path):
    runner = make_runner()
    runner.stop()
    ledger = runner.state / "pigeon.db"
    with closing(sqlite3.connect(ledger)) as db:
        db.execute("VACUUM INTO ?", [str(ledger.with_name("copy.db"))])
    runner.start().run(f"echo ran >>{tmp_path}/runs", job_id="during")
    request = json.loads(runner.owner("show", "during", "--json").stdout)["request"]
    runner.stop()
    ask(ledger, "PRAGMA user_version = 9999")
    assert "as it was before" in restore(ledger).stdout

    wire.post(runner.start(), request)
    wait_for(lambda: "job during rejected: this box no longer knows" in runner.log, "the refusal")
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_revoked_grant_does_not_come_back(ledger):
    for grant in ("kept", "revoked"):
        ask(ledger, f"INSERT INTO host_grants VALUES ('{grant}', 'k', '{grant}.example.org', 'job', '', 0, NULL)")
    shutil.copy(ledger, ledger.with_name("copy.db"))
    ask(ledger, "DELETE FROM host_grants WHERE id = 'revoked'")
    ask(ledger, "PRAGMA user_version = 9999")
    assert "as it was before" in restore(ledger).stdout
    assert ask(ledger, "SELECT id FROM host_grants") == [("kept",)]


def test_a_ledger_that_was_not_migrated_is_never_wound_back(ledger):
    shutil.copy(ledger, ledger.with_name("copy.db"))
    ask(ledger, "UPDATE jobs SET title = 'newer'")
    assert restore(ledger).returncode == 0
    assert ask(ledger, "SELECT DISTINCT title FROM jobs") == [("newer",)]


def test_nothing_is_restored_if_the_revocations_cannot_be_read(ledger):
    ask(ledger, "ALTER TABLE revoked_keys RENAME TO other")
    assert restore(ledger).returncode == 1
    assert ask(ledger, "PRAGMA user_version") > [(6,)]


@pytest.mark.needs(*PROGRAMS)
@pytest.mark.needs_root
def test_a_host_restores_the_ledger_only_in_a_rollback(host, command, releases, monkeypatch):
    folder, place = host
    data = folder / "lib/pigeon-appliance"
    assert command("ssh", *place, "--mailbox", "a@gmail.com", *releases["1.9.0"], "--yes").code == 0
    shutil.copy(RELEASED_LEDGER, data / "state")
    (folder / "on-start").write_text(MIGRATE)

    def state():
        return running_version(folder), ask(data / "state/pigeon.db", "PRAGMA user_version")[0][0]

    break_release(folder, releases["1.10.0"])
    said = command("upgrade", *releases["1.10.0"], "--yes").said
    assert "went back" in said and "rolled back: 1.9.0" in said and state() == ("1.9.0", 6), said

    def no_answer(config):
        assert state() == ("2.0.0", 99)
        raise PigeonError("no answer")

    with monkeypatch.context() as patch:
        patch.setattr(proof, "send_job", no_answer)
        assert "rolled back: 1.9.0" in command("upgrade", *releases["2.0.0"], "--yes").said
    assert state() == ("1.9.0", 6)

    assert command("upgrade", *releases["2.0.0"], "--yes").code == 0
    assert state() == ("2.0.0", 99) and [path.name for path in data.iterdir()] == ["state"]
