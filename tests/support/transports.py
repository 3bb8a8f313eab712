"""Both ends of a transport in the test's own process, and the extension that the manual prints."""

import json
import re
import threading
from contextlib import ExitStack, closing
from pathlib import Path

from homing_pigeon.protocol.framing import Subject, parse_subject
from homing_pigeon.threads import start_thread
from homing_pigeon.transports.interface import Outgoing, Receipt
from homing_pigeon.transports.registry import open_channel, open_transport
from tests.support.boxes import make_box, wait_for

JOB = Subject("job", "j1")
MANUAL = Path(__file__).parents[2] / "docs" / "transports.md"


class Ends(ExitStack):
    """Stands in for the runner, and records what it is handed."""

    def __init__(self, folder, **settings):
        super().__init__()
        self.box = make_box(folder, **settings)
        self.name = self.box.settings.transports[0]
        self.accepted, self.refused, self.failures = [], [], []
        self.beats = self.retries = 0
        self.fault = None  # raised by `accept`
        opened = open_transport(self.name, self.box.settings, self.box.db, self.box.events)
        self.transport = self.enter_context(closing(opened))

    def channel(self, key=None, settings=None):
        key = key or self.box.settings.keyring.find("")
        return self.enter_context(closing(open_channel(self.name, settings or self.box.settings, key)))

    def start(self):
        stop = threading.Event()
        thread = start_thread(
            self.name, lambda: self.transport.receive(self, stop), retry_until=stop, on_failure=self.failures.append
        )
        for step in (thread.join, self.transport.wake, stop.set):
            self.callback(step)
        wait_for(lambda: self.beats or self.failures, "the transport")
        return self

    def reply(self, body):
        """Send a reply to the latest request."""
        request = self.accepted[-1]
        self.transport.send(Outgoing(parse_subject(request.subject).reply, body, request.route))

    def accept(self, message):
        if self.fault:
            raise self.fault
        self.accepted.append(message)
        return Receipt.RECORDED

    def refuse(self, reason, detail):
        self.refused.append(reason)

    def alive(self):
        self.beats += 1

    def retry_replies(self):
        self.retries += 1


def install_hatch(extensions_dir, port, **changes):
    """Install the manual's example transport, `hatch`, and return its program's text."""
    manifest, program = re.findall(r"^`[\w.]+`:\n\n```\w+\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    folder = extensions_dir / "hatch"
    folder.mkdir(parents=True)
    (folder / "extension.json").write_text(json.dumps(json.loads(manifest) | {"tunables": {"port": port}} | changes))
    (folder / "hatch.py").write_text(program)
    return program
