"""A job is on disk before its transport is acknowledged, whichever commit takes it there."""

import threading
import time

import pytest

from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.disclosure.service import Disclosure
from homing_pigeon.execution.backends.unsandboxed import UnsandboxedBackend
from homing_pigeon.jobs import service
from homing_pigeon.jobs.results import Results
from homing_pigeon.jobs.running import ProgramRunner
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.oracle.review import Reviewer
from homing_pigeon.oracle.watch import Watch
from homing_pigeon.protocol.signing import compact, payload_digest
from homing_pigeon.store.jobs import Origin
from homing_pigeon.store.rollback import RollbackGuard
from tests.support import wire
from tests.support.boxes import make_box


class Box:
    """The jobs of a box, with every statement that they give the database."""

    def __init__(self, context):
        model = LocalModel(context, redactor_for)
        self.reviewer, self.context, self.statements = Reviewer(context, model), context, []
        programs = ProgramRunner(context, UnsandboxedBackend(), Watch(context, model))
        results = Results(context, Disclosure(context, model, search_alerts=None))
        self.jobs = service.Jobs(context, self.reviewer, programs, results, RollbackGuard(context.db))
        (self.principal,) = context.principals.all()
        context.db._connection.set_trace_callback(self.statements.append)

    def submit(self, job):
        request = service.JobRequest(job["job_id"], job, compact(job).encode(), payload_digest(job), time.time())
        self.jobs.submit(request, self.principal, Origin("file", self.principal.id, "", sealed=True))

    def synced_writes(self):
        """The writes so far that were synced, from the last job's record on."""
        with self.context.db.transaction():
            statements = list(self.statements)
        found, level = [], "FULL"
        for statement in statements:
            level = statement.split()[-1] if statement.startswith("PRAGMA synchronous") else level
            found = [] if statement.startswith("INSERT INTO jobs") else found
            found += [statement] if level == "FULL" and statement.startswith(("INSERT", "UPDATE", "REPLACE")) else []
        return found


@pytest.fixture
def traced(tmp_path):
    yield (traced := Box(make_box(tmp_path)))
    traced.jobs.queue.halt_all("cancelled", "the test is over")
    assert traced.jobs.queue.wait_until_idle(30)
    traced.context.db.close()


def test_a_job_that_starts_at_once_shares_the_sync_of_its_start(traced, monkeypatch):
    monkeypatch.setattr(service, "_START_WAIT_SEC", 30)
    traced.submit(wire.job("sleep 60"))
    writes = traced.synced_writes()
    assert "state = 'started'" in writes[0]
    assert not any("synced_at" in write for write in writes)


def test_a_job_that_is_slow_to_start_is_synced_by_itself(traced, monkeypatch):
    go_on, review = threading.Event(), traced.reviewer.review
    monkeypatch.setattr(traced.reviewer, "review", lambda *args: go_on.wait(30) and review(*args))
    traced.submit(wire.job("true"))
    writes = traced.synced_writes()
    go_on.set()
    assert ["synced_at" in write for write in writes] == [True]


def test_a_job_that_finds_no_worker_is_synced_as_it_is_recorded(traced):
    traced.submit(wire.job("sleep 60"))
    traced.submit(job := wire.job("true"))
    assert job["job_id"] in traced.synced_writes()[0]


@pytest.mark.parametrize("members", [{"kind": "ping"}, {"timeout_sec": "soon"}], ids=["answered", "rejected"])
def test_a_job_that_never_starts_is_synced(traced, members):
    traced.submit(wire.job() | members)
    assert traced.synced_writes()


def test_an_answer_is_synced_before_it_is_sent_even_if_intake_has_not_got_that_far(traced, monkeypatch):
    traced.jobs.results.replies.sync()
    monkeypatch.setattr(service, "sync_earlier_writes", lambda _db: None)
    traced.submit(wire.job(kind="ping"))
    assert not traced.synced_writes()
    traced.jobs.results.replies.sync()
    assert traced.synced_writes()
