import json
import logging

import psutil
import pytest

from homing_pigeon.extensions import supervision
from tests.support.boxes import wait_for
from tests.support.senses import SECRETS, sensor_settings, write_extension

REPORTS_ITSELF = """
import os, signal, sys
from homing_pigeon.senses.kit import Sense
sense = Sense.from_environment()
print("my key is", sense.secret, "\\x1b[2J")
about = {"env": dict(os.environ), "argv": sys.argv, "pid": os.getpid(), "runtime": open(sys.argv[1]).read()}
sense.alert("too_hot", "low", sense.tunables["a"] + sense.tunables["b"], about)
signal.pause()
"""
# Its child leaves the session and ignores SIGTERM.
STUBBORN = "trap '' TERM; setsid sleep 600 & echo child $!; wait"


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def child_in(log):
    return int(wait_for(lambda: log().partition("says: child ")[2], "the child").split()[0])


@pytest.fixture(autouse=True)
def _log_everything(caplog):
    caplog.set_level(logging.INFO)


def test_a_sense_gets_its_own_key_and_tunables_and_nothing_else(make_watch, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CLOUD_TOKEN", "the runner's own")
    entry = ["{python}", "sense.py", "{runtime_config}"]
    write_extension(tmp_path, {"sense.py": REPORTS_ITSELF}, entry=entry, tunables={"a": "default ", "b": "default"})
    watch = make_watch({"tunables": {"b": "mine", "typo": 1}})
    (alert,) = wait_for(lambda: watch.senses.query({}))
    about = alert["detail"]
    assert alert["title"] == "default mine"
    assert about["env"].pop("HOMING_PIGEON_SENSOR_SECRET") == SECRETS["lab"]
    assert "CLOUD_TOKEN" not in about["env"]
    wait_for(lambda: r"lab says: my key is [its key] \x1b[2J" in caplog.text)
    assert not [key for key in watch.box.settings.keyring if key.secret in json.dumps(about) + caplog.text]
    assert "tunables.typo is not in its manifest" in caplog.text
    watch.stop()
    assert is_gone(about["pid"])


def test_one_that_ends_is_restarted_with_back_off_and_reviewed_again(make_watch, tmp_path, caplog):
    folder = write_extension(tmp_path, {"run.sh": "exit 3", "__pycache__/stale.pyc": ""}, entry=["sh", "run.sh"])
    make_watch()
    wait_for(lambda: "exit code 3 (trying again in 0.5 s)" in caplog.text)
    assert not (folder / "__pycache__" / "stale.pyc").exists()
    (folder / "added.py").write_text("import subprocess")
    wait_for(lambda: "is refused: added.py:1" in caplog.text)


@pytest.mark.parametrize(("strictness", "warns"), [("advisory", True), ("off", False)])
def test_one_that_fails_review_runs_unless_review_is_enforced(make_watch, tmp_path, caplog, strictness, warns):
    write_extension(tmp_path, {"run.sh": "echo ran", "a.py": "import ctypes"}, entry=["sh", "run.sh"])
    make_watch()
    assert "the extension lab is refused" in caplog.text
    make_watch(extension_review=strictness)
    assert "lab says: ran" in wait_for(lambda: "says" in caplog.text and caplog.text)
    assert ("fails review, which is advisory" in caplog.text) == warns


@pytest.mark.parametrize(
    ("settings", "manifest", "why"),
    [({"local_signals": False}, {}, "needs local_signals"), ({}, {"kind": "transport"}, "describes the transport lab")],
)
def test_one_that_cannot_work_is_not_started(make_watch, tmp_path, caplog, settings, manifest, why):
    write_extension(tmp_path, {"run.sh": ""}, entry=["sh", "run.sh"], **manifest)
    make_watch(**settings).stop()
    assert why in caplog.text
    assert "extension lab started" not in caplog.text


def test_a_flood_of_output_is_logged_within_bounds(make_watch, tmp_path, caplog):
    flood = "print('x' * 1_000_000)\nfor n in range(20_000): print(n)"
    write_extension(tmp_path, {"a.py": flood}, entry=["{python}", "a.py"])
    make_watch()
    wait_for(lambda: "exit code 0" in caplog.text)
    assert caplog.text.count("lab says") == supervision.LINES_PER_MINUTE
    assert len(caplog.text) < 20_000


@pytest.mark.needs("setsid")
def test_stopping_ends_a_tree_that_ignores_sigterm(make_watch, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(supervision, "GRACE_SEC", 0.2)
    write_extension(tmp_path, {"run.sh": STUBBORN}, entry=["sh", "run.sh"])
    watch = make_watch()
    child = child_in(lambda: caplog.text)
    watch.stop()
    assert wait_for(lambda: is_gone(child))


@pytest.mark.needs("setsid")
def test_a_sense_dies_with_a_killed_runner_which_a_refused_one_did_not_stop(make_runner, tmp_path):
    write_extension(tmp_path, {"run.sh": STUBBORN}, entry=["sh", "run.sh"])
    write_extension(tmp_path, {"a.py": "def"}, name="oven")
    runner = make_runner(**sensor_settings(), extensions_dir=str(tmp_path))
    child = child_in(lambda: runner.log)
    assert "the extension oven is refused" in runner.log
    runner.kill()
    assert wait_for(lambda: is_gone(child))
