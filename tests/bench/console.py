"""How quick the console's pages are with 20,000 jobs and a 64 MB output: python -m tests.bench.console

The large output is a real job's. The other jobs are copies of a real job's rows, spread over 29 days.
"""

import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import psutil

from tests.support.browsers import chromium
from tests.support.consoles import Console
from tests.support.runners import SANDBOX, Runner

JOBS = 20_000
OUTPUT_BYTES = 64 * 1024 * 1024
ROUNDS = 9
PAGES = {
    "Now": "/",
    "Jobs": "/jobs",
    "Jobs, the oldest page": "/jobs?before=52",
    "Jobs, filtered by key, workspace and outcome": "/jobs?key=key-1&workspace=project-4&outcome=failed",
    "Jobs, a search that matches nothing": "/jobs?q=no-such-word",
    "The job with the large output": "/jobs/large",
    "The middle of that output": f"/jobs/large/output/stdout?start={OUTPUT_BYTES // 2}",
    "Assistants": "/assistants",
    "The Oracle": "/oracle",
}
_COPIES = """
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :jobs)
INSERT INTO jobs (job_id, key, key_name, digest, kind, title, workspace, origin, state, outcome, exit_code, issued_at,
    received_at, started_at, finished_at)
SELECT 'copy-' || n, key, 'key-' || (n % 3), digest, kind, title || ' ' || n, 'project-' || (n % 40), origin, state,
    iif(n % 7, 'ok', 'failed'), n % 7 = 0, at, at, at, at + 1
FROM jobs, (SELECT n, :now - (:jobs - n) * 29.0 * 86400 / :jobs AS at FROM numbers) WHERE seq = 1
"""


def copy_first_job(database, jobs):
    with closing(sqlite3.connect(database)) as db, db:
        db.execute(_COPIES, {"jobs": jobs, "now": time.time() - 60})
        for table in ("requests", "results"):
            db.execute(
                f"INSERT INTO {table} SELECT jobs.seq, text FROM jobs, {table} t WHERE t.seq = 1 AND jobs.seq > 1"
            )
        db.execute(
            "INSERT INTO opinions SELECT seq, started_at, 'advise', 'likely_success', '', 0, NULL, finished_at,"
            " outcome = 'ok' FROM jobs WHERE seq > 1"
        )


def milliseconds(work):
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        assert work().ok
        times.append(1000 * (time.perf_counter() - began))
    return f"{median(times):.0f}"


def report(console):
    print("| Page | From the server, ms | Loaded in Chromium, ms | kB |\n| --- | ---: | ---: | ---: |")
    with chromium() as browser:
        tab = browser.new_page()
        tab.goto(console.address)
        base = tab.url.removesuffix("/")
        for name, path in PAGES.items():
            served = milliseconds(lambda path=path: console.get(path))
            loaded = milliseconds(lambda path=path: tab.goto(base + path))
            print(f"| {name} | {served} | {loaded} | {len(console.get(path).content) / 1000:.0f} |")
    print(f"\nThe console's process holds {psutil.Process(console.process.pid).memory_info().rss / 1e6:.0f} MB.")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(Path(scratch), security=SANDBOX, max_retained_bytes=4 * OUTPUT_BYTES, output_retention_days=30)
        try:
            runner.start().run("echo 'a short job, like most'; uname -a; ls -l /usr/bin | wc -l")
            runner.stop()
            copy_first_job(runner.state / "pigeon.db", JOBS)
            runner.start().run(f"seq 99999999 | head -c {OUTPUT_BYTES}", job_id="large")
            with Console.of(runner) as console:
                assert 'copy-1"' in console.sign_in().get(PAGES["Jobs, the oldest page"]).text
                assert f"of {OUTPUT_BYTES:,}" in console.get(PAGES["The middle of that output"]).text
                report(console)
        finally:
            runner.stop()


if __name__ == "__main__":
    main()
