"""A database that is damaged, deleted or rolled back: a clear message, a way back, and never a second run."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from homing_pigeon.store import rollback
from homing_pigeon.store.database import FILE_NAME
from tests.soak.sizes import BOUNDED, sized
from tests.soak.traffic import Traffic, outside_folders
from tests.support.boxes import wait_for

pytestmark = BOUNDED

PAGE = 4096
WAITING = "waiting" + " " * 3 * PAGE


def query(runner, sql):
    with closing(sqlite3.connect(runner.state / FILE_NAME)) as db:
        return db.execute(sql).fetchall()


def remove_database(runner):
    for path in runner.state.glob(f"{FILE_NAME}*"):
        path.unlink()


def overwrite(runner, offset, content):
    with (runner.state / FILE_NAME).open("r+b") as file:
        file.seek(offset)
        file.write(content)


def wipe_root_page(name):
    def damage(runner):
        [(page,)] = query(runner, f"SELECT rootpage FROM sqlite_schema WHERE name = '{name}'")
        overwrite(runner, (page - 1) * PAGE, bytes(PAGE))

    return damage


def garble(text):
    def damage(runner):
        content = (runner.state / FILE_NAME).read_bytes()
        assert text in content
        (runner.state / FILE_NAME).write_bytes(content.replace(text, b"\xff" * len(text)))

    return damage


def truncate(runner):
    content = (runner.state / FILE_NAME).read_bytes()
    (runner.state / FILE_NAME).write_bytes(content[: len(content) // 2])


def queue_behind_a_gate(traffic, gate):
    """Returns the ids of three jobs that are acknowledged and have not started."""
    first = traffic.job(f"until [ -e {gate} ]; do sleep 0.02; done")
    wait_for(lambda: traffic.runs[first], "the first job")
    waiting = [traffic.job(f"# {WAITING}") for _ in range(3)]
    wait_for(lambda: all(f"job {job_id} received" in traffic.runner.log for job_id in waiting), "the queue")
    return waiting


@pytest.fixture
def traffic(make_runner, tmp_path):
    return Traffic(make_runner(**outside_folders(tmp_path)), tmp_path)


@pytest.fixture
def crashed(traffic, tmp_path):
    """A dead runner with finished, running and waiting jobs, all in the database's main file."""
    for _ in range(sized(3, 100)):
        traffic.job("echo done")
    traffic.settle()
    queue_behind_a_gate(traffic, tmp_path / "gate")
    traffic.runner.kill()
    (tmp_path / "gate").touch()
    query(traffic.runner, "PRAGMA wal_checkpoint(TRUNCATE)")
    return traffic


def start_or_complain(runner):
    """Start the runner, and return whether it started. If not, it must have said what to do."""
    before = len(runner.log)
    runner.start(wait=False)
    wait_for(lambda: " ready on " in runner.log[before:] or runner.process.poll() is not None, "the start")
    assert runner.process.poll() is None or "pigeon recover" in runner.log[before:], runner.log[before:]
    return runner.process.poll() is None


def recover(runner):
    runner.stop()
    recovery = runner.owner("recover")
    assert recovery.returncode == 0, recovery.stderr
    runner.start()


def check_replays(traffic):
    traffic.replay_all()
    traffic.clock_offset = 2  # a job's time is in whole seconds, and the last one's second is distrusted
    assert traffic.works()
    traffic.check_account()


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(wipe_root_page("sqlite_autoindex_jobs_1"), id="index of ids"),
        pytest.param(garble(b"# waiting"), id="waiting jobs' texts"),
        *sized(
            [],
            [
                pytest.param(lambda runner: overwrite(runner, 0, bytes(100)), id="header"),
                pytest.param(truncate, id="truncated"),
                pytest.param(wipe_root_page("jobs"), id="ledger"),
                pytest.param(wipe_root_page("requests"), id="requests"),
                pytest.param(wipe_root_page("marks"), id="marks"),
                pytest.param(garble(b'"transport"'), id="origins"),
            ],
        ),
    ],
)
def test_damage_stops_the_runner_until_it_is_recovered(crashed, damage):
    damage(crashed.runner)
    assert not start_or_complain(crashed.runner)
    recover(crashed.runner)
    check_replays(crashed)


@pytest.mark.parametrize("seed", range(sized(1, 40)))
def test_random_pages_are_lost(crashed, seed):
    runner, chance = crashed.runner, random.Random(seed)
    for page in chance.sample(range((runner.state / FILE_NAME).stat().st_size // PAGE), 3):
        overwrite(runner, page * PAGE, chance.choice([bytes, chance.randbytes])(PAGE))
    if start_or_complain(runner):
        for ident in crashed.sent:
            crashed.repeat(ident)
        wait_for(lambda: not crashed.collect() or "pigeon recover" in runner.log, "answers or a complaint")
    recover(runner)
    check_replays(crashed)


def test_the_database_is_deleted(crashed):
    remove_database(crashed.runner)
    assert "the ledger has lost jobs" in crashed.runner.start().log
    check_replays(crashed)
    assert "no longer knows" in crashed.answers["job-0"][-1]["stderr"]


def test_the_database_is_restored_from_a_backup(traffic, tmp_path):
    runner, backup = traffic.runner, tmp_path / "backup"
    waiting = queue_behind_a_gate(traffic, tmp_path / "gate")
    query(runner, f"VACUUM INTO '{backup}'")
    (tmp_path / "gate").touch()
    traffic.clock_offset = -60  # so that the newest time in the backup is still the newest
    later = traffic.job()
    traffic.settle()
    runner.kill()
    remove_database(runner)
    shutil.copy(backup, runner.state / FILE_NAME)
    assert "the ledger has lost jobs" in runner.start().log
    check_replays(traffic)
    assert [traffic.runs[job_id] for job_id in (*waiting, later)] == [1, 1, 1, 1]


def test_both_records_are_damaged(crashed):
    remove_database(crashed.runner)
    (crashed.runner.state / rollback.FILE_NAME).write_bytes(bytes(21))
    assert not start_or_complain(crashed.runner)
    recover(crashed.runner)
    crashed.replay_all()
    assert "no longer knows" in crashed.answer(crashed.job())["stderr"]
    crashed.check_account()
