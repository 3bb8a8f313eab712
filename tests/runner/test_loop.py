"""Runbooks, recipes, status, cancel and keys, through a real runner."""

import json

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client, NoReply, inline_file
from tests.support import wire
from tests.support.boxes import wait_for
from tests.support.runners import Runner


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    running = Runner(
        tmp_path_factory.mktemp("box"),
        judge="enforce",
        additional_secrets={"ci": new_secret(), "guest": new_secret()},
        key_policies={"ci": {"allowed_recipes": ["greet"]}},
        recipes={
            "greet": {"script": 'echo "$WORD $1"', "args_pattern": "[a-z]+", "env": {"WORD": "hi"}},
            "other": "id",
        },
    ).start()
    yield running
    running.stop()


def started(runner, script="echo halfway; sleep 60", **members):
    job_id = runner.client.submit(script, **members)
    wait_for(lambda: runner.client.status(job_id)["state"] == "running")
    return job_id


def test_runbook_reports_each_step_and_stops_at_the_first_failure(runner):
    steps = [
        {"name": "one", "run": "echo 1 | tee n", "check": "test -s n"},
        {"name": "two", "run": "echo 2; exit 3", "check": "echo never"},
        {"name": "three", "run": "echo never"},
    ]
    result = runner.run(None, steps=steps)
    assert (result["exit_code"], result["stdout"]) == (3, "1\n2\n")
    assert [(step["status"], step.get("stdout")) for step in result["steps"][:2]] == [("ok", "1\n"), ("failed", "2\n")]
    assert result["steps"][2]["status"] == "skipped"


def test_step_has_its_own_timeout(runner):
    result = runner.run(None, steps=[{"name": "slow", "run": "sleep 60", "timeout_sec": 0.2}])
    assert (result["timed_out"], result["steps"][0]["status"]) == (True, "failed")


def test_judge_sees_a_steps_check(runner):
    check = '[ -n "$RUN_THE_REST" ] || exit 0\nmkfs.ext4 /dev/absent'
    assert runner.run(None, steps=[{"name": "a", "run": "true", "check": check}])["exit_code"] == -2


def test_key_can_be_held_to_one_recipe(runner):
    with Client.from_config(runner.config_file, key_id="ci") as ci:
        assert ci.run(recipe="greet", args=["you"]).stdout == "hi you\n"
        for members in (
            {"script": "id"},
            {"recipe": "other"},
            {"recipe": "greet", "args": ["$(id)"]},
            {"recipe": "greet", "env": {"WORD": "x"}},
            {"recipe": "greet", "files": [inline_file("conftest.py", "")]},
        ):
            assert ci.run(**members).exit_code == -2, members
    assert "at most 0 args" in runner.run(None, recipe="other", args=["-u"])["stderr"]


def test_status_and_cancel_follow_a_job_through_its_life(runner):
    client, running = runner.client, started(runner)
    queued = client.submit("echo never")
    wait_for(lambda: client.status(running)["tail"] == ["halfway"])
    assert (client.status(queued)["state"], client.cancel(queued)["status"]) == ("queued", "will_refuse")
    assert (client.wait(queued, 30).exit_code, client.cancel(running)["status"]) == (-2, "killed")
    assert client.wait(running, 30).members["cancelled"] is True
    assert (client.status(running)["state"], client.cancel(running)["status"]) == ("finished", "finished")


def test_cancel_that_overtakes_its_job_holds_for_that_key_alone(runner):
    with Client.from_config(runner.config_file, key_id="guest") as guest:
        assert guest.cancel("theirs")["status"] == runner.client.cancel("ours")["status"] == "will_refuse"
    assert [runner.run("true", job_id=name)["exit_code"] for name in ("ours", "theirs")] == [-2, 0]


def test_another_keys_job_is_unknown_and_a_narrow_view_has_no_tail(runner):
    running = started(runner, result_policy={"view": "summary"})
    with Client.from_config(runner.config_file, key_id="guest") as guest:
        assert (guest.status(running)["state"], guest.cancel(running)["status"]) == ("unknown", "will_refuse")
    status = runner.client.status(running)
    assert (status["state"], "tail" in status) == ("running", False)
    runner.client.cancel(running)


def test_each_distinct_question_is_answered_once(runner):
    question = wire.job(type="status", job_id="asked")
    for payload in (question, question, question | {"nonce": "2"}, wire.job(type="status", job_id="asked", age=5000)):
        wire.post(runner, payload, verb="status")
    wire.settle(runner)
    answers = wire.replies(runner, "asked", "state")
    assert [answer.get("state", answer.get("rejected")) for answer in answers] == ["unknown", "unknown", "expired"]


def test_workers_follow_the_config(make_runner):
    runner = make_runner()
    started(runner)
    runner.reconfigure(workers=2)
    assert runner.run("echo beside")["stdout"] == "beside\n"
    runner.kill()


def test_added_key_works_after_a_restart_and_a_revocation_holds_at_once(make_runner, tmp_path):
    runner = make_runner(start=False)
    added = runner.owner("key", "add", "bot", "--max-timeout", "100", "--sender-config", tmp_path / "bot.json")
    assert added.returncode == 0, added.stderr
    assert runner.config["shared_secret"] not in (tmp_path / "bot.json").read_text()
    runner.start()
    with Client.from_config(tmp_path / "bot.json") as bot:
        assert "max_timeout_sec" in bot.run("true", timeout_sec=101).stderr
        running = bot.submit("sleep 60")
        wait_for(lambda: bot.status(running)["state"] == "running")
        assert runner.owner("key", "revoke", "bot").returncode == 0
        ignored = bot.submit("true")
        wire.settle(runner)  # which also shows that the one worker is free again
        with pytest.raises(NoReply):
            bot.wait(ignored, 0)
    keys = json.loads(runner.owner("key", "list", "--json").stdout)
    assert [(key["name"], key["state"]) for key in keys] == [("default", "active"), ("bot", "revoked")]


def test_key_with_a_bad_policy_leaves_the_config_as_it_was(make_runner):
    runner = make_runner(start=False)
    before = runner.config_file.read_text()
    assert "allowed_kinds" in runner.owner("key", "add", "bot", "--kind", "teleport").stderr
    assert runner.config_file.read_text() == before


def test_default_key_can_be_revoked_though_it_stays_in_the_file(make_runner):
    runner = make_runner()
    assert "still in the settings" in runner.owner("key", "revoke", "default").stdout
    runner.client.submit("true")
    wait_for(lambda: "is revoked" in runner.log)
