import io
import json
import os
import tarfile
import time
from pathlib import Path

import pytest

from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.loading import load_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.control.backup.layout import MANIFEST, MAX_DEPTH
from homing_pigeon.store.database import Database
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.rollback import RollbackGuard
from tests.support.boxes import make_box, receive_job, wait_for


@pytest.fixture(autouse=True)
def no_wait_for_the_next_second(request, monkeypatch):
    if "make_runner" not in request.fixturenames:
        monkeypatch.setattr("homing_pigeon.control.backup.restoring.sleep", lambda _: None)


@pytest.fixture
def saved(tmp_path, owner):
    """The config of a stopped box with a waiting job and a workspace, which is backed up as `backup`."""
    (home := tmp_path / "old").mkdir()
    (home / "bot.secret").write_text(new_secret())
    box = make_box(home, additional_secrets_files={"bot": "bot.secret"}, additional_secrets={"eve": new_secret()})
    box.principals.all()
    receive_job(box, job_id="waiting")
    (files := home / "state/workspaces/k-1/w/files").mkdir(parents=True)
    (files / "run").write_text("#!/bin/sh\n")
    (files / "run").chmod(0o4755)
    (files / "twin").hardlink_to(files / "run")
    (files / os.fsdecode(b"odd \xff\n")).write_bytes(bytes(range(256)) * 500)
    (files / "link").symlink_to(home)
    os.mkfifo(files / "pipe")
    os.utime(files / "run", (1000, 1000))
    box.db.close()
    owner(home / "config.json", "backup", tmp_path / "backup")
    return home / "config.json"


def test_a_running_box_comes_back_and_repeats_no_job(make_runner, owner, tmp_path):
    runner = make_runner()
    runner.run("echo kept > note", workspace="w")
    spoiler = runner.run("echo spoiled > note", workspace="w")["job_id"]
    owner(runner, "backup", tmp_path / "backup")
    later = runner.run(f"echo ran >> {tmp_path}/ran; rm note", workspace="w")["job_id"]
    with pytest.raises(owner.Refused, match="Stop it first"):
        owner(runner, "restore", tmp_path / "backup", "--force")
    runner.stop()
    owner(runner, "restore", tmp_path / "backup", "--force")
    assert runner.start().run(None, kind="undo", workspace="w", target_job_id=spoiler)["exit_code"] == 0
    assert runner.run("cat note", workspace="w")["stdout"] == "kept\n"
    (message,) = [path for path in runner.state.glob("inbox/*/*") if later in path.read_text()]
    message.rename(runner.state / "inbox/again.txt")
    wait_for(lambda: f"job {later} rejected" in runner.log, "the refusal")
    assert (tmp_path / "ran").read_text() == "ran\n"


def test_a_box_moves_to_a_machine_that_has_nothing_of_it(saved, owner, tmp_path):
    secrets = [key.secret for key in load_settings(saved).keyring]
    owner(config := tmp_path / "new/config.json", "restore", tmp_path / "backup", "--base-dir", tmp_path / "new/state")
    files = tmp_path / "new/state/workspaces/k-1/w/files"
    assert sorted(key.secret for key in load_settings(config).keyring) == sorted(secrets)
    assert ((files / "run").stat().st_mode & 0o7777, (files / "run").stat().st_mtime) == (0o755, 1000)
    assert ((files / "twin").read_text(), (files / "link").readlink()) == ("#!/bin/sh\n", saved.parent)
    assert (files / os.fsdecode(b"odd \xff\n")).read_bytes() == bytes(range(256)) * 500
    db = Database(tmp_path / "new/state")
    assert Ledger(db).find("waiting").state == "started"  # it may have run on the old machine, so it never runs here
    assert RollbackGuard(db).hides(time.time() - 5)
    assert (tmp_path / "backup").stat().st_mode & 0o777 == config.stat().st_mode & 0o777 == 0o600


def test_a_restore_undoes_no_revocation_rotation_or_pause_and_deletes_nothing(saved, owner, tmp_path):
    owner(saved, "key", "revoke", "eve"), owner(saved, "pause")
    rotated = json.loads(owner(saved, "key", "rotate", "default", "--json"))["secret"]
    (saved.parent / "state/workspaces/newer").write_text("since")
    with pytest.raises(owner.Refused, match="--force"):
        owner(saved, "restore", tmp_path / "backup")
    assert "the pause" in owner(saved, "restore", tmp_path / "backup", "--force")
    states = {key["name"]: key["state"] for key in json.loads(owner(saved, "key", "list", "--json"))}
    assert states == {"default": "active", "bot": "active", "eve": "revoked"}
    assert read_config(saved)["shared_secret"] == rotated
    assert read_config(saved)["additional_secrets_files"] == {"bot": "bot.secret"}
    assert [path.read_text() for path in saved.parent.glob("state/**/newer")] == ["since"]
    assert not (saved.parent / "state/workspaces/newer").exists()


def test_a_box_whose_config_and_database_are_destroyed_is_restored(saved, owner, tmp_path):
    saved.write_text(saved.read_text()[:-9])
    (saved.parent / "state/pigeon.db").write_bytes(b"ruined" * 1000)
    owner(saved, "restore", tmp_path / "backup", "--force")
    assert "waiting" in owner(saved, "jobs")


def rewritten(backup, *members):
    """The backup's manifest, followed by these members."""
    with tarfile.open(backup) as real, tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as forged:
        forged.addfile(real.getmember(MANIFEST), real.extractfile(MANIFEST))
        for name, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
            forged.addfile(member, io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    "damage", ["cut", "flipped", "text", "dots", "through a link", "linked database", "no database"]
)
def test_a_bad_file_changes_nothing(saved, owner, tmp_path, damage):
    whole, backup = (tmp_path / "backup").read_bytes(), tmp_path / "backup"
    backup.write_bytes(
        {
            "cut": whole[:-4],
            "flipped": whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:],
            "text": b"hello",
            "dots": rewritten(backup, ("state/../../planted", "")),
            "through a link": rewritten(backup, ("state/out", str(tmp_path)), ("state/out/planted", "")),
            "linked database": rewritten(backup, ("state/pigeon.db", str(tmp_path / "planted"))),
            "no database": rewritten(backup),
        }[damage]
    )
    before = {*tmp_path.rglob("*"), saved.read_text()}
    with pytest.raises(owner.Refused, match="Nothing was changed"):
        owner(saved, "restore", backup, "--force")
    assert {*tmp_path.rglob("*"), saved.read_text()} == before


def test_what_cannot_be_saved_is_named_and_an_older_backup_is_not_replaced_unasked(saved, owner, tmp_path):
    Path(saved.parent, "state/workspaces", *"d" * MAX_DEPTH).mkdir(parents=True)
    with pytest.raises(owner.Refused, match="exists"):
        owner(saved, "backup", tmp_path / "backup")
    assert "Left out: workspaces/d/d/" in owner(saved, "backup", tmp_path / "backup", "--force")


def test_a_config_inside_the_state_folder_stays_in_place(owner, tmp_path):
    box = make_box(tmp_path)
    write_config(config := tmp_path / "state/config/config.json", read_config(box.config.loaded.path))
    owner(config, "backup", tmp_path / "backup"), owner(config, "config", "set", "workers", "3")
    owner(config, "restore", tmp_path / "backup", "--force")
    assert load_settings(config).workers == 1


def test_a_backup_is_not_written_where_jobs_can_read_it(owner, tmp_path):
    (tmp_path / "project").mkdir()
    make_box(tmp_path, folders={"app": {"path": str(tmp_path / "project"), "writable": True}})
    with pytest.raises(owner.Refused, match="Jobs can read"):
        owner(tmp_path / "config.json", "backup", tmp_path / "project/backup")
    assert list((tmp_path / "project").iterdir()) == []


def test_a_restore_says_if_it_leaves_the_box_without_the_sandbox(saved, owner, tmp_path):
    owner(saved, "config", "set", "security.modes.confinement", "enforce")
    owner(saved, "backup", tmp_path / "sandboxed")
    assert "WITHOUT the sandbox" not in owner(saved, "restore", tmp_path / "sandboxed", "--force")
    assert "WITHOUT the sandbox" in owner(saved, "restore", tmp_path / "backup", "--force")
