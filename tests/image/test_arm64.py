"""The arm64 image on an emulated arm64 kernel, started with the restrictions that docs/appliance.md gives."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from homing_pigeon.config.secrets import new_secret
from tests.execution.test_seccomp import CALL, REFUSED
from tests.support import images
from tests.support.arm64 import IMAGE, build_image
from tests.support.arm64_machine import booted
from tests.support.boxes import wait_for

pytestmark = [
    pytest.mark.virtual_machine,
    pytest.mark.needs(*images.PROGRAMS, "qemu-system-aarch64", "mke2fs", "scmp_sys_resolver"),
    pytest.mark.needs_root,
    pytest.mark.timeout(5400),
]

RESTRICTIONS = ("--read-only", "--cap-drop=all", "--security-opt=no-new-privileges", "--security-opt=unmask=/proc/*")


class Box:
    """The running container, which takes jobs from a folder."""

    def __init__(self, machine):
        self._machine = machine

    def outside(self, *words, **options):
        """Run a command in the container, but in no sandbox."""
        return self._machine.run("podman", "exec", "pigeon", *words, **options)

    def job(self, script, *flags):
        done = self.outside("pigeon", "send", "--wait=900", "--timeout=600", "-c", script, *flags, check=False)
        return done.returncode, done.stdout


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    kept = os.environ.get("VM_CACHE")
    folder = Path(kept).resolve() / "arm64" if kept else tmp_path_factory.mktemp("arm64")
    folder.mkdir(parents=True, exist_ok=True)
    settings = ['--env=PIGEON_TRANSPORTS=["file"]', f"--env=PIGEON_SHARED_SECRET={new_secret()}"]
    volumes = ["--volume=state:/var/lib/pigeon", "--volume=config:/etc/pigeon"]
    try:
        with booted(folder, build_image(folder)) as machine:
            flags = ["--detach", "--name=pigeon", "--network=none", "--no-healthcheck", *RESTRICTIONS]
            machine.run("podman", "run", *flags, *settings, *volumes, IMAGE)
            box = Box(machine)

            def healthy():
                assert machine.run("podman", "ps", "--quiet").stdout, machine.run("podman", "logs", "pigeon")
                return box.outside("pigeon", "health", check=False).returncode == 0

            wait_for(healthy, "the runner", timeout=1200)
            yield box
    finally:
        if not kept:
            shutil.rmtree(folder)


def test_a_job_runs_in_the_sandbox(box):
    box.outside("test", "-r", "/var/lib/pigeon/pigeon.db")
    script = "test ! -e /var/lib/pigeon/pigeon.db && git init -q && uname -m && dpkg --print-architecture"
    assert box.job(script) == (0, "aarch64\narm64\n")
    threads = "import threading; threading.Thread(target=print, args=['thread']).start()"
    assert box.job(threads, "--interpreter=python3") == (0, "thread\n")


def test_the_sandboxs_filter_refuses_what_the_container_allows(box):
    clone_sighand, new_user, tiocsti, tcgets, af_alg = 0x800, 0x10000000, 0x5412, 0x5401, 38
    refused = {name: [name] for name in REFUSED.split()} | {
        "clone of a user namespace": ["clone", clone_sighand | new_user],  # CLONE_SIGHAND alone is invalid
        "TIOCSTI": ["ioctl", -1, tiocsti],
        "AF_ALG": ["socket", af_alg],
    }
    calls = refused | {"clone": ["clone", clone_sighand], "TCGETS": ["ioctl", -1, tcgets], "clone3": ["clone3"]}
    numbered = json.dumps([[_number(name), *arguments] for name, *arguments in calls.values()])

    inside = dict(zip(calls, box.job(CALL, "--interpreter=python3", f"--arg={numbered}")[1].split(), strict=True))
    assert inside == dict.fromkeys(refused, "EPERM") | {"clone": "EINVAL", "TCGETS": "EBADF", "clone3": "ENOSYS"}

    # podman has a filter too, and some calls need a capability. These are refused by neither.
    outside = dict(zip(calls, box.outside("python3", "-c", CALL, numbered).stdout.split(), strict=True))
    only_ours = {name for name in refused if outside[name] not in ("EPERM", "ENOSYS")}
    print("Refused by the sandbox alone:", sorted(only_ours))
    assert only_ours >= {"ptrace", "process_vm_readv", "keyctl", "mount", "unshare", "TIOCSTI"}


def _number(name):
    return int(subprocess.check_output(["scmp_sys_resolver", "-a", "aarch64", "-t", name]))
