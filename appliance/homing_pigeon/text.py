"""Keeping other people's text from steering a terminal, a log or a reader."""

import io
import re
import sys
from collections.abc import Iterable

# Control characters, and those that reorder or hide text.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
_IN_A_BLOCK = re.compile(f"[{_UNSAFE}]")
_IN_A_LINE = re.compile(f"[{_UNSAFE}\t\n]")


def printable(text: str) -> str:
    """The text with line breaks and tabs kept, and every other control character spelled out."""
    return _IN_A_BLOCK.sub(_spell, text)


def one_line(text: str, limit: int = 2000) -> str:
    return _IN_A_LINE.sub(_spell, text[:limit]) + ("..." if len(text) > limit else "")


def spell_out_what_the_locale_lacks() -> None:
    """Make stdout escape the characters that its encoding lacks. Python does so on stderr, but on stdout it raises."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _spell(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> list[str]:
    """The choice that is most like a misspelled word, as a list that is empty if none is alike enough."""
    from difflib import get_close_matches  # large, and an idle runner has no use for it

    return get_close_matches(word, choices, 1, likeness)
