import base64
import random
import re

import pytest

from homing_pigeon.file_tools import access
from homing_pigeon.workspaces.files import FileError
from homing_pigeon.workspaces.globs import glob_matcher
from tests.support.file_tools import PNG, TOKEN, plant

KEY_LINES = [base64.b64encode(random.Random(n).randbytes(48)).decode() for n in range(5)]
KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])


def test_ranges_and_searches_agree_with_the_whole_file_however_it_is_read(root, full, monkeypatch):
    rng = random.Random(1)
    for _ in range(150):
        monkeypatch.setattr(access, "CHUNK_BYTES", rng.randint(1, 12))
        text = "".join(rng.choices(["a", "b", "é", "\n", "\r\n"], k=rng.randint(1, 40)))
        plant(root, {"f": text})
        lines = re.findall(r"[^\n]*\n|[^\n]+", text)
        offset, limit = rng.randint(1, len(lines)), rng.randint(1, 5)
        answer = full.read("f", offset=offset, limit=limit)
        assert (answer.text, answer.members["file"]["total_lines"]) == (
            "".join(lines[offset - 1 :][:limit]),
            len(lines),
        )
        pattern, bare = rng.choice(["^$", "a$", "^b", "a[^b]*é", "x*"]), [line.rstrip("\r\n") for line in lines]
        expected = [(number, line) for number, line in enumerate(bare, 1) if re.search(pattern, line)]
        assert [(match["line"], match["text"]) for match in full.search(pattern).members["matches"]] == expected


def test_utf16_is_named_as_the_cause_in_each_view(root, full, redacted):
    (root / "notes.txt").write_text("saved by Notepad\r\n", encoding="utf-16")
    for tools in (full, redacted):
        with pytest.raises(FileError, match="iconv"):
            tools.read("notes.txt")
        with pytest.raises(FileError, match="iconv"):
            tools.edit("notes.txt", "saved", "kept")


def test_a_range_inside_a_secret_says_why_it_is_empty(root, redacted):
    plant(root, {"key.pem": KEY})
    answer = redacted.read("key.pem", offset=3, limit=2)
    assert (answer.text, "redacted secret" in answer.notes[0]) == ("\n\n", True)


def test_long_file_comes_in_whole_lines_and_says_how_to_go_on(root, full):
    plant(root, {"f": "12345\n" * 10, "wide": "é" * 200_000 + "\nend\n", "empty": ""})
    answer = full.read("f", max_chars=20)
    assert (answer.text, answer.members["file"]["next_offset"]) == ("12345\n" * 3, 4)
    assert "offset 4" in answer.notes[0]
    wide = full.read("wide")
    assert (wide.text, "too long" in wide.notes[0]) == ("é" * 50_000, True)
    assert full.read("empty").members["file"]["total_lines"] == 0
    with pytest.raises(FileError, match="it has 10 lines"):
        full.read("f", offset=11)


def test_pictures_and_other_binary_content_need_the_full_view(root, full, redacted):
    plant(
        root, {"a": PNG, "big": PNG * 1000, "wide.txt": TOKEN.encode("utf-16-le"), "latin": "café\n".encode("latin-1")}
    )
    picture = full.read("a").members["file"]
    assert (picture["media_type"], base64.b64decode(picture["content_b64"])) == ("image/png", PNG)
    with pytest.raises(FileError, match="max_output_file_bytes"):
        full.read("big")
    for name in ("a", "wide.txt"):
        with pytest.raises(FileError, match="max_result_view"):
            redacted.read(name)
    assert redacted.search("caf|PNG|g").text == "latin:1:caf\ufffd\n"


def test_no_range_or_pattern_gets_a_secret_in_pieces(root, redacted):
    plant(root, {"f": f"first\ntoken = {TOKEN}\n{KEY}\nlast\n"})
    shown = "".join(redacted.read("f", offset=number, limit=1).text for number in range(1, 11))
    assert shown == "first\ntoken = [REDACTED:github_token]\n[REDACTED:private_key]" + "\n" * 7 + "last\n"
    for piece in (TOKEN[:5], TOKEN[-6:], re.escape(KEY_LINES[2][:8])):
        assert redacted.search(piece).members["matches"] == []
    assert redacted.search("last").text == "f:10:last\n"


def test_no_glob_or_order_tells_a_secret_name(root, redacted):
    plant(root, {f"{TOKEN}/inside": "x", "ghp_A": "", "ghp_Z": ""})
    (root / "link").symlink_to(TOKEN)
    assert (
        redacted.list(glob="ghp_Q*").members["entries"]
        == redacted.search("x", glob="ghp_Q*/*").members["matches"]
        == []
    )
    mark = "[REDACTED:github_token]"
    assert redacted.list().text == f"{mark}/\n{mark}/inside\t1\nghp_A\t0\nghp_Z\t0\nlink -> {mark}\n"
    assert [redacted.list(max_chars=n).members["entries"][0]["path"] for n in (26, 34)] == [mark, mark]
    assert redacted.search("x", path="link").text == f"{mark}/inside:1:x\n"


def test_listing_puts_the_top_first_and_names_what_it_passes_over(root, full):
    plant(
        root, {"a/b/c/deep.py": "hit", "z.py": "hit", "node_modules/m/i.py": "hit", "private/p.py": "hit", "x\ny": ""}
    )
    cut = full.list(max_chars=32)
    assert (cut.text, cut.members["truncated"]) == ("a/\nnode_modules/\nx\\ny\t0\nz.py\t3\n", True)
    found = full.search("hit")
    assert (found.text, "node_modules" in found.notes[0]) == ("z.py:1:hit\na/b/c/deep.py:1:hit\n", True)
    for members in ({"path": "node_modules"}, {"glob": "node_modules/**"}, {"path": "node_modules/m/i.py"}):
        assert full.search("hit", **members).text == "node_modules/m/i.py:1:hit\n"
    assert full.list(path="a", glob="b/*/*.py").text == "a/b/c/deep.py\t3\n"
    with pytest.raises(FileError, match="no such"):
        full.list(path="typo")


def test_search_shows_the_match_in_a_long_line_and_explains_a_bad_pattern(root, full):
    plant(root, {"min.js": "a" * 500_000 + "needle" + "a" * 5000, "bom": "\ufeffneedle"})
    assert [len(match["text"]) for match in full.search("^needle|aneedle").members["matches"]] == [6, 406]
    assert full.search("(a+)+b").members["matches"] == []
    with pytest.raises(FileError, match=r"missing \).*total\("):
        full.search("total(")


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("*.py", ["a.py", "x/y/.b.py"], ["a.pyc", "a.py/b"]),
        ("src/*.py", ["src/a.py"], ["src/x/a.py", "x/src/a.py"]),
        ("./src/**/*.{ts,tsx}", ["src/a.ts", "src/x/y/a.tsx"], ["src/a.js", "srcx/a.ts"]),
        ("app/[id]/*", ["app/[id]/page", "app/i/page"], ["app/id/page"]),
        ("[user-id]", ["[user-id]"], ["u"]),
        ("[!a-c]?", ["dé"], ["ad", "d"]),
        ("Résumé (1), b+.txt", ["Résumé (1), b+.txt"], ["Résumé 1, b.txt"]),
    ],
)
def test_globs(glob, matching, others):
    assert list(filter(glob_matcher(glob), matching + others)) == matching
