"""Pause, revocation and approval hold at every moment of a job's life."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

from homing_pigeon.sender import inline_file
from homing_pigeon.workspaces.changes.database import FILE_NAME
from tests.support.boxes import wait_for

TAIL = [{"op": "tail"}]
# The judge objects to this, and no shell gets as far as the second line.
OBJECTIONABLE = '[ -n "$NEVER_SET" ] || exit 0\nmkfs.{} /dev/absent\n'


@pytest.mark.parametrize("act", [("key", "revoke", "helper"), ("pause",)])
def test_job_that_is_downloading_ends_at_the_owners_word(site, make_guarded, tmp_path, act):
    box = make_guarded()
    site.answering.clear()
    job_id = box.helper.submit(f"touch {tmp_path}/ran", files=[{"name": "data", "url": f"{site.url}/data"}])
    wait_for(lambda: site.requests)
    box.owner(*act)
    assert box.ended(job_id)["status"] == "rejected"
    site.answering.set()
    box.owner("resume")
    assert box.runner.run("true")["exit_code"] == 0
    assert not (tmp_path / "ran").exists()


def test_revoked_keys_held_job_ends(make_guarded):
    box = make_guarded({"approval": "always"})
    box.card(job_id := box.helper.submit("true"))
    box.owner("key", "revoke", "helper")
    assert "revoked" in box.ended(job_id)["reason"]


def test_download_counts_against_the_timeout(site, make_guarded):
    box = make_guarded()
    site.answering.clear()
    result = box.helper.wait(box.helper.submit(script_url=f"{site.url}/script", timeout_sec=0.3), 15)
    assert (result.exit_code, result.members["timed_out"], "timeout_sec" in result.stderr) == (-2, True, True)


def test_paused_box_tells_nothing_of_a_jobs_output(make_guarded):
    box = make_guarded()
    job_id = box.helper.run("echo $((40 + 2))-units").job_id
    box.owner("pause")
    refusal, status = box.helper.query(job_id, TAIL), box.helper.status(job_id)
    assert ("paused" in refusal["reason"], status["state"]) == (True, "finished")
    assert "42-units" not in json.dumps([refusal, status])
    box.owner("resume")
    assert box.helper.query(job_id, TAIL)["answers"][0]["lines"] == ["42-units"]


def test_card_shows_all_that_has_an_effect_and_nothing_is_fetched_before_approval(site, make_guarded):
    box = make_guarded({"approval": "always"})
    job_id = box.helper.submit(
        "cat data",
        files=[{"name": "data", "url": f"{site.url}/data?leak=1"}],
        outputs=["payroll.csv"],
        reply_to="elsewhere@example.com",
        result_policy={"view": "redacted", "queries": [{"op": "grep", "pattern": "salary"}]},
        kind="exec",
        recipe="harmless-tests",
    )
    card = box.card(job_id)
    for words in (
        "payroll.csv",
        "elsewhere@example.com",
        "redacted",
        "salary",
        f"{site.url}/data?leak=1",
        "not pinned",
    ):
        assert words in card
    assert (box.shown(job_id)["title"], "harmless" in card + box.owner("approve")) == ("cat data", False)
    assert site.requests == []
    box.owner("approve", job_id)
    assert box.helper.wait(job_id, 15).stdout == "data"


def test_unpinned_script_is_shown_once_it_is_fetched_and_a_pinned_one_just_runs(site, make_guarded):
    box, url = make_guarded({"approval": "always"}), f"{site.url}/script"
    job_id = box.helper.submit(script_url=url)
    assert (url in box.card(job_id), site.requests) == (True, [])
    box.owner("approve", job_id)
    wait_for(lambda: site.requests)
    assert "1| echo from afar" in box.card(job_id)
    site.pages["/script"] = b"echo swapped"
    box.owner("approve", job_id)
    wait_for(lambda: len(site.requests) == 2)
    assert "CHANGED" in box.card(job_id)
    box.owner("approve", job_id)
    assert box.helper.wait(job_id, 15).stdout == "swapped\n"

    box.card(pinned := box.helper.submit(script_url=url, script_sha384=hashlib.sha384(b"echo swapped").hexdigest()))
    box.owner("approve", pinned)
    assert box.helper.wait(pinned, 15).stdout == "swapped\n"


def test_judge_tells_nothing_of_a_workspace_before_approval(make_guarded, tmp_path):
    (tmp_path / "clean.sh").write_text(OBJECTIONABLE.format("privatefs"))
    folders = {"app": {"path": str(tmp_path), "writable": True}}
    box = make_guarded({"approval": "always"}, judge="enforce", folders=folders)
    job_id = box.helper.submit("sh clean.sh", workspace="app")
    assert "privatefs" in box.card(job_id)
    box.owner("deny", job_id)
    assert "judge" not in json.dumps(box.helper.wait(job_id, 15).members)

    own = box.helper.run(OBJECTIONABLE.format("ownfs") + "sh clean.sh", workspace="app")
    assert ("ownfs" in own.stderr, "privatefs" in json.dumps(own.members)) == (True, False)


def test_verdict_before_approval_is_the_same_whatever_the_workspace_holds(make_guarded, tmp_path):
    """Otherwise "held" or "rejected" would answer a question about the owner's files."""
    folders = {"app": {"path": str(tmp_path), "writable": True}}
    box = make_guarded({"approval": "always"}, judge="enforce", folders=folders)
    script = '[ -n "$NEVER_SET" ] || exit 0\nT=/dev/sdzz\n. ./settings.sh\ndd if=/dev/zero of="$T" count=0\n'
    for settings in ("", "T=image\n"):
        (tmp_path / "settings.sh").write_text(settings)
        job_id = box.helper.submit(script, workspace="app")
        wait_for(lambda: box.helper.status(job_id)["state"] in ("held", "finished"))  # noqa: B023
        assert box.helper.status(job_id)["state"] == "finished"


def test_job_that_is_stopped_while_its_folder_is_indexed_leaves_no_file(make_guarded, tmp_path):
    box = make_guarded(folders={"app": {"path": str(tmp_path), "writable": True}})
    box.helper.run("true", workspace="app")
    (records,) = box.runner.state.glob(f"workspaces/offered/*/{FILE_NAME}")
    with closing(sqlite3.connect(records)) as index:
        index.execute("BEGIN IMMEDIATE")  # stands in for a folder so large that indexing it takes a while
        job_id = box.helper.submit("true", workspace="app", files=[inline_file("late.txt", "x")])
        wait_for((box.runner.state / "jobs" / "2").exists, "the job's folder")
        assert box.helper.cancel(job_id)["status"] == "will_refuse"
    assert box.helper.run("ls", workspace="app").stdout == ""
