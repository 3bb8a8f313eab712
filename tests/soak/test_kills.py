"""SIGKILL under a stream of jobs: none runs twice, and none goes unanswered."""

import random
import signal
import time
from contextlib import closing
from itertools import product

import pytest

from tests.soak.launcher import Launcher
from tests.soak.sizes import BOUNDED, TIMEOUT_SEC, full_only, sized
from tests.soak.traffic import Traffic, outside_folders, sandboxed
from tests.support.mail import needs_dovecot

pytestmark = BOUNDED

STEPS = [
    "runner.intake:TransportIntake.accept",
    "store.jobs:Ledger.receive",
    "jobs.queue:JobQueue.add",
    "oracle.review:Reviewer.review",
    "store.jobs:Ledger.start",
    "store.rollback:RollbackGuard._write",
    "execution.executor:Execution.run",
    "execution.executor:wait_for_exit",
    "disclosure.service:Disclosure.conclude",
    "store.jobs:Ledger.finish",
    "store.outbox:Outbox.add",
    "jobs.replies:Replies.finish",
    "runner.delivery:Delivery._deliver",
    "store.outbox:Outbox.remove",
]
EVERY_STEP = list(product(STEPS, ("before", "after")))
SCRIPTS = ["", "echo hello", "exit 3", "sleep 0.05", "seq 20000"]
MOST_WAITING = 12
SETTINGS = {"workers": 2, "result_resend_backoff_sec": 0.2}


def feed(traffic, chance, starving=False):
    if traffic.collect() < MOST_WAITING or starving:
        traffic.job(chance.choice(SCRIPTS))
        if chance.random() < 0.15:
            traffic.repeat(chance.choice(list(traffic.sent)[-20:]))


def kill_at_step(launcher, traffic, chance, step):
    launcher.start(*step, chance.randint(1, 3))
    began = time.monotonic()
    while not launcher.has_died(within=0.02):
        waited = time.monotonic() - began
        assert waited < TIMEOUT_SEC, f"never reached {step}\n{traffic.runner.log[-2000:]}"
        feed(traffic, chance, starving=waited > 1 and chance.random() < 0.1)


def kill_at_random(launcher, traffic, chance):
    """Kill the runner at random. A fifth of the kills come during start-up and recovery, the rest once jobs run."""
    launcher.start()
    if chance.random() < 0.8:
        ran, deadline = traffic.runs.total(), time.monotonic() + TIMEOUT_SEC
        traffic.job()
        while traffic.runs.total() == ran and not launcher.has_died(within=0.01):
            assert time.monotonic() < deadline, traffic.runner.log[-2000:]
    moment = time.monotonic() + chance.uniform(0, 0.15)
    while time.monotonic() < moment:
        feed(traffic, chance)
        assert not launcher.has_died(within=chance.uniform(0, 0.01)), traffic.runner.log[-2000:]


def endure(traffic, kills, report):
    chance = random.Random(kills)
    steps = chance.sample(EVERY_STEP, len(EVERY_STEP))
    at_steps = min(kills * 3 // 4, max(kills // 2, len(steps)))
    plan = [steps[number % len(steps)] if number < at_steps else None for number in range(kills)]
    chance.shuffle(plan)
    with closing(traffic), Launcher(traffic.runner) as launcher:
        for step in plan:
            if step:
                kill_at_step(launcher, traffic, chance, step)
            else:
                kill_at_random(launcher, traffic, chance)
            assert launcher.kill() == signal.SIGKILL, traffic.runner.log[-2000:]
        launcher.start()
        traffic.settle()
        assert traffic.works()
        traffic.check_account()
    assert all(answer == answers[0] for answers in traffic.answers.values() for answer in answers)
    results = [answers[0] for answers in traffic.answers.values()]
    interrupted = [result for result in results if result.get("interrupted")]
    assert [result for result in results if result["exit_code"] not in (0, 3)] == interrupted
    assert len(interrupted) <= kills * SETTINGS["workers"]
    report(f"{kills} kills, {at_steps} at steps: {len(results)} jobs answered, {len(interrupted)} as interrupted")


@pytest.mark.needs("bwrap")
def test_kills_on_a_folder_with_the_sandbox(make_runner, tmp_path, report):
    runner = make_runner(start=False, **SETTINGS, **outside_folders(tmp_path), **sandboxed(tmp_path))
    endure(Traffic(runner, tmp_path), sized(38, 700), report)


@needs_dovecot
def test_kills_on_email(make_runner, tmp_path, mail, report):
    runner = make_runner(start=False, env=mail.env, **SETTINGS, **mail.settings)
    endure(Traffic(runner, tmp_path, mail), sized(4, 200), report)


@full_only
@pytest.mark.needs("nats-server")
def test_kills_in_a_fleet(make_runner, tmp_path, broker, report):
    runner = make_runner(start=False, runner_id="attic", **SETTINGS, **broker.settings(fleet="home"))
    endure(Traffic(runner, tmp_path), 100, report)
