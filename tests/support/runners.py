"""A real runner in its own process, and a client that talks to it."""

import os
import socket
import subprocess
import sys
from collections import deque
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil

from homing_pigeon.config.file import write_config
from tests.support.boxes import base_config, wait_for

SANDBOX = {"modes": {"confinement": "enforce"}}
PIGEON = [sys.executable, "-m", "homing_pigeon"]
READY = " ready on "
_FAULTY = Path(__file__).with_name("faulty.py")


_latest_ports = deque(maxlen=100)


def free_port():
    """The kernel may offer a port again until something binds it, so the latest ones are passed over."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _latest_ports:
            _latest_ports.append(port)
            return port


def pigeon(*words, env=None, stdin=""):
    command = [*PIGEON, *map(str, words)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=os.environ | (env or {}), timeout=90
    )


class Runner:
    """A runner process. It uses the folder transport unless the settings say otherwise."""

    def __init__(self, folder, flags=(), env=None, broken=(), **settings):
        """`broken` names functions that raise in this runner, as `module:attribute`."""
        self.broken = broken
        folder.mkdir(exist_ok=True)
        self.folder, self.flags, self.env = folder, flags, env or {}
        self.config_file, self.log_file, self.state = folder / "config.json", folder / "log", folder / "state"
        self.config = base_config(folder, local_signal_port=0, resources={"enabled": False}) | settings
        self.process = None
        self.reconfigure()

    def reconfigure(self, **settings):
        self.config |= settings
        write_config(self.config_file, self.config)

    def start(self, wait=True):
        ready_before = self.log.count(READY)
        with self.log_file.open("a") as log:
            program = [sys.executable, "-P", _FAULTY, ",".join(self.broken)] if self.broken else PIGEON
            command = [*program, "run", "--config", self.config_file, *self.flags]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | self.env
            )
        if wait:
            wait_for(lambda: self.log.count(READY) > ready_before or self.process.poll() is not None, "the start")
            assert self.process.poll() is None, self.log
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        """Stop the runner, with SIGTERM first so that extensions end with it."""
        if "client" in vars(self):
            vars(self).pop("client").close()
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(3)
            except subprocess.TimeoutExpired:
                self.kill()

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    @cached_property
    def client(self):
        from homing_pigeon.sender import Client

        return Client.from_config(self.config_file)

    def run(self, script, **members):
        """The verified result, as it is on the wire."""
        return self.client.wait(self.client.submit(script, **members), timeout=60).members

    def plain_sandbox(self):
        """The first process of the sandbox that waits for a job with no workspace, once it is set up."""
        folders = list((self.state / "sandbox").glob("pool-*"))
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(OSError):
                if any(Path(f"/proc/{process.pid}/root/work").samefile(folder) for folder in folders):
                    return process
        return None

    def owner(self, *words, stdin=""):
        """Run a `pigeon` command on this box."""
        return pigeon(*words, "--config", self.config_file, env=self.env, stdin=stdin)
