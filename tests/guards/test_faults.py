"""A fault in a guard stops the job or withholds its output. A fault in advice changes nothing."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from homing_pigeon.store.lock import sole_runner
from tests.promises.freeze import RELEASES, runner_for
from tests.support import wire
from tests.support.boxes import wait_for
from tests.support.model import FakeModel

ADVICE = [
    ["oracle.review:form_opinion", "oracle.review:repair"],
    ["oracle.learning.experience:recall"],
    ["store.learning:freeze", "oracle.learning.experience:update_lessons"],
]


@pytest.mark.parametrize("broken", ADVICE)
def test_fault_in_advice_changes_nothing(make_runner, broken):
    runner = make_runner(broken=broken)
    result = runner.run("echo ran; exit 3")
    assert (result["exit_code"], result["stdout"], "a planted fault" in runner.log) == (3, "ran\n", True)


@pytest.mark.parametrize(
    "broken", ["oracle.judge:judge", "jobs.running:ProgramRunner.prepare", "store.rollback:RollbackGuard.note_start"]
)
def test_fault_before_the_start_rejects_the_job_and_spares_the_worker(make_runner, tmp_path, broken):
    runner = make_runner(broken=[broken], judge="enforce", workers=1)
    for _ in range(2):
        result = runner.run(f"touch {tmp_path}/ran")
        assert (result["exit_code"], "a fault on the box" in result["stderr"]) == (-2, True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("broken", ["oracle.watch.monitor:JobMonitor.conclude", "disclosure.rendering:output_file"])
def test_fault_after_the_start_is_reported_and_withholds_the_output(make_runner, broken):
    runner = make_runner(broken=[broken])
    result = runner.run("echo $((40 + 2))-units | tee out", outputs=["out"])
    later = [runner.client.query(result["job_id"], [{"op": "tail"}]), runner.client.status(result["job_id"])]
    assert (result["exit_code"], result["interrupted"], "a fault on the box" in result["reason"]) == (-1, True, True)
    assert "42-units" not in json.dumps([result, later])
    wait_for(lambda: not (runner.state / "jobs/1/work").exists())


def test_slow_query_is_answered_after_a_crash(make_runner):
    with FakeModel("Yes.") as model:
        runner = make_runner(inference=model.settings)
        job_id = runner.run("true")["job_id"]
        model.awake.clear()
        members = {"type": "query", "query_id": "q", "job_id": job_id, "queries": [{"op": "ask", "question": "Ok?"}]}
        wire.post(runner, wire.job() | members, "query", "q")
        wait_for(lambda: model.requests and not list((runner.state / "inbox").glob("*.txt")))
        runner.kill()
        model.awake.set()
        runner.start()
        assert wire.reply(runner, "q", "qresult")["answers"][0]["answer"] == "Yes."


def test_junk_cannot_push_the_owners_acts_out_of_the_audit_list(make_runner):
    runner = make_runner(security={"audit_max_lines": 3})
    runner.owner("pause"), runner.owner("resume")
    for number in range(6):
        wire.post(runner, wire.job(kind="sensor_alert"))
        wire.drop(runner, f"job junk-{number}", "unsigned")
    wire.settle(runner)
    events = [row["event"] for row in json.loads(runner.owner("inspect", "refusals", "--json").stdout)]
    assert (len(events), events[3:]) == (5, ["resumed", "paused"])


def test_command_does_not_migrate_under_an_older_runner(tmp_path):
    release = RELEASES / "1.0.0"
    runner = runner_for(tmp_path, json.loads((release / "config.json").read_text()))
    shutil.copytree(release / "state", runner.state)
    with sole_runner(runner.state):  # all that a command can see of a 1.0.0 runner
        refused = runner.owner("jobs")
    assert (refused.returncode != 0, "older" in refused.stderr) == (True, True)
    with closing(sqlite3.connect(runner.state / "pigeon.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (6,)
    assert "finished" in runner.owner("jobs").stdout


def test_tests_forget_a_contributors_own_box(tmp_path):
    real = {"PIGEON_BASE_DIR": str(tmp_path), "HOMING_PIGEON_QUEUE_TOKEN": "real", "PIGEON_TEST_DATA": "kept"}
    probe = "import os, tests.conftest; print([name for name in os.environ if 'PIGEON' in name])"
    root = Path(__file__).parents[2]
    environ = {name: value for name, value in os.environ.items() if "PIGEON" not in name} | real
    done = subprocess.run([sys.executable, "-c", probe], cwd=root, env=environ, capture_output=True, text=True)
    assert done.stdout == "['PIGEON_TEST_DATA']\n", done.stderr
