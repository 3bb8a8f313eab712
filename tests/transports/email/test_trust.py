import pytest

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.parsing import parse_mail
from homing_pigeon.transports.email.trust import TrustedSenders, Untrusted

PASS = "mx.google.com; dmarc=pass header.from=example.net"
RECEIVED = "Received: from out.example.net by the provider"
NAMELESS = "spf=pass (sender IP is 192.0.2.1) smtp.mailfrom=example.net;dmarc=pass action=none header.from=example.net;"


def verify(results, sender="ada@example.net", mailbox="box@gmail.com"):
    senders = TrustedSenders(Account(Settings(mailbox_user=mailbox, trusted_senders=["Ada@example.net"])), tuple)
    stamps = "".join(f"{'' if result == RECEIVED else 'Authentication-Results: '}{result}\r\n" for result in results)
    return senders.verify(parse_mail(f"{stamps}From: {sender}\r\n\r\n".encode()))


@pytest.mark.parametrize(
    "sender",
    ["ada@example.net", '"Lovelace, Ada" <ADA@Example.net>', "=?utf-8?q?Ad=C3=A1?=\r\n <ada@example.net> (me)"],
)
def test_the_owner_passes(sender):
    stamp = 'mx.google.com;\r\n arc=pass (i=1 dmarc=pass (x));\r\n dkim=pass header.b="a;b";\r\n DMARC=pass (p=NONE)'
    assert verify([f"{stamp} header.from=example.net"], sender) == "ada@example.net"


@pytest.mark.parametrize(
    ("mailbox", "first", "later"),
    [
        ("box@icloud.com", "bimi.icloud.com; bimi=none", "dmarc.icloud.com"),
        ("box@fastmail.com", "phl-mx-03.messagingengine.com; x-ptr=pass", "phl-mx-03.messagingengine.com"),
    ],
)
def test_a_provider_s_several_headers_are_read_as_one_and_end_at_its_received(mailbox, first, later):
    passed, failed = (f"{later}; dmarc={verdict} header.from=example.net" for verdict in ("pass", "fail"))
    assert verify([RECEIVED, first, f"{later}; arc=none", passed, RECEIVED, failed], mailbox=mailbox)
    for doubtful in (
        [first, RECEIVED, passed],
        [first, failed, passed],
        [first, passed, failed],
        [first, passed, f"{failed} ("],
        [first, "other.example; none", passed],
        [first, passed.replace(later, "noticloud.com")],
    ):
        with pytest.raises(Untrusted):
            verify(doubtful, mailbox=mailbox)


def test_only_microsoft_s_stamp_may_lack_a_name():
    assert verify([NAMELESS], mailbox="box@outlook.com")
    with pytest.raises(Untrusted):
        verify([NAMELESS])


@pytest.mark.parametrize(
    "results",
    [
        [],
        ["mx.google.com; dmarc=fail header.from=example.net", PASS],
        ["mx.google.com; spf=pass", PASS],
        ["other.example; none", PASS],
        [PASS.replace("mx.google.com", "mx.google.com.example")],
        [PASS.replace("mx.google.com", "evilmx.google.com")],
        [PASS.replace("example.net", "example.com")],
        [PASS.replace("pass", "bestguesspass")],
        ["mx.google.com; dmarc=pass"],
        ["mx.google.com; spf=pass (; dmarc=pass header.from=example.net ;)"],
        ['mx.google.com; spf=pass smtp.mailfrom="; dmarc=pass header.from=example.net ;"@example.com'],
        [PASS + "; dmarc=fail header.from=example.net"],
        [PASS + " (; dmarc=fail"],
        [PASS + " " * 9000 + "; dmarc=fail"],
    ],
)
def test_a_forged_or_doubtful_stamp_fails(results):
    with pytest.raises(Untrusted):
        verify(results)


@pytest.mark.parametrize(
    "sender",
    [
        "eve@example.net",
        '"ada@example.net" <eve@example.net>',
        "ada@example.net <eve@example.net>",
        "eve@example.net, <ada@example.net>",
        "eve@example.net (<ada@example.net>)",
        '"eve"ada@example.net',
        "=?utf-8?q?ada=40example.net?=",
        "ada@example.net\r\nFrom: eve@example.net",
    ],
)
def test_a_forged_or_doubtful_sender_fails(sender):
    with pytest.raises(Untrusted):
        verify([PASS], sender)


@pytest.mark.parametrize(
    ("settings", "servers"),
    [
        ({"mailbox_user": "Box@GMail.com"}, ("imap.gmail.com", "smtp.gmail.com", 587)),
        ({"mailbox_user": "box@yahoo.com"}, ("imap.mail.yahoo.com", "smtp.mail.yahoo.com", 465)),
        ({"mailbox_user": "box@hotmail.com"}, ("outlook.office365.com", "smtp-mail.outlook.com", 587)),
        (
            {"mailbox_user": "box@example.org", "imap_host": "outlook.office365.com"},
            ("outlook.office365.com", "smtp.office365.com", 587),
        ),
    ],
)
def test_servers_follow_from_the_address(settings, servers):
    account = Account(Settings(**settings))
    assert (account.imap_host, account.smtp_host, account.smtp_port) == servers


def test_an_unknown_provider_gets_no_guess():
    with pytest.raises(ConfigError, match="imap_host and smtp_host"):
        Account(Settings(mailbox_user="box@notgmail.com"))
