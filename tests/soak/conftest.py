import pytest

from tests.soak.sizes import FULL
from tests.support.broker import NatsServer
from tests.support.mail import MailServer

pytest.register_assert_rewrite("tests.soak.kills", "tests.soak.traffic")


@pytest.fixture
def report(capsys):
    """Prints a full run's figures."""

    def say(line):
        if FULL:
            with capsys.disabled():
                print(f"\n    {line}", end=" ", flush=True)

    return say


class RestartingMailServer(MailServer):
    async def handle_exception(self, _error):
        """What a real relay says while its mailboxes are down. aiosmtpd's own answer is a permanent one."""
        return "451 4.3.0 Mailboxes are unavailable"


@pytest.fixture
def mail():
    with RestartingMailServer() as server:
        yield server


@pytest.fixture
def broker(tmp_path):
    with NatsServer(tmp_path / "broker", jetstream=True) as server:
        yield server
