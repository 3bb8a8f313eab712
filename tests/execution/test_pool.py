"""A job that gets a sandbox made ahead of time sees exactly what it would see in a new one."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from homing_pigeon.execution.backends import selection
from tests.support.boxes import make_box, wait_for
from tests.support.runners import SANDBOX

pytestmark = pytest.mark.needs("bwrap")

NAMESPACE = "readlink /proc/self/ns/pid"


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    (folder / "keys").mkdir(parents=True)
    (folder / "keys" / "id").write_text("hidden words")
    (folder / ".env").write_text("hidden words")
    (folder / "name").write_text("first")
    return folder


@pytest.fixture
def offering(make_runner, project):
    def start(config=None, **offer):
        offer = {"path": str(project), "writable": True, "hidden": [".env", "keys"]} | offer
        return make_runner(security=SANDBOX, folders={"app": offer}, **config or {})

    return start


def waiting(runner):
    """The process namespaces of the sandboxes that wait for a job in a workspace, each with a process."""
    found = {}
    for process in psutil.Process(runner.process.pid).children(recursive=True):
        with suppress(OSError):
            if Path(f"/proc/{process.pid}/root/job").exists():
                found[str(Path(f"/proc/{process.pid}/ns/pid").readlink())] = process
    return found


def primed(runner, workspace="app", script="true", **members):
    """Run a job, and wait for the sandbox that is then made for the next one like it."""
    assert runner.run(script, workspace=workspace, **members)["exit_code"] == 0
    return wait_for(lambda: waiting(runner))


@pytest.mark.parametrize(
    ("workspace", "offer", "config"),
    [
        ("desk", {}, {}),
        ("app", {}, {}),
        ("app", {"review": True}, {}),
        ("app", {"writable": False}, {}),
        ("app", {}, {"key_policies": {"default": {"may_ask": True}}}),
    ],
    ids=["workspace", "offered", "review", "read-only", "proxy"],
)
def test_next_job_like_the_last_finds_a_sandbox_ready(offering, workspace, offer, config):
    runner = offering(config, **offer)
    ready = primed(runner, workspace)
    result = runner.run(f"{NAMESPACE}; ls /proc/self/fd; cat .env keys/*", workspace=workspace)
    namespace, *rest = result["stdout"].split()
    assert namespace in ready
    assert rest == ["0", "1", "2", "3"]  # no descriptor of the runner's, and nothing hidden


@pytest.mark.needs("curl")
def test_ready_sandbox_has_the_proxy_of_the_job_that_takes_it(offering):
    runner = offering({"key_policies": {"default": {"may_ask": True}}})
    ready = primed(runner)
    result = runner.run(f"{NAMESPACE}; curl -s http://unlisted.test/", workspace="app")
    assert result["stdout"].split()[0] in ready
    assert "unlisted.test:80 is not in allowed_hosts" in result["stdout"]


def save_anew(project):
    (project / "new").write_text("hidden words")
    (project / "new").replace(project / ".env")


def move_and_remake(project):
    (project / "keys").rename(project / "old")
    (project / "keys").mkdir()
    (project / "keys" / "id").write_text("hidden words")


def replace_project(project):
    shutil.copytree(project.rename(project.with_name("old")), project)


@pytest.mark.parametrize("change", [save_anew, move_and_remake, replace_project])
def test_owners_change_meanwhile_is_seen_and_lifts_no_mask(offering, project, change):
    runner = offering()
    ready = primed(runner)
    change(project)
    (project / "name").write_text("second")
    namespace, *rest = runner.run(f"{NAMESPACE}; cat name .env keys/*", workspace="app")["stdout"].split()
    assert rest == ["second"]
    assert namespace not in ready


def test_narrowed_offer_holds_for_the_next_job(offering, project):
    runner = offering()
    primed(runner)
    runner.owner("config", "set", "folders.app.writable", "false")
    assert "Read-only" in runner.run("touch made", workspace="app")["stderr"]
    assert not (project / "made").exists()


def test_workspace_that_was_deleted_and_made_again_is_the_new_one(offering):
    runner = offering()
    primed(runner, "desk", "touch old")
    assert runner.client.run(kind="delete_workspace", workspace="desk").ok
    runner.run("touch new", workspace="desk")
    assert runner.run("ls", workspace="desk")["stdout"] == "new\n"


def test_no_mount_point_lies_in_the_owners_folder_between_jobs(offering, project):
    runner = offering(hidden=["absent"])
    runner.run("true", workspace="app")
    primed(runner, "desk")  # the pool has since had its turn at the first job's setup
    assert not (project / "absent").exists()


def test_hidden_file_that_the_owner_deletes_leaves_no_mount_point(offering, project):
    runner = offering()
    primed(runner)
    (project / ".env").unlink()
    runner.run("true", workspace="app")
    assert not (project / ".env").exists()


def test_sh_that_a_job_planted_in_a_bind_does_not_run_if_the_runner_dies(make_runner, tmp_path):
    (bound := tmp_path / "bound").mkdir()
    runner = make_runner(security=SANDBOX | {"confinement": {"extra_rw_binds": [[str(bound), "/usr/local/sbin"]]}})
    ready = primed(runner, "desk")
    (bound / "sh").write_text("#!/bin/sh\ntouch /usr/local/sbin/ran")
    (bound / "sh").chmod(0o755)
    runner.process.kill()
    runner.process.wait()
    assert psutil.wait_procs(list(ready.values()), 30)[1] == []
    assert not (bound / "ran").exists()


def test_ready_sandbox_gives_the_same_variables_input_and_signals_as_a_new_one(offering):
    runner = offering()
    script = f"{NAMESPACE}; env | sort; echo $0 $#; readlink /proc/self/fd/0; wc -c; grep '^Sig[BI]' /proc/self/status"
    _, *anew = runner.run(script, workspace="app")["stdout"].splitlines()
    ready = wait_for(lambda: waiting(runner))
    namespace, *ahead = runner.run(script, workspace="app")["stdout"].splitlines()
    assert (namespace in ready, ahead) == (True, anew)


def test_job_starts_in_the_folder_that_has_the_name_now(offering, project):
    (project / "src").mkdir()
    runner = offering()
    ready = primed(runner, cwd="src")
    (project / "src").rename(project / "old")
    (project / "src").mkdir()
    (project / "src" / "new").touch()
    namespace, *listed = runner.run(f"{NAMESPACE}; ls", workspace="app", cwd="src")["stdout"].split()
    assert (namespace in ready, listed) == (True, ["new"])


def test_waiting_sandbox_runs_nothing_if_the_runner_dies(offering, project):
    runner = offering()
    (project / "sitecustomize.py").write_text("open('ran', 'w')")
    ready = primed(runner, script="pass", interpreter=["python3"])
    (project / "ran").unlink()
    runner.process.kill()
    runner.process.wait()
    assert psutil.wait_procs(list(ready.values()), 30)[1] == []
    assert not (project / "ran").exists()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_sandbox_that_bwrap_would_leave_waiting_ends_with_the_runner(offering, ending):
    runner = offering()
    sandbox = wait_for(runner.plain_sandbox)
    with ExitStack() as held:
        # With another writer to its pipes it cannot notice the runner's end, like a sandbox that is still being made.
        for link in Path(f"/proc/{sandbox.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if link.is_fifo():
                    held.callback(os.close, os.open(link, os.O_WRONLY | os.O_NONBLOCK))
        family = psutil.Process(runner.process.pid).children(recursive=True)
        runner.process.send_signal(ending)
        runner.process.wait()
        assert psutil.wait_procs(family, 10)[1] == []


def test_job_that_kills_its_process_group_ends_no_other_sandbox(offering):
    runner = offering()
    ready = primed(runner, "desk")
    assert runner.run("kill -s KILL 0")["exit_code"] == 128 + signal.SIGKILL
    assert runner.run(NAMESPACE, workspace="desk")["stdout"].strip() in ready


def test_jobs_run_after_the_leader_of_the_sandboxes_process_group_is_killed(offering):
    runner = offering()
    sandbox = wait_for(runner.plain_sandbox)
    os.killpg(os.getpgid(sandbox.pid), signal.SIGKILL)
    assert [runner.run("echo $A", env={"A": word})["stdout"] for word in "ab"] == ["a\n", "b\n"]


def test_only_a_few_setups_are_kept(offering):
    runner = offering()
    for number in range(6):
        runner.run("true", workspace=f"desk-{number}")
    wait_for(lambda: len(waiting(runner)) == 3)
    assert len(list((runner.state / "sandbox").glob("pool-*"))) == 4


def test_sandbox_that_outlived_its_runner_is_ended_before_its_masks_are_lifted(tmp_path, monkeypatch):
    box = make_box(tmp_path)
    box.db.close()
    (folder := box.settings.base_dir.resolve() / "sandbox").mkdir()
    stray, endings = subprocess.Popen([f"bwrap:{folder}", "60"], executable=shutil.which("sleep")), []
    monkeypatch.setattr(selection, "remove_noted_mount_points", lambda _folder: endings.append(stray.wait(5)))
    try:
        wait_for(lambda: psutil.Process(stray.pid).cmdline())
        selection.open_backend(box.config)
    finally:
        stray.terminate()
    assert endings == [-signal.SIGKILL]
