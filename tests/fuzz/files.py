"""Targets for globs, diffs, edits, and the listings and pieces of a push or a pull."""

import base64
import fnmatch
import hashlib
import json
import os
import re
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from homing_pigeon.console.diffs import diff_rows
from homing_pigeon.sender import Result
from homing_pigeon.sender.pull import pull_tree
from homing_pigeon.sender.transfer import PARTIAL_FOLDER, RemoteTree, TransferError
from homing_pigeon.workspaces.changes.diff import diff_file
from homing_pigeon.workspaces.changes.versions import Change, Version
from homing_pigeon.workspaces.files import FileError
from homing_pigeon.workspaces.globs import glob_matcher
from tests.fuzz.inputs import fields, texts
from tests.support.file_tools import Tools
from tests.support.trees import contents


def glob(data):
    """A glob with every character escaped matches its own text, and a simple one agrees with fnmatch."""
    pattern, path = texts(data, 2)
    with suppress(ValueError):
        matched = glob_matcher(pattern)(path)
        if not re.search(r"[\[{\\/]|\*\*", pattern) and "/" not in path:
            assert matched == fnmatch.fnmatchcase(path, pattern)
    if name := path.strip("/"):
        assert glob_matcher("".join(letter if letter == "/" else f"\\{letter}" for letter in name))(name)


def patched(old, diff):
    """What `patch` would make of the old text, with every line number and line of context checked."""
    lines, made, at = re.findall(r"[^\n]*\n|[^\n]+", old), [], 0
    for hunk in re.split(r"(?m)^(?=@@ -)", diff)[1:]:
        head, body = hunk.split("\n", 1)
        start, length, new_start, new_length = map(int, re.findall(r"\d+", head))
        rows = [text + "\n" * (not last) for text, last in re.findall(r"([^\n]+)\n(\\ No newline[^\n]*\n)?", body)]
        before, after = ([row[1:] for row in rows if row[0] in kinds] for kinds in (" -", " +"))
        start -= bool(length)
        made += lines[at:start]
        assert at <= start and lines[start : start + length] == before
        assert (len(made), len(after)) == (new_start - bool(new_length), new_length)
        made, at = made + after, start + length
    return "".join(made + lines[at:])


def diff(data):
    """The diff turns the old text into the new, whatever the file is named, and the console shows each changed line."""
    old, new, name = fields(data, 3)
    sides = (Version("file", 0o644, len(side), 0, hashlib.sha256(side).hexdigest()) for side in (old, new))
    shown = diff_file(Change(os.fsdecode(name) or "a", *sides), old, new)
    if not shown.omitted:
        old, new = (side.decode(errors="backslashreplace") for side in (old, new))
        assert patched(old, shown.text) == new
        changed = [row for row in diff_rows(shown.text) if row.kind in ("add", "remove") and row.number is not None]
        assert len(changed) == len(re.findall(r"\n[-+]", shown.text.partition("\n@@")[2]))


@contextmanager
def _folder_with_a_way_out():
    """A folder with links to one beside it, which must stay as it is."""
    with tempfile.TemporaryDirectory() as top:
        root, outside = Path(top, "root"), Path(top, "outside")
        (root / "private").mkdir(parents=True)
        outside.mkdir()
        (outside / "kept").write_text("kept")
        (root / "out").symlink_to("../outside")
        (root / "kept").symlink_to(outside / "kept")
        before = contents(outside)
        yield root
        assert contents(outside) == before and {path.name for path in Path(top).iterdir()} <= {
            "root",
            "outside",
            "partial",
        }


def edit(data):
    """An edit replaces exactly what it names, or changes nothing. A read gives the text back."""
    content, (_, old, new) = fields(data, 2)[0], texts(data, 3)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "a")).write_bytes(content)
        tools = Tools(Path(folder), redacted=False)
        with suppress(FileError):
            read = tools.read("a")
            assert "media_type" in read.members["file"] or read.text == content.decode(errors="replace")
        try:
            tools.edit("a", old, new)
        except (FileError, ValidationError):
            assert file.read_bytes() == content
            return
        spellings = [[text.encode().replace(b"\n", end) for text in (old, new)] for end in (b"\n", b"\r\n")]
        assert file.read_bytes() in [content.replace(a, b) for a, b in spellings if content.count(a) == 1]


_CONTENT = b"0123456789"
_DIGEST = hashlib.sha384(_CONTENT).hexdigest()


def _entries(data):
    """A line is `f PATH OFFSET LENGTH`, `d PATH`, `l PATH TARGET`, or an entry in JSON."""
    for line in data.decode(errors="replace").split("\n")[:12]:
        kind, path, third, fourth = [*line.split(" "), "", "", ""][:4]
        if kind == "f":
            offset, length = (ord(word[:1] or "0") % 16 for word in (third, fourth))
            piece = {"offset": offset, "content_b64": base64.b64encode(_CONTENT[offset:][:length]).decode()}
            yield {"path": path, "type": "file", "size": len(_CONTENT), "sha384": _DIGEST} | piece
        elif kind in ("d", "l"):
            yield {"path": path, "type": "folder"} if kind == "d" else {"path": path, "type": "link", "target": third}
        else:
            with suppress(ValueError, RecursionError):
                if isinstance(entry := json.loads(line), dict):
                    yield entry


def _check_whole(root, digests):
    for path, (_, content) in contents(root).items():
        if isinstance(content, bytes) and not path.startswith(PARTIAL_FOLDER):
            assert hashlib.sha384(content).hexdigest() in digests


def pushed_pieces(data):
    """In any order of pieces, a file appears only whole, and nothing outside or hidden is written."""
    with _folder_with_a_way_out() as root:
        tools, entries = Tools(root, redacted=False), list(_entries(data))
        for entry in entries:
            with suppress(ValidationError):
                tools.run("put_files", "w", entries=[entry])
        _check_whole(root, [entry.get("sha384") for entry in entries])
        assert not any((root / "private").iterdir())


def pulled_tree(data):
    """Whatever the box lists, nothing outside is written, and no new link leads there."""
    listing = [
        {name: value for name, value in entry.items() if name not in ("offset", "content_b64")}
        for entry in _entries(data)
    ]

    def box(kind, pieces=(), **_):
        given = [{"content_b64": base64.b64encode(_CONTENT[piece["offset"] :][:4]).decode()} for piece in pieces]
        return Result({"exit_code": 0, "entries": listing, "pieces": given})

    with _folder_with_a_way_out() as root:
        for planted in ("out", "kept"):
            (root / planted).rename(root / f"owner's {planted}")
        listing = [entry | {"path": "owner's out/a"} if entry.get("path") == "out/a" else entry for entry in listing]
        with suppress(TransferError):
            pull_tree(RemoteTree(box, "w", 30_000), root, [], lambda *_: None)
        _check_whole(root, [entry.get("sha384") for entry in listing])
        for path, (_, target) in contents(root).items():
            if isinstance(target, str) and "owner's" not in path + target:
                assert Path(os.path.realpath(root / path)).is_relative_to(root.resolve())


_TREES = [
    "f a/b 0 4\nf a/b 2 4\nf a/b 6 4\nd c/d\nl c/e ../a\nf c/e/f 0 :\nf out/a 0 :\nf kept 0 :\nl up a/../..",
    'f PRIVATE/a 0 :\nl .git/config a\n{"path": "a", "type": "folder", "mode": 0, "mtime_ns": 1, "size": 0}',
]
SEEDS = {
    glob: ["src/**/*.{ts,tsx}\0src/a/b.ts", "[!a-c]?\\*[id]\0dé*i", "a*b?\0a-bc"],
    diff: ["a\nb\nc\nd\ne\nf\ng\nh\ni\nj\nk\nk\nl\0b\nc\nd\ne\nf\ng\nh\nk\nj\n@@ -1\n--\r\nl\n\0a b\n@@ -1"],
    edit: ["one\r\ntwo\r\naaa\0one\ntwo\0x\ny", "é [REDACTED:a] b\n\0 b\0[REDACTED:b]"],
    pushed_pieces: _TREES,
    pulled_tree: _TREES,
}
