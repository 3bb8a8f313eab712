"""`test`, `[` and `[[`. None means that the answer is not known."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from homing_pigeon.oracle.opinion.state import State
from homing_pigeon.oracle.opinion.status import Failed
from homing_pigeon.oracle.opinion.text_tools import search
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.expansion import matches
from homing_pigeon.oracle.syntax.tree import Word

_W = TypeVar("_W", bound=Word)
_ORDER = {"-eq": operator.eq, "-ne": operator.ne, "-lt": operator.lt, "-le": operator.le, "-gt": operator.gt}
_ORDER["-ge"] = operator.ge
_BINARY = (*_ORDER, "=", "==", "!=", "<", ">", "=~", "-nt", "-ot", "-ef")


def test(shell: State, args: Sequence[str]) -> bool | None:
    return _logic(args, "-o", "-a", lambda words: _primary(shell, words))


def extended(shell: State, words: Sequence[Word]) -> bool | None:
    return _logic(words, "||", "&&", lambda some: _extended_primary(shell, some))


def _logic(words: Sequence[_W], either: str, both: str, primary: Callable[[Sequence[_W]], bool | None]) -> bool | None:
    if len(words) > 64:
        return None
    if len(words) < 2 or (len(words) == 3 and words[1] in _BINARY):
        return primary(words)
    for sign, decisive in ((either, True), (both, False)):
        level = 0
        for position, word in enumerate(words):
            level += (word == "(") - (word == ")")
            if word == sign and level == 0 and position:
                left = _logic(words[:position], either, both, primary)
                right = left if left is decisive else _logic(words[position + 1 :], either, both, primary)
                return decisive if right is decisive else None if None in (left, right) else not decisive
    if words[0] == "!":
        return _negated(_logic(words[1:], either, both, primary))
    return _logic(words[1:-1], either, both, primary) if words[0] == "(" and words[-1] == ")" else primary(words)


def _negated(answer: bool | None) -> bool | None:
    return None if answer is None else not answer


def _extended_primary(shell: State, words: Sequence[Word]) -> bool | None:
    if len(words) == 3 and words[1] in ("=", "==", "!="):
        answer = matches(shell.text(words[0]), shell.pattern(words[2]))
        return _negated(answer) if words[1] == "!=" else answer
    if len(words) == 3 and isinstance(words[1], str) and words[1] in _ORDER:
        left, right = shell.calculate(words[0]), shell.calculate(words[2])
        return None if left is None or right is None else bool(_ORDER[words[1]](left, right))
    texts = [shell.text(word) for word in words]
    return search(texts[2], texts[0]) if len(words) == 3 and words[1] == "=~" else _primary(shell, texts)


def _primary(shell: State, words: Sequence[str]) -> bool | None:
    match words:
        case []:
            return False
        case [text] | ["-n", text]:
            return _filled(text)
        case ["-z", text]:
            return _negated(_filled(text))
        case ["-v", name] if shell.bash:
            return None if "[" in name else shell.lookup(name) is not None
        case [flag, path] if re.fullmatch("-[a-hkprstuwxGLNOS]", flag):
            return _file(shell, flag[1], path)
        case [_, "==", _] if not shell.bash:
            raise Failed("bashism", "`==` inside `[ ]`", 2)
        case [left, sign, right] if sign in _BINARY:
            return _comparison(left, sign, right)
    if any(UNKNOWN in word for word in words):
        return None
    raise Failed("bad_usage", "[", 2)


def _filled(text: str) -> bool | None:
    return True if text.strip(UNKNOWN) else None if text else False


def _comparison(left: str, sign: str, right: str) -> bool | None:
    if UNKNOWN in left or UNKNOWN in right:
        return None
    if sign not in _ORDER:
        return {"=": left == right, "==": left == right, "!=": left != right, "<": left < right, ">": left > right}.get(
            sign
        )
    if not all(re.fullmatch(r"\s*[-+]?[0-9]{1,19}\s*", number, re.ASCII) for number in (left, right)):
        raise Failed("bad_usage", "[", 2)
    return bool(_ORDER[sign](int(left), int(right)))


def _file(shell: State, flag: str, given: str) -> bool | None:
    files, path = shell.process.files, shell.process.path(given)
    entry = files.at(path)
    if entry.kind == "absent" or flag == "t":
        return False
    if entry.kind == "unknown":
        return None
    if flag == "w":
        return files.writable(path)
    answers = {
        "f": entry.kind == "file",
        "d": entry.kind == "folder",
        "x": entry.executable,
        "s": _filled(entry.content),
    }
    return True if flag in "aer" else answers.get(flag)
