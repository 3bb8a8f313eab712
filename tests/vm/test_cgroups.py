"""The limits on a whole job, under a real systemd with cgroup v2."""

import json
import secrets
import time
from contextlib import contextmanager

import pytest

from tests.support.boxes import wait_for
from tests.support.runners import SANDBOX
from tests.support.virtual_machine import MEMORY_MIB
from tests.vm.marks import IN_THE_MACHINE

pytestmark = [*IN_THE_MACHINE, pytest.mark.usefixtures("product")]

MIB = 1024**2
LIMITS = {"max_job_memory_bytes": 100 * MIB, "max_job_cpus": 0.2, "max_processes": 40}
SEND = """
import json, sys
from homing_pigeon.sender import Client
with Client.from_config(sys.argv[1]) as box:
    print(json.dumps([box.run(**job).members for job in json.loads(sys.argv[2])]))
"""
SPIN = """
import os, time
began = time.time()
for _ in range(3):
    if os.fork() == 0:
        while time.time() < began + 10: pass
        os._exit(0)
for _ in range(3): os.wait()
print(sum(os.times()[2:4]) / (time.time() - began))
"""
THREADS = """
import threading, time
threading.stack_size(65536)
for _ in range(600): threading.Thread(target=time.sleep, args=[600], daemon=True).start()
"""


def holding(processes, mib):
    """A job whose processes each fill this much memory, and keep it until all have done so."""
    keep = "(head -c 1 >/tmp/$n; until [ -e /tmp/go ]; do sleep 1; done)"
    hold = f"(dd if=/dev/zero bs={mib}M count=1 2>/dev/null | {keep})"
    everyone = " -a ".join(f"-s /tmp/{number}" for number in range(processes))
    start = f"for n in $(seq 0 {processes - 1}); do {hold} & done"
    return {"script": f"{start}; until [ {everyone} ]; do sleep 1; done; touch /tmp/go; wait; echo done"}


def python(script):
    return {"script": script, "interpreter": ["python3"]}


class GuestBox:
    """A box in the machine."""

    def __init__(self, machine, user, config):
        self.machine, self.user, self.config = machine, user, config

    def pigeon(self, words):
        return self.machine.run(f"pigeon {words} --config {self.config}", self.user)

    def run(self, *jobs):
        self.machine.write(path := f"/tmp/jobs-{self.user}.json", json.dumps(jobs), self.user)
        command = f'python3 - {self.config} "$(cat {path} && rm {path})"'
        return json.loads(self.machine.run(command, self.user, SEND.encode()))

    def wait_until_ready(self, log_command):
        def is_ready():
            time.sleep(5)
            log = self.machine.attempt(log_command, self.user).stdout.decode()
            assert "pigeon: " not in log, log
            return "ready on" in log

        wait_for(is_ready, "the runner", timeout=600)


def config_text(base_dir, limits):
    security = SANDBOX | {"confinement": limits}
    quiet = {"local_signal_port": 0, "resources": {"enabled": False}, "oracle_opinion_mode": "off"}
    keys = {"shared_secret": secrets.token_hex(32), "key_policies": {"default": {"max_services": 1}}}
    return json.dumps({"base_dir": base_dir, "transports": ["file"], "security": security} | keys | quiet)


@contextmanager
def installed(machine, user, limits, *, delegated=True):
    folder = f"/var/tmp/box-{secrets.token_hex(4)}"
    box, scope = GuestBox(machine, user, f"{folder}/config.json"), "" if user == "root" else "--user"
    machine.write(box.config, config_text(f"{folder}/state", limits), user)
    machine.run(f"chmod 600 {box.config}", user)
    try:
        if delegated:
            box.pigeon("service install")
        else:  # the unit as 1.0.0 wrote it
            unit = "".join(
                line for line in box.pigeon("service install --print").splitlines(True) if "Deleg" not in line
            )
            machine.write(".config/systemd/user/homing-pigeon.service", unit, user)
            machine.run("systemctl --user daemon-reload; systemctl --user start homing-pigeon", user)
        invocation = f"$(systemctl {scope} show -P InvocationID homing-pigeon)"
        box.wait_until_ready(f"journalctl {scope} -o cat _SYSTEMD_INVOCATION_ID={invocation}")
        box.cgroup = (
            "/sys/fs/cgroup" + machine.run(f"systemctl {scope} show -P ControlGroup homing-pigeon", user).strip()
        )
        yield box
    finally:
        machine.run("pigeon service uninstall", user)


def assert_killed_for_memory(result):
    assert (result["exit_code"], result["stdout"]) == (137, ""), result
    assert f"max_job_memory_bytes ({100 * MIB})" in result["reason"]


def test_a_users_service_limits_each_whole_job(machine, user):
    with installed(machine, user, LIMITS) as box:
        posture = box.pigeon("posture")
        assert "as a whole to 100 MiB of memory, 40 processes and threads" in posture
        assert "up to 0.2 cores" in posture
        (waiting,) = machine.run(f"cat {box.cgroup}/job-*/memory.max").split()  # the pool's sandbox
        assert int(waiting) == 100 * MIB

        machine.run("systemctl --user daemon-reload", user)
        service_job = {"kind": "start_service", "workspace": "site", "name": "big"} | holding(4, 40)
        pooled, fresh, within, spun, started = box.run(
            holding(4, 40), holding(4, 40) | {"workspace": "site"}, holding(2, 30), python(SPIN), service_job
        )
        assert_killed_for_memory(pooled)
        assert_killed_for_memory(fresh)
        assert within["stdout"] == "done\n"
        assert 0.05 < float(spun["stdout"]) < 0.25
        ended = f"pigeon show {started['service']['job_id']} --config {box.config}"
        wait_for(lambda: "max_job_memory_bytes" in machine.run(ended, user), timeout=300)
        # Only those of waiting sandboxes are left, and the plain one alone once the others' time is up.
        wait_for(lambda: time.sleep(5) or len(machine.run(f"ls -d {box.cgroup}/job-*").split()) == 1, timeout=300)


def test_the_kernel_counts_roots_processes_too(machine):
    with installed(machine, "root", {"max_processes": 40}) as box:
        (stopped,) = box.run(python(THREADS))
        assert stopped["exit_code"] == 1
        assert "max_processes (40)" in stopped["reason"]


def test_an_upgraded_config_fails_no_job_that_worked(machine):
    with installed(machine, "root", {"max_memory_bytes": 100 * MIB}) as box:
        several, threads = box.run(holding(4, 40), python(f"import resource as r; r.setrlimit(2, (-1, -1)){THREADS}"))
        assert several["stdout"] == "done\n"  # each process is within max_memory_bytes, and their sum is not
        assert threads["exit_code"] == 0, threads
        limit = int(machine.run(f"cat {box.cgroup}/job-*/memory.max").split()[0])
        assert 0.8 * MEMORY_MIB < limit / MIB < 0.9 * MEMORY_MIB


def test_a_job_that_wants_the_whole_machine_is_told_and_the_runner_lives(machine, user):
    with installed(machine, user, {}) as box:
        greedy, after = box.run({"script": "dd if=/dev/zero of=/dev/null bs=1400M count=1"}, {"script": "echo alive"})
        assert greedy["exit_code"] == 137, greedy
        assert "out of memory" in greedy["reason"]
        assert after["stdout"] == "alive\n"


def test_a_cgroup_that_is_not_delegated_is_left_alone(machine, user):
    with installed(machine, user, {}, delegated=False) as box:
        assert "are NOT limited" in box.pigeon("posture")
        assert machine.run(f"find {box.cgroup} -mindepth 1 -type d") == ""
        assert box.run({"script": "echo ran"})[0]["stdout"] == "ran\n"
