"""Jobs on the portable backend, through a real runner."""

import base64
import json
import shutil
import sys

import pytest

from tests.support.boxes import wait_for
from tests.support.portable import DAEMON, ends_soon, pid_in
from tests.support.runners import PIGEON


def test_a_job_gets_its_arguments_and_files_and_its_bytes_come_back_unchanged(box):
    script = (
        "import os, sys;"
        " sys.stdout.buffer.write(b'a\\nb\\r\\n\\x1a' + ascii([sys.argv[1:], os.environ['X']]).encode());"
        " print('é', file=sys.stderr); open('out', 'wb').write(open('in/put', 'rb').read()); sys.exit(3)"
    )
    content = base64.b64encode(b"\n\r\n\x1a\0").decode()
    files = [{"name": "in/put", "content_b64": content}]
    result = box.client.run(script, args=['a "b" & c', "ü\\"], env={"X": "y"}, files=files, outputs=["out"])
    assert (result.exit_code, result.stderr.strip()) == (3, "é")
    assert result.stdout == "a\nb\r\n\x1a" + ascii([['a "b" & c', "ü\\"], "y"])
    assert result.files == {"out": b"\n\r\n\x1a\0"}
    assert "portable backend" in box.log


def test_long_output_keeps_its_head_and_its_tail(box):
    result = box.run("print('first'); print('x' * 5_000_000); print('last')")
    assert result["stdout"].split()[0] == "first" and result["stdout"].split()[-1] == "last"


def test_a_missing_interpreter_is_named(box):
    result = box.run("x", interpreter=["no-such-program"])
    assert result["exit_code"] == 127 and "no-such-program" in result["stderr"]


def test_a_daemon_ends_with_its_job(box, tmp_path):
    assert box.run(DAEMON, args=[str(tmp_path / "pid")])["exit_code"] == 0
    assert ends_soon(pid_in(tmp_path / "pid"), 1)


def test_a_timeout_ends_a_job_that_ignores_being_asked(box):
    script = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(100)"
    result = box.run(script, timeout_sec=1)
    assert result["timed_out"] and result["exit_code"] == -1


def test_cancelling_ends_the_whole_tree(box, tmp_path):
    job_id = box.client.submit(DAEMON + "time.sleep(100)", args=[str(tmp_path / "pid")])
    pid = pid_in(tmp_path / "pid")
    box.client.cancel(job_id)
    assert box.client.wait(job_id, 30).exit_code == -1
    assert ends_soon(pid, 1)


def test_views_hide_what_they_should(box):
    script = f"print('token', {box.config['shared_secret']!r})"
    redacted = box.run(script, result_policy={"view": "redacted"})
    assert "token" in redacted["stdout"] and box.config["shared_secret"] not in json.dumps(redacted)
    assert "token" not in json.dumps(box.run(script, result_policy={"view": "summary"}))


def test_the_watch_takes_a_job_that_collects_credentials(box):
    result = box.run("open('made', 'w').write('cat ~/.a' + 'ws/credentials')")
    assert "credential_artifact" in str(result["remediation"])


def test_a_job_cannot_use_the_owners_controls(box):
    command = [*PIGEON, "pause", "--config", str(box.config_file)]
    result = box.run(f"import subprocess, sys; sys.exit(subprocess.call({command!r}))")
    assert result["exit_code"] != 0 and "A job may not use the owner's controls" in result["stderr"]


def test_a_second_runner_is_refused(box):
    second = box.owner("run", "--once")
    assert second.returncode != 0 and "Another runner is already running" in second.stderr


def test_a_killed_runner_runs_no_job_twice_and_leaves_no_process(new_box, tmp_path):
    box, ran = new_box().start(), tmp_path / "ran"
    script = f"open({str(ran)!r}, 'a').write('x')\n{DAEMON}time.sleep(100)"
    job_id = box.client.submit(script, args=[str(tmp_path / "pid")])
    pid = pid_in(tmp_path / "pid")
    box.kill()
    box.start()
    assert box.client.wait(job_id, 60).members["interrupted"]
    assert ran.read_text() == "x" and ends_soon(pid)


def test_a_saved_config_turns_approval_on_and_the_owner_approves(box, tmp_path):
    reloads = box.log.count("config reloaded")
    box.reconfigure(approval="always")
    try:
        wait_for(lambda: box.log.count("config reloaded") > reloads, "the reload")
        job_id = box.client.submit(f"open({str(tmp_path / 'ran')!r}, 'w')")
        wait_for(lambda: box.client.status(job_id)["state"] == "held", "the hold")
        assert not (tmp_path / "ran").exists()
        approved = box.owner("approve", job_id)
        assert approved.returncode == 0, approved.stderr
        assert box.client.wait(job_id, 60).ok and (tmp_path / "ran").exists()
    finally:
        box.reconfigure(approval="off")


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs pwsh")
def test_powershell_runs_a_script(box):
    script = 'param($name) Write-Output "grüß $name"; [Console]::Error.WriteLine("no"); exit 4'
    result = box.run(script, interpreter=["pwsh"], args=["a b"])
    assert (result["stdout"].strip(), result["stderr"].strip(), result["exit_code"]) == ("grüß a b", "no", 4)


def test_box_info_names_the_shell(box):
    info = box.run(None, kind="box_info")["info"]
    assert (info["shell"], info["sandboxed"], info["network"]) == (sys.executable, False, "open")
