"""A key that cannot choose what runs gets only what its recipe or its policy names."""

import hashlib
import json
import re
from pathlib import Path

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client

RECIPES = {
    "clock": "date > report.txt",
    "build": {"script": "echo built > report.txt", "workspace": "app", "allowed_outputs": ["report.*"]},
}


@pytest.fixture
def app(tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    return {"app": {"path": str(tmp_path), "writable": True}}


@pytest.mark.parametrize("policy", [{"allowed_recipes": ["*"]}, {"allowed_kinds": ["recipe"]}])
def test_recipe_key_chooses_neither_workspace_nor_outputs(make_guarded, app, policy):
    run = make_guarded(policy, recipes=RECIPES, folders=app).helper.run
    assert "allowed_workspaces" in run(recipe="clock", workspace="app").stderr
    assert "allowed_outputs" in run(recipe="clock", outputs=["script"]).stderr
    assert "allowed_outputs" in run(recipe="build", outputs=["notes.txt"]).stderr
    assert run(recipe="build", workspace="app", outputs=["report.txt"]).files == {"report.txt": b"built\n"}


def test_policy_can_name_them(make_guarded, app):
    policy = {"allowed_recipes": ["clock"], "allowed_workspaces": ["app"], "allowed_outputs": ["notes.txt"]}
    run = make_guarded(policy, recipes=RECIPES, folders=app).helper.run
    assert run(recipe="clock", workspace="app", outputs=["notes.txt"]).files == {"notes.txt": b"private"}


def test_recipe_opens_no_workspace_that_the_keys_policy_closes(make_guarded, app):
    run = make_guarded({"allowed_workspaces": ["mine"]}, recipes=RECIPES, folders=app).helper.run
    assert "allowed_outputs" in run(recipe="build", outputs=["notes.txt"]).stderr
    built = run(recipe="build", outputs=["report.txt"])
    assert (built.files, built.members["changes"]) == (
        {"report.txt": b"built\n"},
        {"counts": {"added": 1, "changed": 0, "removed": 0}},
    )


def test_recipe_does_not_run_in_a_folder_that_is_for_other_keys(make_guarded, app):
    app["app"]["keys"] = ["default"]
    box = make_guarded(recipes=RECIPES, folders=app)
    assert "folders.app.keys" in box.helper.run(recipe="build", outputs=["report.txt"]).stderr
    assert box.runner.client.run(recipe="build", outputs=["notes.txt"]).files == {"notes.txt": b"private"}


def test_narrow_keys_are_told_no_file_names_and_no_hosts_that_they_cannot_use(make_guarded, app):
    policies = {
        "helper": {"allowed_recipes": ["*"], "allowed_workspaces": ["app"]},
        "probe": {"allowed_kinds": ["ping"]},
    }
    security = {"modes": {"confinement": "enforce"}, "confinement": {"allowed_hosts": ["git.corp.example"]}}
    keys = {"additional_secrets": {name: new_secret() for name in policies}, "key_policies": policies}
    box = make_guarded(recipes=RECIPES, folders=app, security=security, **keys)
    assert "report.txt" not in json.dumps(box.helper.run(recipe="build").members)
    assert "git.corp.example" in box.helper.box_info().stdout
    with Client.from_config(box.runner.config_file, key_id="probe") as probe:
        assert "git.corp.example" not in json.dumps(probe.box_info().members)


def test_pinned_script_takes_no_file_from_a_workspace(make_guarded, app):
    script = "echo made > out"
    policy = {"allowed_script_sha384": [hashlib.sha384(script.encode()).hexdigest()], "allowed_workspaces": ["app"]}
    run = make_guarded(policy, folders=app).helper.run
    assert "allowed_outputs" in run(script, workspace="app", outputs=["notes.txt"]).stderr
    assert run(script, outputs=["out"]).files == {"out": b"made\n"}


def test_the_manuals_recipe_runs_tests_and_calls_nothing_else(make_guarded, app, tmp_path):
    pages = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    (example,) = (json.loads(block) for block in re.findall(r"```json\n(.*?)```", pages, re.S) if '"recipes"' in block)
    (tmp_path / "shop.py").write_text("def wipe():\n    open('called', 'w')\n")
    (tmp_path / "test_shop.py").write_text("import unittest\nclass T(unittest.TestCase):\n    def test_sum(_): pass\n")
    run = make_guarded(folders=app, **example).helper.run
    assert "Ran 1 test" in run(recipe="tests", args=["test_sum"]).stderr
    run(recipe="tests", args=["shop.wipe"])
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize(
    "settings", [{"sensors": {"door": {"enabled": True, "key_id": "mute"}}}, {"key_policies_default_deny": True}]
)
def test_key_that_may_send_no_job_uses_up_no_id(make_guarded, settings):
    box = make_guarded(additional_secrets={"helper": new_secret(), "mute": new_secret()}, **settings)
    with Client.from_config(box.runner.config_file, key_id="mute") as mute:
        assert mute.run("true", job_id="nightly").exit_code == -2
        assert mute.cancel("later")["rejected"] == "policy"
    assert box.helper.run("echo ran", job_id="nightly").stdout == "ran\n"
