"""A long run of mixed jobs while servers come and go, and a box with a long past. Nothing may grow or slow."""

import os
import random
import sqlite3
import time
from contextlib import closing
from statistics import median
from typing import NamedTuple

import psutil
import pytest

from homing_pigeon.sender.messages import inline_file
from homing_pigeon.store.database import FILE_NAME
from homing_pigeon.workspaces.trees import tree_bytes
from tests.soak.sizes import BOUNDED, FULL, sized
from tests.soak.traffic import Traffic, cpu_seconds, outside_folders, sandboxed
from tests.support.boxes import wait_for
from tests.support.mail import needs_dovecot

pytestmark = BOUNDED

MIB = 1024 * 1024
STATE_CAP = sized(12, 64) * MIB
ROUNDS = sized(4, 20)
JOBS_PER_ROUND = sized(36, 1000)
MOST_WAITING = 16
JOBS = [
    {"script": "true"},
    {"script": "echo fine; echo less fine >&2; exit 3"},
    {"script": "seq 30000", "result_policy": {"view": "summary"}},
    {"script": "seq 300", "result_policy": {"view": "redacted", "queries": [{"op": "grep", "pattern": "7$"}]}},
    {"script": "no-such-program", "oracle_opinion": "advise"},
    {"script": "tr a-z A-Z < in > out", "files": [inline_file("in", "words " * 2000)], "outputs": ["out"]},
    {"script": "date > last", "workspace": "diary"},
    {"script": "sleep 30", "timeout_sec": 0.05},
    {"script": "sleep 30 & echo left behind"},
    {"steps": [{"name": "make", "run": "touch made", "check": "test -e made"}]},
    {"kind": "ping"},
    {"timeout_sec": "never"},
]


class Vitals(NamedTuple):
    memory_mib: float
    descriptors: int
    threads: int
    cpu_ms_per_job: float
    state_mib: float


def run_round(traffic, broker, chance, restarts):
    mail, runner = traffic.mail, traffic.runner
    cpu, largest_state = cpu_seconds(runner), 0
    jobs = [JOBS[number % len(JOBS)] for number in range(JOBS_PER_ROUND)]
    chance.shuffle(jobs)
    restart_at, mend_at = sorted(chance.sample(range(JOBS_PER_ROUND), 2))
    mail.smtp_failure = "451 4.3.0 Try again later"
    for number, job in enumerate(jobs):
        job_id = traffic.job(via=chance.choices(["file", "email", "nats"], [8, 1, 1])[0], **job)
        if restarts and number == restart_at:
            mail.stop_imap()
            broker.stop()
            mail.start_imap()
            broker.start()
        if number == mend_at or len(traffic.unanswered) >= MOST_WAITING:
            mail.smtp_failure = None
        if number % 25 == 0:
            traffic.request("query", {"job_id": job_id, "queries": [{"op": "tail"}]}, "file")
        if number % 100 == 0:
            largest_state = max(largest_state, tree_bytes(runner.state))
        if len(traffic.unanswered) > 4 * MOST_WAITING:
            traffic.settle(leaving=3 * MOST_WAITING)
    mail.smtp_failure = None
    traffic.settle()
    assert traffic.works("email") and traffic.works("nats")
    process, cpu_ms = psutil.Process(runner.process.pid), (cpu_seconds(runner) - cpu) * 1000 / JOBS_PER_ROUND
    state = max(largest_state, tree_bytes(runner.state))
    return Vitals(process.memory_info().rss / MIB, process.num_fds(), process.num_threads(), cpu_ms, state / MIB)


@needs_dovecot
@pytest.mark.needs("bwrap", "nats-server")
def test_mixed_jobs_while_servers_restart(make_runner, tmp_path, mail, broker, report):
    settings = mail.settings | broker.settings(fleet="home") | outside_folders(tmp_path) | sandboxed(tmp_path)
    settings |= {"transports": ["file", "email", "nats"], "workers": 2, "judge": "enforce", "runner_id": "attic"}
    runner = make_runner(env=mail.env, max_state_bytes=STATE_CAP, result_resend_backoff_sec=0.2, **settings)
    chance, rounds = random.Random(1), []
    with closing(Traffic(runner, tmp_path, mail)) as traffic:
        for number in range(ROUNDS):
            rounds.append(run_round(traffic, broker, chance, restarts=FULL or number % 2))
            report(f"after {len(rounds) * JOBS_PER_ROUND} jobs: {Vitals(*(round(value, 1) for value in rounds[-1]))}")
        traffic.check_account()
    assert not any(answers[0].get("interrupted") for answers in traffic.answers.values())
    quarter = ROUNDS // 4
    early, late = (
        Vitals(*map(median, zip(*part, strict=True))) for part in (rounds[quarter:][:quarter], rounds[-quarter:])
    )
    assert late.memory_mib <= early.memory_mib + 8
    assert late.descriptors <= early.descriptors + 4 and late.threads <= early.threads + 2
    assert late.cpu_ms_per_job <= early.cpu_ms_per_job * sized(3, 1.5)
    assert max(vitals.state_mib for vitals in rounds) <= STATE_CAP / MIB


class Cost(NamedTuple):
    start_sec: float
    cpu_ms_per_job: float
    round_trip_ms: float


def measure(traffic, jobs, indexed=0):
    """Starts the runner, and stops it. It first lets the runner index so many jobs, which it would do in any pause."""
    began, trips = time.monotonic(), []
    traffic.runner.start()
    assert traffic.works()
    start = time.monotonic() - began
    with closing(sqlite3.connect(traffic.runner.state / FILE_NAME)) as db:
        count = "SELECT count(*) FROM memory_entries"
        wait_for(lambda: db.execute(count).fetchone()[0] >= indexed, "the index", sized(60, 600))
    cpu = cpu_seconds(traffic.runner)
    for _ in range(jobs):
        began = time.monotonic()
        assert traffic.works()
        trips.append(time.monotonic() - began)
    cpu = (cpu_seconds(traffic.runner) - cpu) / len(trips)
    traffic.runner.stop()
    return Cost(round(start, 2), round(cpu * 1000, 1), round(median(trips) * 1000))


def grow_ledger(runner, size):
    """Grow the ledger with copies of the first job's rows, in every table that has any."""
    with closing(sqlite3.connect(runner.state / FILE_NAME)) as db, db:
        [(last,)] = db.execute("SELECT max(seq) FROM jobs")
        numbers = f"WITH RECURSIVE n(i) AS (SELECT {last + 1} UNION ALL SELECT i + 1 FROM n WHERE i < {size})"
        tables = "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE c.name = 'seq' AND c.pk"
        for (table,) in db.execute(tables).fetchall():
            columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]
            values = ", ".join({"seq": "i", "job_id": "'old-' || i"}.get(name, f'"{name}"') for name in columns)
            db.execute(f"{numbers} INSERT INTO {table} SELECT {values} FROM n, {table} WHERE seq = 1")
    for seq in range(last + 1, size + 1):
        (runner.state / "jobs" / str(seq)).mkdir()


def test_a_large_ledger_slows_no_job(make_runner, tmp_path, report):
    traffic, size = Traffic(make_runner(start=False), tmp_path), sized(5000, 100_000)
    empty = measure(traffic, sized(15, 200))
    grow_ledger(traffic.runner, size)
    large = measure(traffic, sized(15, 200), indexed=size)
    report(f"an empty ledger: {empty}; {size} jobs: {large}")
    assert traffic.runner.owner("show", f"old-{size}").returncode == 0
    assert large.cpu_ms_per_job <= empty.cpu_ms_per_job * 1.5 + sized(10, 1)


@needs_dovecot
def test_a_large_mailbox_slows_no_job(make_runner, tmp_path, mail, report):
    empty = measure(Traffic(make_runner(start=False, env=mail.env, **mail.settings), tmp_path, mail), sized(2, 60))
    size, last_year = sized(2000, 50_000), time.time() - 365 * 86_400
    with mail.fresh_mailbox().imap() as owner:
        for number in range(size):
            path = mail.maildir / "cur" / f"{number}.old:2,{'S' * (number % 2)}"
            path.write_text(f"Subject: {'[HOMING-PIGEON] job' if number % 10 == 0 else 'news'} old-{number}\n\nHello\n")
            os.utime(path, (last_year, last_year))
        assert owner.select_folder("INBOX")[b"EXISTS"] == size
    runner = make_runner(start=False, env=mail.env, **mail.settings)
    large = measure(Traffic(runner, tmp_path, mail), sized(2, 60))
    report(f"an empty mailbox: {empty}; {size} old messages: {large}")
    assert "refused" not in runner.log
    assert large.cpu_ms_per_job <= empty.cpu_ms_per_job * 1.5 + sized(10, 1)
