"""The readable form of a reply: one member to a line, then each output as plain lines, then a signature.

It holds the same members as the JSON form, and `parse` gives them back exactly. The lines that set outputs apart
carry a tag that is derived from the secret, so a job cannot print one and pass its output off as the box's words.
"""

import base64
import hmac
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from homing_pigeon.protocol.errors import Unverified
from homing_pigeon.protocol.keys import Keyring
from homing_pigeon.protocol.signing import compact, mac

TAG_DIGITS = 12

_OPENING = "Homing Pigeon reply"
_FIRST_LINE = re.compile(rf"^{_OPENING} ([0-9a-f]{{{TAG_DIGITS}}})$", re.M)
_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_STREAMS = ("stdout", "stderr", "tail", "answer")
_LINE_LISTS = ("lines", "matches")
# Mail does not keep control characters, and terminals obey them. Unicode has a visible picture of each.
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"}
_CONTROLS = {picture: code for code, picture in _PICTURES.items()}
_NOT_SHOWN_AS_LINES = re.compile("[\u2400-\u241f]")


def render(payload: Mapping[str, Any], secret: str) -> str:
    """The signed, readable text of a reply."""
    tag = mac(f"readable tag\n{compact(payload)}".encode(), secret)[:TAG_DIGITS]
    sections: dict[str, str] = {}
    members = _without_texts(payload, "", sections)
    lines = [f"{_OPENING} {tag}"]
    lines += [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in members.items()]
    for path, content in sections.items():
        lines += [f"--- {tag} {path}", content.translate(_PICTURES)]
    text = "\n".join(lines)
    return f"{text}\n--- {tag} end {mac(text.encode(), secret)}"


def is_readable(body: str) -> bool:
    return _FIRST_LINE.search(body.replace("\r\n", "\n")) is not None


def parse(body: str, keys: Keyring) -> dict[str, Any]:
    """The members of the first readable reply in `body`. Raises Unverified."""
    body = body.replace("\r\n", "\n")
    first = _FIRST_LINE.search(body)
    last = first and re.search(rf"\n--- {first[1]} end ([0-9a-f]{{96}})", body[first.start() :])
    if not (first and last):
        raise Unverified("unsigned", "it lacks its first or its last line")
    text = body[first.start() : first.start() + last.start()]
    if not any(hmac.compare_digest(mac(text.encode(errors="replace"), key.secret), last[1]) for key in keys):
        raise Unverified("bad_signature", "no key of ours made its signature")
    head, *sections = text.split(f"\n--- {first[1]} ")
    payload = {name: json.loads(value) for name, value in (line.split(": ", 1) for line in head.split("\n")[1:])}
    for section in sections:
        path, _, content = section.partition("\n")
        _put_back(payload, path, content.translate(_CONTROLS))
    return payload


def _without_texts(value: Any, path: str, sections: dict[str, str]) -> Any:
    """A copy of `value` without the members that are shown as lines, which go into `sections` by their paths."""
    if isinstance(value, list | tuple):
        return [_without_texts(item, f"{path}{index}.", sections) for index, item in enumerate(value)]
    if not isinstance(value, Mapping) or not all(_NAME.fullmatch(str(name)) for name in value):
        return value  # names that a job chose, such as its files', could not be told apart in a path
    kept = {}
    for name, member in value.items():
        if (text := _as_text(name, member)) and not _NOT_SHOWN_AS_LINES.search(text):
            sections[path + name] = text
        else:
            kept[name] = _without_texts(member, f"{path}{name}.", sections)
    return kept


def _as_text(name: str, member: object) -> str | None:
    """The lines that show a member, or None if it stays JSON."""
    if name in _STREAMS and isinstance(member, str):
        return member
    if name in _LINE_LISTS and isinstance(member, list):
        return "\n".join(member) if all(isinstance(line, str) and "\n" not in line for line in member) else None
    if name == "content_b64" and isinstance(member, str):
        with suppress(ValueError):
            content = base64.b64decode(member, validate=True)
            return None if b"\0" in content else content.decode()
    return None


def _put_back(payload: dict[str, Any], path: str, text: str) -> None:
    *parents, name = path.split(".")
    holder: Any = payload
    for step in parents:
        holder = holder[int(step) if isinstance(holder, list) else step]
    if name == "content_b64":
        holder[name] = base64.b64encode(text.encode()).decode()
    else:
        holder[name] = text.split("\n") if name in _LINE_LISTS else text
