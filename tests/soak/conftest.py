import pytest

from tests.soak.sizes import FULL
from tests.support.broker import NatsServer
from tests.support.mail import MailServer


@pytest.fixture
def report(capsys):
    """Prints a full run's figures."""

    def say(line):
        if FULL:
            with capsys.disabled():
                print(f"\n    {line}", end=" ", flush=True)

    return say


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


@pytest.fixture
def broker(tmp_path):
    with NatsServer(tmp_path / "broker", jetstream=True) as server:
        yield server
