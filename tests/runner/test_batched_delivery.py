"""In a burst, replies leave in batches, and each gets what it would have got alone."""

import threading
from contextlib import closing

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.execution.run import Ending
from homing_pigeon.jobs.replies import Replies
from homing_pigeon.runner.delivery import Delivery
from homing_pigeon.store.outbox import Outbox
from homing_pigeon.store.revocations import revoke_fingerprint
from homing_pigeon.threads import start_thread
from homing_pigeon.transports.interface import BulkTransport, TransportError
from tests.support.boxes import receive_job, wait_for
from tests.support.disclosing import DisclosingBox


class Burst(BulkTransport):
    """A box in a burst, and the transport that takes its replies. `events` has the sends and the synced commits."""

    receive = drain = check = None

    def __init__(self, folder):
        disclosing = DisclosingBox(folder, additional_secrets={"other": new_secret()})
        self.box, self.replies = disclosing.box, Replies(disclosing.box, disclosing.disclosure)
        self.events, self.refused = [], None
        self.box.in_burst.set()

    def finish(self, stdout="", key_id=""):
        record = receive_job(self.box, key_id=key_id)
        outcome = JobOutcome(record.job_id, "exec", record.digest, Ending(0, 0), content={"stdout": stdout})
        self.replies.finish(record, "ok", outcome)
        return record.job_id

    def send(self, message):
        self.send_all([message])

    def send_all(self, messages):
        if self.refused in (idents := [message.subject.ident for message in messages]):
            raise TransportError("refused")
        self.events.append(idents)

    def deliver(self):
        """Returns the ids of each send, once nothing more is due."""
        stop, delivery = threading.Event(), Delivery(self.box, "file", self, self.replies)
        thread = start_thread("delivery", lambda: delivery.work(stop))
        wait_for(lambda: all(row["attempts"] for row in Outbox(self.box.db).listing()))
        stop.set()
        delivery.wake()
        thread.join()
        return [event for event in self.events if isinstance(event, list)]


@pytest.fixture
def burst(tmp_path):
    made = Burst(tmp_path)
    with closing(made.box.db):
        yield made


def test_small_replies_go_together_and_a_large_one_keeps_its_place(burst):
    idents = [burst.finish("x" * 100_000 * (number == 18)) for number in range(21)]
    sends = burst.deliver()
    assert sends[:3] == [idents[:16], idents[16:18], [idents[18]]]
    assert [ident for send in sends for ident in send] == idents


def test_revoked_keys_reply_is_not_sent_with_the_others(burst):
    first, _, last = burst.finish(), burst.finish(key_id="other"), burst.finish()
    revoke_fingerprint(burst.box.db, burst.box.settings.keyring.find("other").fingerprint, "other")
    assert burst.deliver() == [[first], [last]]


def test_reply_that_fails_holds_up_no_other_and_is_tried_again(burst):
    first, burst.refused, last = (burst.finish() for _ in range(3))
    assert burst.deliver() == [[first], [last]]
    assert [(row["id"], row["state"]) for row in Outbox(burst.box.db).listing()] == [(burst.refused, "waiting")]


@pytest.mark.parametrize("size", [0, 100_000])
def test_no_result_leaves_before_a_synced_write(burst, size):
    db = burst.box.db
    burst.replies.sync()
    ident = burst.finish("x" * size)

    def note(statement):
        if statement.startswith(("REPLACE", "INSERT")) and db._synced:
            burst.events.append("synced")

    db._connection.set_trace_callback(note)
    burst.deliver()
    assert burst.events == ["synced", [ident]]
