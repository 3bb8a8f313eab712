"""How the time of everyday things grows with what a box holds: at a usual size, and at ten times that.

    python -m tests.bench.growth [ledger] [checkpoints] [grants] [gateway]

Each part builds a real, sandboxed box of each size. The two take turns, so that a busy machine slows both alike.
"""

import itertools
import json
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

from homing_pigeon.store.database import Database
from homing_pigeon.store.host_grants import HostGrants
from tests.bench.console import PAGES, copy_first_job
from tests.bench.gateway import over_http, request
from tests.support.boxes import wait_for
from tests.support.consoles import Console
from tests.support.echo_site import EchoSite
from tests.support.gateways import Gateway, box_with_key
from tests.support.mcp_host import in_process
from tests.support.runners import SANDBOX, Runner

ROUNDS = 9
REST_SEC = 0.1
_FILL = (
    "import os, sys\nfor n in range(int(sys.argv[1])):\n"
    "    os.makedirs(f'p{n // 20}', exist_ok=True); open(f'p{n // 20}/m{n}.py', 'w').write(f'x = {n}\\n')"
)

# A part takes an ExitStack, a folder and a scale of 1 or 10. It builds its box, and returns its figures by name:
# each is a function that does the thing once and checks the result.


def started(stack, folder, **settings):
    runner = Runner(folder, security=SANDBOX, workers=2, **settings)
    stack.callback(runner.stop)
    return runner.start()


def run_job(runner, script="echo done", **members):
    result = runner.client.wait(runner.client.submit(script, **members), timeout=300).members
    assert result["exit_code"] == 0, result


def run_command(runner, *words):
    done = runner.owner(*words)
    assert done.returncode == 0, done.stderr


def load_page(console, path):
    console.get(path).raise_for_status()


def ledger(stack, folder, scale):
    """2,000 jobs"""
    runner = started(stack, folder, output_retention_days=30)
    run_job(runner, "echo 'a short job, like most'; uname -a; ls -l /usr/bin | wc -l")
    runner.stop()
    copy_first_job(runner.state / "pigeon.db", 2000 * scale)
    runner.start()
    with closing(sqlite3.connect(runner.state / "pigeon.db")) as db:
        indexed = "SELECT count(*) FROM memory_entries"
        wait_for(lambda: time.sleep(0.2) or db.execute(indexed).fetchone()[0] > 2000 * scale, "the index", 300)
    console = stack.enter_context(Console.of(runner)).sign_in()
    pages = {name: path for name, path in PAGES.items() if "large" not in path} | {"One job": "/jobs/copy-1000"}
    return {
        "A job": partial(run_job, runner),
        "`pigeon jobs`": partial(run_command, runner, "jobs"),
        "`pigeon search`, for a word that every job has": partial(run_command, runner, "search", "echo"),
    } | {f"Console: {name}": partial(load_page, console, path) for name, path in pages.items()}


def checkpoints(stack, folder, scale):
    """2,000 files and 100 recorded changes"""
    (project := folder / "project").mkdir()
    runner = started(stack, folder / "box", folders={"app": {"path": str(project), "writable": True}})
    run_job(runner, _FILL, interpreter=["python3"], args=[str(2000 * scale)], workspace="app")
    host, numbers, recorded = stack.enter_context(in_process(runner)), itertools.count(), []
    console = stack.enter_context(Console.of(runner)).sign_in()
    for number in range(100 * scale):
        host.call("write_file", workspace="app", path=f"p{number // 20}/m{number}.py", text="x = None\n")

    def change():
        name = f"p{(number := next(numbers)) // 20}/m{number}.py"
        result = host.call("run_script", workspace="app", script=f"echo 'y = 1' >> {name}")
        assert name in json.dumps(result["changes"]), result
        recorded.append(result["job_id"])

    def show():
        assert "+y = 1" in host.text("show_changes", workspace="app", job_id=recorded[-1])

    def undo():
        host.call("undo", workspace="app", job_id=recorded.pop())
        assert "y" not in (project / "p0" / f"m{len(recorded)}.py").read_text()

    return {
        "A job that changes a file": change,
        "`show_changes`": show,
        "Console: that job with its diff": lambda: load_page(console, f"/jobs/{recorded[-1]}"),
        "`undo`": undo,
    }


def grants(stack, folder, scale):
    """50 granted hosts"""
    runner, site = started(stack, folder, key_policies={"default": {"may_ask": True}}), stack.enter_context(EchoSite())
    run_job(runner)
    hosts = [*(f"host-{number}.test" for number in range(50 * scale - 1)), site.host]
    with closing(Database(runner.state)) as db, db.transaction():
        HostGrants(db).add(db.value("SELECT key FROM jobs"), hosts, "request", "a benchmark", for_good=True)
    console = stack.enter_context(Console.of(runner)).sign_in()
    return {
        "A job": partial(run_job, runner),
        "A job that fetches from the last host": partial(run_job, runner, f"curl -fsS {site.url}"),
        "`pigeon grant list`": partial(run_command, runner, "grant", "list"),
        "Console: Assistants": partial(load_page, console, "/assistants"),
    }


def gateway(stack, folder, scale):
    """5 assistants at once"""
    count = 5 * scale
    _, config = stack.enter_context(box_with_key(folder / "box", security=SANDBOX, workers=count))
    served = stack.enter_context(Gateway(folder / "gateway", config))
    assistants = [stack.enter_context(over_http(served)) for _ in range(count)]
    threads, numbers = stack.enter_context(ThreadPoolExecutor(count)), itertools.count()

    def call(ask, first="true"):
        number = next(numbers)  # so that an answer which went to the wrong assistant shows
        answer = ask(request("tools/call", {"name": "run_script", "arguments": {"script": f"{first}; echo {number}"}}))
        assert json.loads(answer)["result"]["structuredContent"]["stdout"] == f"{number}\n", answer

    def share_100_calls():
        list(threads.map(lambda ask: [call(ask) for _ in range(100 // count)], assistants))

    return {
        "100 calls, shared among them": share_100_calls,
        "Each runs `sleep 1`, until the last has its result": lambda: list(
            threads.map(partial(call, first="sleep 1"), assistants)
        ),
        "One call, while the others stay connected": partial(call, assistants[0]),
    }


def milliseconds(act):
    time.sleep(REST_SEC)
    began = time.perf_counter()
    act()
    return 1000 * (time.perf_counter() - began)


def report(part):
    with ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        usual, larger = part(stack, folders[0], 1), part(stack, folders[1], 10)
        print(f"\n| {part.__doc__} | Usual, ms | Ten times, ms | Ratio |\n| --- | ---: | ---: | ---: |")
        for name in usual:
            rounds = [(milliseconds(usual[name]), milliseconds(larger[name])) for _ in range(ROUNDS)]
            small, large = map(median, zip(*rounds, strict=True))
            print(f"| {name} | {small:,.0f} | {large:,.0f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ledger, checkpoints, grants, gateway)}
    for chosen in sys.argv[1:] or parts:
        report(parts[chosen])
