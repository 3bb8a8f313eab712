import pytest

from tests.support.mail import MailServer
from tests.support.mail_intake import MailEnd


@pytest.fixture(scope="session")
def dovecot():
    with MailServer() as server:
        yield server


@pytest.fixture
def mail(dovecot, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(dovecot.ca_file))
    return dovecot.fresh_mailbox()


@pytest.fixture
def make_end(mail, tmp_path):
    ends = []

    def make(**settings):
        ends.append(MailEnd(tmp_path, **mail.settings | settings))
        return ends[-1]

    yield make
    for end in ends:
        end.transport.close()
