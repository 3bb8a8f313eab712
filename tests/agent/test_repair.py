"""Repair candidates, proven by jobs on a real sandboxed box."""

import json
import subprocess

import pytest

from homing_pigeon.agent.quality.settings import RepairSettings
from homing_pigeon.agent.quality.source import CandidateRejected, TextEdit, copy_source
from homing_pigeon.agent.quality.status import candidate_folder
from homing_pigeon.agent.quality.verifying import OfflineJobs
from homing_pigeon.errors import ConfigError, Unavailable
from homing_pigeon.sender import Client
from tests.support.agents import make_home
from tests.support.judging import add_turn, answer, command, judge, reviews

CODE = {
    "add.sh": "echo $(($1 - $2))\n",
    "tests/zero.sh": '[ "$(sh add.sh 7 0)" = 7 ]\n',
    "check": 'for each in tests/*.sh; do sh "$each" || exit 1; done\n',
    ".env": "PASSWORD=swordfish\n",
}
REPAIR = {
    "editable": ["**"],
    "test_command": "./check",
    "regression_file": "tests/regression_{id}.sh",
    "regression_command": "sh {file}",
}
REGRESSION = '[ "$(sh add.sh 2 3)" = 5 ]\n'
FAILURE = judge(0.1, 0.9)


def proposes_test(text=REGRESSION):
    return answer(reason="It subtracts.", test=text)


def proposes_patch(new="$1 + $2", old="$1 - $2", path="add.sh"):
    return answer(reason="It now adds.", edits=[{"path": path, "old": old, "new": new}])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code" / "tests").mkdir(parents=True)
    for path, text in CODE.items():
        (tmp_path / "code" / path).write_text(text)
    (tmp_path / "code" / "check").chmod(0o755)
    return tmp_path / "code"


@pytest.fixture
def home_with(tmp_path, provider, agent_box, code):
    def make(box=agent_box, key=None, **settings):
        repair = REPAIR | {"folder": str(code)} | settings
        return make_home(tmp_path / "home", provider, box, key, quality={"repair": repair})

    return make


def test_a_proven_candidate_is_left_for_review_and_not_applied(home_with, provider, agent_box, code):
    home, provider.script = home_with(), [FAILURE, proposes_test(), proposes_patch()]
    folder = candidate_folder(home, add_turn(home).id)
    assert f"repair ready  Review it in {folder}" in command(home, "quality", "once").stdout
    runs = json.loads((folder / "report.json").read_text())["runs"]
    assert [run["outcome"] for run in runs.values()] == ["passed", "failed", "passed", "passed", "passed"]
    assert all(agent_box.client.status(run["job_id"])["state"] == "finished" for run in runs.values())
    assert contents(code) == CODE
    assert "repair-" not in agent_box.client.box_info().stdout
    assert "swordfish" not in provider.requests[-1].text
    assert "nothing new" in command(home, "quality", "once").stdout

    for name, exit_code in (("test.patch", 1), ("repair.patch", 0)):
        subprocess.run(["git", "apply", folder / name], cwd=code, check=True)
        assert subprocess.run(["sh", "check"], cwd=code).returncode == exit_code


@pytest.mark.parametrize(
    ("steps", "note"),
    [
        ([proposes_test(None)], "declined  It subtracts."),
        ([proposes_test("true\n")], "regression test before the patch passed"),
        ([proposes_test("no-such-program\n")], "regression test before the patch could not run"),
        ([proposes_test(), proposes_patch("5")], "existing tests after the patch failed"),
        ([proposes_test(), proposes_patch("true", "[ ", "tests/zero.sh")], "is a test or is not editable"),
        (
            [proposes_test(), proposes_patch("$1 + $2)); sed -i '' tests/*.sh; : $((0")],
            "regression test after the patch altered a file",
        ),
    ],
)
def test_an_unproven_candidate_leaves_no_patch(home_with, provider, code, steps, note):
    home, provider.script = home_with(), [FAILURE, *steps]
    turn = add_turn(home)
    assert note in command(home, "quality", "once").stdout
    assert list(contents(candidate_folder(home, turn.id))) == ["report.json"]
    assert contents(code) == CODE


def test_a_retry_keeps_the_frozen_test_and_the_budget(home_with, provider):
    home, provider.script = home_with(per_day=2), [FAILURE, proposes_test(), proposes_patch("$1 * $2")]
    turn = add_turn(home)
    assert "regression test after the patch failed" in command(home, "quality", "once").stdout
    frozen = json.loads(provider.requests[-1].last)["regression_file"]
    provider.script = [proposes_patch("true", REGRESSION, frozen)]
    assert f"touches {frozen}" in command(home, "quality", "retry").stdout
    assert json.loads(provider.requests[-1].last)["regression_test"] == REGRESSION
    assert "quality.repair.per_day" in command(home, "quality", "retry").stdout
    assert (len(provider.requests), reviews(home)[turn.id]["repair"]) == (4, "waiting")


def test_tests_that_fail_already_cost_no_request(home_with, provider):
    home, provider.script = home_with(test_command="false"), [FAILURE]
    add_turn(home)
    assert "existing tests before the patch failed" in command(home, "quality", "once").stdout
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("settings", "given"),
    [({"folder": None}, FAILURE), ({}, judge(0.1, 0.7)), ({}, judge(0.6, 1)), ({}, judge(0, 1, quotes=[]))],
)
def test_only_a_confident_failure_in_a_named_folder_is_repaired(home_with, provider, settings, given):
    home, provider.script = home_with(**settings), [given]
    turn = add_turn(home)
    command(home, "quality", "once")
    assert (reviews(home)[turn.id]["repair"], len(provider.requests)) == (None, 1)


def test_a_box_without_a_sandbox_is_refused(home_with, provider, unsandboxed_box):
    home, provider.script = home_with(unsandboxed_box), [FAILURE]
    add_turn(home)
    done = command(home, "quality", "once")
    assert (done.exit_code, len(provider.requests)) == (1, 1)
    assert "repair error  The box has no sandbox" in done.stdout


def test_a_key_with_hosts_is_refused_and_another_key_can_be_named(home_with, provider, agent_box, tmp_path):
    home, provider.script = home_with(key="online"), [FAILURE, proposes_test(), proposes_patch()]
    add_turn(home)
    assert "jobs have a network" in command(home, "quality", "once").stdout
    for key, said in (("asker", "pigeon key add repairs"), (None, "repair ready")):
        other = make_home(tmp_path / "other", provider, agent_box, key)
        home = home_with(key="online", config=str(other.sender_file))
        assert said in command(home, "quality", "retry").stdout
    assert "1 of 2" in command(home, "quality", "status").stdout


def test_a_job_that_got_a_network_after_the_box_was_asked_runs_no_test(home_with, monkeypatch):
    monkeypatch.setattr(OfflineJobs, "require_isolation", lambda self: None)
    with Client(home_with(key="online").sender) as client, pytest.raises(Unavailable, match="so it ran no test"):
        OfflineJobs(client, "repair-late", 10).run("true", {"a": b""}, ())


def source_of(code, secrets=(), home=None, **settings):
    return copy_source(code, RepairSettings(folder=code, **REPAIR | settings), home or code.with_name("home"), secrets)


def test_tests_by_any_name_and_the_commands_scripts_are_not_editable(code):
    for name in ("conftest.py", "Test_Add.py", "add_test.go", "add.spec.ts", "golden.txt", "latest.py"):
        (code / name).write_text("x")
    assert sorted(source_of(code, protected=["golden.*"]).editable()) == ["add.sh", "latest.py"]


@pytest.mark.parametrize(
    ("path", "old", "new", "message"),
    [
        ("../add.sh", "-", "+", "not editable"),
        ("new.sh", "", "x", "not editable"),
        ("add.sh", "$", "", "exactly once"),
        ("add.sh", "-", "+\x1b[2K", "control or invisible"),
    ],
)
def test_an_edit_that_breaks_a_rule_is_rejected(code, path, old, new, message):
    with pytest.raises(CandidateRejected, match=message):
        source_of(code).patched([TextEdit(path=path, old=old, new=new)])


def test_a_patch_keeps_a_files_line_ends(code):
    (code / "add.sh").write_bytes(b"a\r\nb\r\n")
    assert source_of(code).patched([TextEdit(path="add.sh", old="a\nb", new="a\nc")]) == {"add.sh": b"a\r\nc\r\n"}


def test_the_copy_holds_no_link_no_key_and_not_the_home(code, tmp_path):
    (tmp_path / "outside").write_text("private")
    (code / "file").symlink_to(tmp_path / "outside")
    (code / "folder").symlink_to(tmp_path)
    assert sorted(source_of(code).files) == ["add.sh", "check", "tests/zero.sh"]
    with pytest.raises(ConfigError, match=r"\.env holds one of the agent's keys"):
        source_of(code, ["swordfish"], exclude=[])
    with pytest.raises(ConfigError, match="holds the agent's home"):
        source_of(code, home=code / "agent")
