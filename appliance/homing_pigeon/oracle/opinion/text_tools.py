"""What the common filters read and, where the input is known and the use is plain, what they print."""

import hashlib
import json
import re
from collections.abc import Callable

from homing_pigeon.oracle.opinion.file_tools import Tool
from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.opinion.status import UNSURE, Failed, Status, truth
from homing_pigeon.oracle.syntax.escapes import UNKNOWN, echo, printf, unescape
from homing_pigeon.oracle.syntax.invocation import options

_MOST_TEXT = 16_384
_MOST_PATTERN = 256
_MOST_NUMBERS = 200
_NUMBER = re.compile("-?[0-9]{1,9}")
# Filters whose output we do not work out, each with its options that take a value.
_PLAIN_FILTERS = dict.fromkeys(["tac", "rev", "zcat", "comm", "cksum"], "") | {"base64": "w", "fold": "w", "paste": "d"}
_PLAIN_FILTERS |= {"nl": "b w s n v", "od": "A t j N", "column": "s c", "strings": "n", "xxd": "l c s g"}


def search(pattern: str, text: str) -> bool | None:
    found = _matching(pattern, [text])
    return None if found is None else found[0]


def _matching(pattern: str, lines: list[str]) -> list[bool] | None:
    """The pattern is the sender's, so anything but plain text goes to an engine that runs in linear time."""
    if UNKNOWN in pattern or len(pattern) > _MOST_PATTERN or any(UNKNOWN in line for line in lines):
        return None
    if not re.search(r"[\\^$.*+?()\[{|]", pattern):
        return [pattern in line for line in lines]
    import re2

    settings = re2.Options()
    settings.log_errors, settings.max_mem = False, 1 << 16
    try:
        compiled = re2.compile(re.sub(r"\\[<>]", r"\\b", pattern), settings)
        return [compiled.search(line) is not None for line in lines]
    except (re2.error, UnicodeError):
        return None


def _known(process: Process, text: str) -> bool:
    process.world.budget.spend(min(len(text), _MOST_TEXT) >> 7)
    return UNKNOWN not in text and len(text) <= _MOST_TEXT


def _filter(valued: str, model: Callable[[dict[str, str], list[str]], list[str] | None] | None = None) -> Tool:
    def tool(process: Process) -> None:
        flags, paths = options([re.sub("^-(?=[0-9]+$)", "-n", arg) for arg in process.args], valued)
        text = process.read(paths)
        lines = model(flags, text.splitlines()) if model and len(paths) < 2 and _known(process, text) else None
        output = UNKNOWN if lines is None else "".join(f"{line}\n" for line in lines)
        process.write(flags["o"], output) if flags.get("o") else process.say(output)

    return tool


def _ends(first: bool) -> Callable[[dict[str, str], list[str]], list[str] | None]:
    def model(flags: dict[str, str], lines: list[str]) -> list[str] | None:
        count = flags.get("n", "10")
        if flags.keys() - {"n"} or not re.fullmatch(r"\+?[1-9][0-9]{0,8}", count):
            return None
        return lines[: int(count)] if first else lines[int(count) - 1 :] if count[0] == "+" else lines[-int(count) :]

    return model


def _sort(flags: dict[str, str], lines: list[str]) -> list[str] | None:
    if flags.keys() - {"u", "r", "n", "o"} or ("n" in flags and not all(map(_NUMBER.fullmatch, lines))):
        return None
    return sorted(set(lines) if "u" in flags else lines, key=int if "n" in flags else str, reverse="r" in flags)


def _uniq(flags: dict[str, str], lines: list[str]) -> list[str] | None:
    return None if flags else [line for at, line in enumerate(lines) if at == 0 or line != lines[at - 1]]


def _cut(flags: dict[str, str], lines: list[str]) -> list[str] | None:
    if not _NUMBER.fullmatch(flags.get("f", "")) or int(flags["f"]) < 1:
        return None
    mark, field = flags.get("d") or "\t", int(flags["f"])
    return ["".join(line.split(mark)[field - 1 : field]) if mark in line else line for line in lines]


def _cat(process: Process) -> None:
    flags, paths = options(process.args)
    text = process.read(paths)
    process.say(UNKNOWN if flags else text)


def _wc(process: Process) -> None:
    flags, paths = options(process.args)
    text = process.read(paths)
    counts = {"l": text.count("\n"), "w": len(text.split()), "c": len(text.encode(errors="replace"))}
    count = counts.get("".join(flags)) if _known(process, text) and len(paths) < 2 else None
    process.say(UNKNOWN if count is None else " ".join([str(count), *paths]) + "\n")


def _tr(process: Process) -> None:
    (flags, sets), text = options(process.args), process.stdin.drain()
    if not _known(process, text):
        text = UNKNOWN
    elif not flags and sets in (["a-z", "A-Z"], ["[:lower:]", "[:upper:]"]):
        text = text.upper()
    elif not flags and sets in (["A-Z", "a-z"], ["[:upper:]", "[:lower:]"]):
        text = text.lower()
    elif sets and all(len(unescape(members)) == 1 for members in sets) and flags.keys() <= {"d"}:
        text = text.replace(unescape(sets[0]), unescape("".join(sets[1:2])))
    else:
        text = UNKNOWN
    process.say(text)


def _grep(process: Process) -> Status:
    flags, operands = options(process.args, "e f m A B C include exclude exclude-dir regexp")
    pattern = flags.get("e", UNKNOWN) if flags.keys() & {"e", "f", "regexp"} or not operands else operands.pop(0)
    if flags.keys() & {"r", "R"}:
        text = "".join([process.need(path) for path in operands]) or UNKNOWN
    else:
        text = process.read(operands)
    if "F" in flags or process.name == "fgrep":
        pattern = re.sub(r"[^\w\s\0]", r"\\\g<0>", pattern)
    elif not flags.keys() & {"E", "P"} and process.name == "grep":
        pattern = re.sub(r"\\?[+?(){}|]|\\.", lambda mark: _from_basic(mark[0]), pattern)
    pattern = f"^(?:{pattern})$" if "x" in flags else rf"\b(?:{pattern})\b" if "w" in flags else pattern
    lines = text.splitlines() if len(text) <= _MOST_TEXT and process.args.count("-e") < 2 else [UNKNOWN]
    process.world.budget.spend(10 + len(lines) // 4)
    known = [line for line in lines if UNKNOWN not in line]
    found = _matching(f"(?i){pattern}" if "i" in flags else pattern, known)
    chosen = [line for line, hit in zip(known, found or [], strict=False) if hit != ("v" in flags)]
    complete = found is not None and len(known) == len(lines)
    if "q" not in flags:
        plain = complete and len(operands) < 2 and (not chosen or flags.keys() <= set("EFPeivwxsc"))
        process.say("".join(f"{line}\n" for line in ([len(chosen)] if "c" in flags else chosen)) if plain else UNKNOWN)
    return truth(True if chosen else False if complete and "L" not in flags else None, process.name)


def _from_basic(mark: str) -> str:
    """In a basic expression, the backslash means the opposite before these characters."""
    return mark if mark[-1] not in "+?(){}|" else mark[1:] or f"\\{mark}"


def _sed(process: Process) -> None:
    args = ["-i" if arg.startswith("-i") else arg for arg in process.args]
    flags, paths = options(args, "e f expression")
    script = flags.get("e", UNKNOWN) if flags.keys() & {"e", "f", "expression"} or not paths else paths.pop(0)
    if re.fullmatch(r"s/[^/\\;\0]*/[^/\\;\0]*", script):
        raise Failed("bad_usage", "sed")
    swap = re.fullmatch(r"s/([\w =:,-]+)/([\w =:,.-]{0,64})/(g?)", script)
    for path in paths or ["-"]:
        text = process.read([path])
        if swap and flags.keys() <= {"i", "E"} and _known(process, text):
            text = "".join(line.replace(swap[1], swap[2], -1 if swap[3] else 1) for line in text.splitlines(True))
        elif text:
            text = UNKNOWN
        process.write(path, text) if flags.keys() & {"i", "in-place"} else process.say(text)
        for backup in (arg[2:] for arg in process.args if arg.startswith("-i.")):
            process.write(path + backup)


def _awk(process: Process) -> Status | None:
    flags, operands = options(process.args, "F v f", mixed=False)
    program = process.need(flags["f"]) if "f" in flags else operands.pop(0) if operands else UNKNOWN
    text = process.read([path for path in operands if "=" not in path])
    column = re.fullmatch(r"\{ ?print \$([1-9]) ?\}", program)
    if column and len(flags.get("F", " ")) == 1 and _known(process, text):
        rows = [line.split(flags.get("F", "").strip() or None) for line in text.splitlines()]
        process.say("".join("".join(row[int(column[1]) - 1 :][:1]) + "\n" for row in rows))
        return None
    process.say(UNKNOWN)
    if re.search(r'>\s*["(a-z]|system', program):
        process.files.blur(process.cwd)
    if re.fullmatch(r"\s*BEGIN\s*\{\s*exit[ (]+[1-9][0-9]*[ );]*\}\s*", program):
        return Status(1, "failing_exit", "exit")
    return UNSURE if "exit" in program else None


def _jq(process: Process) -> Status | None:
    args = process.args
    named = {
        at + step for at, arg in enumerate(args) if arg in ("--arg", "--argjson", "--slurpfile") for step in (1, 2)
    }
    flags, operands = options([arg for at, arg in enumerate(args) if at not in named], "indent")
    if not flags.keys() & {"n", "R", "null-input", "raw-input"}:
        require_json(process, process.read(operands[1:]), several=True)
    process.say(UNKNOWN)
    return UNSURE if "e" in flags else None


def require_json(process: Process, text: str, several: bool = False) -> None:
    if not _known(process, text) or (several and not text.strip()):
        return
    try:
        json.JSONDecoder().raw_decode(text.lstrip()) if several else json.loads(text)
    except ValueError:
        raise Failed("bad_usage", process.name) from None


def _compare(process: Process) -> Status:
    flags, paths = options(process.args, "U C x")
    texts = [process.stdin.drain() if path == "-" else process.need(path) for path in paths]
    if len(texts) != 2 or UNKNOWN in "".join(texts) or flags.keys() - set("suqrc"):
        process.say(UNKNOWN)
        return UNSURE
    process.say(UNKNOWN * (texts[0] != texts[1]))
    return truth(texts[0] == texts[1], process.name)


def _checksum(process: Process) -> Status | None:
    flags, paths = options(process.args)
    texts = {path: process.read([path]) for path in paths or ["-"]}

    def line(path: str, text: str) -> str:
        digest = hashlib.new(process.name.removesuffix("sum"), text.encode(errors="replace"), usedforsecurity=False)
        return f"{digest.hexdigest()}  {path}\n" if _known(process, text) else UNKNOWN

    if not flags.keys() & {"c", "check"}:
        process.say("".join(line(path, text) for path, text in texts.items()))
        return None
    process.say(UNKNOWN)
    for digest, path in re.findall(r"(?m)^(\w+) [ *](.+)$", "".join(texts.values())[:_MOST_TEXT]):
        if line(path, process.need(path)) not in (UNKNOWN, f"{digest}  {path}\n"):
            return truth(False, process.name)
    return UNSURE


def _seq(process: Process) -> None:
    numbers = [int(arg) for arg in process.args if _NUMBER.fullmatch(arg)]
    if len(numbers) != len(process.args) or len(numbers) not in (1, 2) or abs(numbers[-1] - numbers[0]) > _MOST_NUMBERS:
        process.say(UNKNOWN)
        return
    run = range(numbers[0] if numbers[1:] else 1, numbers[-1] + 1)
    process.say("".join(f"{number}\n" for number in run) if len(run) <= _MOST_NUMBERS else UNKNOWN)


def _expr(process: Process) -> Status:
    match process.args:
        case [left, "+" | "-" | "*" as sign, right] if _NUMBER.fullmatch(left) and _NUMBER.fullmatch(right):
            value = {"+": int(left) + int(right), "-": int(left) - int(right), "*": int(left) * int(right)}[sign]
            process.say(f"{value}\n")
            return truth(value != 0, "expr")
    process.say(UNKNOWN)
    return UNSURE


TOOLS: dict[str, Tool] = {
    **{name: _filter(valued) for name, valued in _PLAIN_FILTERS.items()},
    **dict.fromkeys(["grep", "egrep", "fgrep"], _grep),
    **dict.fromkeys(["awk", "gawk", "mawk"], _awk),
    **dict.fromkeys(["diff", "cmp"], _compare),
    **dict.fromkeys(["md5sum", "sha1sum", "sha256sum", "sha384sum", "sha512sum"], _checksum),
    "cat": _cat,
    "cut": _filter("d f c b delimiter fields", _cut),
    "echo": lambda process: process.say(echo(process.args, bash=True)),
    "expr": _expr,
    "head": _filter("n c lines bytes", _ends(first=True)),
    "jq": _jq,
    "printf": lambda process: process.say(printf(process.args)),
    "sed": _sed,
    "seq": _seq,
    "sort": _filter("k t o S T", _sort),
    "tail": _filter("n c lines bytes", _ends(first=False)),
    "tr": _tr,
    "uniq": _filter("f s w", _uniq),
    "wc": _wc,
}
