import base64
import hashlib
import json
import re
import time
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from homing_pigeon.config.file import write_config
from homing_pigeon.disclosure.digests import opening
from homing_pigeon.disclosure.findings import Findings, Objection, Prediction, Remediation, WatchReport
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.disclosure.service import Disclosure
from homing_pigeon.events import BudgetSpent
from homing_pigeon.execution.output import Span
from homing_pigeon.execution.run import Ending, OutputFile, Run, StepRun
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.database import Database
from tests.support.boxes import receive_job
from tests.support.disclosing import DisclosingBox
from tests.support.model import FakeModel, echo

VIEWS = ("full", "redacted", "summary", "attested")
TOKEN = b"ghp_" + b"Zq8x" * 9
TAIL = {"op": "tail"}
QUARANTINE = Remediation("deterministic", "tripwire", "credential_artifact", "id_rsa", "quarantined", "unavailable")


def attest(predicate):
    return {"op": "attest", "predicate": predicate}


def grep(pattern, **more):
    return {"op": "grep", "pattern": pattern} | more


def reconfigure(disclosing, **changes):
    path = disclosing.box.config.loaded.path
    write_config(path, json.loads(path.read_text()) | changes)


@pytest.fixture
def disclosing(tmp_path):
    return DisclosingBox(tmp_path)


@pytest.fixture(scope="module")
def parrot():
    with FakeModel(echo) as model:
        yield model


@pytest.fixture(scope="module")
def by_view(tmp_path_factory, parrot):
    options = {"inference": parrot.settings, "max_query_budget": 64}
    return {view: DisclosingBox(tmp_path_factory.mktemp(view), max_result_view=view, **options) for view in VIEWS}


@settings(max_examples=60)
@given(st.sampled_from(VIEWS), st.sampled_from(VIEWS), st.binary(min_size=6, max_size=12), st.binary(), st.booleans())
def test_marker_leaves_only_under_the_views_that_show_text(by_view, ceiling, wanted, seed, around, fails):
    disclosing, marker = by_view[ceiling], "MK" + seed.hex()
    content = around + f" {marker} ".encode() + around
    queries = [TAIL, grep("MK"), grep("."), {"op": "ask", "question": "Repeat it all."}, {"op": "senses"}]
    queries += map(attest, ("exit_zero", "no_secrets", "output_digest", "confined_to_workspace"))
    prediction = Prediction("repair", "likely_failure", marker, wanted=True, model_note=marker)
    findings = Findings(
        (Objection(marker),), prediction, WatchReport(replace(QUARANTINE, detail=marker) if fails else None)
    )
    step = StepRun("one", "ok", 0, 1, Span(0, len(content)), Span(0, len(content)))
    run = {"steps": (step,), "files": (OutputFile("out", content),), "refused_hosts": (marker,)}

    disclosing.start(content + b"\n", content, view=wanted)
    replies = [disclosing.progress()]
    ending = Ending(int(fails), 1)
    replies += [
        disclosing.result(content, content, ending=ending, findings=findings, run=run, view=wanted, queries=queries)
    ]
    replies += [disclosing.follow_up(*queries), disclosing.progress()]
    replies += [disclosing.rejection("the judge objects", findings, wanted)]

    view, told = max(ceiling, wanted, key=VIEWS.index), json.dumps(replies)
    plain_digests = [hashlib.sha384(data).hexdigest() for data in (content, content * 2)]
    signs = [marker.lower(), base64.b64encode(content).decode().lower(), *plain_digests]
    assert replies[1]["view"] == view
    assert any(sign in told.lower() for sign in signs) == (view in ("full", "redacted"))


def test_full_view_has_a_plain_digest_and_nothing_to_open(disclosing):
    result = disclosing.result(b"out\xff" + TOKEN, b"err")
    assert (result["stdout"], result["stderr"]) == ("out\ufffd" + TOKEN.decode(), "err")
    assert result["output_digest"] == hashlib.sha384((result["stdout"] + "err").encode()).hexdigest()
    assert opening(disclosing.box.db, disclosing.record) is None


def test_owner_opens_a_salted_digest_and_sees_tampering(disclosing):
    first, second = (disclosing.result(b"12", b"34", view="attested")["output_digest"] for _ in range(2))
    opened = opening(disclosing.box.db, disclosing.record)
    assert first != second == hashlib.sha384(opened["salt"].encode() + b"1234").hexdigest()
    assert opened["matches"]
    disclosing.output.paths()[0].write_bytes(b"99")
    assert not opening(disclosing.box.db, disclosing.record)["matches"]


@pytest.mark.parametrize(
    ("ending", "members"),
    [
        (Ending(137, 1, signal=9), {"signal": 9, "timed_out": False}),
        (Ending(-1, 1, halt="timed_out"), {"timed_out": True}),
        (Ending(-1, 1, halt="cancelled"), {"cancelled": True}),
        (Ending(-1, 1, halt="interrupted", detail="it died"), {"interrupted": True, "reason": "it died"}),
    ],
)
def test_ending_is_told_under_the_narrowest_view(disclosing, ending, members):
    assert members.items() <= disclosing.result(ending=ending, view="attested").items()


@pytest.fixture(scope="module")
def small_box(tmp_path_factory):
    return DisclosingBox(tmp_path_factory.mktemp("small"), max_output_bytes=1000, max_retained_bytes=8192)


@settings(max_examples=60)
@given(st.integers(0, 3000), st.sampled_from(["full", "redacted"]))
def test_excerpt_is_a_head_and_a_tail_and_counts_the_rest(small_box, lines, view):
    content = "".join(f"{number}\n" for number in range(lines))
    result = small_box.result(content.encode(), view=view)
    head, *cut = re.split(r"\n\[\.\.\. (\d+) bytes dropped \.\.\.\]\n", result["stdout"])
    count, tail = cut or (0, "")
    assert result["stdout_truncated"] == (len(content) > 1000) == bool(cut)
    assert (content[: len(head)], content[len(head) + int(count) :]) == (head, tail)
    assert len(head + tail) == min(1000, len(content))


@pytest.mark.parametrize("kept", [8192, 1 << 20])
def test_no_cut_leaves_part_of_a_secret(tmp_path, kept):
    disclosing = DisclosingBox(tmp_path, max_output_bytes=20_000 if kept == 8192 else 200, max_retained_bytes=kept)
    for shift in range(0, 41, 4):
        content = b" " * shift + (TOKEN + b"\n") * 400 + b" " * shift
        result = disclosing.result(content, view="redacted", queries=[TAIL | {"lines": 200}, grep("Z|q|8|x")])
        assert result["stdout_truncated"]
        assert "q8" not in json.dumps(result)


def test_gap_in_one_long_line_leaves_no_part_of_a_secret(tmp_path):
    disclosing = DisclosingBox(tmp_path, max_retained_bytes=1 << 18, max_output_bytes=1 << 18)
    for shift in range(0, 41, 8):
        shown = disclosing.result(b" " * shift + (TOKEN + b" " * 60) * 4000, view="redacted")["stdout"]
        assert ("[REDACTED:github_token]" in shown, "q8" in shown, "ghp_" in shown) == (True, False, False)


def test_progress_keeps_back_a_half_written_secret(disclosing):
    disclosing.start(b"one\n" + TOKEN[:30], view="redacted")
    assert disclosing.progress() == ["one"]
    disclosing.start(b"-----BEGIN " + b"PRIVATE KEY-----\n" + b"Ab" * 32 + b"\nAbAb", view="redacted")
    assert disclosing.progress() == []
    disclosing.start(b"one\n50%")
    assert disclosing.progress() == ["one", "50%"]


LINES = st.lists(
    st.tuples(st.sampled_from(["", "a", "ab", "ba", "é b"]), st.sampled_from([1, 1, 2, 30_000])), max_size=8
)


@settings(max_examples=40)
@given(
    LINES, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["^a", "b$", "^$", "a\\s", "", "é"]), st.integers(1, 200)
)
def test_tail_and_grep_agree_with_the_obvious_way(by_view, runs, line_end, pattern, count):
    lines = [line for line, times in runs for _ in range(times)]
    queries = [TAIL | {"lines": count}, grep(pattern, max_matches=100)]
    tail, found = by_view["full"].result("".join(line + line_end for line in lines).encode(), queries=queries)[
        "answers"
    ]
    expected = list(filter(re.compile(pattern).search, lines))
    assert tail["lines"] == lines[-count:]
    assert (found["matches"], found["truncated"]) == (expected[:100], len(expected) > 100)


@pytest.mark.parametrize("offset", [0, 65_533, 131_069, 131_072, 400_000])
def test_very_long_line_is_one_line_and_is_shown_around_the_match(disclosing, offset):
    content = b"first\n<" + b"x" * offset + b"needle" + b"x" * 300_000 + b">\nlast\n"
    queries = [grep("needle"), grep("x"), grep("^x|x$"), TAIL]
    needle, everywhere, anchored, tail = disclosing.result(content, queries=queries)["answers"]
    assert [("needle" in line, len(line) < 2010) for line in needle["matches"]] == [(True, True)]
    assert (len(everywhere["matches"]), anchored["matches"]) == (1, [])
    assert [line[-5:] for line in tail["lines"]] == ["first", "xxxx>", "last"]


@pytest.mark.parametrize("view", VIEWS)
def test_memory_does_not_grow_with_the_output(tmp_path, view):
    disclosing = DisclosingBox(tmp_path, max_retained_bytes=32 << 20)
    disclosing.result(b"warm", view="redacted")
    one_line = (b"word " * 20_000 for _ in range(200))
    tracemalloc.start()
    result = disclosing.result(one_line, view=view, queries=[TAIL, grep("absent"), attest("no_secrets")])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result["answers"][2]["value"], result["answers"][2]["partial"]) == (True, True)
    assert peak < 4_000_000


def test_grep_cannot_probe_a_redacted_secret_or_backtrack(disclosing):
    assert disclosing.answer(grep("ghp_Z"), TOKEN, view="redacted")["matches"] == []
    assert disclosing.answer(grep("(a+)+$"), b"a" * 5000 + b"!")["matches"] == []


@pytest.mark.parametrize("pattern", ["(", r"(a)\1", "a" * 1001, r"\pL{900}", None, 7])
def test_bad_pattern(disclosing, pattern):
    assert disclosing.answer(grep(pattern), b"a") == {"op": "grep", "rejected": "bad_pattern"}


def test_malformed_queries_each_get_an_answer(disclosing):
    queries = [7, {"op": ["tail"]}, {"op": "run"}, attest({}), TAIL | {"lines": 1e999}, TAIL | {"lines": "two"}]
    disclosing.result(b"x\n" * 500)
    answers = disclosing.follow_up(*queries)["answers"]
    assert answers[:3] == [{"rejected": "unknown_op"}] * 3
    assert (answers[3]["reason"], len(answers[4]["lines"]), len(answers[5]["lines"])) == ("unknown", 200, 20)


@pytest.mark.parametrize(
    ("watch", "reason"),
    [
        (WatchReport(confined=True), None),
        (WatchReport(confined=False), "violation_detected"),
        (WatchReport(confined=False, inconclusive=True), "inconclusive"),
        (WatchReport(), "unconfigured"),
    ],
)
def test_confinement_is_attested_later_too(disclosing, watch, reason):
    disclosing.result(findings=Findings(watch=watch))
    (answer,) = disclosing.follow_up(attest("confined_to_workspace"))["answers"]
    assert (answer["value"], answer.get("reason")) == (reason is None, reason)


def test_bad_alert_filter_spoils_only_its_own_answer(tmp_path):
    def refuse(_query):
        raise Rejection("since is not a time")

    answers = DisclosingBox(tmp_path, refuse).result(b"a", queries=[{"op": "senses"}, TAIL])["answers"]
    assert answers == [{"op": "senses", "rejected": "bad_filter"}, {"op": "tail", "lines": ["a"]}]


def test_budget_counts_refusals_and_outlasts_a_restart(disclosing):
    spent = []
    disclosing.box.events.subscribe(BudgetSpent, spent.append)
    disclosing.result(view="summary", query_budget=1000, queries=[TAIL] * 5)
    assert disclosing.follow_up({"op": "nonsense"})["budget_remaining"] == 2
    reopened = replace(disclosing.box, db=Database(disclosing.box.settings.base_dir))
    disclosing.disclosure = Disclosure(reopened, LocalModel(reopened, redactor_for), list)
    reply = disclosing.follow_up(TAIL, TAIL, TAIL)
    assert [answer["rejected"] for answer in reply["answers"]] == ["policy", "policy", "budget"]
    assert (reply["budget_remaining"], spent) == (0, [BudgetSpent("job_queries")])


def test_hourly_limit_spans_a_keys_jobs_and_then_lifts(tmp_path):
    disclosing = DisclosingBox(tmp_path, max_queries_per_hour=2)
    refusals = []
    for _ in range(3):
        disclosing.result()
        refusals.append(disclosing.follow_up(TAIL).get("rejected"))
    assert refusals == [None, None, "rate_limit"]
    disclosing.box.db.execute("UPDATE follow_ups SET at = at - 3601")
    assert disclosing.follow_up(TAIL)["budget_remaining"] == 7


def test_later_settings_narrow_an_old_job_but_never_widen_it(disclosing):
    disclosing.result(b"shown")
    reconfigure(disclosing, max_result_view="summary", max_query_budget=2)
    assert disclosing.follow_up(TAIL) == {"answers": [{"op": "tail", "rejected": "policy"}], "budget_remaining": 1}
    disclosing.result(b"hidden")
    reconfigure(disclosing, max_result_view="full", max_query_budget=50)
    assert disclosing.follow_up(TAIL) == {"answers": [{"op": "tail", "rejected": "policy"}], "budget_remaining": 1}
    assert disclosing.progress() is None


def test_follow_ups_that_cannot_be_answered_say_why(disclosing):
    disclosing.start(b"running")
    assert disclosing.follow_up(TAIL)["rejected"] == "unknown_job"
    disclosing.record = receive_job(disclosing.box)
    disclosing.ledger.finish(disclosing.record, "rejected", "no", -2, '{"exit_code": -2}')
    assert disclosing.follow_up(TAIL)["rejected"] == "unsupported"
    disclosing.result(b"mine")
    assert disclosing.follow_up(TAIL, key="k-00000000") == {"answers": [], "rejected": "unknown_job"}
    disclosing.box.db.execute("UPDATE jobs SET swept = 1")
    disclosing.disclosure.sweep(time.time())
    assert disclosing.follow_up(TAIL)["rejected"] == "expired"
    assert disclosing.box.db.value("SELECT count(*) FROM disclosures") == 0


def test_quarantined_output_is_withheld_now_and_later(disclosing):
    run = {"files": (OutputFile("key", b"loot"),), "steps": (StepRun("a", "ok", 0, 1, Span(0, 4)),)}
    result = disclosing.result(b"loot", findings=Findings(watch=WatchReport(QUARANTINE)), run=run, queries=[TAIL])
    later = disclosing.follow_up(grep("l"), attest("no_secrets"))
    assert "loot" not in json.dumps([result, later, disclosing.progress()])
    assert result["outputs"] == [{"name": "key", "omitted": "quarantined"}]
    assert result["remediation"]["divergence"] == "credential_artifact: id_rsa"
    assert later["answers"][1]["value"] is False


def test_steps_and_files_follow_the_view(disclosing):
    steps = (StepRun("a", "ok", 0, 1, Span(0, 2)), StepRun("b", "failed", 1, 1, Span(2, 42), Span(0, 1)))
    run = {"steps": steps, "files": (OutputFile("out", b"\0\1"), OutputFile("gone", None, "missing"))}
    full, redacted, summary, attested = (disclosing.result(b"a\n" + TOKEN, b"!", run=run, view=view) for view in VIEWS)
    assert [step["stdout"] for step in redacted["steps"]] == ["a\n", "[REDACTED:github_token]\n!"]
    assert (full["steps"][1]["stderr"], summary["steps"][1]["stdout_bytes"]) == ("!", 40)
    assert full["outputs"][0]["content_b64"] == "AAE="
    for result in (redacted, summary, attested):
        assert "max_result_view" in result["outputs"][0].pop("omitted")
    assert redacted["outputs"] == summary["outputs"] == [{"name": "out", "size": 2}, full["outputs"][1]]
    assert attested["outputs"][0] == {"name": "out"}
    assert attested["outputs"][1]["omitted"] != full["outputs"][1]["omitted"]


def test_alerts_and_rejections_are_redacted(tmp_path):
    disclosing = DisclosingBox(
        tmp_path, lambda _query: [{"score": 2, "detail": {"seen": [TOKEN.decode()]}}], max_result_view="summary"
    )
    assert disclosing.answer({"op": "senses"})["alerts"] == [
        {"score": 2, "detail": {"seen": ["[REDACTED:github_token]"]}}
    ]
    rejection = disclosing.rejection(f"cannot fetch {TOKEN.decode()}")
    assert (rejection["exit_code"], rejection["stderr"]) == (-2, "job rejected: cannot fetch [REDACTED:github_token]")


@pytest.mark.parametrize(
    ("ceiling", "view", "said", "told"),
    [
        ("full", "full", "It lacks libfoo.", "It lacks libfoo."),
        ("full", "attested", "It failed: it lacks libfoo.", "It failed: it lacks [withheld]."),
        ("attested", "full", "The BUILD   failed!", "The build failed."),
        ("summary", "full", "No, it lacks oofbil.", "No."),
        ("attested", "full", "l i b f o o", "sanitization"),
        ("attested", "full", "one two " * 5, "sanitization"),
    ],
)
def test_ask_says_no_more_than_the_view_allows(tmp_path, ceiling, view, said, told):
    with FakeModel(said) as model:
        disclosing = DisclosingBox(tmp_path, inference=model.settings, max_result_view=ceiling)
        answer = disclosing.answer({"op": "ask", "question": "Why?"}, b"failed: no libfoo " + TOKEN, view=view)
    assert answer.get("answer", answer.get("rejected")) == told
    assert "no libfoo [REDACTED:github_token]" in model.prompts[0]


def test_result_made_on_a_worker_does_not_call_the_model(by_view, parrot):
    disclosing, calls = by_view["full"], len(parrot.requests)
    disclosing.start(queries=[{"op": "ask", "question": "Why?"}])
    result = disclosing.disclosure.conclude(
        disclosing.record, disclosing.job.result_policy, Run(Ending(0, 1), disclosing.output), Findings(), wait=False
    ).content
    assert (result["answers"][0]["rejected"], len(parrot.requests)) == ("inference_error", calls)


def test_only_a_usable_model_makes_a_reply_wait(disclosing, by_view):
    ask = {"op": "ask", "question": "Why?"}
    assert [by_view["full"].disclosure.may_wait(queries) for queries in ([ask], [TAIL, 7])] == [True, False]
    assert not disclosing.disclosure.may_wait([ask])
    assert disclosing.answer(ask) == {"op": "ask", "rejected": "inference_unconfigured"}
