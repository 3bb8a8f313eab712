"""Match paths against a glob, in linear time."""

import re
from collections.abc import Callable

_TOKEN = re.compile(r"(?:(?<![^/{,])\*\*/)|\*+|\[[!^]?[^\]/]+\]|\\.|.", re.DOTALL)
_PLAIN = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


def glob_matcher(glob: str) -> Callable[[str], bool]:
    """A test for relative paths. Raises ValueError for a glob that cannot be read.

    `*`, `?` and `[a-z]` stay within one name, `**` crosses folders, and `{a,b}` is either. A glob with no `/` matches
    a name in any folder. `[id]` also matches those four characters, since web projects name folders so.
    """
    import re2

    anywhere = "/" not in glob.rstrip("/")
    pattern, depth = ["(?s)", _PLAIN["**/"] if anywhere else ""], 0
    for token in _TOKEN.findall(glob.removeprefix("./").strip("/")):
        if token == "{" or (depth and token in ",}"):
            depth += {"{": 1, ",": 0, "}": -1}[token]
            pattern.append({"{": "(?:", ",": "|", "}": ")"}[token])
        elif token in _PLAIN or token.startswith("**"):
            pattern.append(_PLAIN.get(token, ".*"))
        elif token.startswith("[") and len(token) > 1:
            pattern.append(f"(?:{_character_class(token[1:-1])}{re2.escape(token)})")
        else:
            pattern.append(re2.escape(token[-1]))
    options = re2.Options()
    options.log_errors = False
    try:
        regex = re2.compile("".join(pattern).encode(), options)
    except re2.error:
        raise ValueError("it has a { with no }; write \\{ for that character") from None
    return lambda path: regex.fullmatch(path.encode(errors="replace")) is not None


def _character_class(inside: str) -> str:
    """The class as an alternative with its `|`, or nothing if a range runs backwards, as in `[user-id]`."""
    negated = inside[0] in "!^" and len(inside) > 1
    ranges = [(low, high or low) for low, high in re.findall(r"(.)(?:-(.))?", inside[negated:], re.DOTALL)]
    if any(low > high for low, high in ranges):
        return ""
    return "[" + "^/" * negated + "".join(rf"\x{{{ord(low):x}}}-\x{{{ord(high):x}}}" for low, high in ranges) + "]|"
