"""Settings and scripts for a runner on the portable backend."""

import sys
import time

import psutil

from tests.support.boxes import wait_for

PORTABLE = {"backend": "portable", "allow_no_sandbox": True, "default_interpreter": [sys.executable]}

# Starts a process that leaves the job's process group and loses its parent, and writes down its id.
DAEMON = """
import os, subprocess, sys, time
apart = {"creationflags": 0x208} if os.name == "nt" else {"start_new_session": True}  # detached, in a new group
sleeper = "import os, sys, time; open(sys.argv[1], 'w').write(f'{os.getpid()}.'); time.sleep(100)"
middle = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', *sys.argv[1:]], **{apart})"
subprocess.run([sys.executable, "-c", middle, sleeper, sys.argv[1]])
while not (os.path.exists(sys.argv[1]) and os.path.getsize(sys.argv[1])):
    time.sleep(0.01)
"""


def pid_in(file):
    return int(wait_for(lambda: file.exists() and file.read_text(), "the daemon", 60).rstrip("."))


def ends_soon(pid, timeout=10):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False
