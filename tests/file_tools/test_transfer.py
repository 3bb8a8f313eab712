import base64
import hashlib
import os
import random

import pytest

from homing_pigeon.file_tools import giving
from homing_pigeon.protocol.framing import Subject, join_text
from homing_pigeon.sender import NoReply, Result
from homing_pigeon.sender.pull import pull_tree
from homing_pigeon.sender.push import push_tree
from homing_pigeon.transports.replies import ReplyBuffer
from tests.support.file_tools import TOKEN, plant

BIG = random.Random(1).randbytes(200_000)


def push(source, remote, *exclude):
    return push_tree(source, remote, exclude, lambda *_: None)


def pull(remote, target):
    return pull_tree(remote, target, (), lambda *_: None)


def picture(root):
    def about(path):
        return str(path.readlink()) if path.is_symlink() else (path.stat().st_mode, path.is_dir() or path.read_bytes())

    return {str(path.relative_to(root)): about(path) for path in root.rglob("*")}


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    plant(source, {"big": BIG, "twin": BIG, ".dot/é [1]": "x", "empty": "", "run": "true"})
    plant(source, {f"many/{n}": str(n) * n for n in range(150)})
    (source / "run").chmod(0o755), (source / "hollow").mkdir(0o750), (source / ".dot" / "up").symlink_to("../run")
    return source


def test_tree_goes_there_and_back_and_then_only_what_differs(source, root, full, tmp_path, monkeypatch):
    monkeypatch.setattr(giving, "_PAGE_BYTES", 5000)
    back, steps = tmp_path / "back", []
    for move in (
        lambda *rest: push_tree(source, full.remote(), *rest),
        lambda *rest: pull_tree(full.remote(), back, *rest),
    ):
        steps.clear()
        assert move((), lambda *step: steps.append(step)).changed == 159
        assert (steps == sorted(steps), steps[-1][0] == steps[-1][1]) == (True, True)
    assert picture(source) == picture(root) == picture(back)
    (source / "many" / "1").write_text("2"), (source / "run").chmod(0o700)
    for report in (push(source, full.remote()), pull(full.remote(), back)):
        assert (report.changed, report.unchanged, report.content_bytes) == (2, 157, 5)
    assert picture(source) == picture(back)


def test_broken_transfer_goes_on_where_it_stopped(root, full, tmp_path):
    def breaking(**members):
        if len(full.calls) == 7:
            raise NoReply
        return full.run(**members)

    plant(tmp_path / "source", {"big": BIG})
    for move, end in (
        (lambda to: push(tmp_path / "source", to), root),
        (lambda to: pull(to, tmp_path / "back"), tmp_path / "back"),
    ):
        full.calls.clear()
        with pytest.raises(NoReply):
            move(full.remote(breaking))
        assert not (end / "big").exists()
        assert move(full.remote()).content_bytes < len(BIG) * 0.7
        assert picture(end) == picture(tmp_path / "source")


def test_redacted_view_takes_everything_and_gives_only_clean_text(source, root, redacted, tmp_path):
    plant(source, {"secret": "filler\n" * 10_000 + TOKEN, TOKEN: "named"})
    assert push(source, redacted.remote()).ok
    assert push(source, redacted.remote()).content_bytes == len("named")
    listing = redacted.run("list_tree", "w").members["entries"]
    assert not [entry for entry in listing if entry["path"] in ("secret", "big") and "sha384" in entry]
    piece = {"path": "secret", "offset": 70_010, "length": 5}
    assert "secret" in redacted.run("get_files", "w", pieces=[piece]).members["pieces"][0]["omitted"]
    report = pull(redacted.remote(), tmp_path / "back")
    assert set(report.failed) == {"big", "twin", "secret", "[REDACTED:github_token]"}
    assert set(picture(source)) - set(picture(tmp_path / "back")) == {"big", "twin", "secret", TOKEN}


def test_push_names_what_it_could_not_put(root, full, tmp_path):
    plant(root, {"env": TOKEN, "taken/x": ""})
    mark = "[REDACTED:github_token]"
    source = tmp_path / "source"
    plant(source, {"env": mark, "log": mark, "private": "", "taken": "", "a\nb": "", "out/x": "", "deep/out/y": ""})
    os.mkfifo(source / "pipe")
    report = push(source, full.remote(), "out")
    assert (set(report.failed), set(report.skipped)) == ({"env", "private", "taken", "a\nb"}, {"pipe"})
    assert ((root / "env").read_text(), set(picture(root))) == (TOKEN, {"env", "log", "taken", "taken/x", "deep"})


def test_pull_trusts_no_name_link_or_content(tmp_path, full):
    def file(path, content=b"x"):
        return {"path": path, "type": "file", "size": 1, "sha384": hashlib.sha384(content).hexdigest()}

    def link(path, target):
        return {"path": path, "type": "link", "target": target}

    outside, back = tmp_path / "outside", tmp_path / "back"
    outside.mkdir(), back.mkdir(), (back / "mine").symlink_to(outside)
    bad_links = [link("abs", str(outside)), link("up", "../outside"), link("chain", "here/../outside")]
    bad_files = [file("../outside/a"), file(f"{outside}/b"), file("mine/c"), file("here/d"), file("wrong", b"y")]
    bad_files += [file("setuid") | {"mode": 0o4755}, link("here/e", "../outside")]
    entries = [link("here", "."), link(".pigeon-partial", "mine"), *bad_links, *bad_files, file("good")]

    def box(kind, pieces=(), **_):
        given = [piece | {"content_b64": base64.b64encode(b"x").decode()} for piece in pieces]
        return Result({"exit_code": 0, "entries": entries, "pieces": given})

    report = pull(full.remote(box), back)
    assert [set(report.skipped), set(report.failed)] == [{one["path"] for one in bad} for bad in (bad_links, bad_files)]
    assert (list(outside.iterdir()), {path.name for path in back.iterdir()}) == ([], {"mine", "here", "good"})


def test_pull_points_out_gits_settings_and_never_replaces_a_repositorys_own(root, full, tmp_path):
    plant(root, {".git/config": "first", ".git/hooks/a.sample": ""})
    assert pull(full.remote(), tmp_path / "back").runs_later == [".git/config"]
    plant(root, {".git/config": "second", ".git/hooks/pre-commit": "", ".git/HEAD": ""})
    report = pull(full.remote(), tmp_path / "back")
    assert (set(report.skipped), report.changed) == ({".git/config", ".git/hooks/pre-commit"}, 1)
    assert (tmp_path / "back" / ".git" / "config").read_text() == "first"


def test_large_replies_are_forgotten_only_after_they_were_read():
    buffer, subjects = ReplyBuffer(), [Subject("result", f"piece-{number}") for number in range(20)]
    for subject in subjects:
        buffer.expect(subject), buffer.put(join_text(subject, "x" * 300_000).encode())

    def kept(subject):
        return bool(list(buffer.follow(subject, 0, lambda: None)))

    assert all(map(kept, subjects))
    assert (kept(subjects[0]), kept(subjects[-1])) == (False, True)
