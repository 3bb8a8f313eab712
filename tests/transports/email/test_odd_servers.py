"""Servers that hang, offer no TLS, or time their notices badly: things that Dovecot will not do on request."""

import socket
import socketserver
import threading
from contextlib import closing, contextmanager

import pytest

from homing_pigeon.config.settings import Settings
from homing_pigeon.transports.email import account, imap
from homing_pigeon.transports.email.smtp import Smtp
from homing_pigeon.transports.interface import TransportError

OK = "{tag} OK done\r\n"
IMAP = {"": "* OK hello\r\n", "CAPABILITY": "* CAPABILITY IMAP4rev1 IDLE\r\n" + OK, "LOGIN": OK, "DONE": OK}
IMAP |= {"SELECT": "* 1 EXISTS\r\n* OK [UIDVALIDITY 1]\r\n* OK [UIDNEXT 2]\r\n" + OK, "UID": "* SEARCH\r\n" + OK}
NEWS = "* 2 EXISTS\r\n"


@contextmanager
def scripted(script, monkeypatch, **settings):
    """An account at a server that gives each command its scripted answer, or none, and the commands that it heard."""
    heard = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(script.get("", "").encode())
            tag = ""
            for line in self.rfile:
                words = line.decode().upper().split()
                tag, command = (tag, words[0]) if words[0] in script else words[:2]
                heard.append(command)
                self.wfile.write(script.get(command, "").replace("{tag}", tag).encode())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        port = server.server_address[1]
        monkeypatch.setattr(imap, "STARTTLS_PORT", port)
        places = {"imap_host": "127.0.0.1", "imap_port": port, "smtp_host": "127.0.0.1", "smtp_port": port}
        login = {"mailbox_user": "box@example.org", "mailbox_password": "latch", "mail_tls_required": False}
        try:
            yield account.Account(Settings(**places | login | settings)), heard
        finally:
            server.shutdown()


def look_and_wait(mailbox, timeout):
    with closing(imap.ImapSession(mailbox)) as session:
        session.select(imap.INBOX, readonly=False)
        session.newer_than(1)
        session.await_mail(timeout)
        return session


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "timing",
    [{"UID": "* SEARCH\r\n" + NEWS + OK}, {"IDLE": NEWS + "+ idling\r\n"}, {"IDLE": "+ idling\r\n" + NEWS}],
    ids=["during the search", "before the go-ahead", "in the go-ahead's packet"],
)
def test_no_notice_is_lost(timing, monkeypatch):
    with scripted(IMAP | timing, monkeypatch) as (mailbox, heard):
        look_and_wait(mailbox, 100)
    assert heard[-1] == ("DONE" if "IDLE" in timing else "UID")


def test_a_repeated_count_is_no_news(monkeypatch):
    script = IMAP | {"UID": "* SEARCH\r\n* 1 EXISTS\r\n" + OK, "IDLE": "+ idling\r\n"}
    with scripted(script, monkeypatch) as (mailbox, heard):
        look_and_wait(mailbox, 0.01)
    assert heard[-2:] == ["IDLE", "DONE"]


def test_a_refused_idle_gives_way_to_polling(monkeypatch):
    with scripted(IMAP | {"IDLE": "{tag} NO not today\r\n"}, monkeypatch) as (mailbox, _):
        assert not look_and_wait(mailbox, 100).pushes


@pytest.mark.parametrize("silent_at", ["", "LOGIN", "UID", "DONE"])
def test_a_hung_imap_server_is_given_up(silent_at, monkeypatch):
    monkeypatch.setattr(account, "CONNECT_TIMEOUT_SEC", 0.2)
    for module in ("imap", "imap_wire"):
        monkeypatch.setattr(f"homing_pigeon.transports.email.{module}.READ_TIMEOUT_SEC", 0.2)
    script = IMAP | {"IDLE": "+ idling\r\n", silent_at: ""}
    with scripted(script, monkeypatch) as (mailbox, _), pytest.raises(TransportError, match="timed out"):
        look_and_wait(mailbox, 0.01)


def test_a_hung_smtp_server_is_given_up_with_the_way_round(monkeypatch):
    monkeypatch.setattr(account, "CONNECT_TIMEOUT_SEC", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = Settings(mailbox_user="b@x", imap_host="x", smtp_host="127.0.0.1", smtp_port=silent.getsockname()[1])
        with pytest.raises(TransportError, match=r"timed out.*mail_send"):
            Smtp(account.Account(settings)).check()


def test_an_endless_answer_is_cut_off(monkeypatch):
    script = IMAP | {"UID": "* 1 FETCH (BODY[] {9999999999}\r\n"}
    with scripted(script, monkeypatch) as (mailbox, _), pytest.raises(TransportError, match="more than we asked"):
        look_and_wait(mailbox, 1)


@pytest.mark.parametrize(
    ("script", "use", "said"),
    [
        (IMAP, imap.ImapSession, ["CAPABILITY"]),
        (
            {"": "220 hello\r\n", "EHLO": "250-hello\r\n250 AUTH PLAIN\r\n"},
            lambda mailbox: Smtp(mailbox).check(),
            ["EHLO"],
        ),
    ],
    ids=["imap", "smtp"],
)
def test_a_server_with_no_tls_gets_no_password(script, use, said, monkeypatch):
    with (
        scripted(script, monkeypatch, mail_tls_required=True) as (mailbox, heard),
        pytest.raises(TransportError, match="no TLS"),
    ):
        use(mailbox)
    assert heard == said


def test_a_password_that_the_server_repeats_is_not_shown(monkeypatch):
    script = IMAP | {"LOGIN": "{tag} BAD what is LOGIN box latch\r\n"}
    with scripted(script, monkeypatch) as (mailbox, _), pytest.raises(TransportError, match=r"box \*\*\*"):
        imap.ImapSession(mailbox)
