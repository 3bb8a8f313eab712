"""Passwords as owners paste them, refused passwords, and logins that senders hold."""

import textwrap
from contextlib import closing

import pytest

from homing_pigeon.config.loading import parse_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.events import OwnerNeeded
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.keys import Key
from homing_pigeon.sender.sender_config import client_config
from homing_pigeon.transports.email.channel import EmailChannel
from homing_pigeon.transports.email.errors import SignInRefused
from homing_pigeon.transports.interface import Outgoing
from tests.support.mail import AUTHSERV_ID, NEEDS_DOVECOT, OWNER, SENDER, SENDER_PASSWORD, dmarc, make_mail

pytestmark = NEEDS_DOVECOT


@pytest.mark.parametrize(("space", "group"), [(" ", 4), ("\xa0", 4), (" ", 8)])
def test_an_app_password_works_with_its_spaces(make_end, space, group):
    end = make_end(mailbox_user=SENDER, mailbox_password=space.join(textwrap.wrap(SENDER_PASSWORD, group)))
    assert "sends through" in end.transport.check()


def test_a_refused_password_pages_the_owner_once_for_each_server(make_end):
    end, pages = make_end(mailbox_password="an-old-one"), []
    end.box.events.subscribe(OwnerNeeded, pages.append)
    for attempt in [end.drain, lambda: end.transport.send(Outgoing(Subject("result", "a"), "text"))] * 2:
        with pytest.raises(SignInRefused):
            attempt()
    assert [page.advice.split()[1] for page in pages] == ["IMAP", "SMTP"]
    assert "an-old-one" not in str(pages)


def test_no_job_passes_the_sender_check_while_a_key_holds_the_login(mail, make_end):
    gate = {"require_trusted_sender": True, "trusted_senders": [OWNER], "mail_authserv_id": AUTHSERV_ID}
    end = make_end(mailbox_login_holders=["bot"], **gate)
    with mail.imap() as client:
        client.append("INBOX", bytes(make_mail(str(Subject("job", "planted")), "{}", headers=[dmarc()])))
    assert end.drain() == []
    assert [reason for reason, _ in end.refused] == ["untrusted_sender"]


def test_a_sender_finds_a_reply_in_its_spam_folder(mail):
    reply = Subject("result", "a")
    with mail.imap() as client:
        client.append("Spam", bytes(make_mail(str(reply), "{in spam}")))
    settings = parse_settings(mail.settings | {"shared_secret": new_secret(), "box_address": "box@example.com"})
    with closing(EmailChannel(settings)) as channel:
        assert "{in spam}" in next(channel.replies(reply, 5))


def test_a_sender_config_holds_no_login_that_it_does_not_use(mail):
    broker = {"url": "nats://localhost:4222", "token": "broker-token"}
    box = mail.settings | {"shared_secret": new_secret(), "transport_nats": broker, "transports": ["email", "file"]}
    config = client_config(parse_settings(box), Key("bot", new_secret()))
    assert config["transports"] == ["file"]
    assert not {"transport_nats", "mailbox_password"} & set(config)
