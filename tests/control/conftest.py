import sys

import pytest

from homing_pigeon.cli.main import app
from homing_pigeon.errors import PigeonError
from tests.support.owner import Webhook
from tests.support.runners import SANDBOX, Runner


@pytest.fixture(autouse=True)
def no_default_box(tmp_path, monkeypatch):
    """A command that falls back on the default config or state folder must not find a contributor's own box."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg-config"))


class Refused(Exception):
    pass


@pytest.fixture
def owner(capsys):
    """Runs a command in this process, which is quick. Returns all that it printed, or raises Refused with its error."""

    def run(box, *words):
        config = getattr(box, "config_file", box)
        capsys.readouterr()
        try:
            app([*map(str, words), "--config", str(config)], standalone_mode=False)
        except PigeonError as error:
            raise Refused(str(error)) from None
        sys.stdout.flush()
        return "".join(capsys.readouterr())

    run.Refused = Refused
    return run


@pytest.fixture(scope="module")
def running_box(tmp_path_factory):
    """One sandboxed runner for a module. Its state folder's path is too long for a socket's address."""
    home = tmp_path_factory.mktemp("control")
    state = home / ("deep" * 30) / "state"
    runner = Runner(home / "runner", security=SANDBOX, workers=3, base_dir=str(state))
    runner.state = state
    yield runner.start()
    runner.stop()


@pytest.fixture
def box(running_box):
    """That runner, with its config put back after the test."""
    yield running_box
    running_box.reconfigure()


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server
