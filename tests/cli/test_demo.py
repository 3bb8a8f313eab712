import os
import shutil
import subprocess
import time

import pytest

from tests.support.boxes import wait_for
from tests.support.consoles import Console
from tests.support.runners import PIGEON, pigeon


@pytest.mark.needs("bwrap")
def test_the_demo_shows_each_hop_and_leaves_nothing(tmp_path):
    done = pigeon("demo", env={"TMPDIR": str(tmp_path), "PIGEON_MAILBOX_USER": "mine@example.org"})
    assert done.returncode == 0, done.stdout + done.stderr
    hops = ["[HOMING-PIGEON] job", '{"hp_enc"', "[HOMING-PIGEON] result", "Verified result, exit code 0"]
    hops += ["no token gets HTTP 401", "Calling run_script", "The tool's result, exit code 0:\n\n    42\n"]
    assert sorted(hops, key=done.stdout.index) == hops
    assert time.strftime("%Y") in done.stdout.partition("Verified result")[2]
    assert "ran in the sandbox" in done.stdout
    assert (done.stderr, list(tmp_path.iterdir())) == ("", [])


def test_without_bubblewrap_the_demo_says_so(tmp_path):
    for program in ("sh", "date"):
        (tmp_path / program).symlink_to(shutil.which(program))
    environment = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run([*PIGEON, "demo"], env=environment, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "unsandboxed" in done.stdout
    assert "install bubblewrap" in done.stdout


@pytest.mark.needs("bwrap")
def test_the_console_demo_has_a_real_history_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    shown = {
        "/": ["nightly asks for your approval", "Changes to website", "Checked page 1 of", "93% full"],
        "/jobs/read-settings": ["[REDACTED:url_password]"],
        "/oracle": ["grep croissant", "gnuplot5 is absent", "process_storm", "From the records"],
    }
    with Console(tmp_path / "log", "demo", "--console", "--no-open", env={"TMPDIR": str(scratch)}) as console:
        console.sign_in()
        wait_for(lambda: all(words in console.get(path).text for path in shown for words in shown[path]))
    assert (console.process.returncode, list(scratch.iterdir())) == (0, [])
