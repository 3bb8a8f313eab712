"""Replies, the owner's conversation and the sender's channel, on real servers."""

import email
import importlib

import pytest
from aiosmtpd.controller import Controller

from homing_pigeon.errors import ConfigError
from homing_pigeon.events import OwnerNeeded
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.transports.email import smtp
from homing_pigeon.transports.email.channel import EmailChannel
from homing_pigeon.transports.email.errors import SendingLimitReached
from homing_pigeon.transports.email.posting import compose
from homing_pigeon.transports.interface import Outgoing, TransportError, Undeliverable
from tests.support.mail import AUTHSERV_ID, NEEDS_DOVECOT, OWNER, dmarc, make_mail
from tests.support.runners import free_port

pytestmark = NEEDS_DOVECOT
JOB, RESULT = Subject("job", "a"), Subject("result", "a")
CHAT = {"chat": {"email": True}, "trusted_senders": [OWNER], "mail_authserv_id": AUTHSERV_ID}


def test_a_reply_is_one_line_in_its_thread_and_no_header_steers_it(mail, make_end):
    headers = [("Message-ID", "<2@x>"), ("References", "<1@x>"), ("Reply-To", "thief@example.com")]
    mail.deliver(make_mail(str(JOB), "{}", headers=headers))
    end = make_end()
    end.drain()
    end.transport.send(Outgoing(RESULT, "é" * 5000, end.accepted[0].route))
    (reply,) = mail.submitted
    assert (reply["To"], reply["In-Reply-To"], reply["References"]) == (mail.address, "<2@x>", "<1@x> <2@x>")
    assert (reply["Subject"], reply["Auto-Submitted"]) == (str(RESULT), "auto-replied")
    assert reply.get_content() == "é" * 5000 + "\n"
    assert end.drain() == []


def test_the_owner_is_paged_once_each_time_that_the_daily_limit_is_reached(mail, make_end):
    end, pages = make_end(), []
    end.box.events.subscribe(OwnerNeeded, pages.append)
    for times in (1, 2):
        mail.smtp_failure = "550 5.4.5 Daily user sending limit exceeded"
        for _ in range(2):
            with pytest.raises(SendingLimitReached):
                end.transport.send(Outgoing(RESULT, "{}"))
        mail.smtp_failure = None
        end.transport.send(Outgoing(RESULT, "{}"))
        assert len(pages) == len(mail.submitted) == times


def test_the_connection_is_kept_and_reopened_silently(mail, make_end):
    transport = make_end().transport
    for _ in range(3):
        transport.send(Outgoing(RESULT, "{}"))
    assert mail.smtp_sign_ins == 1
    mail.stop_smtp()
    mail.start_smtp()
    transport.send(Outgoing(RESULT, "{}"))
    assert (len(mail.submitted), mail.smtp_sign_ins) == (4, 2)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ("451 4.3.0 Try later", TransportError),
        ("421 4.7.0 Closing", TransportError),
        ("550 5.4.5 Daily sending quota exceeded", SendingLimitReached),
        ("552 5.3.4 Message exceeds the limit", Undeliverable),
        ("554 5.7.1 Content refused", Undeliverable),
    ],
)
def test_refusals_that_pass_are_told_from_those_that_last(mail, make_end, answer, kind):
    transport = make_end().transport
    mail.smtp_failure = answer
    with pytest.raises(TransportError, match=answer) as refusal:
        transport.send(Outgoing(RESULT, "{}"))
    assert type(refusal.value) is kind
    mail.smtp_failure = None
    transport.send(Outgoing(RESULT, "{}"))


def test_a_wrong_password_loses_no_reply(make_end):
    with pytest.raises(TransportError, match="mailbox_password") as refusal:
        make_end(mailbox_password="wröng").transport.send(Outgoing(RESULT, "{}"))
    assert not isinstance(refusal.value, Undeliverable)


def test_smtp_checks_the_certificate(mail, make_end, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(TransportError, match="not trusted"):
        make_end().transport.send(Outgoing(RESULT, "{}"))
    assert mail.smtp_sign_ins == 0


def test_smtp_with_tls_from_the_start(mail, make_end, monkeypatch):
    relay = Controller(mail, "127.0.0.1", free_port(), ssl_context=mail.server_tls, ready_timeout=30)
    monkeypatch.setattr(smtp, "TLS_PORTS", (relay.port,))
    relay.start()
    try:
        make_end(smtp_port=relay.port).transport.send(Outgoing(RESULT, "{}"))
    finally:
        relay.stop()
    assert len(mail.submitted) == 1


def test_a_reply_stays_in_base64_when_apprise_has_changed_pythons_default():
    importlib.import_module("apprise.plugins.email")
    reply = email.message_from_bytes(compose("a@example.org", "b@example.org", "result", "{sealed}", {}))
    assert (reply["Content-Transfer-Encoding"], reply.get_payload(decode=True)) == ("base64", b"{sealed}\n")


def test_append_leaves_the_reply_unread_in_the_mailbox(mail, make_end):
    make_end(mail_send="append", smtp_host="").transport.send(Outgoing(RESULT, "{sealed}"))
    with mail.imap() as client:
        raw = client.fetch(client.search("UNSEEN"), ["RFC822"])[1][b"RFC822"]
    assert (email.message_from_bytes(raw).get_payload(decode=True), mail.submitted) == (b"{sealed}\n", [])


@pytest.mark.parametrize("way", ["smtp", "append"])
def test_a_channel_and_a_runner_share_one_mailbox(mail, make_end, way):
    end = make_end(mail_send=way)
    channel = EmailChannel(end.box.settings)
    end.transport.send(Outgoing(RESULT, "{from before}"))
    channel.post(JOB, "{job}")
    assert list(channel.replies(RESULT, 0)) == []
    assert end.drain() == ["a"]
    end.transport.send(Outgoing(Subject("result", "other"), "{other}"))
    end.transport.send(Outgoing(RESULT, "{result}"))
    assert next(channel.replies(RESULT, 30)) == "{result}\n"
    channel.close()


def test_a_channel_finds_replies_to_what_another_process_posted(mail, make_end):
    mail.deliver(make_mail(f"Re: {RESULT}", "<p>{&quot;a&quot;}</p>", subtype="html"))
    assert next(EmailChannel(make_end().box.settings).replies(RESULT, 30)).strip() == '{"a"}'


def test_a_channel_outlives_a_restart_of_the_server(mail, make_end):
    channel = EmailChannel(make_end().box.settings)
    channel.post(JOB, "{job}")
    mail.stop_imap()
    mail.start_imap()
    mail.deliver(make_mail(str(RESULT), "{result}"))
    assert next(channel.replies(RESULT, 30)) == "{result}\n"


def test_the_owner_is_heard_and_answered_in_the_thread(mail, make_end):
    end, heard = make_end(**CHAT), []
    end.transport.listen_to_owner(heard.append)
    mail.deliver(make_mail("Größe?", "What ran?", headers=[dmarc(), ("Message-ID", "<1@x>")]))
    end.drain()
    end.transport.answer_owner(heard[0].sender, heard[0].subject, "Nothing.", heard[0].thread)
    (answer,) = mail.submitted
    assert (answer["To"], answer["Subject"], answer["In-Reply-To"]) == (OWNER, "Re: Größe?", "<1@x>")
    following = [dmarc(), ("Message-ID", "<3@x>"), ("References", f"{answer['References']} {answer['Message-ID']}")]
    mail.deliver(make_mail(answer["Subject"], "Why?\n\n> Nothing.", headers=following))
    mail.deliver(make_mail("Other", "Hello", headers=[dmarc(), ("Message-ID", "<4@x>")]))
    end.drain()
    assert [question.text for question in heard] == ["What ran?", "Why?", "Hello"]
    assert heard[0].conversation == heard[1].conversation != heard[2].conversation
    with pytest.raises(Undeliverable):
        end.transport.answer_owner("other@example.net", "Hi", "Hi", {})


def test_no_one_else_is_heard(mail, make_end):
    end, heard = make_end(**CHAT), []
    end.transport.listen_to_owner(heard.append)
    for header in [("Auto-Submitted", "auto-generated"), ("List-Id", "<l.x>"), ("X-Spam-Flag", "YES")]:
        mail.deliver(make_mail("Hi", "Hi", headers=[dmarc(), header]))
    mail.deliver(make_mail("Hi", "Hi", headers=[dmarc("fail"), dmarc()]))
    mail.deliver(make_mail("Hi", "Hi", sender="other@example.net", headers=[dmarc()]))
    mail.deliver(make_mail(str(JOB), "{}", headers=[dmarc()]))
    with mail.imap() as client:
        client.append("Spam", bytes(make_mail("Hi", "Hi", headers=[dmarc()])))
    assert (end.drain(), heard, mail.submitted) == (["a"], [], [])


def test_a_question_that_could_not_be_stored_comes_again(mail, make_end):
    end, heard = make_end(**CHAT), []
    mail.deliver(make_mail("Hi", "Hi", headers=[dmarc()]))
    end.transport.listen_to_owner(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        end.drain()
    end.transport.listen_to_owner(heard.append)
    end.drain()
    assert len(heard) == 1


def test_a_conversation_needs_a_way_out(make_end):
    with pytest.raises(ConfigError, match="append"):
        make_end(**CHAT, mail_send="append")
