"""A mail provider on loopback: real Dovecot for IMAP, and a relay that wants STARTTLS and a sign-in.

Use it as a context manager, in a test marked with `needs_dovecot`. Every address has a mailbox, and all but
SENDER have the same password.
"""

import base64
import email
import email.policy
import itertools
import logging
import shutil
import smtplib
import socket
import ssl
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from pathlib import Path

import psutil
import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from imapclient import IMAPClient

from tests.support.boxes import wait_for
from tests.support.runners import free_port

PASSWORD = "-".join(["loft", "door", "latch"])
OWNER = "owner@example.net"
SENDER, SENDER_PASSWORD = "helper@example.org", "".join(["wxyz", "qrst", "mnop", "ijkl"])
AUTHSERV_ID = "mx.example.org"

# For a module: `pytestmark = NEEDS_DOVECOT`.
NEEDS_DOVECOT = [pytest.mark.needs("dovecot"), pytest.mark.needs_root]

_CONFIG = """\
protocols = imap lmtp
listen = 127.0.0.1
base_dir = FOLDER/run
state_dir = FOLDER/state
log_path = FOLDER/log
ssl = required
ssl_cert = <FOLDER/server.pem
ssl_key = <FOLDER/server.pem
auth_failure_delay = 0
mail_fsync = never
mail_max_userip_connections = 100
mail_location = maildir:~/Maildir
namespace inbox {
  inbox = yes
  mailbox Spam {
    special_use = \\Junk
    auto = create
  }
}
userdb {
  driver = static
  args = uid=nobody gid=nogroup home=FOLDER/homes/%n allow_all_users=yes
}
service anvil {
  unix_listener anvil-auth-penalty {
    mode = 0
  }
}
service imap-login {
  inet_listener imap {
    port = PLAIN_PORT
  }
  inet_listener imaps {
    port = IMAP_PORT
  }
}
service lmtp {
  unix_listener lmtp {
    mode = 0600
  }
}
"""
_PASSWORDS = "auth_mechanisms = plain\n" + "".join(
    f"passdb {{\n  driver = static\n  username_filter = {users}\n  args = password={password}\n}}\n"
    for users, password in ((SENDER, SENDER_PASSWORD), (f"!{SENDER}", PASSWORD))
)
_TOKENS = "auth_mechanisms = xoauth2\npassdb {\n  driver = oauth2\n  args = FOLDER/oauth2.conf\n}\n"

logging.getLogger("mail.log").setLevel(logging.CRITICAL)


def needs_dovecot(test):
    for mark in NEEDS_DOVECOT:
        test = mark(test)
    return test


def make_mail(subject, text, sender=OWNER, headers=(), **content):
    """`headers` are pairs, topmost first; `content` goes to `set_content`."""
    mail = EmailMessage(email.policy.SMTP)
    for name, value in (*headers, ("From", sender), ("Subject", subject)):
        mail[name] = value
    mail.set_content(text, **content)
    return mail


def dmarc(verdict="pass", domain="example.net", authserv_id=AUTHSERV_ID):
    """The header that a provider puts on top of arriving mail, for `make_mail`."""
    return "Authentication-Results", f"{authserv_id}; spf=pass; dmarc={verdict} (p=REJECT) header.from={domain}"


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class MailServer:
    """The IMAP server and the relay.

    With `tokens` (a `tests.support.oauth.TokenServer`), both take XOAUTH2 and no password.
    """

    def __init__(self, *, idle=True, tokens=None):
        self.folder = Path(tempfile.mkdtemp(prefix="pigeon-mail-"))
        self.imap_port, self.starttls_imap_port, self.smtp_port = free_port(), free_port(), free_port()
        self.ca_file = self.folder / "ca.pem"
        self.env = {"SSL_CERT_FILE": str(self.ca_file)}
        self.submitted = []  # what the relay accepted, parsed
        self.smtp_failure = None  # an SMTP reply such as "451 later", to give in place of accepting mail
        self.smtp_size_limit = None  # larger mail gets 552
        self.smtp_sign_ins = 0
        self.address = "box@example.org"
        self._tokens, self._numbers = tokens, itertools.count(1)
        self._dovecot = self._relay = None
        self._write_files(idle)

    def _write_files(self, idle):
        self.folder.chmod(0o755)
        (self.folder / "homes").mkdir()
        shutil.chown(self.folder / "homes", "nobody")
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        certificate = authority.issue_cert("localhost", "127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(self.server_tls)
        config = _CONFIG + (_TOKENS if self._tokens else _PASSWORDS) + ("" if idle else "imap_capability = IMAP4rev1\n")
        for name, value in {"PLAIN_PORT": self.starttls_imap_port, "IMAP_PORT": self.imap_port}.items():
            config = config.replace(name, str(value))
        (self.folder / "dovecot.conf").write_text(config.replace("FOLDER", str(self.folder)))
        if self._tokens:
            (self.folder / "oauth2.conf").write_text(f"tokeninfo_url = {self._tokens.url}/tokeninfo?token=\n")

    def __enter__(self):
        self.start_imap()
        self.start_smtp()
        return self

    def __exit__(self, *_):
        self.stop_smtp()
        self.stop_imap()
        shutil.rmtree(self.folder, ignore_errors=True)

    def fresh_mailbox(self):
        """Move on to an empty mailbox and a working relay, so that tests can share one server."""
        self.address = f"box{next(self._numbers)}@example.org"
        self.submitted, self.smtp_failure, self.smtp_size_limit, self.smtp_sign_ins = [], None, None, 0
        return self

    @property
    def settings(self):
        """The settings for a runner or a client, which also needs `env`."""
        return {
            "transports": ["email"],
            "mailbox_user": self.address,
            "mailbox_password": PASSWORD,
            "imap_host": "localhost",
            "imap_port": self.imap_port,
            "smtp_host": "localhost",
            "smtp_port": self.smtp_port,
        }

    @property
    def maildir(self):
        return self.folder / "homes" / self.address.partition("@")[0] / "Maildir"

    def start_imap(self):
        self._dovecot = subprocess.Popen(["dovecot", "-F", "-c", self.folder / "dovecot.conf"])
        wait_for(self._imap_is_up, "Dovecot")

    def _imap_is_up(self):
        assert self._dovecot.poll() is None, "Dovecot did not start"
        try:
            smtplib.LMTP(f"{self.folder}/run/lmtp", local_hostname="localhost").quit()
            socket.create_connection(("127.0.0.1", self.imap_port)).close()
        except OSError:
            return False
        return True

    def stop_imap(self):
        """Stop the IMAP server abruptly, with every open connection."""
        if self._dovecot:
            master = psutil.Process(self._dovecot.pid)
            master.suspend()  # so that it starts no one new
            family = [master, *master.children(recursive=True)]
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._dovecot.wait()
            wait_for(lambda: not any(map(_is_alive, family)), "Dovecot's end")
            (self.folder / "run" / "master.pid").unlink(missing_ok=True)
            self._dovecot = None

    def start_smtp(self):
        self._relay = Controller(
            self,
            "127.0.0.1",
            self.smtp_port,
            server_hostname="localhost",
            ready_timeout=30,
            tls_context=self.server_tls,
            require_starttls=True,
            auth_required=True,
            authenticator=self._check_password,
        )
        self._relay.start()

    def stop_smtp(self):
        if self._relay:
            self._relay.stop()
            self._relay = None

    def deliver(self, mail, to=None):
        """Put a mail (bytes, or a `make_mail`) in a mailbox, as if from outside."""
        with smtplib.LMTP(f"{self.folder}/run/lmtp", local_hostname="localhost") as lmtp:
            lmtp.sendmail(OWNER, [to or self.address], bytes(mail))

    @contextmanager
    def imap(self, folder="INBOX"):
        """The mailbox as its owner's mail program sees it."""
        trust = ssl.create_default_context(cafile=self.ca_file)
        with IMAPClient("localhost", self.imap_port, ssl_context=trust, timeout=30) as client:
            client.login(self.address, PASSWORD)
            client.select_folder(folder)
            yield client

    def _check_password(self, _server, _session, _envelope, _mechanism, credentials):
        self.smtp_sign_ins += 1
        password = SENDER_PASSWORD if credentials.login.decode() == SENDER else PASSWORD
        return AuthResult(success=not self._tokens and credentials.password.decode() == password, handled=False)

    async def auth_XOAUTH2(self, server, words):  # noqa: N802 - aiosmtpd's name
        fields = dict(field.split("=", 1) for field in base64.b64decode(words[1]).decode().split("\1") if field)
        if self._tokens and self._tokens.allows_mail(fields["auth"].removeprefix("Bearer ")):
            return AuthResult(success=True)
        await server.challenge_auth('{"status":"401"}')
        return AuthResult(success=False, handled=False)

    async def handle_DATA(self, _server, _session, envelope):  # noqa: N802 - aiosmtpd's name
        if self.smtp_failure:
            return self.smtp_failure
        if self.smtp_size_limit and len(envelope.content) > self.smtp_size_limit:
            return "552 5.3.4 Message too large"
        for recipient in envelope.rcpt_tos:
            self.deliver(envelope.content, recipient)
        self.submitted.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 Accepted"
