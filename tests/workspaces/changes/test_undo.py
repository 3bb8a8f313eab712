import os
import random
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from homing_pigeon.workspaces.changes import index, limits
from homing_pigeon.workspaces.changes.versions import ChangesError
from homing_pigeon.workspaces.trees import tree_bytes
from tests.support.trees import contents, scramble


def test_random_jobs_are_undone_and_redone_exactly(make_bench):
    for seed in range(10):
        dice, bench, earlier = random.Random(seed), make_bench(), []
        (outside := bench.real.parent / "outside").mkdir()
        scramble(dice, bench.work, 20)
        for _ in range(4):
            before = contents(bench.work)
            with bench.job() as job_id:
                scramble(dice, bench.work, 6)
                bench.tracker.size()
                scramble(dice, bench.work, 6)
            after = contents(bench.work)
            listed = {path.rstrip("/") for paths in bench.summary.paths.values() for path in paths}
            assert listed == {path for path in before | after if before.get(path) != after.get(path)}, seed
            assert bench.tracker.size() == tree_bytes(bench.work), seed
            earlier.append((job_id, before, after))
            if dice.random() < 0.2:
                bench.reopen()
        undos = []
        for job_id, before, after in reversed(earlier):
            undos.append((bench.undo(job_id), after))
            assert contents(bench.work) == before, seed
        for undo_id, after in reversed(undos):
            bench.undo(undo_id)
            assert contents(bench.work) == after, seed
        assert not list(outside.iterdir())


def test_what_the_owner_changes_between_jobs_is_no_jobs_and_stays(make_bench):
    bench = make_bench()
    with bench.job():
        (bench.work / "a").write_text("first job")
    (bench.work / "a").write_text("owner"), (bench.work / "mine").write_text("owner")
    with bench.job() as second:
        (bench.work / "a").write_text("second job")
    assert bench.summary.paths == {"added": [], "changed": ["a"], "removed": []}
    bench.undo(second)
    assert (bench.work / "a").read_text() == (bench.work / "mine").read_text() == "owner"


def test_undo_changes_nothing_if_one_file_has_changed_since(make_bench):
    bench = make_bench()
    with bench.job() as job:
        (bench.work / "a").write_text("job"), (bench.work / "b").write_text("job")
    (bench.work / "b").write_text("own")
    before = contents(bench.work)
    with pytest.raises(ChangesError, match="b changed after"):
        bench.undo(job)
    assert contents(bench.work) == before


def test_undo_follows_no_link_that_took_a_folders_place(make_bench, tmp_path):
    bench = make_bench()
    (bench.work / "d").mkdir(), (bench.work / "d/f").write_text("x"), (tmp_path / "outside").mkdir()
    with bench.job() as job:
        (bench.work / "d/f").unlink()
    (bench.work / "d").rmdir(), (bench.work / "d").symlink_to(tmp_path / "outside")
    with pytest.raises(ChangesError, match="d changed after"):
        bench.undo(job)
    assert not list((tmp_path / "outside").iterdir())


def test_ignored_folders_are_named_and_left_alone(make_bench):
    bench = make_bench()
    (bench.work / ".git").mkdir()
    with bench.job() as job:
        (bench.work / "web/node_modules").mkdir(parents=True)
        for name in (".git/HEAD", "web/node_modules/x.js", "web/app.js"):
            (bench.work / name).write_text("x")
    assert set(bench.summary.untracked) == {".git", "web/node_modules"}
    bench.undo(job)
    assert set(contents(bench.work)) == {".git", ".git/HEAD", "web", "web/node_modules", "web/node_modules/x.js"}
    assert set(bench.left) == {".git", "web/node_modules", "web"}


@pytest.mark.parametrize("moved", ["big", ".git"])
def test_undo_never_deletes_the_only_copy_of_what_a_job_moved(make_bench, monkeypatch, moved):
    monkeypatch.setattr(limits, "MAX_COPY_BYTES", 10)
    bench = make_bench()
    (bench.work / "big").write_text("x" * 11), (bench.work / ".git").mkdir(), (bench.work / ".git/HEAD").write_text("x")
    with bench.job() as job:
        (bench.work / moved).rename(bench.work / "elsewhere")
    assert moved in bench.summary.untracked
    with pytest.raises(ChangesError, match="cannot be undone"):
        bench.undo(job)
    assert (bench.work / "elsewhere").exists()


def test_a_write_through_a_hard_link_is_seen_under_both_names(make_bench):
    bench = make_bench()
    (bench.work / "d").mkdir(), (bench.work / "d/a").write_text("old")
    time.sleep(0.03)
    with bench.job():
        (bench.work / "b").hardlink_to(bench.work / "d/a"), (bench.work / "b").write_text("new")
    assert bench.summary.paths == {"added": ["b"], "changed": ["d/a"], "removed": []}


def test_hidden_paths_are_never_copied_and_leave_old_records_once_hidden(make_bench):
    bench = make_bench(hidden=(".env",))
    (bench.work / ".env").write_text("my eyes only")
    with bench.job() as job:
        (bench.work / "later").write_text("x")
    assert not any(b"my eyes" in file.read_bytes() for file in bench.store.iterdir())
    bench.reopen(hidden=(".env", "LATER"))
    assert bench.tracker.job_changes(job, "k")[0] == []
    with pytest.raises(ChangesError, match="hidden"):
        bench.undo(job)


@pytest.mark.needs_root
def test_a_file_that_a_job_could_not_read_is_not_copied(make_bench):
    bench = make_bench()
    (bench.work / "theirs").write_text("x"), (bench.work / "theirs").chmod(0o600), os.chown(bench.work / "theirs", 9, 9)
    with bench.job() as job:
        (bench.work / "theirs").unlink()
    (change,), _ = bench.tracker.job_changes(job, "k")
    assert bench.tracker.kept_contents(change) == (None, b"")


def test_another_keys_job_is_unknown(make_bench):
    bench = make_bench()
    with bench.job("mine") as job:
        (bench.work / "a").write_text("x")
    with pytest.raises(ChangesError, match="No changes are kept"):
        bench.undo(job, "other")


def test_pruning_keeps_the_copies_that_recent_jobs_need(make_bench, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HISTORY_BYTES", 3000)
    monkeypatch.setattr("homing_pigeon.workspaces.changes.tracker._PRUNE_AFTER_BYTES", 0)
    bench, jobs = make_bench(), []
    for number in range(6):
        with bench.job() as job:
            (bench.work / "a").write_text(str(number) * 1000)
        jobs.append(job)
    assert bench.tracker.latest_jobs("k") == [jobs[5], jobs[4]]
    bench.undo(jobs[-1])
    assert (bench.work / "a").read_text() == "4" * 1000


def test_a_job_cut_short_by_a_crash_is_undone_without_the_owners_later_work(make_bench):
    bench = make_bench()
    bench.tracker.begin("cut", "k")
    (bench.work / "jobs").write_text("x")
    bench.tracker.note_alive(0.01)
    time.sleep(0.04)
    (bench.work / "owners").write_text("x")
    bench.reopen()
    bench.undo("cut")
    assert list(contents(bench.work)) == ["owners"]


def test_a_tree_past_the_limit_says_so(make_bench, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 3)
    bench = make_bench()
    with bench.job():
        for name in "abcd":
            (bench.work / name).touch()
    assert "more than 3 files" in bench.summary.note


def test_a_folder_nested_too_deep_is_named(make_bench, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DEPTH", 2)
    bench = make_bench()
    with bench.job():
        (bench.work / "a/b/c/d").mkdir(parents=True), os.mkfifo(bench.work / "pipe")
    assert (set(bench.summary.untracked), bench.tracker.size()) == ({"a/b/c", "pipe"}, None)


def test_a_damaged_record_is_started_afresh(make_bench):
    bench = make_bench()
    bench.tracker.close()
    (bench.store / "changes.db").write_bytes(b"not a database" * 100)
    bench.reopen()
    with bench.job():
        (bench.work / "a").touch()
    assert bench.summary.paths["added"] == ["a"]


def test_a_replaced_folder_is_watched_anew(make_bench):
    bench = make_bench()
    with bench.job():
        (bench.work / "a").touch()
    shutil.rmtree(bench.work), bench.work.mkdir()
    with bench.job():
        (bench.work / "b").touch()
    assert bench.summary.paths == {"added": ["b"], "changed": [], "removed": []}


@pytest.mark.parametrize("review", [False, True])
def test_a_job_in_a_large_tree_looks_only_at_what_it_touched(make_bench, monkeypatch, review):
    monkeypatch.setattr(index, "SMALL_TREE", 10)
    bench = make_bench(review=review)
    for number in range(200):
        (bench.real / str(number % 20)).mkdir(exist_ok=True), (bench.real / f"{number % 20}/{number}").touch()
    for _ in range(2):
        time.sleep(0.03)
        with bench.job():
            pass
    looks, real_stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda *args, **options: looks.append(args) or real_stat(*args, **options))
    with bench.job():
        (bench.work / "3/3").write_text("x")
    assert (bench.summary.paths["changed"], len(looks) < 15) == (["3/3"], True)


def test_more_events_than_the_kernel_keeps_lose_no_change(make_bench):
    bench = make_bench()
    with bench.job(), (bench.work / "a").open("wb", 0) as first, (bench.work / "b").open("wb", 0) as second:
        for _ in range(min(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()), 100_000)):
            first.write(b"."), second.write(b".")
        (bench.work / "last").touch()
    assert bench.summary.paths["added"] == ["a", "b", "last"]


def test_growth_through_a_passing_hard_link_is_found_once_the_disk_shows_it(make_bench, monkeypatch):
    bench, free = make_bench(), [10**12]
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: SimpleNamespace(free=free[0]))
    (bench.work / "a").touch(), time.sleep(0.03)
    with bench.job():
        bench.tracker.size()
        (bench.work / "b").hardlink_to(bench.work / "a"), (bench.work / "b").write_bytes(b"x" * 50_000)
        (bench.work / "b").unlink()
        free[0] -= 10**9
        assert bench.tracker.size() == tree_bytes(bench.work)
