import itertools
import os
import signal

import psutil
import pytest

from tests.support.boxes import wait_for
from tests.support.runners import SANDBOX, Runner

MODES = [pytest.param({}, id="bare"), pytest.param(SANDBOX, id="sandboxed", marks=pytest.mark.needs("bwrap"))]
pytestmark = pytest.mark.needs("setsid")
_sleeps = itertools.count(1)


@pytest.fixture(scope="module", params=MODES)
def runner(request, tmp_path_factory):
    running = Runner(tmp_path_factory.mktemp("box"), security=request.param, max_retained_bytes=400_000).start()
    yield running
    running.stop()


@pytest.fixture
def sleep_sec():
    """A length of sleep that no other process has."""
    return f"90.{os.getpid()}{next(_sleeps):03}"


def sleepers(sleep_sec):
    return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == ["sleep", sleep_sec]]


def test_daemons_end_with_the_job(runner, sleep_sec):
    result = runner.run(
        f"(setsid sh -c 'trap \"\" TERM; touch up; sleep {sleep_sec}' &); until [ -e up ]; do :; done; echo done"
    )
    assert (result["exit_code"], result["stdout"], sleepers(sleep_sec)) == (0, "done\n", [])


def test_timeout_sends_term_and_then_kill(runner, sleep_sec):
    script = f"trap 'echo tidying' TERM; setsid sleep {sleep_sec} & while :; do sleep {sleep_sec} & wait $!; done"
    result = runner.run(script, timeout_sec=1)
    assert (result["exit_code"], result["timed_out"], result["stdout"], sleepers(sleep_sec)) == (
        -1,
        True,
        "tidying\n",
        [],
    )


def test_death_by_signal_is_named(runner):
    result = runner.run("kill -SEGV $$")
    assert (result["exit_code"], result["signal"]) == (139, 11)


def test_job_gets_default_signals_and_no_input(runner):
    result = runner.run("cat; yes | head -1")
    assert (result["stdout"], result["stderr"]) == ("y\n", "")


def test_flood_of_output_keeps_its_ends_within_the_cap(runner):
    result = runner.run("echo first; yes | head -c 20000000; echo last")
    assert (result["stdout"][:6], result["stdout"][-5:], result["stdout_truncated"]) == ("first\n", "last\n", True)
    assert max(sum(f.stat().st_size for f in job.glob("stdout.*")) for job in runner.state.glob("jobs/*")) <= 400_000


def test_workdir_goes_even_if_locked_and_nested_deep(runner):
    script = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')\nos.chmod('..', 0)"
    assert runner.run(script, interpreter=["python3"])["exit_code"] == 0
    wait_for(lambda: not list(runner.state.glob("jobs/*/work")), "the workdir's removal")


@pytest.mark.parametrize("security", MODES)
def test_jobs_die_with_the_runner_and_are_reported(make_runner, sleep_sec, security):
    runner = make_runner(security=security)
    job_id = runner.client.submit(f"echo so far; setsid sleep {sleep_sec} & sleep {sleep_sec}")
    wait_for(lambda: len(sleepers(sleep_sec)) == 2 and runner.client.status(job_id)["tail"])
    runner.kill()
    wait_for(lambda: not sleepers(sleep_sec), "the job's death")
    result = runner.start().client.wait(job_id, 30).members
    assert (result["exit_code"], result["interrupted"], result["stdout"], sleepers(sleep_sec)) == (
        -1,
        True,
        "so far\n",
        [],
    )


def test_sigterm_lets_a_short_job_finish_ends_a_long_one_and_keeps_the_queue(make_runner, sleep_sec, tmp_path):
    runner = make_runner(workers=2, shutdown_grace_sec=2)
    short = runner.client.submit(f"touch {tmp_path}/up; until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    long, queued = runner.client.submit(f"sleep {sleep_sec}"), runner.client.submit("echo later")
    wait_for(
        lambda: sleepers(sleep_sec) and (tmp_path / "up").exists() and runner.client.status(queued)["state"] == "queued"
    )
    runner.process.send_signal(signal.SIGTERM)
    wait_for(lambda: "stopping" in runner.log)
    (tmp_path / "go").touch()
    assert runner.process.wait(30) == 0
    assert runner.client.wait(short, 0).ok
    assert (runner.client.wait(long, 0).members["interrupted"], sleepers(sleep_sec)) == (True, [])
    assert runner.start().client.wait(queued, 30).stdout == "later\n"


def test_unsandboxed_job_gets_no_secret_from_the_environment(make_runner):
    runner = make_runner(start=False)
    secret = runner.config["shared_secret"]
    runner.env = {"PIGEON_SHARED_SECRET": secret, "COPY": f"x{secret}", "HOMING_PIGEON_QUEUE_TOKEN": "t0k", "KEPT": "1"}
    said = runner.start().run("env")["stdout"]
    assert ("KEPT=1" in said, secret in said, "t0k" in said) == (True, False, False)
