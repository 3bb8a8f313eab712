import base64
import json
import time

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.events import JobJudged, OpinionScored
from homing_pigeon.execution.environment import JobEnvironment, Mount, Program
from homing_pigeon.execution.run import Ending
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.oracle.review import Reviewer
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.messages import Job
from homing_pigeon.store import learning
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.learning import lessons
from tests.support.boxes import make_box, receive_job, wait_for
from tests.support.model import FakeModel

FAILURE, SUCCESS = "likely_failure", "likely_success"
UNFORESEEN = "probe --quick"  # an installed tool, so only running it can tell
ABSENT_BASH = {"interpreter": ["/opt/absent/bash", "-e"]}


class Bench:
    """A reviewer on a machine that is one folder. Nothing is run: each test says how its jobs ended."""

    def __init__(self, folder, **settings):
        self.box, self.root = make_box(folder, **settings), folder / "root"
        self.reviewer = Reviewer(self.box, LocalModel(self.box, redactor_for))
        for name in ("bin", "data", "work"):
            (self.root / name).mkdir(parents=True)
        self.install("sh", "probe")
        self.events = []
        for kind in (JobJudged, OpinionScored):
            self.box.events.subscribe(kind, self.events.append)

    def install(self, *tools):
        for tool in tools:
            (self.root / "bin" / tool).touch(0o755)

    def review(self, script, check_policy=lambda _programs: None, **members):
        self.record = receive_job(self.box, script, **members)
        job = Job.model_validate(Ledger(self.box.db).request(self.record))
        staged = {file.name: file.content for file in job.files}
        environment = JobEnvironment(
            {"PATH": "/bin", **job.env}, "/work", (Mount("/", self.root, True),), True, "none", (), staged
        )
        program = Program(tuple(job.interpreter or ["sh"]), script.encode(), tuple(job.args))
        return self.reviewer.review(self.record, job, [program], environment, check_policy, self.box.settings)

    def run(self, script, exit_code, halt=None, **members):
        review = self.review(script, **members)
        self.reviewer.record_prediction(review)
        self.reviewer.score(review, Ending(exit_code, 1, halt=halt))
        self.last = review
        return review.findings.prediction

    def statuses(self, kind):
        return [lesson["status"] for lesson in lessons(self.box.db) if lesson["kind"] == kind]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, additional_secrets={"guest": new_secret()})


@pytest.mark.parametrize(
    ("judge", "objects", "blocked"), [("off", 0, False), ("advisory", 1, False), ("enforce", 1, True)]
)
def test_only_an_enforcing_judge_blocks(tmp_path, judge, objects, blocked):
    bench = Bench(tmp_path, judge=judge)
    review = bench.review("mkfs.ext4 /dev/sdz")
    assert (len(review.findings.objections or ()), review.blocked) == (objects, blocked)
    assert [event.blocked for event in bench.events] == [blocked] * objects
    assert not bench.review("echo fine").blocked


@pytest.mark.parametrize(
    ("settings", "asked", "mode", "wanted", "repaired"),
    [
        ({}, None, "repair", False, True),
        ({}, "advise", "advise", True, False),
        ({}, "diagnose", "diagnose", False, False),
        ({"oracle_opinion_mode": "diagnose"}, "repair", "diagnose", False, False),
        ({"oracle_opinion_predict": "always"}, None, "repair", True, True),
        ({"oracle_opinion_predict": "never"}, "advise", "advise", False, False),
        ({"judge": "enforce"}, "repair", "repair", True, True),
        ({"judge": "enforce", "oracle_opinion_repair": "refuse"}, "repair", "repair", True, False),
    ],
)
def test_latitude_is_the_lesser_of_the_jobs_and_the_owners(tmp_path, settings, asked, mode, wanted, repaired):
    review = Bench(tmp_path, **settings).review("echo hi", oracle_opinion=asked, **ABSENT_BASH)
    call = review.findings.prediction
    assert (call.mode, call.wanted, call.repaired) == (mode, wanted, repaired)
    assert call.verdict == (SUCCESS if repaired else FAILURE)
    assert (review.programs[0].interpreter == ("sh", "-e")) == repaired


def test_job_that_wants_no_opinion_is_still_scored(bench):
    assert bench.run("true", 0, oracle_opinion="off") is None
    assert bench.events == [OpinionScored(SUCCESS, True, False)]


def test_repair_that_the_key_may_not_run_is_not_made(bench):
    def only_bash(programs):
        raise Rejection(f"this key may not use {programs[0].interpreter[0]}")

    review = bench.review("echo hi", only_bash, **ABSENT_BASH)
    assert review.programs[0].interpreter[0] == "/opt/absent/bash"
    assert "may not use sh" in review.findings.prediction.note
    assert not review.findings.prediction.repaired


def test_plain_note_quotes_only_what_the_sender_wrote(tmp_path):
    bench = Bench(tmp_path, judge="advisory")
    assert "frobnicate" in bench.review("frobnicate").findings.prediction.plain_note
    for content in ("MARKER", "cat /MARKER", "set -u; echo $MARKER", "if MARKER", "mkfs.MARKER /dev/sdMARKER"):
        (bench.root / "data/private").write_text(content)
        for script in (". /data/private", "sh /data/private", "set -e; $(cat /data/private)"):
            findings = bench.review(script).findings
            assert "MARKER" not in repr((findings.prediction.plain_note, [each.plain for each in findings.objections]))


@pytest.mark.parametrize("content", ["MARKER", "cat MARKER", "set -u; echo $MARKER", "mkfs.MARKER /dev/sdMARKER"])
def test_plain_texts_quote_neither_a_sent_file_nor_a_download(tmp_path, content):
    bench = Bench(tmp_path, judge="advisory")
    bench.install("cat")
    files = [{"name": "job.sh", "content_b64": base64.b64encode(content.encode()).decode()}]
    for review in (bench.review("sh job.sh", files=files), bench.review(content, script_url="https://a.invalid/")):
        call = review.findings.prediction
        assert "MARKER" in call.note
        assert "MARKER" not in repr((call.plain_note, [each.plain for each in review.findings.objections]))


def test_failure_is_remembered_until_a_success(bench):
    assert bench.run(UNFORESEEN, 3).verdict != FAILURE
    first = bench.record.job_id
    second = bench.run(UNFORESEEN, 0)
    assert (second.verdict, f"job {first} exited with 3" in second.note) == (FAILURE, True)
    assert bench.run(UNFORESEEN, 0).verdict != FAILURE
    assert [lesson["status"] for lesson in lessons(bench.box.db)] == ["retired"]


@pytest.mark.parametrize(
    "difference",
    [
        {"args": ["a"]},
        {"env": {"A": "1"}},
        {"files": [{"name": "a", "content_b64": "Yg=="}]},
        {"timeout_sec": 900},
        {"key_id": "guest"},
    ],
    ids=lambda difference: next(iter(difference)),
)
def test_failure_says_nothing_about_a_job_that_differs(bench, difference):
    same = {"files": [{"name": "a", "content_b64": "YQ=="}]}
    bench.run(UNFORESEEN, 1, **same)
    assert bench.run(UNFORESEEN, 0, **same | difference).verdict != FAILURE
    assert bench.run(UNFORESEEN, 1, **same).verdict == FAILURE


@pytest.mark.parametrize("members", [{"workspace": "app"}, {"files": [{"name": "a", "url": "https://a.invalid/"}]}])
def test_failure_is_not_remembered_where_files_can_change_unseen(bench, members):
    bench.run(UNFORESEEN, 1, **members)
    assert lessons(bench.box.db) == []


@pytest.mark.parametrize("changed", ["bin/newcomer", "data/state"])
def test_failure_lapses_when_the_box_changes(bench, changed):
    bench.run("probe /data/state", 1)
    before = (bench.root / "bin").stat().st_ctime_ns
    wait_for(lambda: time.time_ns() > before + 20_000_000)  # file times move in ticks
    (bench.root / changed).touch()
    assert bench.run("probe /data/state", 0).verdict != FAILURE
    assert bench.statuses("failed_before") == ["lapsed"]


def test_absent_tool_is_a_fact_until_it_is_installed(bench):
    bench.run("frobnicate", 127)
    assert "frobnicate is absent from this box" in bench.run("frobnicate --again", 127).note
    assert bench.run("frobnicate || true", 0).verdict == SUCCESS
    assert bench.statuses("absent_tool") == ["verified"]
    bench.install("frobnicate")
    assert "absent" not in bench.run("frobnicate -v", 0).note
    assert bench.statuses("absent_tool") == ["lapsed"]


def test_tally_leaves_out_jobs_that_someone_ended(bench):
    bench.run("true", 0)
    bench.run("true", -1, "cancelled")
    bench.run("true", -1, "timed_out")
    assert [call["correct"] for call in learning.calls(bench.box.db)] == [True, None, False]
    assert {"predictions": 3, "scored": 2, "correct": 1, "wrong": 1}.items() <= learning.tally(bench.box.db).items()
    bench.reviewer.sweep(time.time() + 8 * 86_400)
    assert (learning.tally(bench.box.db)["scored"], lessons(bench.box.db)) == (0, [])


def test_nothing_is_kept_with_learning_off(tmp_path):
    bench = Bench(tmp_path, oracle_learning=False)
    bench.run(UNFORESEEN, 1)
    assert bench.run(UNFORESEEN, 1).verdict != FAILURE
    assert list(learning.calls(bench.box.db)) == lessons(bench.box.db) == []


def test_lessons_are_bounded(bench, monkeypatch):
    monkeypatch.setattr(learning, "MOST_LESSONS", 3)
    for number in range(5):
        bench.run(f"exit {number + 1}", number + 1)
    assert [lesson["text"][-2] for lesson in lessons(bench.box.db)] == ["5", "4", "3"]


def test_candidate_is_labelled_then_corroborated_then_retired(tmp_path):
    with FakeModel("`probe --quick`\nThe probe has no device.") as model:
        bench = Bench(tmp_path, inference=model.settings, oracle_learning_model=True)
        bench.run("probe --quick 0", 1)
        wait_for(lambda: bench.statuses("candidate"))
        notes = [bench.run(f"probe --quick {n}", code).model_note for n, code in enumerate([1, 1, 0, 0], 1)]
    lesson = "Local model's lesson, {}: The probe has no device."
    assert notes == [lesson.format("uncorroborated")] * 2 + [lesson.format("corroborated"), None]
    assert bench.statuses("candidate") == ["retired"]


def test_model_is_left_alone_unless_the_owner_enables_it(tmp_path):
    with FakeModel() as model:
        bench = Bench(tmp_path, inference=model.settings)
        bench.run(UNFORESEEN, 1)
        assert not bench.last.awaits_model
        bench.reviewer.sweep(0)
        assert (model.requests, bench.statuses("candidate")) == ([], [])


def test_slow_note_delays_nothing_and_reaches_the_ledger(tmp_path):
    with FakeModel("It may\nlack a device.") as model:
        model.awake.clear()
        bench = Bench(tmp_path, inference=model.settings, oracle_opinion_model=True)
        bench.run("true", 0)
        assert not bench.last.reasoned.pending_note.done()
        model.awake.set()
        wait_for(lambda: "It may lack a device." in json.dumps(list(learning.calls(bench.box.db))))


@pytest.mark.parametrize(
    ("script", "interpreter"), [("c = 1\nraise SystemExit(c)", "python3"), ("c", "node"), ("echo c; exit 1", "sh")]
)
def test_absent_tool_is_not_told_to_a_job_that_only_has_the_word(bench, script, interpreter):
    bench.install("python3", "node")
    bench.run("c", 127)
    assert bench.statuses("absent_tool") == ["verified"]
    assert "is absent" not in bench.run(script, 1, interpreter=[interpreter]).note


def test_candidate_applies_only_to_the_same_words_in_the_same_language(tmp_path):
    with FakeModel("probe\nThe probe has no device.") as model:
        bench = Bench(tmp_path, inference=model.settings, oracle_learning_model=True)
        bench.install("python3")
        bench.run("probe", 1)
        wait_for(lambda: bench.statuses("candidate"))
        jobs = [("probe -v", "sh"), ("echo probes", "sh"), ("probe = 1", "python3")]
        notes = [bench.review(script, interpreter=[name]).findings.prediction.model_note for script, name in jobs]
    assert list(map(bool, notes)) == [True, False, False]


@pytest.mark.parametrize(
    ("ending", "why"),
    [(Ending(3, 1), "exit code 3"), (Ending(127, 1), "not found"), (Ending(-1, 1, halt="timed_out"), "out of time")],
)
def test_failed_job_is_not_told_that_it_will_succeed(bench, ending, why):
    unasked = bench.review(UNFORESEEN).final_findings(ending, wait=False).prediction
    assert (unasked.verdict, why in unasked.note) == ("no_opinion", True)
    asked = bench.review(UNFORESEEN, oracle_opinion="advise").final_findings(ending, wait=False).prediction
    assert (asked.verdict, why in asked.note, asked.plain_note) == (SUCCESS, True, asked.note)
    repaired = bench.review(UNFORESEEN, **ABSENT_BASH).final_findings(ending, wait=False).prediction
    assert "/opt/absent/bash" in repaired.note and why in repaired.note
