import json
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.config.file import write_config
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.events import BudgetSpent
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.owner import memory
from homing_pigeon.owner.answers import Oracle
from homing_pigeon.owner.conversation import Conversations, Question
from homing_pigeon.owner.memory import Memory, Search
from homing_pigeon.owner.notifications import DAY_SEC, NotificationDelivery
from homing_pigeon.owner.questions import read_question
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.text import printable
from tests.support.boxes import make_box, receive_job
from tests.support.model import echo
from tests.support.owner import AWS_KEY, finish_job, hold_job
from tests.support.runners import pigeon


def ask(box, question):
    return Oracle(box, LocalModel(box, redactor_for)).answer(question)


def found(box, word):
    return [entry.name for entry in Memory(box).find(Search((word,)), 10)]


def local(text):
    return datetime.fromisoformat(text).timestamp()


def reconfigure(box, **settings):
    path = box.config.loaded.path
    write_config(path, json.loads(path.read_text()) | settings)


@pytest.fixture
def box(tmp_path):
    return make_box(tmp_path)


@pytest.mark.parametrize(
    ("question", "since", "until"),
    [
        ("What ran LAST  night?", "2026-03-10 18:00", "2026-03-11 09:00"),
        ("jobs yesterday", "2026-03-10 00:00", "2026-03-11 00:00"),
        ("anything since yesterday?", "2026-03-10 00:00", None),
        ("alerts in the past 3 hours", "2026-03-11 09:00", None),
        ("what happened this week", "2026-03-09 00:00", "2026-03-12 00:00"),
    ],
)
def test_periods(question, since, until):
    search = read_question(question, local("2026-03-11 12:00"))
    assert (search.since, search.until) == (local(since), local(until) if until else float("inf"))
    assert search.phrases == ()


def test_plain_questions_find_the_right_jobs(box):
    night = read_question("last night", time.time()).since + 60
    backup = finish_job(box, "rsync -a data vault", at=night)
    broken = finish_job(box, "make build", "failed", exit_code=2, at=night - 2 * DAY_SEC)
    fine = finish_job(box, "make build", at=night - DAY_SEC)
    tests = finish_job(box, "pytest", "timed_out", at=night - 3 * DAY_SEC)
    expected = {
        "What ran last night?": [backup],
        "Why did the build fail?": [broken],
        "What failed?": [broken, tests],
        "Did rsync fail?": [backup],
        "Why did the frobnicator fail?": [broken, tests],
        f"What became of {fine}?": [fine],
        "Any alerts?": [],
        f"/job {tests}": [tests],
        "/search vault": [backup],
        "/jobs": [backup, fine, broken, tests],
    }
    for question, jobs in expected.items():
        assert ask(box, question).cited == tuple(f"job {job_id}" for job_id in jobs), question
    assert "failed with exit code 2" in ask(box, "Why did the build fail?").text


def test_a_follow_up_is_about_the_last_answer(box):
    build = finish_job(box, "make build", "failed")
    finish_job(box, "pytest", "failed")
    talk = Conversations(box, LocalModel(box, redactor_for), {})
    questions = ("How did the build go?", "Why did it fail?", "What failed?")
    answers = [talk.ask(Question("test", "one", question, question)) for question in questions]
    assert answers[0].cited == answers[1].cited == (f"job {build}",)
    assert len(answers[2].cited) == 2


def test_a_long_list_says_how_much_is_left_and_fits_one_message(box):
    for _ in range(11):
        finish_job(box, "echo " + "long " * 2000)
    text = ask(box, "/jobs").text
    assert text.endswith("And 3 more.")
    assert len(text) < 4096


def test_every_kind_of_record_is_indexed_and_expires_with_its_source(lines):
    box = lines.start()
    job_id, note = finish_job(box, "feed the walrus"), memory.add_note(box.db, "The walrus bites.")
    box.db.execute(
        "INSERT INTO alerts (id, sensor, severity, title, observed_at, received_at, weight, score, fused_score, jobs,"
        """ detail) VALUES (1, 'zoo', 'high', 'Gate open', 1, 1, 1, 3, 3, '[]', '{"missing": "walrus"}')"""
    )
    box.db.execute("INSERT INTO briefs (alert_id, written_at, text) VALUES (1, 2, 'A walrus left.')")
    box.db.execute(
        "INSERT INTO lessons (key, kind, subject, environment, text, status, confirmations, job_id, updated_at)"
        " VALUES ('k', 'absent_tool', 'walrus', '', 'walrus is not installed', 'verified', 1, 'old', 3)"
    )
    assert sorted(found(box, "walrus")) == ["alert 1", "brief 1", f"job {job_id}", "lesson old", f"note {note}"]
    for sql in ("UPDATE jobs SET swept = 1", "DELETE FROM alerts", "DELETE FROM lessons"):
        box.db.execute(sql)
    lines.line.sweep(time.time())
    assert [row["text"] for row in box.db.rows("SELECT text FROM memory")] == [f"note {note}: The walrus bites."]


def test_the_index_follows_a_job(box):
    record = receive_job(box, "make")
    assert "is queued" in ask(box, "/jobs").text
    Ledger(box.db).finish(record, "rejected", "the disk is full", -2, '{"exit_code": -2}')
    assert found(box, "disk") == found(box, "make") == [f"job {record.job_id}"]
    assert found(box, "queued") == []


def test_a_search_cannot_confirm_a_secret_even_one_named_later(box):
    finish_job(box, f"deploy {AWS_KEY} --site atlantis", steps=[{"run": f"x\n{AWS_KEY}"}])
    assert (found(box, AWS_KEY), len(found(box, "atlantis"))) == ([], 1)
    reconfigure(box, redact_patterns_extra={"site": "atlant[a-z]+"})
    assert found(box, "atlantis") == []


def test_each_step_of_a_runbook_starts_its_own_line(box):
    finish_job(box, None, steps=[{"name": "one", "run": "make"}, {"name": "two", "run": "make install"}])
    assert [line.strip() for line in ask(box, "install").text.splitlines()][-3:-1] == ["run: make", "name: two"]


def test_a_malformed_job_does_not_spoil_the_memory(box):
    receive_job(box, None, args=json.loads("[" * 600 + "]" * 600), steps=7, recipe={"odd": "\x1b"})
    assert len(ask(box, "/jobs").cited) == 1


def test_no_text_breaks_a_search_or_touches_a_job(box):
    record = hold_job(box, "make")
    pieces = ['"', "*", "NEAR(", " OR ", "-", "text:", "\0", "\x1b", "\ud800", "_", "make", "last 9999 weeks", " "]
    starts = ["", "/search ", "/job ", "/note ", "/approve ", "/run ", f"/approve {record.job_id}"]

    @given(st.sampled_from(starts), st.lists(st.sampled_from(pieces), max_size=6).map("".join))
    def check(start, rest):
        answer = Conversations(box, LocalModel(box, redactor_for), {}).ask(
            Question("test", "one", str(time.time_ns()), start + rest)
        )
        assert answer.text
        assert printable(answer.text) == answer.text

    check()
    assert [job["state"] for job in box.db.rows("SELECT state FROM jobs")] == ["held"]
    assert box.db.value("SELECT decision FROM approvals") is None


@pytest.mark.parametrize(
    ("include_output", "outcome", "shown"),
    [(False, "failed", False), (True, "failed", True), (True, "remediated", False)],
)
def test_output_is_shown_only_when_allowed_and_always_redacted(tmp_path, model, include_output, outcome, shown):
    model.reply = echo
    box = make_box(tmp_path, chat={"include_output": include_output}, inference=model.settings)
    job_id = finish_job(box, "make build", outcome, stderr=f"no rule for zebra {AWS_KEY}\n")
    for text in (ask(box, "Why did the build fail?").text, ask(box, f"/job {job_id}").text, *model.prompts):
        assert ("zebra" in text) == shown
        assert AWS_KEY not in text


def test_quarantined_output_stays_out_even_if_a_crash_hid_the_outcome(tmp_path):
    box = make_box(tmp_path, chat={"include_output": True})
    job_id = finish_job(box, "make", "interrupted", stderr="zebra\n")
    box.db.execute("INSERT INTO quarantine SELECT seq, job_id, 0, 'process_storm', 'kept', 0, '{}' FROM jobs")
    assert "zebra" not in ask(box, f"/job {job_id}").text


def test_history_that_held_output_is_dropped_once_output_is_off(tmp_path, model):
    model.reply = echo
    for number, include_output in enumerate((True, False)):
        box = make_box(tmp_path, chat={"include_output": include_output}, inference=model.settings)
        finish_job(box, "make", stderr="zebra\n")
        Conversations(box, LocalModel(box, redactor_for), {}).ask(Question("test", "one", str(number), "What ran?"))
    assert ["zebra" in prompt for prompt in model.prompts] == [True, False]


def test_the_model_gets_the_owners_instructions_and_the_same_facts(tmp_path, model):
    box = make_box(tmp_path, inference=model.settings, owner_instructions="Answer in Welsh.")
    job_id = finish_job(box, "make build")
    assert ask(box, "What ran?").text == f"All is well.\n\nFrom: job {job_id}"
    assert "Answer in Welsh." in model.requests[0]["messages"][0]["content"]
    reconfigure(box, oracle_mode="deterministic")
    assert ask(box, "What ran?").text in model.prompts[0]
    assert len(model.requests) == 1


def test_a_broken_model_leaves_the_facts(tmp_path, model):
    model.status = 500
    box = make_box(tmp_path, inference=model.settings)
    finish_job(box, "make build")
    assert "Script: make build" in ask(box, "What ran?").text


def test_the_daily_budget_outlasts_a_restart_and_ends_with_the_day(tmp_path, model):
    spent = []
    for _ in range(3):
        box = make_box(tmp_path, inference=model.settings | {"max_calls_per_day": 2})
        box.events.subscribe(BudgetSpent, spent.append)
        answer = ask(box, "What ran?")
    assert (len(model.requests), spent) == (2, [BudgetSpent("model_calls")])
    assert "used up" in answer.text
    box.db.execute("UPDATE marks SET value = ? WHERE name = 'chat.model_calls'", (json.dumps({"2001-01-01": 2}),))
    assert ask(box, "What ran?").text == "All is well."


@pytest.mark.parametrize(("waited", "answers"), [(DAY_SEC - 100, 1), (DAY_SEC + 100, 0)])
def test_a_question_stays_pending_for_a_day(box, waited, answers):
    sent, later = [], time.time() + waited
    couriers = {"test": NotificationDelivery(box, "test", sent.append)}
    Conversations(box, LocalModel(box, redactor_for), couriers).hear(Question("test", "one", "1", "What ran?"))
    Conversations(box, LocalModel(box, redactor_for), couriers).answer_next(later)
    couriers["test"].deliver_next(later)
    assert len(sent) == answers


def test_note_search_and_ask_on_the_command_line(tmp_path, box):
    def owner(*words):
        return pigeon(*words, "--config", tmp_path / "config.json")

    assert owner("note", "The", "fan", "rattles").stdout == "Kept as note 1.\n"
    assert json.loads(owner("search", "rattling", "--json").stdout)[0]["text"] == "note 1: The fan rattles"
    assert "The fan rattles" in owner("ask", "What about the fan?").stdout
    assert owner("note", "--forget", "1").returncode == 0
    assert found(box, "fan") == []
