import time

import pytest

from homing_pigeon.control.health import Health, TransportStatus, saved_statuses
from tests.support.boxes import make_box, wait_for
from tests.support.runners import free_port


@pytest.fixture
def box(tmp_path):
    return make_box(tmp_path)


def faults(box):
    return {name: status.fault(box.settings, time.time()) for name, status in saved_statuses(box.db).items()}


def test_each_change_is_saved_at_once(box):
    health = Health(box, ["email", "file"])
    health.alive("file")
    assert faults(box) == {"email": "has not connected yet", "file": None}
    health.alive("email")
    health.failed("file", "gone\x1b[2J")
    assert faults(box) == {"email": None, "file": "is failing: gone\\x1b[2J"}
    health.alive("file")
    assert faults(box) == {"email": None, "file": None}


def test_steady_success_is_saved_only_now_and_then(box, monkeypatch):
    health = Health(box, ["file"])
    health.alive("file")
    first = saved_statuses(box.db)
    health.alive("file")
    assert saved_statuses(box.db) == first != health.statuses()
    later = time.monotonic() + 61
    monkeypatch.setattr(time, "monotonic", lambda: later)
    health.alive("file")
    assert saved_statuses(box.db) == health.statuses()


def test_a_new_runner_forgets_the_last_one(box):
    Health(box, ["file", "nats"]).alive("file")
    Health(box, ["file"])
    assert faults(box) == {"file": "has not connected yet"}


def test_a_ledger_that_cannot_be_written_ends_no_transport_and_is_caught_up(box):
    health = Health(box, ["file"])
    box.db.execute("PRAGMA query_only = ON")
    health.alive("file")
    assert faults(box) == {"file": "has not connected yet"}
    box.db.execute("PRAGMA query_only = OFF")
    health.alive("file")
    assert faults(box) == {"file": None}


def test_long_silence_is_a_fault_unless_polls_are_that_rare(box):
    status = TransportStatus(alive_at=0)
    assert status.fault(box.settings, 600) is None
    assert status.fault(box.settings, 1200) == "has been silent for 20 minutes"
    assert status.fault(box.settings.replacing({"poll_interval_sec": 3600}), 4000) is None


def test_the_command_follows_a_runner_from_before_its_start_to_its_crash(make_runner):
    runner = make_runner(start=False)
    before = runner.owner("health")
    assert (before.returncode, "no runner" in before.stderr, runner.state.exists()) == (1, True, False)
    runner.start()
    wait_for(lambda: runner.owner("health").returncode == 0, "health")
    runner.kill()
    assert runner.owner("health").returncode == 1


def test_the_command_names_a_transport_that_is_down(make_runner):
    queue = {"url": f"http://127.0.0.1:{free_port()}"}
    token = {"HOMING_PIGEON_QUEUE_TOKEN": "unused"}
    runner = make_runner(start=False, transports=["file", "queues"], transport_queues=queue, env=token)
    runner.start(wait=False)
    wait_for(lambda: "queues is failing" in runner.owner("health").stderr, "the failure")
    assert runner.owner("health").returncode == 1


def test_the_command_fails_when_the_ledger_cannot_be_written(make_runner):
    runner = make_runner()
    wait_for(lambda: runner.owner("health").returncode == 0, "health")
    (runner.state / "pigeon.db").unlink()
    (runner.state / "pigeon.db").mkdir()
    report = runner.owner("health")
    assert (report.returncode, "pigeon.db" in report.stderr) == (1, True)
