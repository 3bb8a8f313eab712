import pytest

from tests.support.mail_intake import MailEnd


@pytest.fixture
def make_end(mail, tmp_path):
    ends = []

    def make(**settings):
        ends.append(MailEnd(tmp_path, **mail.settings | settings))
        return ends[-1]

    yield make
    for end in ends:
        end.transport.close()
