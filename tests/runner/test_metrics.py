import re
import time

import pytest
from prometheus_client import generate_latest

from homing_pigeon import events
from homing_pigeon.control.health import Health
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.runner.metrics import build_registry
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.outbox import Outbox
from tests.support.boxes import make_box, receive_job
from tests.support.images import CHECKOUT
from tests.support.metrics import total


@pytest.fixture
def box(tmp_path):
    return make_box(tmp_path)


@pytest.fixture
def health(box):
    return Health(box, ["file"])


@pytest.fixture
def scrape(box, health):
    registry = build_registry(box, health)
    return lambda: generate_latest(registry).decode()


@pytest.mark.parametrize(
    ("event", "name", "labels"),
    [
        (events.JobFinished("private", "exec", "timed_out", 2), "jobs_total", {"outcome": "timed_out"}),
        (events.JobFinished("private", "exec", "ok", 2), "job_duration_seconds_bucket", {"le": "5.0"}),
        (events.ResultDelivered(0.2), "job_delivery_seconds_bucket", {"le": "0.25"}),
        (events.MessageRefused("bad_signature", "file", False), "messages_refused_total", {"reason": "bad_signature"}),
        (events.JobJudged("private", (), False), "judge_verdicts_total", {"verdict": "pass"}),
        (events.JobJudged("private", ("private",), False), "judge_verdicts_total", {"verdict": "flagged"}),
        (events.JobJudged("private", ("private",), True), "judge_verdicts_total", {"verdict": "blocked"}),
        (events.OpinionScored("likely_failure", False, False), "oracle_opinions_total", {"correct": "false"}),
        (events.OpinionScored("no_opinion", None, False), "oracle_opinions_total", {"correct": "unscored"}),
        (events.OpinionScored("likely_success", True, True), "oracle_repairs_total", {}),
        (events.BudgetSpent("model_calls"), "budgets_spent_total", {"budget": "model_calls"}),
        (events.Remediated("private", "oracle", "killed", "private"), "remediations_total", {"tripwire": "oracle"}),
        (events.AlertFiled("private", "high", "private", 3, ("private",)), "alerts_total", {"severity": "high"}),
        (events.AlertFiled("disk", "private", "", 3, ()), "alerts_total", {}),
        (events.PageSent(False), "pages_total", {"delivered": "false"}),
    ],
)
def test_an_event_moves_its_series_from_zero_to_one_and_leaves_none_of_its_text(box, scrape, event, name, labels):
    assert total(scrape(), f"pigeon_{name}", **labels) == 0
    box.events.publish(event)
    assert total(scrape(), f"pigeon_{name}", **labels) == 1
    assert "private" not in scrape()


def test_a_ping_is_no_job_and_a_rejected_job_has_no_run_time(box, scrape):
    box.events.publish(events.JobFinished("a", "ping", "ok", 0.1))
    box.events.publish(events.JobFinished("b", "exec", "rejected", 0.1))
    assert total(scrape(), "pigeon_jobs_total") == 1
    assert total(scrape(), "pigeon_job_duration_seconds_count") == 0


def test_jobs_are_counted_by_state(box, scrape):
    ledger, jobs = Ledger(box.db), [receive_job(box) for _ in range(7)]
    ledger.start(jobs[0]), ledger.hold(jobs[1]), ledger.hold(jobs[2])
    ledger.finish(jobs[3], "ok", None, 0, '{"exit_code": 0}')
    assert [total(scrape(), f"pigeon_jobs_{state}") for state in ("running", "held", "queued")] == [1, 2, 3]


def test_the_outbox_has_an_age_only_while_a_reply_waits(box, scrape):
    def gauges():
        return [total(scrape(), f"pigeon_outbox_{name}") for name in ("waiting", "given_up", "oldest_age_seconds")]

    outbox = Outbox(box.db)
    outbox.add(Subject("RESULT", "a"), "body", receive_job(box).origin)
    box.db.execute("UPDATE outbox SET queued_at = queued_at - 10000")
    assert gauges() == [1, 0, pytest.approx(10_000, abs=100)]
    outbox.postpone(outbox.next_due("file", time.time()), "refused", None)
    assert gauges() == [0, 1, 0]


def test_a_transport_is_up_only_between_a_success_and_a_failure(health, scrape):
    assert total(scrape(), "pigeon_transport_up", transport="file") == 0
    health.alive("file")
    assert total(scrape(), "pigeon_transport_up") == 1
    health.failed("file", "private")
    assert total(scrape(), "pigeon_transport_up") == 0
    assert total(scrape(), "pigeon_transport_last_success_timestamp_seconds") == pytest.approx(time.time(), abs=100)
    assert "private" not in scrape()


def test_the_manual_lists_exactly_the_metrics_that_exist(scrape):
    documented = re.findall(r"^\| `(pigeon_\w+)` \| (\w+) ", (CHECKOUT / "docs/metrics.md").read_text(), re.M)
    assert sorted(documented) == sorted(re.findall(r"^# TYPE (pigeon_\w+) (\w+)$", scrape(), re.M))
