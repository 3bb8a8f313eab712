import os
import random
import shutil

import pytest

from homing_pigeon.workspaces.changes import layer, limits
from homing_pigeon.workspaces.changes.report import build_report
from homing_pigeon.workspaces.changes.versions import ChangesError
from tests.support.trees import contents, scramble

SEEDS = range(10)


class Killed(BaseException):
    pass


def waiting(bench):
    return [change.path for change in bench.tracker.proposal().changes]


def test_random_jobs_reach_the_real_folder_only_on_apply(make_bench, monkeypatch):
    for seed in SEEDS:
        monkeypatch.setattr(layer, "_BATCH", 3 if seed % 2 else 2000)
        dice, bench = random.Random(seed), make_bench(review=True)
        for _ in range(3):
            scramble(dice, bench.real, 12)
            before = contents(bench.real)
            for first in (True, False):
                with bench.job():
                    assert not first or contents(bench.work) == before, seed
                    scramble(dice, bench.work, 8)
                    bench.tracker.size()
            after = contents(bench.work)
            assert contents(bench.real) == before, seed
            if dice.random() < 0.3:
                bench.reopen()
            applies = dice.random() < 0.7
            bench.tracker.apply(bench.tracker.proposal().digest) if applies else bench.tracker.discard()
            assert contents(bench.real) == contents(bench.work) == (after if applies else before), seed
            assert waiting(bench) == [], seed


def test_random_work_by_the_owner_is_never_overwritten(make_bench):
    for seed in SEEDS:
        dice, bench = random.Random(seed), make_bench(review=True)
        scramble(dice, bench.real, 25)
        for _ in range(4):
            with bench.job():
                scramble(dice, bench.work, 3)
            before = contents(bench.real)
            scramble(dice, bench.real, 3)
            owners = contents(bench.real)
            if bench.tracker.proposal().conflicts:
                with pytest.raises(ChangesError, match="Nothing was applied"):
                    bench.tracker.apply(None)
                bench.tracker.discard()
                assert contents(bench.real) == owners, seed
            else:
                bench.tracker.apply(None)
            now = contents(bench.real)
            lost = [path for path in before | owners if before.get(path) != owners.get(path) != now.get(path)]
            # A folder that the owner removed comes back if a job has put a new file in it.
            assert all(path not in owners and (bench.real / path).is_dir() for path in lost), seed
            assert contents(bench.work) == now, seed


def test_an_apply_killed_at_any_step_is_finished_at_the_next_start(make_bench, monkeypatch):
    for seed in SEEDS:
        dice, bench = random.Random(seed), make_bench(review=True)
        scramble(dice, bench.real, 20)
        with bench.job():
            scramble(dice, bench.work, 20)
        wanted, calls = contents(bench.work), iter(range(dice.randrange(6)))

        def dying(act, calls=calls):
            def call(*args, **options):
                if next(calls, None) is None:
                    raise Killed
                return act(*args, **options)

            return call

        with monkeypatch.context() as patch, pytest.raises(Killed):
            for name in ("rename", "rmdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            bench.tracker.apply(None)
            raise Killed
        bench.reopen()
        bench.tracker.recover()
        assert (contents(bench.real), waiting(bench)) == (wanted, []), seed


def test_apply_is_bound_to_what_was_shown(make_bench):
    bench = make_bench(review=True)
    with bench.job():
        (bench.work / "a").write_text("harmless")
    shown = bench.tracker.proposal().digest
    with bench.job():
        (bench.work / "a").write_text("harmful!")
        with pytest.raises(ChangesError, match="A job is running"):
            bench.tracker.apply(shown)
    with pytest.raises(ChangesError, match="no longer those that were shown"):
        bench.tracker.apply(shown)
    assert contents(bench.real) == {}


def test_a_conflict_can_be_discarded_alone(make_bench):
    bench = make_bench(review=True)
    (bench.real / "a").write_text("base")
    with bench.job():
        (bench.work / "a").write_text("job"), (bench.work / "b").write_text("job")
    (bench.real / "a").write_text("owner")
    assert list(bench.tracker.proposal().conflicts) == ["a"]
    bench.tracker.discard(["a"])
    bench.tracker.apply(None)
    assert [(bench.real / name).read_text() for name in "ab"] == ["owner", "job"]


def test_an_undone_file_follows_the_real_folder_again(make_bench):
    bench = make_bench(review=True)
    (bench.real / "a").write_text("base")
    with bench.job() as job:
        (bench.work / "a").write_text("job")
    (bench.real / "a").write_text("owner")
    bench.undo(job)
    with bench.job():
        assert (bench.work / "a").read_text() == "owner"
    assert waiting(bench) == []


def test_hidden_paths_are_neither_copied_nor_applied(make_bench):
    bench = make_bench(review=True, hidden=("conf/.env", "absent"))
    (bench.real / "conf").mkdir(), (bench.real / "conf/.env").write_text("secret")
    with bench.job():
        assert (bench.work / "conf/.env").read_text() == ""
        (bench.work / "absent").write_text("planted"), shutil.rmtree(bench.work / "conf")
    assert list(bench.tracker.proposal().conflicts) == waiting(bench) == ["conf"]
    bench.tracker.discard()
    bench.reopen(hidden=())
    with bench.job():
        assert contents(bench.work) == contents(bench.real)
    assert waiting(bench) == []


def test_caches_and_gits_own_refresh_do_not_wait_for_review(make_bench):
    bench = make_bench(review=True)
    (bench.real / ".git").mkdir(), (bench.real / ".git/index").write_text("1")
    with bench.job():
        (bench.work / ".git/index").write_text("22")
        (bench.work / "__pycache__").mkdir(), (bench.work / "__pycache__/a.pyc").touch()
    assert waiting(bench) == []


def test_what_would_run_later_is_called_out(make_bench):
    bench = make_bench(review=True)
    (bench.real / ".git/hooks").mkdir(parents=True), (bench.real / ".git/config").write_text("aaaa")
    with bench.job():
        for name in (".git/hooks/pre-commit", ".envrc", "tool", "notes.txt"):
            (bench.work / name).write_text("curl\n")
        (bench.work / "tool").chmod(0o4755), (bench.work / "link").symlink_to("/etc/passwd")
        (bench.work / "node_modules").mkdir(), (bench.work / "node_modules/x.js").touch()
        old = (bench.work / ".git/config").stat()
        (bench.work / ".git/config").write_text("bbbb")
        os.utime(bench.work / ".git/config", ns=(old.st_atime_ns, old.st_mtime_ns))
    report = build_report(bench.tracker.proposal().changes, bench.tracker.proposed_content, 10_000)
    called_out = {file.path for file in report.files if file.callout}
    assert called_out == {".git/hooks/pre-commit", ".git/config", ".envrc", "tool", "link"}
    assert (report.unlisted, "+bbbb" in report.diff()) == ({"node_modules/": 2}, True)
    bench.tracker.apply(None)
    assert (bench.real / "tool").stat().st_mode & 0o7777 == 0o755


def test_a_folder_too_large_to_copy_is_refused_with_the_fix(make_bench):
    bench = make_bench(review=True, most_bytes=1000)
    (bench.real / "big").write_bytes(b"x" * 10_000)
    with pytest.raises(ChangesError, match="max_workspace_bytes"):
        bench.tracker.begin("job", "k")


def test_a_folder_nested_too_deep_is_not_applied_and_can_be_discarded(make_bench, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DEPTH", 2)
    bench = make_bench(review=True)
    with bench.job():
        (bench.work / "a/b/c/d/e").mkdir(parents=True)
    assert list(bench.tracker.proposal().conflicts) == ["a/b/c"]
    bench.tracker.discard()
    assert contents(bench.work) == {}


def test_a_deleted_copy_is_made_again(make_bench):
    bench = make_bench(review=True)
    (bench.real / "a").touch()
    assert waiting(bench) == []
    shutil.rmtree(bench.work)
    assert (waiting(bench), contents(bench.work)) == ([], contents(bench.real))
