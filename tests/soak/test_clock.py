"""The runner's wall clock jumps, through libfaketime. The machine's own clock is never touched."""

import subprocess

import pytest

from homing_pigeon.atomic import write_atomically
from tests.soak.sizes import BOUNDED
from tests.soak.traffic import Traffic, outside_folders, wait_for_log
from tests.support.boxes import wait_for

pytestmark = [BOUNDED, pytest.mark.needs("faketime")]

DAY = 86_400
YEAR = 365 * DAY


@pytest.fixture
def set_clock(tmp_path):
    def set_clock(offset):
        write_atomically(tmp_path / "clock", f"{offset:+d}".encode())

    set_clock(0)
    return set_clock


@pytest.fixture
def traffic(make_runner, tmp_path, set_clock):
    library = subprocess.check_output(["faketime", "-m", "now", "printenv", "LD_PRELOAD"], text=True).strip()
    env = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(tmp_path / "clock"), "FAKETIME_NO_CACHE": "1"}
    env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0", "NO_FAKE_STAT": "1"}
    runner = make_runner(env=env, workers=2, result_resend_backoff_sec=0.2, **outside_folders(tmp_path))
    return Traffic(runner, tmp_path)


def restart(runner):
    """Restart the runner, which also makes it sweep."""
    runner.stop()
    runner.start()


@pytest.mark.parametrize("jump", [2 * 3600, -YEAR])
def test_a_jump_spares_running_jobs_and_tells_senders_why_they_are_refused(traffic, set_clock, tmp_path, jump):
    running = traffic.job(f"until [ -e {tmp_path}/gate ]; do sleep 0.02; done; echo spared")
    wait_for(lambda: traffic.runs[running], "the job's start")
    set_clock(jump)
    assert "clock" in traffic.answer(traffic.job())["stderr"]
    (tmp_path / "gate").touch()
    result = traffic.answer(running)
    assert result["stdout"] == "spared\n" and 0 <= result["duration_sec"] < 600
    set_clock(0)
    traffic.replay_all()
    assert traffic.works()
    traffic.check_account()


def test_a_year_ahead_and_back_deletes_nothing(traffic, set_clock):
    traffic.answer(kept := traffic.job("echo precious | tee file", workspace="notes"))
    set_clock(YEAR)
    restart(traffic.runner)
    wait_for_log(traffic.runner, "nothing expires for a day")
    traffic.unanswered.discard(ignored := traffic.job())
    wait_for_log(traffic.runner, f"refused {ignored} from file: it was issued more than a day ago")
    assert "clock" in traffic.runner.log.splitlines()[-1]
    set_clock(0)
    assert traffic.answer(traffic.job("cat file", workspace="notes"))["stdout"] == "precious\n"
    assert "precious\n" in traffic.runner.owner("show", kept).stdout


def test_a_job_forgotten_under_a_wrong_clock_does_not_run_again(traffic, set_clock):
    traffic.answer(forgotten := traffic.job())
    set_clock(YEAR)
    restart(traffic.runner)
    wait_for_log(traffic.runner, "nothing expires for a day")
    set_clock(YEAR + 2 * DAY)
    restart(traffic.runner)
    wait_for(lambda: traffic.runner.owner("show", forgotten).returncode != 0, "the id to be forgotten")
    set_clock(0)
    traffic.repeat(forgotten)
    traffic.clock_offset = 2
    assert traffic.works()
    assert "no longer knows" in traffic.answers[forgotten][-1]["stderr"]
    traffic.check_account()


def test_a_waiting_reply_leaves_though_the_clock_went_back(traffic, set_clock):
    assert traffic.works()
    traffic.outbox.rmdir()
    traffic.outbox.touch()
    set_clock(1800)
    job_id = traffic.job()
    wait_for_log(traffic.runner, f"result {job_id} not sent", times=2)
    set_clock(0)
    traffic.outbox.unlink()
    assert traffic.answer(job_id)["exit_code"] == 0
