"""A private mail provider for the demo: IMAP and SMTP on loopback, with real TLS and one in-memory mailbox."""

import asyncio
import logging
import secrets
import ssl
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import trustme
from aiosmtpd.smtp import SMTP, AuthResult, Envelope
from proxyprotocol.reader import ProxyProtocolReader
from pymap.backend.dict import DictBackend
from pymap.imap import IMAPServer
from pymap.parsing.message import AppendMessage
from pysasl.hashing import Cleartext

from homing_pigeon.threads import start_thread
from homing_pigeon.transports.email.bodies import text_of
from homing_pigeon.transports.email.parsing import parse_mail, subject_of

ADDRESS = "box@demo.invalid"
HOST = "127.0.0.1"

Watch = Callable[[str, str], object]  # gets the subject and the text of each mail that passes


class DemoMailServer:
    def __init__(self, ca_file: Path, watch: Watch) -> None:
        self._watch = watch
        authority = trustme.CA()
        authority.cert_pem.write_to_path(str(ca_file))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(HOST).configure_cert(self._tls)
        self._password = secrets.token_hex(16)
        self.settings: dict[str, Any] = {"mailbox_user": ADDRESS, "mailbox_password": self._password}

    async def serve(self, ready: threading.Event, stop: asyncio.Event) -> None:
        try:
            servers = {"imap": await self._start_imap(), "smtp": await self._start_smtp()}
            for name, server in servers.items():
                self.settings |= {f"{name}_host": HOST, f"{name}_port": server.sockets[0].getsockname()[1]}
        finally:
            ready.set()
        await stop.wait()
        for server in servers.values():
            server.close()

    async def _start_imap(self) -> asyncio.Server:
        unused = dict.fromkeys(("host", "port", "debug", "cert", "key", "demo_data", "proxy_protocol"))
        # `tls` is pymap's STARTTLS, which a port that is TLS from the start does without.
        options = Namespace(demo_user=ADDRESS, demo_password=self._password, tls=False, **unused)
        self._backend, config = await DictBackend.init(options, hash_context=Cleartext(), ssl_context=self._tls)
        greet = ProxyProtocolReader(config.proxy_protocol).get_callback(IMAPServer(self._backend.login, config))
        return await asyncio.start_server(greet, HOST, 0, ssl=self._tls)

    async def _start_smtp(self) -> asyncio.Server:
        guards: dict[str, Any] = {"require_starttls": True, "auth_required": True, "authenticator": self._sign_in}
        speak = partial(SMTP, self, hostname="localhost", tls_context=self._tls, **guards)
        return await asyncio.get_running_loop().create_server(speak, HOST, 0)

    def _sign_in(self, _server: SMTP, _session: object, _envelope: Envelope, _method: str, given: Any) -> AuthResult:
        return AuthResult(success=secrets.compare_digest(given.password, self._password.encode()), handled=False)

    async def handle_DATA(self, _server: SMTP, _session: object, envelope: Envelope) -> str:  # noqa: N802
        raw = envelope.original_content or b""
        mail = parse_mail(raw)
        self._watch(subject_of(mail), text_of(mail))
        async with self._backend.login.demo_user_identity.new_session() as session:
            await session.append_messages("INBOX", [AppendMessage(raw, None, frozenset())])
        return "250 OK"


@contextmanager
def private_mail(ca_file: Path, watch: Watch) -> Iterator[dict[str, Any]]:
    """Yields the mailbox's settings. Its certificate authority is written to `ca_file`."""
    for chatty in ("mail.log", "pymap", "asyncio"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    provider, ready, stop, loop = (
        DemoMailServer(ca_file, watch),
        threading.Event(),
        asyncio.Event(),
        asyncio.new_event_loop(),
    )

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(provider.serve(ready, stop))

    thread = start_thread("mail", serve)
    ready.wait()
    try:
        yield provider.settings
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join(5)
