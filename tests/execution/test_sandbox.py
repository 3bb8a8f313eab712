import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import inline_file
from tests.support.boxes import wait_for
from tests.support.runners import SANDBOX, Runner

pytestmark = pytest.mark.needs("bwrap")
LIMITS = {
    "max_memory_bytes": 300 * 2**20,
    "max_file_bytes": 20 * 2**20,
    "max_tmp_bytes": 30 * 2**20,
    "max_processes": 40,
}


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    (tools / "bin").mkdir()
    shutil.copy(shutil.which("sh"), tools / "bin" / "othersh")
    (tools / "credentials").write_text("beside the installation")
    env = {"RUNNERS_OWN": "1", "PATH": f"{os.environ['PATH']}:{tools}/bin"}
    runner = Runner(tmp_path_factory.mktemp("box"), env=env, workers=2, security=SANDBOX | {"confinement": LIMITS})
    runner.tools = tools
    yield runner.start()
    runner.stop()


def test_every_namespace_is_new(boxed):
    kinds = ("user", "pid", "net", "ipc", "uts", "mnt", "cgroup")
    inside = boxed.run("".join(f"readlink /proc/self/ns/{kind}\n" for kind in kinds))["stdout"].split()
    assert len(inside) == len(kinds)
    assert not set(inside) & {os.readlink(f"/proc/self/ns/{kind}") for kind in kinds}  # noqa: PTH115


def test_job_has_no_capabilities_a_filter_and_only_its_streams(boxed):
    said = boxed.run("grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status; ls /proc/self/fd")["stdout"]
    assert said.split()[1:8:2] == ["0" * 16, "0" * 16, "1", "2"]
    assert said.split()[8:] == ["0", "1", "2", "3"]


def test_job_with_no_network_has_the_certificate_bundle_that_pip_loads_at_its_start(boxed):
    digest = "sha256sum /etc/ssl/certs/ca-certificates.crt"
    assert boxed.run(digest)["stdout"] == subprocess.run(digest.split(), capture_output=True, text=True).stdout


def test_only_the_workdir_tmp_and_home_are_writable(boxed):
    script = "for d in / /usr /etc /dev /home . /tmp $HOME /dev/shm; do touch $d/probe 2>/dev/null && echo $d; done"
    assert boxed.run(script)["stdout"].split() == [".", "/tmp", "/home/job", "/dev/shm"]
    assert boxed.run("ls -A /tmp $HOME | grep -c probe")["stdout"] == "0\n"


def test_kernels_settings_are_not_writable_even_under_root(boxed):
    assert boxed.run("find /proc/sys /proc/irq -type f -writable")["stdout"] == ""


def test_sandbox_made_ahead_is_used_once_and_replaced_if_it_dies(make_runner):
    runner = make_runner(security=SANDBOX)
    pooled = runner.plain_sandbox
    for _ in range(2):
        namespace = Path(f"/proc/{wait_for(pooled).pid}/ns/pid").readlink()
        assert runner.run("readlink /proc/self/ns/pid; ls /tmp .; touch /tmp/a a")["stdout"].split() == [
            *(str(namespace), ".:", "script", "/tmp:")
        ]
    wait_for(pooled).kill()
    wait_for(lambda: runner.run("true")["exit_code"] == 0 and pooled())
    assert runner.run("echo $A", env={"A": "its own"})["stdout"] == "its own\n"


def test_config_state_environment_and_other_jobs_are_out_of_sight(boxed):
    other = boxed.client.submit("echo mine > secret-file; echo up; exec sleep 77")
    wait_for(lambda: boxed.client.status(other).get("tail"))
    script = f"ls {boxed.config_file} {boxed.state} /etc/shadow; ls; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    result = boxed.run(script)
    boxed.client.cancel(other)
    assert result["stderr"].count("No such file") == 3
    assert not any(sign in result["stdout"] for sign in ("RUNNERS_OWN", "secret-file", "sleep", "homing_pigeon"))


def test_machines_loopback_is_not_the_jobs(boxed):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        script = f"import socket; print(socket.socket().connect_ex({ours.getsockname()}), socket.if_nameindex())"
        assert boxed.run(script, interpreter=["python3"])["stdout"] == "111 [(1, 'lo')]\n"


def test_limits_hold(boxed):
    assert "MemoryError" in boxed.run("bytearray(400 * 2**20)", interpreter=["python3"])["stderr"]
    assert boxed.run("exec head -c 25000000 /dev/zero > big")["signal"] == 25
    assert "No space" in boxed.run("for f in a b; do head -c 19000000 /dev/zero > /tmp/$f; done")["stderr"]
    assert boxed.run("grep processes /proc/self/limits")["stdout"].split()[2:4] == ["40", "40"]


@pytest.mark.needs("cc", "git", "make")
def test_everyday_tools_work(make_runner):
    script = """set -e
        echo 'int main(void) { return 0; }' > m.c && make -s m && ./m
        git init -q . && git add m.c && git commit -qm first
        python3 -m venv env && env/bin/pip --version >/dev/null
        tar cf a.tar m.c && tar xf a.tar && echo a b | awk '{print $2}' && whoami"""
    result = make_runner(security=SANDBOX).run(script)
    assert (result["exit_code"], result["stdout"]) == (0, "b\njob\n"), result


def test_interpreter_on_the_runners_path_works_without_its_neighbours(boxed):
    result = boxed.run(f"echo ran; cat {boxed.tools}/credentials", interpreter=["othersh"], oracle_opinion="off")
    assert (result["stdout"], result["exit_code"]) == ("ran\n", 1)
    assert boxed.run("print(1)", interpreter=[sys.executable])["stdout"] == "1\n"


def test_naming_an_interpreter_cannot_mount_what_the_owner_did_not_offer(boxed, tmp_path):
    (tmp_path / "bin").mkdir()
    (private := tmp_path / "bin" / "private").write_text("#!/bin/sh\necho leaked")
    private.chmod(0o755)
    for name in (private, f"{boxed.tools}/bin/../../{tmp_path.name}/bin/private"):
        result = boxed.run("true", interpreter=[str(name)], oracle_opinion="off")
        assert (result["exit_code"], result["stdout"]) == (127, "")


def test_jobs_variables_reach_the_job_but_not_bwrap(boxed):
    result = boxed.run("echo $WORD", env={"WORD": "--bind", "LD_PRELOAD": "/absent.so"})
    assert (result["stdout"], result["stderr"].count("absent.so")) == ("--bind\n", 1)


def test_binds_and_devices_are_offered_but_never_the_runners_own_files(make_runner, tmp_path):
    runner = make_runner(start=False)
    (runner.folder.parent / "notes").write_text("shown\n")
    offered = {"extra_ro_binds": [[str(runner.folder.parent), "/all"]], "extra_rw_binds": [[str(tmp_path), "/out"]]}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as links:
        Path(device := f"{links}/by-id").symlink_to("/dev/zero")  # every machine has it, and no sandbox under this name
        runner.reconfigure(security=SANDBOX | {"confinement": offered | {"devices": [device]}})
        result = runner.start().run(f"cat /all/notes; find /all -mindepth 2; touch /out/made; head -c1 {device}")
    assert (result["exit_code"], result["stdout"], (tmp_path / "made").exists()) == (0, "shown\n\0", True)


def test_offered_folder_hides_what_the_owner_hid(make_runner, tmp_path):
    hush = new_secret()
    for name in (".env", "conf/prod.key", "private/a", "real.env"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(hush)
    (tmp_path / "link.env").symlink_to("real.env")
    (tmp_path / "helper.py").write_text("print('imported')")
    offer = {"path": str(tmp_path), "hidden": [".env", "conf/prod.key", "private", "link.env", "absent"]}
    writable = offer | {"writable": True}
    targets = [name.replace("link", "real") for name in offer["hidden"]]
    folders = {"ro": offer, "unsafe": writable, "rw": writable | {"hidden": targets}}
    runner = make_runner(security=SANDBOX, folders=folders)
    assert "hide its target" in runner.run("true", workspace="unsafe")["stderr"]
    assert hush not in str(runner.run("grep -R . .", workspace="ro", outputs=["real.env"]))

    tries = "mv conf moved; ln .env hard; rm -f link.env; grep -r . . ; echo x > .env; touch made"
    first = runner.run(tries, workspace="rw", outputs=[".env", "private/a", "real.env"])
    assert hush not in str(first)
    assert all("omitted" in output for output in first["outputs"])
    assert hush not in str(runner.run("grep -r . .", workspace="rw"))
    assert runner.run("true", workspace="rw", files=[inline_file(".env", "x")])["exit_code"] == -2
    assert ((tmp_path / ".env").read_text(), (tmp_path / "made").exists()) == (hush, True)

    assert runner.run("import helper", interpreter=["python3"], workspace="ro")["stdout"] == "imported\n"
    assert "Read-only" in runner.run("touch new", workspace="ro")["stderr"]
    assert runner.run("true", workspace="ro", files=[inline_file("new", "")])["exit_code"] == -2
    assert not {"script", "script.py", "new", "absent"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("complaint", "fix"), [(None, "apt install bubblewrap"), ("bwrap: setting up uid map: denied", "apparmor-profiles")]
)
def test_sandbox_that_cannot_start_stops_the_runner_and_names_the_fix(make_runner, tmp_path, complaint, fix):
    if complaint:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho '{complaint}' >&2; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
    runner = make_runner(start=False, security=SANDBOX, env={"PATH": str(tmp_path)}).start(wait=False)
    assert runner.process.wait(30) == 69
    assert fix in runner.log
