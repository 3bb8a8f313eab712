"""Keys take turns, and each stays within its share."""

import queue
import secrets
import threading

import pytest

from homing_pigeon.config.sections import Confinement
from homing_pigeon.errors import ConfigError
from homing_pigeon.execution.backends import cgroups
from homing_pigeon.jobs.queue import JobQueue
from homing_pigeon.sender import Client
from homing_pigeon.store.database import Database
from tests.support.boxes import make_box, receive_job, wait_for


def keys(**policies):
    return {"additional_secrets": {name: secrets.token_hex(32) for name in policies}, "key_policies": policies}


class HeldWorkers:
    """A queue whose jobs run until the test ends them."""

    def __init__(self, folder, **settings):
        self.box, self._started = make_box(folder, **settings), queue.SimpleQueue()
        self.queue = JobQueue(self.box, self._work)

    def add(self, key, count=1, **members):
        for number in range(count):
            self.queue.add(receive_job(self.box, f"{key}{number}", key, **members))

    def next(self):
        """The script of the next job to start, and a function that ends that job."""
        return self._started.get(timeout=30)

    def order(self, count):
        scripts = []
        for _ in range(count):
            script, end = self.next()
            scripts.append(script), end()
        return scripts

    def _work(self, record, _cancel_token, _spec):
        done = threading.Event()
        self._started.put((record.title, done.set))
        done.wait(30)


def test_keys_take_turns_and_each_keeps_its_order(tmp_path):
    workers = HeldWorkers(tmp_path, **keys(a={}, b={}, c={}))
    workers.add("a", 4)
    _, end = workers.next()
    workers.add("b", 2), workers.add("c", 1), end()
    assert workers.order(6) == ["b0", "c0", "a1", "b1", "a2", "a3"]
    assert workers.queue.wait_until_idle(30)


def test_a_free_worker_goes_to_the_key_that_runs_the_fewest(tmp_path):
    workers = HeldWorkers(tmp_path, workers=2, **keys(slow={}, quick={}))
    workers.add("slow", 4)
    (_, end_first), (_, end_second) = workers.next(), workers.next()
    workers.add("quick", 3), end_first()
    assert workers.order(3) == ["quick0", "quick1", "quick2"]
    end_second(), workers.order(2)


def test_max_running_leaves_workers_to_others(tmp_path):
    workers = HeldWorkers(tmp_path, workers=3, **keys(a={"max_running": 1}, b={}))
    workers.add("a", 2)
    _, end = workers.next()
    workers.add("b", 2)
    assert sorted(workers.order(2)) == ["b0", "b1"]
    assert workers.queue.queued == 1
    end()
    assert workers.order(1) == ["a1"]


@pytest.fixture
def shared_box(make_runner):
    """Gives a runner, and a client for each of its keys."""
    clients = []

    def make(policies, **settings):
        runner = make_runner(**keys(**policies), **settings)
        clients.extend(Client.from_config(runner.config_file, key_id=name) for name in policies)
        return runner, *clients

    yield make
    for client in clients:
        client.close()


def occupy(client):
    job_id = client.submit("sleep 60")
    wait_for(lambda: client.status(job_id)["state"] == "running")
    return job_id


def test_a_full_queue_still_takes_another_keys_job_and_runs_it_first(shared_box):
    _, busy, other = shared_box({"busy": {}, "other": {}}, max_queued_jobs=6)
    first = occupy(busy)
    flood = [busy.submit("sleep 60") for _ in range(20)]
    assert "max_queued_jobs (6)" in busy.wait(flood[-1], 30).stderr
    mine = [other.submit("true") for _ in range(3)]
    assert "max_queued_jobs (6)" in other.wait(mine[2], 30).stderr  # its part is a third, with the owner's key
    busy.cancel(first)
    assert other.wait(mine[0], 30).ok


def test_max_queued_holds_for_a_burst_and_counts_held_jobs(shared_box):
    runner, capped, asked = shared_box({"capped": {"max_queued": 2}, "asked": {"max_queued": 1, "approval": "always"}})
    held = asked.submit("true")
    wait_for(lambda: asked.status(held)["state"] == "held")
    assert "max_queued (1)" in asked.run("true").stderr
    occupy(runner.client)
    burst = [capped.submit("true") for _ in range(10)]
    assert "max_queued (2)" in capped.wait(burst[-1], 30).stderr
    assert [capped.status(job_id)["state"] for job_id in burst].count("queued") == 2


def test_max_jobs_per_hour_outlasts_a_restart_and_ends_with_the_hour(shared_box):
    runner, capped = shared_box({"capped": {"max_jobs_per_hour": 2}})
    assert [capped.run("true").ok for _ in range(3)] == [True, True, False]
    assert capped.box_info().ok
    assert runner.run("true")["exit_code"] == 0
    runner.stop(), runner.start()
    assert "max_jobs_per_hour (2) in the last hour; send it again in 60 min" in capped.run("true").stderr
    db = Database(runner.state)
    db.execute("UPDATE accepted_jobs SET at = at - 3600 WHERE rowid = 1")
    db.close()
    assert [capped.run("true").ok for _ in range(2)] == [True, False]


def test_raising_max_running_starts_a_waiting_job(shared_box):
    runner, capped = shared_box({"capped": {"max_running": 1}}, workers=2)
    occupy(capped)
    waiting = capped.submit("true")
    assert runner.run("true")["exit_code"] == 0
    assert capped.status(waiting)["state"] == "queued"
    runner.reconfigure(key_policies={"capped": {"max_running": 2}})
    assert capped.wait(waiting, 30).ok


def test_a_limit_that_needs_a_cgroup_stops_a_runner_that_has_none(monkeypatch):
    monkeypatch.setattr(cgroups, "_delegated_folder", lambda: None)
    assert cgroups.take_delegated_cgroup(Confinement()) is None
    with pytest.raises(ConfigError, match="max_job_cpus needs a delegated cgroup"):
        cgroups.take_delegated_cgroup(Confinement(max_job_cpus=1))
