"""Shorten a reply to the size that a host accepts, keeping the head and the tail of whatever is long."""

import json
from bisect import bisect_right
from typing import Any

Reply = dict[str, Any]

_NEVER_CUT = ("job_id", "note", "next")
_SHORTEST_TEXT = 60
_SHORT_LIST = 64  # a runbook's steps all stay for as long as their output can give way
_CHARS_PER_ITEM = 40


def as_json(reply: Reply) -> str:
    return json.dumps(reply, ensure_ascii=False)


def shortened(reply: Reply, max_chars: int, advice: str) -> Reply:
    """The reply itself if its JSON fits. Otherwise a copy that does, whose `shortened` says how to get the rest.

    Every text and list gets the same allowance, so a short stderr stays whole beside a long stdout.
    """
    if (size := len(as_json(reply))) <= max_chars:
        return reply
    kept = {name: reply[name] for name in _NEVER_CUT if name in reply}
    kept["shortened"] = f"Parts are left out. {advice} All of it needs max_chars={size}."

    def within(allowance: int) -> Reply:
        return {**_cut(reply, allowance), **kept}

    fitting = bisect_right(range(max_chars), max_chars, key=lambda allowance: len(as_json(within(allowance))))
    if fitting:
        return within(fitting - 1)
    return {name: kept[name] for name in ("job_id", "shortened") if name in kept}


def _cut(value: Any, allowance: int) -> Any:
    if isinstance(value, str):
        return cut_text(value, max(allowance, _SHORTEST_TEXT))
    if isinstance(value, list):
        return [_cut(item, allowance) for item in _cut_list(value, allowance)]
    if not isinstance(value, dict):
        return value
    if len(value.get("content_b64", "")) > allowance:  # a part of it would decode to a damaged file
        value = {name: member for name, member in value.items() if name != "content_b64"}
        value["omitted"] = "too large for max_chars"
    return {name: _cut(member, allowance) for name, member in value.items()}


def cut_text(text: str, most: int) -> str:
    """About `most` characters of the text's head and tail, with a mark of under 60 between them."""
    if len(text) <= most + _SHORTEST_TEXT:
        return text
    head, tail = text[: most // 2], text[-(most // 2) :]
    # Cut between lines where that loses little, so that half a line is not taken for a whole one.
    if (end := head.rfind("\n")) > len(head) // 2:
        head = head[:end]
    if (start := tail.find("\n")) < len(tail) // 2:
        tail = tail[start + 1 :]
    return f"{head}\n[... {len(text) - len(head) - len(tail)} characters left out ...]\n{tail}"


def _cut_list(items: list[Any], allowance: int) -> list[Any]:
    half = max(1, min(allowance, max(_SHORT_LIST, allowance // _CHARS_PER_ITEM)) // 2)
    if len(items) <= 2 * half + 1:
        return items
    return [*items[:half], f"[... {len(items) - 2 * half} left out ...]", *items[-half:]]
