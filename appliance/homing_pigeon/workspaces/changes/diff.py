"""Write changes as unified diffs, in time that grows little faster than the files."""

import bisect
import difflib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from homing_pigeon.workspaces.changes.versions import Change, Version, same_content, shown_name
from homing_pigeon.workspaces.plain_text import is_text

_CONTEXT = 3
_MOST_PAIRS = 40_000  # difflib's time can grow with the cube of its input, so it gets only small stretches
_GIT_TYPES = {"file": 0o100000, "link": 0o120000}

Edit = tuple[int, int, int, int]  # old[a:b] becomes new[c:d]
Redact = Callable[[bytes], bytes]


@dataclass(frozen=True)
class FileDiff:
    text: str
    omitted: str | None = None  # why the content is not in the text
    hides_new_text: bool = False  # whether redaction covers something that the change adds


def diff_file(change: Change, old: bytes | None, new: bytes | None, redact: Redact | None = None) -> FileDiff:
    """Describe one change. `old` and `new` are its two contents: empty for nothing, and None where not at hand.

    Each side is redacted whole before they are compared, so that a hunk cannot show a part of a secret.
    """
    name = shown_name(change.path)
    name = redact(name.encode()).decode(errors="replace") if redact else name
    before, after = (side if side and side.kind in _GIT_TYPES else None for side in (change.before, change.after))
    head = _other_kinds(change, name)
    if not (before or after):
        return FileDiff(head)
    head += f"diff --git a/{name} b/{name}\n{_modes(before, after)}"
    if same_content(before, after) and (before != after or old is not None):
        return FileDiff(head)
    if old is None or new is None:
        return _without_content(head, name, "too large, not kept, or not for this key")
    if not (is_text(old) and is_text(new)):
        return _without_content(head, name, f"binary, {len(old):,} bytes before and {len(new):,} after")
    shown_old, shown_new = (redact(old), redact(new)) if redact else (old, new)
    hides = shown_new != new and not set(new.split(b"\n")) - set(shown_new.split(b"\n")) <= set(old.split(b"\n"))
    if shown_old == shown_new and old != new:
        return FileDiff(f"{head}# {name}: only redacted text has changed\n", None, hides)
    if hunks := "".join(_hunks(_lines(shown_old), _lines(shown_new))):
        tab = "\t" if " " in name else ""  # so that `patch` knows where the name ends
        head += f"--- {f'a/{name}{tab}' if before else '/dev/null'}\n+++ {f'b/{name}{tab}' if after else '/dev/null'}\n"
    return FileDiff(head + hunks, None, hides)


def _without_content(head: str, name: str, why: str) -> FileDiff:
    return FileDiff(f"{head}# {name}: content not shown ({why})\n", why)


def _other_kinds(change: Change, name: str) -> str:
    """Describe the folders and special files in a change, for which a unified diff has no form."""
    before, after = (side if side and side.kind not in _GIT_TYPES else None for side in (change.before, change.after))
    if before and after and before.kind == after.kind:
        return f"# {name}: mode changed from {before.mode:o} to {after.mode:o}\n"
    nouns = {"folder": "folder", "special": "special file"}
    return "".join(
        f"# {name}: {nouns[side.kind]} {verb}\n" for side, verb in ((before, "removed"), (after, "added")) if side
    )


def _modes(before: Version | None, after: Version | None) -> str:
    old, new = (side and f"{_GIT_TYPES[side.kind] | side.mode:o}" for side in (before, after))
    if old is None:
        return f"new file mode {new}\n"
    if new is None:
        return f"deleted file mode {old}\n"
    return "" if old == new else f"old mode {old}\nnew mode {new}\n"


def _lines(content: bytes) -> list[str]:
    *whole, last = content.decode(errors="backslashreplace").split("\n")
    return [f"{line}\n" for line in whole] + ([f"{last}\n\\ No newline at end of file\n"] if last else [])


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    groups: list[list[Edit]] = []
    for edit in _edits(old, new):
        if groups and edit[0] - groups[-1][-1][1] <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    for group in groups:
        lead, trail = min(_CONTEXT, group[0][0]), min(_CONTEXT, len(old) - group[-1][1])
        position, end = group[0][0] - lead, group[-1][1] + trail
        yield f"@@ -{_span(position, end)} +{_span(group[0][2] - lead, group[-1][3] + trail)} @@\n"
        for a, b, c, d in group:
            yield from (f" {line}" for line in old[position:a])
            yield from (f"-{line}" for line in old[a:b])
            yield from (f"+{line}" for line in new[c:d])
            position = b
        yield from (f" {line}" for line in old[position:end])


def _span(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def _edits(old: Sequence[str], new: Sequence[str]) -> Iterator[Edit]:
    a = c = 0
    budget = 100 * _MOST_PAIRS
    for anchor_old, anchor_new in (*_anchors(old, new), (len(old), len(new))):
        b, d = anchor_old, anchor_new
        while a < b and c < d and old[a] == new[c]:
            a, c = a + 1, c + 1
        while a < b and c < d and old[b - 1] == new[d - 1]:
            b, d = b - 1, d - 1
        if 1 < (pairs := (b - a) * (d - c)) <= min(_MOST_PAIRS, budget):
            budget -= pairs
            for tag, i, j, k, m in difflib.SequenceMatcher(None, old[a:b], new[c:d]).get_opcodes():
                if tag != "equal":
                    yield a + i, a + j, c + k, c + m
        elif a < b or c < d:
            yield a, b, c, d
        a, c = anchor_old + 1, anchor_new + 1


def _anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Return the longest run of lines that occur once on each side and in the same order, as in a patience diff."""
    in_old, in_new = Counter(old), Counter(new)
    place = {line: number for number, line in enumerate(new) if in_new[line] == 1}
    pairs = [(number, place[line]) for number, line in enumerate(old) if in_old[line] == 1 and line in place]
    ends: list[int] = []  # for each length, the pair that ends the best run of that length
    previous = []
    for index, (_, position) in enumerate(pairs):
        length = bisect.bisect_left(ends, position, key=lambda end: pairs[end][1])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    run, index = [], ends[-1] if ends else -1
    while index >= 0:
        run.append(pairs[index])
        index = previous[index]
    return run[::-1]
