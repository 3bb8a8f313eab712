"""Bring a loopback port of the box, its exporter's or its console's, to a loopback port here.

Each connection runs the target's relay command with the socket as its input and output. There is no standing
state to lose, so after a sleep, a reboot or a new network the next request simply connects again.
"""

import socket
import socketserver
import subprocess
import tempfile
import threading

from homing_pigeon.errors import Unavailable
from pigeon_deploy import console

MAX_RELAYS = 16
RELAY_TIMEOUT_SEC = 60


class Tunnel(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, port: int, relay_command: list[str], *, to_console: bool = False) -> None:
        self.relay_command = relay_command  # empty while there is nothing to connect to
        # A browser keeps its connections, and a scrape that lasts is stuck.
        self._timeout = None if to_console else RELAY_TIMEOUT_SEC
        self._what, flag = ("console", "--console-port") if to_console else ("exporter", "--port")
        self._relays = threading.BoundedSemaphore(MAX_RELAYS)
        self._failure: str | None = None
        try:
            super().__init__(("127.0.0.1", port), socketserver.BaseRequestHandler)
        except OSError as error:
            raise Unavailable(f"Cannot listen on 127.0.0.1:{port}: {error.strerror}. Choose another {flag}.") from error

    def finish_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        if self.relay_command and self._relays.acquire(blocking=False):
            try:
                self._report(self._relay(request.fileno()))
            finally:
                self._relays.release()

    def _relay(self, connection: int) -> str | None:
        # A file and not a pipe, which ssh's shared login would hold open after the relay has ended.
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            try:
                relay = subprocess.run(
                    self.relay_command, stdin=connection, stdout=connection, stderr=errors, timeout=self._timeout
                )
            except subprocess.TimeoutExpired:
                return f"no answer in {RELAY_TIMEOUT_SEC} s"
            errors.seek(0)
            return (errors.read(2000).strip() or f"exit status {relay.returncode}") if relay.returncode else None

    def _report(self, failure: str | None) -> None:
        if failure and not self._failure:
            console.say(f"Cannot reach the {self._what}; each request will try again. {failure}", err=True)
        elif self._failure and not failure:
            console.say("Connected again.", err=True)
        self._failure = failure
