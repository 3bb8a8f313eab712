"""The email transport in the test's own process, with a stand-in for the runner that records what it is handed."""

import threading
from contextlib import contextmanager

from homing_pigeon.threads import start_thread
from homing_pigeon.transports.interface import Receipt
from homing_pigeon.transports.registry import open_transport
from tests.support.boxes import make_box, wait_for


class MailEnd:
    def __init__(self, folder, **settings):
        self.box = make_box(folder, **settings)
        self.accepted, self.refused, self.failures = [], [], []
        self.receipt = Receipt.RECORDED
        self.beats = 0
        self.restart()

    def restart(self):
        self.transport = open_transport("email", self.box.settings, self.box.db, self.box.events)

    def accept(self, message):
        self.accepted.append(message)
        return self.receipt

    def refuse(self, reason, detail):
        self.refused.append((reason, detail))

    def alive(self):
        self.beats += 1

    @property
    def ids(self):
        return [message.subject.split()[-1] for message in self.accepted]

    def drain(self, consume=True):
        """The ids that this one look handed over."""
        before = len(self.accepted)
        self.transport.drain(self, consume=consume)
        return self.ids[before:]

    @contextmanager
    def receiving(self):
        stop, beats = threading.Event(), self.beats
        thread = start_thread(
            "email", lambda: self.transport.receive(self, stop), retry_until=stop, on_failure=self.failures.append
        )
        try:
            wait_for(lambda: self.beats > beats, "the connection")
            yield
        finally:
            stop.set()
            self.transport.wake()
            thread.join(20)
        assert not thread.is_alive()
