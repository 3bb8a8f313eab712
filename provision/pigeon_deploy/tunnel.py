"""Brings the box's loopback exporter to a loopback port here.

Each connection runs the target's relay command with the socket as its input and output. There is no standing
state to lose, so after a sleep, a reboot or a new network the next scrape simply connects again.
"""

import socket
import socketserver
import subprocess
import tempfile
import threading

from homing_pigeon.errors import Unavailable
from pigeon_deploy import console

MAX_RELAYS = 8
RELAY_TIMEOUT_SEC = 60


class Tunnel(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, port: int, relay_command: list[str]) -> None:
        self._command = relay_command
        self._relays = threading.BoundedSemaphore(MAX_RELAYS)
        self._failure: str | None = None
        try:
            super().__init__(("127.0.0.1", port), socketserver.BaseRequestHandler)
        except OSError as error:
            raise Unavailable(f"Cannot listen on 127.0.0.1:{port}: {error.strerror}. Choose another --port.") from error

    def finish_request(self, request: socket.socket, client_address: object) -> None:  # type: ignore[override]
        if self._relays.acquire(blocking=False):
            try:
                self._report(self._relay(request.fileno()))
            finally:
                self._relays.release()

    def _relay(self, connection: int) -> str | None:
        # A file and not a pipe, which ssh's shared login would hold open after the relay has ended.
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            try:
                relay = subprocess.run(
                    self._command, stdin=connection, stdout=connection, stderr=errors, timeout=RELAY_TIMEOUT_SEC
                )
            except subprocess.TimeoutExpired:
                return f"no answer in {RELAY_TIMEOUT_SEC} s"
            errors.seek(0)
            return (errors.read(2000).strip() or f"exit status {relay.returncode}") if relay.returncode else None

    def _report(self, failure: str | None) -> None:
        if failure and not self._failure:
            console.say(f"Cannot reach the exporter; each scrape will try again. {failure}", err=True)
        elif self._failure and not failure:
            console.say("Connected again.", err=True)
        self._failure = failure
