"""Starts `pigeon` commands, each of which can be told to kill itself at a named step.

They are forked from one process that has done the imports, so that each start costs milliseconds. That process also
inherits whatever a killed command leaves running, which is how the tests find it.
"""

import ctypes
import gc
import json
import os
import pkgutil
import select
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

_PR_SET_CHILD_SUBREAPER = 36


class Trap(NamedTuple):
    """Where a command kills itself."""

    function: str  # `module:attribute`, in homing_pigeon or in `os`
    moment: str  # before or after
    call: int = 1
    armed_by: str = "/"  # calls are counted only while this path exists


class Launcher:
    def __init__(self, *imports):
        """`imports` names the modules of homing_pigeon that are imported ahead of time."""
        command = [sys.executable, "-P", __file__, *imports]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.running = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end_all()
        self._process.communicate()

    def start(self, words, log_file, env=(), trap=None, runs=None):
        """Start `pigeon WORDS`. Every sandbox that it makes gets the folder `runs`, if that is given, at /runs."""
        order = {"words": list(map(str, words)), "log": str(log_file), "env": dict(env), "trap": trap}
        pid = self.ask(order | {"runs": runs and str(runs)})
        self.running[pid] = Command(self, pid)
        return self.running[pid]

    def ask(self, request):
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        return int(self._process.stdout.readline())

    def orphans(self):
        """The processes that have outlived the command that started them."""
        found = []
        for child in psutil.Process(self._process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child.pid not in self.running and child.status() != psutil.STATUS_ZOMBIE:
                    found.append(child)
        return found

    def end_all(self):
        for command in list(self.running.values()):
            command.signal(signal.SIGKILL)
            command.wait()
        for orphan in self.orphans():
            with suppress(psutil.NoSuchProcess):
                orphan.kill()


class Command:
    def __init__(self, launcher, pid):
        self._launcher, self._pid, self._descriptor = launcher, pid, os.pidfd_open(pid)

    def has_ended(self, within=0):
        return bool(select.select([self._descriptor], [], [], within)[0])

    def signal(self, number):
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._descriptor, number)

    def wait(self):
        """Return the exit code, or the negative number of the signal that ended it. Call it once."""
        code = self._launcher.ask(self._pid)
        del self._launcher.running[self._pid]
        os.close(self._descriptor)
        return code


def _set_trap(trap):
    module, _, path = trap.function.partition(":")
    holder_name, _, attribute = path.rpartition(".")
    holder = pkgutil.resolve_name(f"{module if module == 'os' else f'homing_pigeon.{module}'}:{holder_name}")
    real, calls = getattr(holder, attribute), count(1)

    def trapped(*args, **kwargs):
        fatal = Path(trap.armed_by).exists() and next(calls) == trap.call
        try:
            return None if fatal and trap.moment == "before" else real(*args, **kwargs)
        finally:
            if fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    setattr(holder, attribute, trapped)


def _bind_in_every_sandbox(runs):
    """This goes behind the runner's back, since a bind in its settings would change which sandboxes it makes ahead."""
    from homing_pigeon.execution.backends import bubblewrap

    real = bubblewrap.bwrap_options
    bubblewrap.bwrap_options = lambda *args, **kwargs: f"--bind\0{runs}\0/runs\0".encode() + real(*args, **kwargs)


def _run(words, log, env, trap, runs):
    code = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
        os.dup2(1, 2)
        os.environ.update(env)
        sys.argv[1:] = words
        if runs:
            _bind_in_every_sandbox(runs)
        if trap:
            _set_trap(Trap(*trap))
        import_module("homing_pigeon.cli.entry").main()
        code = 0
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:  # noqa: BLE001 - the fork must never return into the loop below
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


def _serve(imports):
    """Each line of input is a command to start, or the id of one to wait for. A number answers it."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    for module in ("cli.entry", "runner.start", *imports):
        import_module(f"homing_pigeon.{module}")
    # Otherwise a runner whose gateway keeps dying soon waits a minute before each try.
    import_module("homing_pigeon.threads").LONGEST_PAUSE_SEC = 0.5
    gc.freeze()
    ended = {}
    for request in map(json.loads, sys.stdin):
        if isinstance(request, int):
            while request not in ended:  # which also collects the orphans that have ended
                pid, status = os.wait()
                ended[pid] = os.waitstatus_to_exitcode(status)
            print(ended.pop(request), flush=True)
        elif pid := os.fork():
            ended.pop(pid, None)
            print(pid, flush=True)
        else:
            _run(**request)


if __name__ == "__main__":
    _serve(sys.argv[1:])
