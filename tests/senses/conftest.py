# The briefs' thread would import these, and make their loggers while pytest is listing the loggers.
import pytest

import homing_pigeon.extensions.sources
import homing_pigeon.senses.briefs  # noqa: F401
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.events import AlertFiled, BriefWritten, MessageRefused
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.protocol.alerts import AlertFilter
from homing_pigeon.protocol.sealing import open_message
from homing_pigeon.senses.service import Senses
from homing_pigeon.store import alerts
from tests.support.boxes import make_box
from tests.support.senses import sensor_settings, signed_alert


class Watch:
    """A box's senses, running in the test's own process."""

    def __init__(self, box):
        self.box, self.events = box, []
        self.inbox = box.settings.base_dir / "local-inbox"
        for kind in (AlertFiled, BriefWritten, MessageRefused):
            box.events.subscribe(kind, self.events.append)
        self.senses = Senses(box, LocalModel(box, redactor_for))
        self.senses.start()

    def send(self, text=None, **members):
        opened = open_message((text or signed_alert(**members)).decode(), "", self.box.settings.keyring)
        self.senses.accept(opened, "file")

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def titles(self):
        return [alert["title"] for alert in reversed(alerts.list_alerts(self.box.db, AlertFilter(limit=1000)))]

    @property
    def refusals(self):
        return [event.reason for event in self.seen(MessageRefused)]

    def stop(self):
        self.box.stopping.set()
        self.senses.stop()


@pytest.fixture
def make_watch(tmp_path):
    """Each call in one test is a restart of the same box. Its extensions are in `tmp_path`."""
    watches = []

    def make(lab=None, **settings):
        for earlier in watches:
            earlier.stop()
        usual = sensor_settings(**lab or {}) | {"extensions_dir": str(tmp_path)}
        watches.append(Watch(make_box(tmp_path, **usual | settings)))
        return watches[-1]

    yield make
    for watch in watches:
        watch.stop()
