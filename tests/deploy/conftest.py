import io
import os
import sys
from dataclasses import dataclass

import pytest

from pigeon_deploy import cli, console, gateway, proof
from pigeon_deploy.providers import target
from tests.support.hosts import scripted_host
from tests.support.signing import PrivateSigstore


@dataclass
class Outcome:
    code: int
    said: str


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIGEON_", "FLY_", "HCLOUD_", "DIGITALOCEAN_"))]:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setattr(target, "PAUSE_SEC", 0)


@pytest.fixture(scope="session")
def sigstore(tmp_path_factory):
    return PrivateSigstore(tmp_path_factory.mktemp("sigstore"))


@pytest.fixture(scope="session")
def releases(sigstore, tmp_path_factory):
    """The flags for each of three versions."""
    folder = tmp_path_factory.mktemp("releases")
    return {version: sigstore.release(folder / version, version) for version in ("1.9.0", "1.10.0", "2.0.0")}


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `pigeon-deploy` in this process. With `answers`, someone is at the keyboard."""

    def run(*words, answers=None):
        monkeypatch.setattr(sys, "argv", ["pigeon-deploy", *map(str, words)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(answers or ""))
        monkeypatch.setattr(console, "can_ask", lambda: answers is not None)
        with pytest.raises(SystemExit) as ended:
            cli.run()
        return Outcome(ended.value.code, "".join(capsys.readouterr()))

    return run


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A scripted host's folder, and the words that name it on the command line. No mail is sent."""
    for check in ("check_mailbox", "send_job"):
        monkeypatch.setattr(proof, check, lambda config: None)
    monkeypatch.setattr(gateway, "await_public", lambda url, token: None)
    monkeypatch.setenv("PIGEON_MAILBOX_PASSWORD", "app" + "-password")
    with scripted_host(tmp_path / "host") as login:
        yield tmp_path / "host", [str(login), "--ssh-key", login.key]
