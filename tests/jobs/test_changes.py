"""Changes, undo and review through a real sandboxed runner."""

import itertools
import json
import os
import secrets
import signal
import subprocess
import time

import pytest

from homing_pigeon.config.loading import load_settings
from homing_pigeon.sender import Client
from homing_pigeon.workspaces.changes.registry import trackers
from tests.support.runners import PIGEON, SANDBOX, Runner
from tests.support.telegram import STRANGER, Telegram
from tests.support.trees import contents

pytestmark = pytest.mark.needs("bwrap")
TOKEN = "ghp_" + "Zk3vQ8rT1mWx" * 3
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def telegram():
    with Telegram() as server:
        yield server


@pytest.fixture(scope="module")
def box(tmp_path_factory, telegram):
    keys = {"additional_secrets": {"other": secrets.token_hex(32), "narrow": secrets.token_hex(32)}}
    policies = {"narrow": {"allowed_interpreters": ["sh"]}}
    folder = tmp_path_factory.mktemp("box") / "runner"
    runner = Runner(folder, security=SANDBOX, dri=telegram.dri(), key_policies=policies, **keys).start()
    yield runner
    runner.stop()


@pytest.fixture
def offer(box, tmp_path):
    """Offers `tmp_path` under a new name, and gives that."""

    def make(**options):
        name = f"app{next(NUMBERS)}"
        (tmp_path / "shop.py").write_text("a - b\n")
        box.reconfigure(folders={name: {"path": str(tmp_path), "writable": True} | options})
        return name

    return make


def test_scripts_sent_files_and_file_tools_are_all_shown_and_undone(box):
    client = box.client
    assert "changes" not in client.run("true", workspace="own").members
    first = client.run("mkdir d; mv sent d/", workspace="own", files=[{"name": "sent", "content_b64": "b25lCg=="}])
    edit = client.edit_file("own", "d/sent", "one", "two")
    assert (first.members["changes"]["added"], edit.members["changes"]["changed"]) == (["d/", "d/sent"], ["d/sent"])
    assert "-one\n+two\n" in client.show_changes("own", edit.job_id).stdout
    assert edit.job_id in client.show_changes("own").stderr
    assert "d/sent changed after" in client.undo("own", first.job_id).stderr
    undo = client.undo("own", edit.job_id)
    assert "undone already" in client.undo("own", edit.job_id).stderr
    assert client.read_file("own", "d/sent").stdout == "one\n"
    assert client.undo("own", undo.job_id).ok
    assert client.read_file("own", "d/sent").stdout == "two\n"
    assert client.delete_workspace("own").ok
    assert client.run("touch new", workspace="own").members["changes"]["counts"] == {
        "added": 1,
        "changed": 0,
        "removed": 0,
    }
    assert "No changes are kept" in client.undo("own", edit.job_id).stderr


def test_each_view_shows_only_its_share(box):
    def run(view):
        return box.client.run(f"echo {TOKEN} > {view}-{TOKEN}", workspace="views", result_policy={"view": view})

    assert "changes" not in run("attested").members
    assert run("summary").members["changes"] == {"counts": {"added": 1, "changed": 0, "removed": 0}}
    job = run("redacted")
    shown = box.client.show_changes("views", job.job_id, result_policy={"view": "redacted"})
    assert "+[REDACTED:" in shown.stdout
    assert TOKEN not in json.dumps([job.members, shown.members])
    guess = box.client.show_changes("views", job.job_id, path=f"redacted-{TOKEN}", result_policy={"view": "redacted"})
    assert "diff" not in guess.stdout
    assert "view forbids" in box.client.show_changes("views", job.job_id, result_policy={"view": "summary"}).stderr


def test_a_long_diff_says_how_to_get_the_rest(box):
    job = box.client.run("seq 500 > a; seq 5 > b", workspace="long")
    cut = box.client.show_changes("long", job.job_id, max_chars=200)
    assert (len(cut.stdout) <= 200, cut.members["truncated"], "`path`" in cut.members["notes"][0]) == (True, True, True)
    assert box.client.show_changes("long", job.job_id, path="b").stdout.endswith("+4\n+5\n")


def test_a_key_undoes_only_its_own_jobs_and_the_owner_anyones(box, offer, tmp_path):
    name = offer()
    job = box.client.run("rm shop.py", workspace=name)
    for key, refusal in (("other", "No changes are kept"), ("narrow", "may not send jobs of kind")):
        with Client.from_config(box.config_file, key_id=key) as client:
            assert refusal in client.undo(name, job.job_id).stderr
            assert refusal in client.show_changes(name, job.job_id).stderr
    assert "-a - b" in box.owner("workspace", "diff", "--job", job.job_id[:-3]).stdout
    redo = box.owner("workspace", "undo", job.job_id).stdout.split()[-1]
    assert (tmp_path / "shop.py").read_text() == "a - b\n"
    assert (box.owner("workspace", "undo", redo).returncode, contents(tmp_path)) == (0, {})


def test_the_watch_sees_a_credential_in_a_large_tree_and_its_changes_are_withheld(box):
    box.client.run("mkdir d; cd d; seq 400 | xargs touch", workspace="large")
    caught = box.client.run("echo /root/.a''ws/credentials > d/loot", workspace="large")
    assert ("remediation" in caught.members, "changes" in caught.members) == (True, False)
    assert "withheld" in box.client.show_changes("large", caught.job_id).stderr


@pytest.mark.needs("git")
def test_under_review_a_job_commits_and_renames_in_a_copy_at_the_folders_own_path(box, offer, tmp_path):
    name = offer(review=True, hidden=[".env"])
    (tmp_path / ".env").write_text("my eyes only"), (tmp_path / "old").mkdir(), (tmp_path / "old/f").touch()
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    before = contents(tmp_path)
    script = f"""cat .env; python3 -c 'import os; os.rename("old", "new")'; echo x > {tmp_path}/by-path
        git add shop.py; git -c user.name=a -c user.email=a@example.com commit -qm first"""
    job = box.client.run(script, workspace=name)
    assert (job.ok, "eyes" in job.stdout, job.members["changes"]["under_review"]) == (True, False, True)
    assert contents(tmp_path) == before
    assert "+x" in box.client.show_changes(name).stdout
    assert "--yes" in box.owner("workspace", "apply", name).stderr
    assert contents(tmp_path) == before
    assert box.owner("workspace", "apply", name, "--yes").returncode == 0
    assert "first" in subprocess.run(["git", "log"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert sorted(os.listdir(tmp_path)) == [".env", ".git", "by-path", "new", "shop.py"]  # noqa: PTH208
    assert (tmp_path / ".env").read_text() == "my eyes only"


def test_a_conflict_is_named_and_can_be_dropped(box, offer, tmp_path):
    name = offer(review=True)
    box.client.run(r"echo job > shop.py; printf '\033[2J' > other", workspace=name)
    (tmp_path / "shop.py").write_text("owner\n")
    refused = box.owner("workspace", "apply", name, "--yes")
    assert (refused.returncode, "shop.py: it has changed" in refused.stdout, "\033" in refused.stdout) == (
        1,
        True,
        False,
    )
    box.owner("workspace", "discard", name, "shop.py", "--yes")
    files = json.loads(box.owner("workspace", "diff", name, "--json").stdout)["report"]["files"]
    assert [(file["path"], file["status"], file["conflict"]) for file in files] == [("other", "added", None)]


def test_a_tap_applies_what_the_card_showed_and_nothing_else(box, offer, telegram, tmp_path):
    name = offer(review=True)
    box.client.run("echo first-version > .envrc", workspace=name)
    stale = telegram.message_with("+first-version")
    assert ".envrc: may be loaded" in stale["text"]
    box.client.run("echo second-version > .envrc", workspace=name)
    telegram.tap(stale, "Apply")
    card = telegram.message_with("+second-version")
    telegram.tap(card, "Apply", user=STRANGER), telegram.tap(stale, "Apply"), telegram.wait_until_read()
    assert not (tmp_path / ".envrc").exists()
    telegram.tap(card, "Apply"), telegram.wait_until_read()
    assert (tmp_path / ".envrc").read_text() == "second-version\n"


def test_a_card_that_redaction_blinds_has_no_apply_button(box, offer, telegram):
    box.client.write_file(offer(review=True), "blind.sh", f"run {TOKEN}\n")
    card = telegram.message_with("blind.sh")
    assert (list(card["buttons"]), TOKEN in card["text"]) == (["Discard"], False)


def test_review_without_the_sandbox_runs_nothing(make_runner, tmp_path):
    runner = make_runner(folders={"app": {"path": str(tmp_path), "writable": True, "review": True}})
    assert "needs the sandbox" in runner.run("touch x", workspace="app")["stderr"]
    assert contents(tmp_path) == {}


def test_a_killed_apply_is_finished_when_the_runner_starts(make_runner, tmp_path):
    runner = make_runner(security=SANDBOX, folders={"app": {"path": str(tmp_path), "writable": True, "review": True}})
    runner.run("for n in $(seq 1000 1399); do echo $n > $n; done", workspace="app")
    runner.stop()
    command = [*PIGEON, "workspace", "apply", "app", "--yes", "--config", runner.config_file]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as applying:
        while not (tmp_path / "1000").exists() and applying.poll() is None:
            time.sleep(0.0005)
        applying.send_signal(signal.SIGKILL)
    runner.start()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {str(n): f"{n}\n" for n in range(1000, 1400)}


def test_old_records_are_swept_but_what_waits_for_review_stays(make_runner, tmp_path):
    folders = {
        name: {"path": str(tmp_path / name), "writable": True, "review": name == "held"} for name in ("held", "live")
    }
    (tmp_path / "held").mkdir(), (tmp_path / "live").mkdir()
    runner = make_runner(security=SANDBOX, folders=folders)
    jobs = {name: runner.client.run("echo x > new", workspace=name) for name in folders}
    trackers.sweep(load_settings(runner.config_file), time.time() + 40 * 86_400)
    for name, job in jobs.items():
        assert "output_retention_days" in runner.client.undo(name, job.job_id).stderr
    assert "+x" in runner.client.show_changes("held").stdout
    assert (tmp_path / "live/new").exists()


def test_a_restored_backup_can_still_undo_and_apply(make_runner, tmp_path):
    (app := tmp_path / "app").mkdir()
    runner = make_runner(security=SANDBOX, folders={"app": {"path": str(app), "writable": True, "review": True}})
    job = runner.client.run("echo x > a", workspace="own")
    runner.run("echo x > b", workspace="app")
    assert runner.owner("backup", tmp_path / "saved").returncode == 0
    runner.stop()
    assert runner.owner("restore", tmp_path / "saved", "--force").returncode == 0
    assert "1 path is" in runner.owner("workspace", "undo", job.job_id).stdout
    assert runner.owner("workspace", "apply", "app", "--yes").returncode == 0
    assert (app / "b").read_text() == "x\n"
