"""Servers that accept a connection and then say nothing. The runner's real timeouts are waited out."""

import select
import socket
import socketserver
import threading
import time
from contextlib import ExitStack, closing, suppress

import pytest

from tests.soak.sizes import BOUNDED, full_only, sized
from tests.soak.traffic import Traffic, outside_folders, wait_for_log
from tests.support import http_queue
from tests.support.boxes import wait_for
from tests.support.mail import NEEDS_DOVECOT
from tests.support.runners import Runner

pytestmark = [BOUNDED, *NEEDS_DOVECOT, pytest.mark.needs("nats-server")]


class Relay(socketserver.ThreadingTCPServer):
    """Stands before a real server. While `hanging`, connections stay open and nothing crosses them."""

    daemon_threads = True

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._target_port = self.server_address[1], target_port
        self.hanging, self.stuck = False, 0
        self._closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, near, _address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target_port)) as far:
            while (source := select.select([near, far], [], [])[0][0]) and (content := source.recv(65536)):
                if self.hanging:
                    self.stuck += 1
                    self._closed.wait()
                (far if source is near else near).sendall(content)

    def close(self):
        self._closed.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def relayed(tmp_path, mail, broker, monkeypatch):
    """A runner on four transports that reaches each server through a relay, and a sender that goes direct."""
    with ExitStack() as stack:
        queue = stack.enter_context(http_queue.HttpQueue())
        ports = {"imap": mail.imap_port, "smtp": mail.smtp_port, "nats": broker.port, "queues": queue.server_port}
        relays = {name: stack.enter_context(closing(Relay(port))) for name, port in ports.items()}
        monkeypatch.setenv(*next(iter(http_queue.ENV.items())))
        settings = mail.settings | broker.settings(fleet="home") | queue.settings | outside_folders(tmp_path)
        settings |= {"transports": ["file", "email", "nats", "queues"], "result_resend_backoff_sec": 0.5}
        runner = Runner(tmp_path / "runner", env=mail.env, runner_id="attic", **settings)
        stack.callback(runner.stop)
        traffic = stack.enter_context(closing(Traffic(runner, tmp_path, mail)))
        runner.reconfigure(
            imap_port=relays["imap"].port,
            smtp_port=relays["smtp"].port,
            transport_nats=settings["transport_nats"] | {"url": f"nats://127.0.0.1:{relays['nats'].port}"},
            transport_queues={"url": f"http://127.0.0.1:{relays['queues'].port}/q"},
        )
        yield traffic, relays


def hang(relays, hanging=True):
    for relay in relays.values():
        relay.hanging = hanging


def note_complaints(runner, names, report):
    began = time.monotonic()
    for name in names:
        wait_for_log(runner, f"error: {name}: ")
        line = next(line for line in runner.log.splitlines() if f"error: {name}: " in line)
        report(f"within {time.monotonic() - began:.0f} s: {line}")


def test_servers_hang_from_the_start(relayed, report):
    traffic, relays = relayed
    runner = traffic.runner
    hang(relays)
    runner.start()
    for via in runner.config["transports"][1:]:
        traffic.job(via=via)
    assert traffic.works("file")
    note_complaints(runner, sized(["nats"], ["nats", "email", "queues"]), report)
    assert runner.owner("health").returncode != 0
    runner.process.terminate()
    assert runner.process.wait(30) == 0
    hang(relays, False)
    runner.start()
    traffic.check_account()
    assert traffic.runs.total() == 4


@full_only
def test_servers_hang_in_mid_conversation(relayed, report):
    traffic, relays = relayed
    runner = traffic.runner.start()
    assert all(traffic.works(via) for via in runner.config["transports"])
    relays["smtp"].hanging = True
    stuck = traffic.job(via="email")
    wait_for(lambda: relays["smtp"].stuck, "the reply to get stuck")
    hang(relays)
    for via in runner.config["transports"][1:]:
        traffic.job(via=via)
    assert traffic.works("file")
    note_complaints(runner, ["queues", "nats", "email"], report)
    wait_for_log(runner, f"result {stuck} not sent")
    report(next(line for line in runner.log.splitlines() if "not sent" in line))
    hang(relays, False)
    traffic.check_account()
    assert traffic.runs.total() == len(traffic.sent)
