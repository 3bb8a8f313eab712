"""Starts one runner after another on a config, each of which can be told to kill itself at a named step.

They are forked from one process that has done the imports, so that each start costs milliseconds.
"""

import json
import os
import pkgutil
import select
import signal
import subprocess
import sys
import traceback
from importlib import import_module
from itertools import count
from pathlib import Path


class Launcher:
    def __init__(self, runner):
        with runner.log_file.open("a") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, runner.config_file],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env=os.environ | runner.env,
            )
        self._pid = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._pid:
            self.kill()
        self._process.communicate()

    def start(self, *trap):
        """Start a runner.

        `trap` is nothing, or a function's name, `before` or `after`, and which call of it kills the runner.
        """
        self._process.stdin.write(json.dumps(trap).encode() + b"\n")
        self._pid = int(self._process.stdout.readline())

    def has_died(self, within):
        return bool(select.select([self._process.stdout], [], [], within)[0])

    def kill(self):
        """Kill the runner, and return the number of the signal that ended it, or its exit code."""
        os.kill(self._pid, signal.SIGKILL)
        self._pid = None
        return int(self._process.stdout.readline())


def _set_trap(name, moment, fatal_call):
    module, _, path = f"homing_pigeon.{name}".partition(":")
    holder_name, _, attribute = path.rpartition(".")
    holder = pkgutil.resolve_name(f"{module}:{holder_name}")
    real, calls = getattr(holder, attribute), count(1)

    def trapped(*args, **kwargs):
        fatal = next(calls) == fatal_call
        result = None if fatal and moment == "before" else real(*args, **kwargs)
        if fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(holder, attribute, trapped)


def _run_runner(config, trap):
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        if trap:
            _set_trap(*trap)
        import_module("homing_pigeon.cli.run").run(config)
    finally:
        traceback.print_exc()
        os._exit(1)


def _serve(config):
    for module in ("cli.run", "runner.service", "transports.email.transport", "transports.nats.transport"):
        import_module(f"homing_pigeon.{module}")
    import_module("homing_pigeon.config.loading").load(config)
    pid = None
    for line in sys.stdin:
        if pid:
            os.waitpid(pid, 0)  # only now, so that a late kill cannot hit a stranger with the same id
        if not (pid := os.fork()):
            _run_runner(config, json.loads(line))
        print(pid, flush=True)
        print(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT).si_status, flush=True)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
