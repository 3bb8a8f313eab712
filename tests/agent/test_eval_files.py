"""Files of eval cases, as people save them."""

import pytest

from homing_pigeon.agent.evals.cases import MAX_FILE_BYTES, load_cases
from homing_pigeon.errors import UsageError

CLEAN = """\
cases:
  - name: café
    files:
      a.txt: |
        one
        two
    say: Which version?
    expect:
      contains: [1.10, no]
      max_calls: 2
"""
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


def load(tmp_path, content, *names):
    (tmp_path / "cases.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_cases([tmp_path / "cases.yaml"], names)


@pytest.mark.parametrize(
    "saved", [CLEAN, CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), CLEAN.replace("\n", "\r\n"), f"---\n{CLEAN}"]
)
def test_values_stay_as_they_were_typed(tmp_path, saved):
    (case,) = load(tmp_path, saved)
    assert (case.name, case.say, case.files) == ("café", ["Which version?"], {"a.txt": "one\ntwo\n"})
    assert (case.expect.contains, case.expect.max_calls) == (["1.10", "no"], 2)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.replace("contains", "contain"), r"cases\.1\.expect\.contain: unknown key, not one of contains"),
        (CLEAN.replace("say", "Say"), r"cases\.1\.Say: unknown key, not one of name, say"),
        (CLEAN + "      max_calls: 3\n", "line 11: `max_calls` is given twice"),
        (BOMB, "line 2: aliases"),
        ("cases: !!python/object/apply:os.getpid []", "line 1: aliases .* and tags"),
        (CLEAN.replace("    say", "\tsay"), "line 7: .*cannot start any token"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        ("", "must hold `cases:`"),
        ("cases: []", "at least 1"),
        ("cases: " + "{a: " * 400, "nests too deeply"),
        ("#" * (MAX_FILE_BYTES + 1), "larger than 256 KiB"),
        ("cases: [{name: a, say: b}]", "could never fail"),
        ("cases: [{name: a, say: b, expect: {contains: ''}}]", r"contains\.1: it is empty"),
        ("cases: [{name: a, say: b, expect: {matches: '('}}]", "not an RE2 pattern"),
        ("cases: [{name: a, say: b, expect: {unchanged: c}}]", "not among the case's `files`"),
        ("cases: [{name: a, say: b, judge: c, files: {../d: e}}]", r"cases\.1\.files\.\.\./d"),
        ("cases: [{name: a, say: b, judge: c}, {name: a, say: d, judge: e}]", "Two cases are named a"),
        ('cases: [{name: a, say: b, judge: c, "\\e[2J": d}]', r"\\x1b\[2J: unknown key"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_fault_is_named(tmp_path, saved, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, saved)


def test_an_unknown_case_is_not_an_empty_success(tmp_path):
    with pytest.raises(UsageError, match=r"no case cafe\. There are: café"):
        load(tmp_path, CLEAN, "cafe")
