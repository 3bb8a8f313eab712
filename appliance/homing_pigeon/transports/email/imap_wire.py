"""The IMAP connection beneath imapclient, with the IDLE and AUTHENTICATE that the libraries lack.

imapclient's IDLE polls the socket, so it misses a notice that came in one packet with the line before it, and it
takes a hang-up for silence. Holding the read buffer ourselves mends both, and bounds what a server can make us keep.
"""

import imaplib
import socket
import time
from contextlib import suppress
from typing import Any

from homing_pigeon.transports.email.account import connect, tls_context

READ_TIMEOUT_SEC = 30
MAX_LINE_BYTES = 8 * 1024 * 1024  # a search's answer is one line


class Wire(imaplib.IMAP4):
    def __init__(self, host: str, port: int, *, tls: bool, max_literal_bytes: int) -> None:
        self._tls = tls
        self._max_literal_bytes = max_literal_bytes
        self._received = bytearray()
        self._count: object = None  # of messages, as last announced
        super().__init__(host, port)

    def open(self, host: str = "", port: int = 143, timeout: float | None = None) -> None:
        self.host, self.port = host, port
        self.sock = connect(host, port, tls=self._tls)

    def shutdown(self) -> None:
        self.sock.close()

    def interrupt(self) -> None:
        """Make a blocked read fail now. Any thread may call it."""
        with suppress(OSError):
            socket.socket.shutdown(self.sock, socket.SHUT_RDWR)  # beneath TLS, whose state is the reader's alone

    def read(self, size: int) -> bytes:
        if size > self._max_literal_bytes:
            raise self.abort("the server sent more than we asked for")
        while len(self._received) < size:
            self._receive()
        return self._take(size)

    def readline(self) -> bytes:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            if (searched := len(self._received)) > MAX_LINE_BYTES:
                raise self.abort("the server sent an endless line")
            self._receive()
        return self._take(end + 1)

    def upgrade(self) -> None:
        """Run STARTTLS. What came before the handshake is dropped, as anyone could have written it."""
        if self._simple_command("STARTTLS")[0] != "OK":
            raise self.error("the server refused STARTTLS")
        self._received.clear()
        self.untagged_responses.clear()
        self.sock = tls_context().wrap_socket(self.sock, server_hostname=self.host)
        self._get_capabilities()

    def sign_in(self, mechanism: str, response: str) -> None:
        """AUTHENTICATE, with the response on the same line where the server takes it there, as Gmail requires."""
        inline = "SASL-IR" in self.capabilities
        tag = self._command("AUTHENTICATE", mechanism, response if inline else None)
        answers = iter(() if inline else (response,))
        while self.tagged_commands[tag] is None:
            if self._get_response() is None:  # a further challenge holds an error, and wants an empty line
                self.send(next(answers, "").encode() + b"\r\n")
        self._finish("AUTHENTICATE", tag)
        self.state = "AUTH"

    def forget_notices(self) -> None:
        notices = self.untagged_responses
        self._count = None if "EXPUNGE" in notices else notices.get("EXISTS", [self._count])[-1]
        notices.clear()

    def await_mail(self, timeout: float) -> None:
        """Return once mail has been announced since `forget_notices`, during whatever command, or after `timeout`."""
        if self._announced():
            return
        deadline = time.monotonic() + timeout
        tag = self._command("IDLE")
        while self._get_response() is not None and not self.tagged_commands[tag]:
            pass  # notices may come before the go-ahead
        while not (self.tagged_commands[tag] or self._announced()) and self._speaks_before(deadline):
            self._get_response()
            self._check_bye()
        if not self.tagged_commands[tag]:
            self.send(b"DONE\r\n")
        self._finish("IDLE", tag)

    def _announced(self) -> bool:
        """Whether new mail was announced. Some servers repeat an unchanged count, which does not mean that."""
        notices = self.untagged_responses
        return any(count != self._count or "EXPUNGE" in notices for count in notices.get("EXISTS", ()))

    def _finish(self, name: str, tag: Any) -> None:
        status, words = self._command_complete(name, tag)
        if status != "OK":
            raise self.error(words[-1].decode(errors="replace"))

    def _speaks_before(self, deadline: float) -> bool:
        if not self._received and (left := deadline - time.monotonic()) > 0:
            self.sock.settimeout(left)
            with suppress(TimeoutError):
                self._receive()
            self.sock.settimeout(READ_TIMEOUT_SEC)
        return bool(self._received)

    def _receive(self) -> None:
        if not (chunk := self.sock.recv(65536)):
            raise self.abort("the server hung up")
        self._received += chunk

    def _take(self, size: int) -> bytes:
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken
