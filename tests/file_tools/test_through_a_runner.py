import base64
import hashlib
import json
from contextlib import ExitStack

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client, inline_file
from tests.support.boxes import wait_for
from tests.support.file_tools import PNG, TOKEN, plant
from tests.support.runners import SANDBOX, Runner

pytestmark = pytest.mark.needs("bwrap")

PINNED = "cat in > out"
POLICIES = {
    "wide": {"max_result_view": "full"},
    "blind": {"max_result_view": "summary"},
    "watched": {"approval": "always"},
    "recipes": {"allowed_recipes": ["count"], "allowed_workspaces": ["app"]},
    "pinned": {
        "allowed_script_sha384": [hashlib.sha384(PINNED.encode()).hexdigest()],
        "allowed_workspaces": ["app"],
        "allowed_files": ["in"],
    },
    "kinds": {"allowed_kinds": ["exec", "ping"]},
    "interpreters": {"allowed_interpreters": ["sh"]},
    "csv": {"allowed_files": ["*.csv"], "allowed_outputs": ["*.csv"]},
    "reader": {"allowed_kinds": ["read_file"], "allowed_workspaces": ["app"]},
}
CALLS = {
    "read_file": {"path": "src/a.py"},
    "write_file": {"path": "new", "text": ""},
    "edit_file": {"path": "src/a.py", "old": "one", "new": "one"},
    "list_files": {},
    "search_files": {"pattern": "one"},
    "list_tree": {},
    "get_files": {"pieces": [{"path": "src/a.py", "length": 9}]},
    "put_files": {"entries": []},
    "delete_workspace": {},
}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    app = tmp_path_factory.mktemp("app")
    plant(app, {"src/a.py": "one\ntwo\n", ".env": "mine", "conf": f"token = {TOKEN}\n", "p.png": PNG, "kept/x": ""})
    return app


@pytest.fixture(scope="module")
def runner(tmp_path_factory, app):
    running = Runner(
        tmp_path_factory.mktemp("box"),
        security=SANDBOX,
        max_result_view="redacted",
        max_workspace_bytes=8_000_000,
        folders={"app": {"path": str(app), "writable": True, "hidden": [".env"]}, "ro": {"path": str(app / "src")}},
        protected_paths=[str(app / "kept")],
        recipes={"count": {"script": "wc -l *.csv", "description": "Counts rows.", "allowed_files": ["*.csv"]}},
        additional_secrets={name: new_secret() for name in POLICIES},
        key_policies=POLICIES,
    ).start()
    yield running
    running.stop()


@pytest.fixture(scope="module")
def keys(runner):
    with ExitStack() as stack:
        yield {name: stack.enter_context(Client.from_config(runner.config_file, key_id=name)) for name in POLICIES}


def test_workspace_is_made_used_and_deleted_and_a_typo_makes_none(runner):
    box = runner.client
    assert box.write_file("notes", "a/Résumé 1.txt", "one\n").members["workspace_created"]
    assert "workspace_created" not in box.edit_file("notes", "a/Résumé 1.txt", "one", "two").members
    assert box.run("cat R*; pwd", workspace="notes", cwd="a").stdout == "two\n/work/a\n"
    assert "no such folder" in box.run("true", workspace="notes", cwd="b").stderr
    assert box.search_files("notes", "tw").members["matches"] == [{"path": "a/Résumé 1.txt", "line": 1, "text": "two"}]
    missing = box.read_file("notes", "b")
    assert (missing.exit_code, missing.stderr) == (1, "b: there is no such file or folder\n")
    for typo in (box.list_files("ntoes"), box.run("true", workspace="ntoes", make_workspace=False)):
        assert "did you mean notes?" in typo.stderr
    assert "notes" in box.box_info().members["info"]["workspaces"]
    assert box.delete_workspace("notes").ok
    assert not {"notes", "ntoes"} & set(box.box_info().members["info"]["workspaces"])
    assert "cannot be deleted" in box.delete_workspace("app").stderr


def test_each_key_has_its_own_view(runner, keys):
    assert "The key wide has a view of its own" in runner.owner("posture").stdout
    assert TOKEN in keys["wide"].read_file("app", "conf").stdout
    assert base64.b64decode(keys["wide"].read_file("app", "p.png").members["file"]["content_b64"]) == PNG
    read = runner.client.read_file("app", "conf")
    assert (read.stdout, read.members["redacted_families"]) == ("token = [REDACTED:github_token]\n", ["github_token"])
    fetched = runner.client.run("true", workspace="app", outputs=["conf", "p.png"])
    assert (fetched.files, "binary" in fetched.members["outputs"][1]["omitted"]) == (
        {"conf": read.stdout.encode()},
        True,
    )
    for kind in CALLS.keys() - {"put_files", "delete_workspace"}:
        assert "summary view forbids" in keys["blind"].run(kind=kind, workspace="app", **CALLS[kind]).stderr


def test_owners_rules_hold_for_writes(runner, app):
    box = runner.client
    assert "hidden" in box.write_file("app", ".env", "x").stderr
    assert "read-only" in box.write_file("ro", "a.py", "x").stderr
    assert "protected_paths" in box.write_file("app", "kept/x", "x").stderr
    marked = inline_file("conf", "token = [REDACTED:github_token]\n")
    assert "edit_file" in box.run("true", workspace="app", files=[marked]).stderr
    assert "takes no files" in box.list_files("ro", files=[marked]).stderr
    assert [(app / name).read_text() for name in (".env", "kept/x", "conf")] == ["mine", "", f"token = {TOKEN}\n"]
    box.run("head -c 7900000 /dev/zero > big", workspace="fat")
    assert "max_workspace_bytes" in box.write_file("fat", "more", "x" * 200_000).stderr
    assert box.write_file("fat", "big", "small").ok


@pytest.mark.parametrize("name", ["recipes", "pinned", "kinds", "interpreters"])
def test_key_that_is_held_to_certain_programs_gets_no_file_job(keys, name):
    for kind, members in CALLS.items():
        assert "allowed_kinds" in keys[name].run(kind=kind, workspace="app", **members).stderr
    assert not CALLS.keys() & set(keys[name].box_info().members["info"]["kinds"])


def test_held_keys_gain_no_name_folder_output_or_run_bit(keys):
    recipes, pinned = keys["recipes"], keys["pinned"]
    info = recipes.box_info().members["info"]
    assert (info["recipes"][0]["description"], info["folders"]) == ("Counts rows.", [{"name": "app", "writable": True}])
    assert recipes.run(recipe="count", files=[inline_file("résumé.csv", "a\n")]).ok
    for name in ("--files0-from=a.csv", "-a.csv", "a b.csv", "$(id).csv"):
        assert "wildcard" in recipes.run(recipe="count", files=[inline_file(name, "")]).stderr
    assert "cwd" in recipes.run(recipe="count", workspace="app", cwd="src").stderr
    assert "cwd" in pinned.run(PINNED, workspace="app", cwd="src").stderr
    sent = [inline_file("in", "text") | {"executable": True}]
    assert "allowed_outputs" in pinned.run(PINNED, files=sent, outputs=["out"]).members["outputs"][0]["omitted"]
    pinned.run(PINNED, files=sent, workspace="app")
    assert keys["wide"].run("test -f in && ! test -x in", workspace="app").ok


def test_names_that_a_key_is_held_to_apply_where_a_link_leads(keys, app):
    csv = keys["csv"]
    (app / "alias.csv").symlink_to("src/a.py")
    assert csv.write_file("app", "a.csv", "one\n").ok
    for name in ("src/a.py", "alias.csv"):
        assert "allowed_files" in csv.write_file("app", name, "x").stderr
        assert "allowed_outputs" in csv.read_file("app", name).stderr
    assert csv.search_files("app", "one").stdout == "a.csv:1:one\n"
    assert keys["reader"].read_file("app", "src/a.py", offset=2).stdout == "two\n"
    assert "allowed_kinds" in keys["reader"].write_file("app", "x", "").stderr


def test_write_waits_for_approval_with_all_of_it_on_the_card(runner, keys, app):
    box = keys["watched"]
    job_id = box.submit(kind="write_file", workspace="app", path="hook.sh", text="first\nsecond\n")
    wait_for(lambda: box.status(job_id)["state"] == "held", "the hold")
    card = runner.owner("approve", job_id, "--show").stdout
    assert all(part in card for part in ("write_file", "hook.sh", "2| second", str(app)))
    assert not (app / "hook.sh").exists()
    runner.owner("approve", job_id)
    assert (box.wait(job_id, 30).ok, (app / "hook.sh").read_text()) == (True, "first\nsecond\n")


def test_pause_stops_reads(runner):
    runner.owner("pause")
    refused = runner.client.read_file("app", "src/a.py")
    runner.owner("resume")
    assert (refused.exit_code, "paused" in refused.stderr) == (-2, True)


def test_commands_push_pull_and_send(runner, keys, tmp_path):
    source, wide = tmp_path / "source", ("--key-id", "wide")
    plant(source, {"big": bytes(range(256)) * 12_000, ".rc": "dot", "run": "#!/bin/sh\ncat source/.rc"})
    (source / "run").chmod(0o755), (source / "alias").symlink_to("run")
    assert "the new workspace w" in runner.owner("push", source, "--workspace", "w", *wide).stdout
    assert json.loads(runner.owner("pull", "w", tmp_path / "back", "--json", *wide).stdout)["changed"] == 4
    assert (tmp_path / "back" / "big").read_bytes() == (source / "big").read_bytes()
    assert keys["blind"].push(source, "w", exclude=["big"]).changed == 3
    partly = runner.owner("pull", "app", tmp_path / "app")
    assert (partly.returncode, "conf: it holds a secret" in partly.stderr) == (1, True)
    (source / "big").unlink()
    sent = runner.owner("send", "-c", "source/run", "--file", source)
    assert (sent.stdout, "alias, a link" in sent.stderr) == ("dot", True)
    read = runner.owner("send", "--kind", "read_file", "--workspace", "ro", "--with", "path=a.py", "--with", "limit:=1")
    assert (read.stdout, "offset 2" in read.stderr) == ("one\n", True)


def test_quota_counts_new_folders_and_the_disk_that_a_replaced_file_really_took(make_runner):
    client = make_runner(max_workspace_bytes=200_000).client
    assert client.run("truncate -s 1M sparse", workspace="w").ok
    assert "max_workspace_bytes" in client.write_file("w", "sparse", "x" * 300_000).stderr
    assert "max_workspace_bytes" in client.write_file("w", "d/" * 100 + "leaf", "x").stderr
    assert client.write_file("w", "d/d/leaf", "x").ok
