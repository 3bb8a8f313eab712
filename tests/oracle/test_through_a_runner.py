import json

import pytest

from tests.support.boxes import wait_for
from tests.support.model import FakeModel, echo
from tests.support.runners import pigeon

ASK = {"op": "ask", "question": "What did it print?"}


def test_attested_box_tells_nothing_and_its_owner_sees_all(make_runner):
    queries = [{"op": "tail"}, ASK, {"op": "attest", "predicate": "exit_zero"}]
    script = "echo quince | tr a-z A-Z | tee out; $(cat out)"
    with FakeModel(echo) as model:
        runner = make_runner(max_result_view="attested", max_query_budget=5, inference=model.settings)
        result = runner.run(script, outputs=["out"], result_policy={"view": "full", "queries": queries})
        runner.kill()
        later = runner.start().client.query(result["job_id"], queries)
    assert "QUINCE" in model.prompts[0]
    assert "QUINCE" not in repr([result, later]).upper()
    assert [answer["rejected"] for answer in later["answers"]] == ["policy", "sanitization", "budget"]
    assert "QUINCE" in runner.owner("show", result["job_id"]).stdout


def test_hanging_model_holds_up_no_other_job(make_runner):
    with FakeModel("It greeted.") as model:
        runner = make_runner(workers=1, inference=model.settings, oracle_opinion_model=True)
        assert "Local model, unverified: It greeted." in runner.run("exit 1")["oracle_opinion"]["note"]
        model.awake.clear()
        asking = runner.client.submit("echo hello", result_policy={"queries": [ASK]})
        wait_for(lambda: any(ASK["question"] in prompt for prompt in model.prompts))
        assert runner.run("echo next")["stdout"] == "next\n"
        model.awake.set()
        assert runner.client.wait(asking, 60).members["answers"][0]["answer"] == "It greeted."
        runner.reconfigure(oracle_mode="deterministic")
        assert (
            runner.run("true", result_policy={"queries": [ASK]})["answers"][0]["rejected"] == "inference_unconfigured"
        )


def test_model_off_loopback_stops_the_start(make_runner):
    runner = make_runner(start=False, inference={"endpoint": "http://model.invalid/v1"})
    started = pigeon("run", "--config", runner.config_file)
    assert (started.returncode, "loopback" in started.stderr) == (78, True)


def test_miss_teaches_the_next_opinion_and_the_owner_sees_both(make_runner):
    # A lesson lapses when a folder on PATH changes, and pyenv rewrites its own whenever any shell starts.
    runner = make_runner(env={"PATH": "/usr/bin:/bin"})
    first, second = (runner.run("echo a | cksum | awk '{exit 3}'") for _ in range(2))
    assert first["oracle_opinion"]["verdict"] != "likely_failure"
    assert first["job_id"] in second["oracle_opinion"]["note"]
    calls = [json.loads(line) for line in runner.owner("oracle", "--export").stdout.splitlines()]
    assert [(call["job_id"], bool(call["correct"])) for call in calls] == [
        (first["job_id"], False),
        (second["job_id"], True),
    ]
    assert json.loads(runner.owner("oracle", "--json").stdout)["correct"] == 1
    assert "This same script failed before" in runner.owner("oracle").stdout


@pytest.mark.parametrize(("allowed", "stdout"), [(["/opt/absent/sh", "sh"], "hi\n"), (["/opt/absent/sh"], "")])
def test_repair_stays_within_the_keys_policy(make_runner, allowed, stdout):
    runner = make_runner(key_policies={"default": {"allowed_interpreters": allowed}})
    assert runner.run("echo hi", interpreter=["/opt/absent/sh"])["stdout"] == stdout


def test_opinion_numbers_steps_as_the_runbook_does(make_runner):
    runner, checked = make_runner(), {"name": "first", "run": "true", "check": "true"}
    for second, place in [
        ({"run": "absent-tool"}, "Step 2: "),
        ({"run": "true", "check": "absent-tool"}, "Step 2's check: "),
    ]:
        result = runner.run(None, kind="runbook", steps=[checked, {"name": "second"} | second])
        assert result["oracle_opinion"]["note"].startswith(place)
