"""A search that uses the texts of an earlier one answers as if it had read every file."""

import os
import random
import re
from dataclasses import replace

import pytest

from homing_pigeon.file_tools import prefilter, recent_texts, searching
from tests.support.file_tools import TOKEN, plant


@pytest.fixture(autouse=True)
def texts(monkeypatch):
    monkeypatch.setattr(recent_texts, "_SETTLED_NS", -(10**9))
    monkeypatch.setattr(searching, "recent_texts", fresh := recent_texts.RecentTexts())
    return fresh


def test_second_search_agrees_with_the_first(root, full, texts):
    rng = random.Random(2)
    files = {f"d{n % 3}/f{n}": "".join(rng.choices(["a", "b", "c", "\n", "\r\n"], k=n % 7)) for n in range(60)}
    plant(root, files)
    for pattern in ["^$", "ca$", "^bb", r"\Acc", r"cb\z", "(?-m)^ab", r"a\sb", "cab", "x*", "none"]:
        texts.__init__()
        first = full.search(pattern)
        assert texts.get("", [(root / "d0/f3").stat()]) == [re.sub("\r", "", files["d0/f3"]).encode()]
        assert full.search(pattern) == first


@pytest.mark.parametrize("batch_bytes", [1, 300, 10**6])
def test_matches_come_whole_and_in_order_however_the_files_are_batched(root, full, monkeypatch, batch_bytes):
    monkeypatch.setattr(prefilter, "_BATCH_BYTES", batch_bytes)
    wanted = sorted({0, 31, 32, 511, 512, 599, *random.Random(3).sample(range(600), 4)})
    plant(root, {f"f{n:03}": "hay\nneedle" if n in wanted else "hay\n" for n in range(600)})
    for _ in ("read", "kept"):
        assert full.search("^needle$").text == "".join(f"f{n:03}:2:needle\n" for n in wanted)
        assert full.search("absent").notes == ["No line matches. Files searched: 600."]


def test_changed_file_is_read_again_even_with_its_old_size_and_time(root, full):
    plant(root, {"f": "old"})
    before = (root / "f").stat()
    full.search("old")
    while (root / "f").stat().st_ctime_ns == before.st_ctime_ns:
        (root / "f").write_text("new")
        os.utime(root / "f", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert full.search("new").text == "f:1:new\n"


def test_file_that_has_just_changed_is_not_kept(root, full, texts, monkeypatch):
    monkeypatch.setattr(recent_texts, "_SETTLED_NS", 3600 * 10**9)
    plant(root, {"f": "text"})
    full.search("text")
    assert texts.get("", [(root / "f").stat()]) == [None]


def test_text_read_under_a_wider_view_or_policy_is_not_used(root, full, redacted):
    plant(root, {"f": TOKEN})
    assert TOKEN in full.search(TOKEN[:10]).text
    assert redacted.search(TOKEN[:10]).text == ""
    full.access = replace(full.access, may_read=lambda _path: False)
    assert full.search(TOKEN[:10]) == full.search("absent")


def test_memory_is_bounded(root, full, texts, monkeypatch):
    monkeypatch.setattr(recent_texts, "_MOST_BYTES", 5000)
    plant(root, {f"f{n}": "x" * 2000 + "y" for n in range(5)})
    assert len(full.search("y").members["matches"]) == 5
    assert texts.get("", map(os.stat, root.iterdir())).count(None) == 3
