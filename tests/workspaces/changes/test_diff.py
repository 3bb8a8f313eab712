import random
import subprocess

import pytest

from homing_pigeon.disclosure.redaction import Redactor
from homing_pigeon.workspaces.changes.diff import diff_file
from homing_pigeon.workspaces.changes.versions import Change, Version

CHANGE = Change("a file", Version("file", 0o644, content="old"), Version("file", 0o644, content="new"))


def redact(content):
    return b"".join(Redactor().stream([content], set()))


@pytest.mark.needs("git")
def test_git_applies_random_diffs(tmp_path):
    dice, patch, wanted = random.Random(1), "", {}
    for number in range(150):
        old = [
            f"{dice.randrange(dice.choice([3, 500]))}{dice.choice(['', chr(13)])}\n" for _ in range(dice.randrange(60))
        ]
        new = [dice.choice([line] * 8 + ["", "new\n", line * 2]) for line in old] + ["end"]
        old, new = ("".join(lines).encode()[: dice.choice([None, -1])] for lines in (old, new))
        name = f"file {number}"
        (tmp_path / name).write_bytes(old)
        patch, wanted[name] = patch + diff_file(CHANGE._replace(path=name), old, new).text, new
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=tmp_path, check=True)
    assert {name: (tmp_path / name).read_bytes() for name in wanted} == wanted


def test_a_hunk_far_from_a_keys_first_line_shows_none_of_the_key():
    dice = random.Random(2)
    body = ["".join(dice.choices("ABCDEFGHabcdefgh0123456789+/", k=64)) for _ in range(25)]
    old = "\n".join(["-----BEGIN PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----", ""]).encode()
    diff = diff_file(CHANGE, old, old.replace(body[12].encode(), body[12][::-1].encode()), redact)
    assert not any(line in diff.text or line[::-1] in diff.text for line in body)
    assert ("only redacted text" in diff.text, diff.hides_new_text) == (True, True)


def test_a_secret_that_was_there_before_hides_nothing_new():
    old = b"token = ghp_" + b"Zk3vQ8rT1mWx" * 3 + b"\ndebug = no\n"
    diff = diff_file(CHANGE, old, old.replace(b"= no", b"= yes"), redact)
    assert ("ghp_" in diff.text, "+debug = yes" in diff.text, diff.hides_new_text) == (False, True, False)


def test_a_name_cannot_forge_lines_and_binary_content_is_not_shown():
    diff = diff_file(CHANGE._replace(path="a\n+++ b"), b"", b"secret\0")
    assert ("\n+++" in diff.text, "secret" in diff.text, diff.omitted.startswith("binary")) == (False, False, True)


def test_every_other_line_of_a_long_file_gives_a_minimal_diff():
    old = [f"{number}\n" for number in range(60_000)]
    new = [line if number % 2 else f"x{line}" for number, line in enumerate(old)]
    assert diff_file(CHANGE, "".join(old).encode(), "".join(new).encode()).text.count("\n+x") == 30_000
