"""The sandbox on a Python that lacks some of Linux's calls, as conda's does."""

import os

import pytest

from tests.support.runners import SANDBOX

WITHOUT_THE_CALLS = """
import os, signal
for module, name in ((os, "pidfd_open"), (os, "memfd_create"), (signal, "pidfd_send_signal")):
    vars(module).pop(name, None)
open(__file__ + ".loaded", "w").close()
"""


@pytest.mark.needs("bwrap")
def test_jobs_run_and_are_killed_in_the_sandbox(make_runner, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_THE_CALLS)
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    runner = make_runner(security=SANDBOX, env={"PYTHONPATH": path})
    assert (tmp_path / "sitecustomize.py.loaded").exists()
    assert runner.run("pwd")["stdout"] == "/work\n"
    assert runner.run("trap '' TERM; sleep 100", timeout_sec=0.2)["timed_out"]
