"""What `echo`, `printf` and `$'...'` make of their text."""

import re
from collections.abc import Sequence

# Stands in a value for text that only running the script would reveal. No real shell string can hold it.
UNKNOWN = "\0"

_LETTERS = {"a": "\a", "b": "\b", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "\\": "\\"}
_ESCAPE = re.compile(r"\\(?:(0?[0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|(.))", re.S)
_FIELD = re.compile(r"(%[-+ #0]?[0-9.*]*[a-zA-Z%])")
_MOST_OUTPUT = 1 << 20


def unescape(text: str, quotes: bool = False) -> str:
    def meaning(escape: re.Match[str]) -> str:
        octal, byte, point, letter = escape.groups()
        if letter is None:
            return chr(int(octal, 8) if octal else int(byte or point, 16))
        return letter if quotes and letter in "'\"" else _LETTERS.get(letter, escape[0])

    return _ESCAPE.sub(meaning, text)


def echo(args: Sequence[str], bash: bool) -> str:
    flags = ""
    if args and re.fullmatch("-[neE]+" if bash else "-n", args[0]):
        flags, args = args[0], args[1:]
    text = " ".join(args)
    if "e" in flags or not bash:
        text = unescape(text)
    return text if "n" in flags else f"{text}\n"


def printf(args: Sequence[str]) -> str:
    layout, *values = (args[1:] if args and args[0] == "--" else args) or [""]
    if len(layout) * len(values) > _MOST_OUTPUT:
        return UNKNOWN
    pieces, output = _FIELD.split(layout), []
    values.reverse()
    while True:
        before = len(values)
        for position, piece in enumerate(pieces):
            if position % 2 == 0 or piece == "%%":
                output.append("%" if position % 2 else unescape(piece))
                continue
            value = values.pop() if values else ""
            if piece == "%b":
                output.append(unescape(value))
            else:
                output.append(value if piece in ("%s", "%d") else UNKNOWN)
        if len(values) in (0, before):
            return "".join(output)
