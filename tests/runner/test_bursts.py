"""Many messages at once, which share commits and pooled sandboxes, get what each would have got alone."""

import os
import signal
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest

from homing_pigeon.protocol.sealing import seal
from tests.soak.launcher import Launcher, Trap
from tests.support import wire
from tests.support.boxes import wait_for
from tests.support.runners import SANDBOX


@contextmanager
def all_at_once(runner):
    """What is posted in here is found in one look, in order."""
    assert runner.client.ping().ok
    process = psutil.Process(runner.process.pid)
    process.suspend()
    try:
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()


def noting(tmp_path, number):
    return wire.job(f"echo {number} >> {tmp_path}/ran", job_id=f"job-{number}")


def ran(tmp_path):
    return [int(line) for line in (tmp_path / "ran").read_text().split()]


def test_jobs_run_once_and_in_order_among_repeats_forgeries_and_a_large_one(make_runner, tmp_path):
    runner = make_runner(workers=1)
    jobs = [noting(tmp_path, number) for number in range(40)]
    jobs[20]["script"] += "\n#" + "x" * 300_000
    with all_at_once(runner):
        for number, job in enumerate(jobs):
            wire.post(runner, job)
            if number % 9 == 0:
                wire.post(runner, job)
                wire.drop(runner, "job forged", seal(noting(tmp_path, -1), "a guess", "forged"))
        reused = wire.post(runner, wire.job(job_id="job-39"))
    assert sorted(wire.reply(runner, reused, number=n)["exit_code"] for n in (1, 2)) == [-2, 0]
    assert ran(tmp_path) == list(range(40))
    assert [path.name for path in (runner.state / "inbox").iterdir()] == ["done"]


def test_a_cancel_finds_the_job_just_before_it(make_runner, tmp_path):
    runner = make_runner(workers=1)
    with all_at_once(runner):
        wire.post(runner, wire.job("sleep 60"))
        doomed = wire.post(runner, noting(tmp_path, 1))
        cancel = {"v": 1, "type": "cancel", "job_id": doomed, "issued_at": wire.job()["issued_at"]}
        wire.post(runner, cancel, verb="cancel")
    assert wire.reply(runner, doomed, "result")["cancelled"] is True
    assert not (tmp_path / "ran").exists()
    runner.kill()


def test_the_queue_takes_no_more_than_its_limit(make_runner):
    runner = make_runner(workers=1, max_queued_jobs=3)
    running = runner.client.submit("sleep 60")
    wait_for(lambda: runner.client.status(running)["state"] == "running")
    with all_at_once(runner):
        waiting = [wire.post(runner, wire.job()) for _ in range(6)]
    assert all("max_queued_jobs" in wire.reply(runner, ident)["stderr"] for ident in waiting[3:])
    assert [runner.client.status(ident)["state"] for ident in waiting[:3]] == ["queued"] * 3
    runner.kill()


@pytest.mark.parametrize(
    "step",
    [
        ("runner.intake:TransportIntake.accept_all", "before", 1),
        ("store.jobs:Ledger.receive", "after", 3),
        ("jobs.queue:JobQueue.add", "before", 1),
        ("runner.intake:TransportIntake.accept_all", "after", 1),
    ],
)
def test_a_kill_within_a_shared_commit_loses_and_repeats_nothing(make_runner, tmp_path, step):
    runner = make_runner(start=False, workers=1)
    posted = [wire.post(runner, noting(tmp_path, number)) for number in range(6)]
    with Launcher() as launcher:
        words = ["run", "--config", runner.config_file]
        trapped = launcher.start(words, runner.log_file, trap=Trap(*step))
        assert trapped.has_ended(within=60) and trapped.wait() == -signal.SIGKILL
        launcher.start(words, runner.log_file)
        results = [wire.reply(runner, ident) for ident in posted]
    runs = Counter(ran(tmp_path))
    assert all(runs[n] == 1 or (runs[n] == 0 and result.get("interrupted")) for n, result in enumerate(results))
    assert sum("interrupted" in result for result in results) <= 1


def sandboxes(runner):
    wanted = {"ppid": runner.process.pid, "name": "bwrap"}
    return [each for each in psutil.process_iter(list(wanted)) if each.info == wanted]  # it skips one that has ended


@pytest.mark.needs("bwrap")
def test_each_job_has_a_new_sandbox_and_one_pooled_is_left_at_rest(make_runner):
    runner = make_runner(workers=2, security=SANDBOX)
    with all_at_once(runner):
        posted = [wire.post(runner, wire.job(f"ls -A . /tmp; touch a /tmp/a; echo {n}")) for n in range(24)]
    said = [wire.reply(runner, ident)["stdout"].split() for ident in posted]
    assert said == [[".:", "script", "/tmp:", str(n)] for n in range(24)]

    runner.reconfigure(workers=1)
    with all_at_once(runner):
        for _ in range(8):
            wire.post(runner, wire.job("sleep 60"))
    wait_for(lambda: len(sandboxes(runner)) > 2, "more pooled sandboxes")
    wait_for(lambda: len(sandboxes(runner)) == 2, "the running job's sandbox and one pooled")
    runner.kill()


def test_runner_asks_for_throughput_only_while_many_jobs_wait(make_runner):
    runner = make_runner(workers=1)
    first = runner.client.submit("sleep 60")
    waiting = [runner.client.submit("true") for _ in range(17)]
    wait_for(lambda: os.sched_getscheduler(runner.process.pid) == os.SCHED_BATCH)
    runner.client.cancel(first)
    runner.client.wait(waiting[-1], 60)
    assert os.sched_getscheduler(runner.process.pid) == os.SCHED_OTHER
