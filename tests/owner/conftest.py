import pytest

from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner.service import OwnerService
from tests.support.boxes import make_box
from tests.support.model import FakeModel
from tests.support.owner import Webhook
from tests.support.telegram import Telegram


@pytest.fixture
def telegram():
    with Telegram() as server:
        yield server


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


@pytest.fixture
def model():
    with FakeModel("All is well.") as server:
        yield server


class Lines:
    """One box's line, in this process."""

    def __init__(self, folder):
        self.folder, self.box, self.line = folder, None, None

    def start(self, **settings):
        self.box = make_box(self.folder, **settings)
        return self.restart()

    def restart(self):
        self.stop()
        self.box = AppContext(self.box.config, self.box.db)
        self.line = OwnerService(self.box, LocalModel(self.box, redactor_for), None)
        self.line.start()
        return self.box

    def stop(self):
        if self.line:
            self.line.stop()


@pytest.fixture
def lines(tmp_path):
    made = Lines(tmp_path)
    yield made
    made.stop()
