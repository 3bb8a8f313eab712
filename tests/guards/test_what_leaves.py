"""A reply obeys the view and the key of the moment when it is sent."""

import hashlib
import json

import pytest

from homing_pigeon.protocol.sealing import seal
from tests.support import wire
from tests.support.boxes import wait_for

TOKEN = "ghp_" + "Zq8x" * 9
QUERIES = [{"op": "tail"}, {"op": "attest", "predicate": "output_digest"}]


@pytest.mark.parametrize("view", ["redacted", "summary", "attested"])
def test_repeated_job_gets_todays_view(make_runner, view):
    runner = make_runner()
    job = wire.job(f"echo plain {TOKEN} | tee out", outputs=["out"], result_policy={"queries": QUERIES})
    first = wire.reply(runner, wire.post(runner, job))
    assert TOKEN in first["stdout"]
    runner.reconfigure(max_result_view=view)
    again = wire.reply(runner, wire.post(runner, job), number=2)
    told = json.dumps([again, runner.client.query(job["job_id"], QUERIES)])
    assert (again["view"], again["exit_code"], "plain" in told) == (view, 0, view == "redacted")
    for gone in (TOKEN, first["outputs"][0]["content_b64"], hashlib.sha384(first["stdout"].encode()).hexdigest()):
        assert gone not in told
    assert again["output_digest"] in runner.owner("show", job["job_id"], "--json").stdout


def test_repeated_job_obeys_a_new_redaction_pattern(make_runner):
    runner, job = make_runner(max_result_view="redacted"), wire.job("echo badge-$((40 + 2))")
    assert wire.reply(runner, wire.post(runner, job))["stdout"] == "badge-42\n"
    runner.reconfigure(redact_patterns_extra={"badge": r"badge-\d+"})
    assert wire.reply(runner, wire.post(runner, job), number=2)["stdout"] == "[REDACTED:badge]\n"


def test_replies_that_wait_in_the_outbox_get_todays_view(make_runner):
    runner = make_runner(result_resend_backoff_sec=0.05)
    outbox = runner.state / "outbox"
    wire.settle(runner)
    outbox.rename(runner.state / "sent"), outbox.touch()
    job = wire.job("echo $((40 + 2))-units")
    wire.post(runner, job)
    wait_for(lambda: f"result {job['job_id']} not sent" in runner.log)
    wire.post(runner, job | {"type": "query", "query_id": "q", "queries": QUERIES}, "query", "q")
    wait_for(lambda: "qresult q not sent" in runner.log)
    runner.stop()
    runner.reconfigure(max_result_view="summary")
    outbox.unlink()
    runner.start()
    result, answer = wire.reply(runner, job["job_id"]), wire.reply(runner, "q", "qresult")
    assert (result["stdout_bytes"], answer["answers"], "42-units" in json.dumps([result, answer])) == (9, [], False)


def test_recipes_variables_are_redacted_in_any_job(make_runner):
    recipes = {"deploy": {"script": 'echo "$TOKEN" | tee kept', "env": {"TOKEN": "quiet-river-81"}, "workspace": "w"}}
    runner = make_runner(recipes=recipes, max_result_view="redacted")
    assert runner.run(None, recipe="deploy")["stdout"].startswith("[REDACTED")
    assert runner.run("cat kept", workspace="w")["stdout"].startswith("[REDACTED")


@pytest.mark.parametrize("verb", ["job", "status", "cancel"])
def test_sealed_query_under_another_verb_gets_nothing_and_uses_up_no_id(make_runner, verb):
    runner = make_runner()
    query = wire.job() | {"type": "query", "query_id": "q", "queries": []}
    wire.drop(runner, f"{verb} q", seal(query, runner.config["shared_secret"], "q"))
    wire.settle(runner)
    assert list((runner.state / "outbox").glob("q.*")) == []
    assert runner.run("true", job_id="q")["exit_code"] == 0
