import io
import os

import pytest

from homing_pigeon.protocol.fields import file_name
from homing_pigeon.workspaces.files import FileError, MissingFile, WorkspaceFiles
from homing_pigeon.workspaces.workdir import Workdir


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "app"
    (root / "src").mkdir(parents=True), (root / "keys").mkdir()
    for name in ("outside", "app/.env", "app/keys/id"):
        (tmp_path / name).write_text("private")
    (root / "src" / "a.py").write_text("code")
    return root


def offered(root, writable=True):
    hidden = (root / ".env", root / "keys")
    return WorkspaceFiles(Workdir(root.parent, root, lasting=True, offered=True, writable=writable, hidden=hidden))


def read(files, path):
    with files.open(files.resolve(path)) as file:
        return file.read()


@pytest.mark.parametrize("target", ["src/a.py", "./src/../src/a.py", "/work/src/a.py", "{root}/src/a.py"])
def test_link_within_the_workspace_is_followed(root, target):
    (root / "link").symlink_to(target.format(root=root))
    assert read(offered(root), "link") == b"code"


@pytest.mark.parametrize(
    "target",
    ["../outside", "{root}/../outside", "{root.parent}/outside", ".env", ".ENV", "keys/id", "link", "/work/.env"],
)
def test_no_link_leads_out_or_to_what_is_hidden(root, target):
    (root / "link").symlink_to(target.format(root=root))
    with pytest.raises(FileError, match=r"^link: (a link|the links|the owner has hidden)"):
        read(offered(root), "link")


def test_only_resolve_follows_a_link(root):
    (root / "up").symlink_to(root.parent), (root / "out").symlink_to(root.parent / "outside")
    files = offered(root)
    for act in (files.open, files.stat, lambda path: files.write(path, io.BytesIO())):
        for path in ("up/outside", "../outside", "keys/id", ".env"):
            with pytest.raises(FileError):
                act(path)
    files.write("out", io.BytesIO(b"new"))
    assert ((root / "out").read_text(), (root.parent / "outside").read_text()) == ("new", "private")


def test_children_are_in_order_and_leave_out_what_is_hidden(root):
    (root / "up").symlink_to(".."), os.mkfifo(root / "pipe")
    found = [(entry.path, entry.type) for entry in offered(root).children()]
    assert found == [("pipe", "other"), ("src", "folder"), ("up", "link")]
    with pytest.raises(FileError, match="not a regular file"):
        offered(root).open("pipe")


def test_write_makes_folders_keeps_the_mode_and_leaves_nothing_if_it_fails(root):
    files = offered(root)
    (root / "src" / "a.py").chmod(0o775)
    files.write("src/a.py", io.BytesIO(b"new")), files.write("a/b/c", io.BytesIO(b""), 0o600)
    assert (files.stat("src/a.py").mode, files.stat("a/b/c").mode) == (0o775, 0o600)
    with pytest.raises(FileError, match="it is a folder"):
        files.write("a/b", io.BytesIO(b""))
    assert [path.name for path in (root / "a").iterdir()] == ["b"]
    with pytest.raises(MissingFile):
        files.open("a/b/d")


def test_read_only_folder_takes_no_change(root):
    files = offered(root, writable=False)
    for act in (files.make_folder, lambda path: files.link(path, "x")):
        with pytest.raises(FileError, match="read-only"):
            act("src/a.py")


@pytest.mark.needs_root
def test_root_is_held_to_another_users_permissions(root):
    os.chown(root / "src", 1234, 1234), os.chown(root / "src" / "a.py", 1234, 1234)
    (root / "src" / "a.py").chmod(0o600)
    files = offered(root)
    for act in (lambda: files.open("src/a.py"), lambda: files.write("src/new/b", io.BytesIO())):
        with pytest.raises(FileError, match="permissions"):
            act()
    assert [path.name for path in (root / "src").iterdir()] == ["a.py"]


def test_file_names():
    names = ["app/[id]/page.tsx", "+page.svelte", "Résumé 2.txt", "-rf", "a\\b"]
    assert [file_name(name) for name in [*names, "./a//b/"]] == [*names, "a/b"]
    for name in ("", ".", "/etc/passwd", "a/../b", "a\nb", "a\0", "\x9b", "\udcff", "é" * 128):
        with pytest.raises(ValueError, match="path"):
            file_name(name)


@pytest.mark.parametrize("change", ["grown", "removed", "linked", "piped"])
def test_quick_reader_gives_nothing_of_a_file_that_changed_since_it_was_listed(root, change):
    files, path = offered(root), root / "src" / "a.py"
    [listed] = files.children("src")
    with files.reader() as read_listed:
        assert read_listed(listed) == b"code"
        if change == "grown":
            path.write_text("more code")
        else:
            path.unlink()
        if change == "linked":
            path.symlink_to(root / ".env")
        if change == "piped":
            os.mkfifo(path)
        assert read_listed(listed) is None
