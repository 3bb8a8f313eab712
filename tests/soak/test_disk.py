"""A state folder on a small disk of its own, which fills up or turns read-only."""

import errno
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.soak.sizes import BOUNDED
from tests.soak.traffic import Traffic, outside_folders, wait_for_log
from tests.support import runners
from tests.support.boxes import wait_for

pytestmark = [BOUNDED, pytest.mark.needs("unshare", "nsenter", "mount"), pytest.mark.needs_root]

NO_ROOM = "disk is full|No space left"


class SmallDisk:
    """A tmpfs in a mount namespace, so that it goes when the test does."""

    def __init__(self, path, holder):
        self.path, self.enter = path, ["nsenter", "--mount", "--target", str(holder.pid)]
        self._filler = Path(f"/proc/{holder.pid}/root{path}/filler")

    def run(self, *command):
        subprocess.run([*self.enter, *command], check=True)

    def fill(self):
        with self._filler.open("ab", buffering=0) as file, pytest.raises(OSError) as full:
            while True:
                file.write(bytes(1 << 20))
        assert full.value.errno == errno.ENOSPC

    def free(self):
        self._filler.unlink()


@pytest.fixture
def disk(tmp_path, monkeypatch):
    (path := tmp_path / "disk").mkdir()
    hold = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && cat', path]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        disk = SmallDisk(path, holder)
        monkeypatch.setattr(runners, "PIGEON", [*disk.enter, *runners.PIGEON])
        yield disk


@pytest.fixture
def traffic(disk, make_runner, tmp_path):
    traffic = Traffic(make_runner(base_dir=str(disk.path / "state"), **outside_folders(tmp_path)), tmp_path)
    assert traffic.works()
    return traffic


def test_the_disk_fills_under_running_and_waiting_jobs(traffic, disk, tmp_path):
    running = traffic.job(f"echo $$ > {tmp_path}/pid; until [ -e {tmp_path}/gate ]; do sleep 0.02; done; seq 100000")
    (pid_file := tmp_path / "pid").touch()
    pid = int(wait_for(pid_file.read_text, "the job's start"))
    wait_for_log(traffic.runner, f"job {traffic.job()} received")
    disk.fill()
    (tmp_path / "gate").touch()
    for _ in range(5):
        traffic.job("# " + "x" * 100_000)
    wait_for_log(traffic.runner, "Free some disk space")
    wait_for(lambda: not psutil.pid_exists(pid), "the job's end")
    disk.free()
    traffic.check_account()
    assert re.search(NO_ROOM, traffic.answer(running)["reason"])
    assert traffic.works()


def test_a_start_on_a_full_disk_says_so_and_loses_nothing(traffic, disk):
    runner = traffic.runner
    running = traffic.job("sleep 60")
    wait_for(lambda: traffic.runs[running], "the job's start")
    wait_for_log(runner, f"job {(waiting := traffic.job('echo waited'))} received")
    runner.kill()
    disk.fill()
    assert runner.start(wait=False).process.wait(60) != 0
    assert "space" in runner.log.splitlines()[-1]
    disk.free()
    runner.start()
    assert traffic.answer(running)["interrupted"] and traffic.answer(waiting)["stdout"] == "waited\n"
    traffic.check_account()


def test_a_job_that_fills_the_disk_is_ended_and_the_next_one_runs(traffic):
    greedy = traffic.job("head -c 30000000 /dev/zero > big; sleep 60")
    assert re.search(NO_ROOM, traffic.answer(greedy)["reason"])
    assert traffic.works()
    traffic.check_account()


def test_a_reply_that_cannot_be_struck_off_is_sent_once(disk, make_runner, tmp_path):
    settings = outside_folders(tmp_path) | {"base_dir": str(disk.path / "state"), "result_resend_backoff_sec": 0.3}
    traffic = Traffic(make_runner(**settings), tmp_path)
    assert traffic.works()
    traffic.outbox.rmdir()
    traffic.outbox.touch()
    job_id = traffic.job()
    wait_for(lambda: "cannot write to" in traffic.runner.owner("inspect", "outbox", "--json").stdout, "a failed send")
    disk.fill()
    traffic.outbox.unlink()
    wait_for_log(traffic.runner, "Free some disk space", times=2)
    disk.free()
    assert traffic.works()
    assert len(traffic.answers[job_id]) == 1


def test_the_state_folder_turns_read_only(traffic, disk):
    runner, state = traffic.runner, disk.path / "state"
    disk.run("mount", "--bind", "-o", "ro", state, state)
    refused = traffic.answer(traffic.job())
    assert "Read-only file system" in refused["stderr"] and refused["exit_code"] == -2
    runner.stop()
    waiting = traffic.job("echo waited")
    assert runner.start(wait=False).process.wait(60) != 0
    assert "Make it writable" in runner.log.splitlines()[-1]
    disk.run("umount", state)
    runner.start()
    assert traffic.answer(waiting)["stdout"] == "waited\n"
    traffic.check_account()
