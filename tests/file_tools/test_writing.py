import pytest

from homing_pigeon.workspaces.files import FileError
from tests.support.file_tools import TOKEN, plant

MARK = "[REDACTED:github_token]"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"\xef\xbb\xbfone\r\ntwo\xff", "one", "1", b"\xef\xbb\xbf1\r\ntwo\xff"),
        (b"a\r\nb\r\nc", "a\nb", "x\ny", b"x\r\ny\r\nc"),
        (b"a\r\nb\r\n", "a", "x\ny", b"x\r\ny\r\nb\r\n"),
        (b"a\r\nb\nc\n", "b\nc", "x\ny", b"a\r\nx\ny\n"),
        (b"a\r\nb", "\r\n", "\n", b"a\nb"),
        (b"keep drop", " drop", "", b"keep"),
    ],
)
def test_edit_keeps_line_ends_and_every_other_byte(root, redacted, before, old, new, after):
    plant(root, {"f": before})
    redacted.edit("f", old, new)
    assert (root / "f").read_bytes() == after


def test_edit_needs_exactly_one_match_unless_told_otherwise(root, full):
    plant(root, {"f": "aaa\nx x"})
    for old, cause in (("y", "not in the file"), ("x", "2 times"), ("aa", "2 times")):
        with pytest.raises(FileError, match=cause):
            full.edit("f", old, "z")
    assert full.edit("f", "x", "z", replace_all=True).members["file"] == {"path": "f", "replacements": 2, "line": 2}
    assert (root / "f").read_text() == "aaa\nz z"


def test_edit_cannot_make_a_huge_file(root, full):
    plant(root, {"f": "a" * 100_000})
    with pytest.raises(FileError, match="up to"):
        full.edit("f", "a", "b" * 100_000, replace_all=True)


def test_right_and_wrong_guesses_at_a_secret_get_the_same_answer(root, redacted):
    plant(root, {"f": f"Q = {TOKEN}\n"})
    answers = set()
    for guess in ("= ghp_Qw", "= ghp_Zz", TOKEN, TOKEN[-4:] + "\n"):
        with pytest.raises(FileError) as refusal:
            redacted.edit("f", guess, guess)
        answers.add(str(refusal.value))
    assert len(answers) == 1
    assert redacted.edit("f", "Q", "name", replace_all=True).members["file"]["replacements"] == 1
    assert (root / "f").read_text() == f"name = {TOKEN}\n"


@pytest.mark.parametrize(("old", "new"), [("://", " "), ("@db", " db"), ("me:", "me/")])
def test_edit_cannot_take_away_what_marks_a_secret_as_one(root, redacted, old, new):
    plant(root, {"f": "url = postgres://me:hunter22@db/app\n"})
    with pytest.raises(FileError, match="would show it"):
        redacted.edit("f", old, new)
    redacted.edit("f", "db/app", "other/app")
    assert (root / "f").read_text() == "url = postgres://me:hunter22@other/app\n"


def test_no_new_mark_is_written_but_a_file_may_keep_its_own(root, redacted):
    plant(root, {"f": f"a = {TOKEN}\n", "doc": f"It shows {MARK}.\n"})
    for write in (
        lambda: redacted.write("f", f"a = {MARK}\n"),
        lambda: redacted.write("new", MARK),
        lambda: redacted.write("doc", MARK * 2),
        lambda: redacted.edit("f", "a = ", f"b = {MARK}"),
    ):
        with pytest.raises(FileError, match="edit_file"):
            write()
    with pytest.raises(FileError, match="one side"):
        redacted.edit("f", f"a = {MARK}", f"b = {MARK}")
    redacted.edit("doc", f"shows {MARK}", f"prints {MARK}")
    assert {path.name: path.read_text() for path in root.iterdir()} == {
        "f": f"a = {TOKEN}\n",
        "doc": f"It prints {MARK}.\n",
    }


def test_write_goes_through_a_link_inside_as_a_jobs_would(root, full):
    plant(root, {"real": "old"}), (root / "alias").symlink_to("real")
    assert full.write("alias", "new").members["file"]["created"] is False
    assert ((root / "alias").is_symlink(), (root / "real").read_text()) == (True, "new")
