"""Finds the real reason behind a failure that the shell would report as a missing command or a syntax error."""

import re

from homing_pigeon.oracle.opinion.status import Status
from homing_pigeon.oracle.syntax.parser import line_of, parse
from homing_pigeon.oracle.syntax.tree import Command, Simple

_BASH_COMMANDS = """
    [[ source declare typeset let shopt pushd popd mapfile readarray function disown select time
""".split()  # noqa: SIM905
_CMDLET = r"(?:Get|Set|New|Remove|Write|Invoke|Test|Start|Stop|Select|Where|ForEach|Out|Copy|Import)-[A-Z][A-Za-z]+"
_WINDOWS = re.compile(rf"\b{_CMDLET}|^@echo|^(?:REM|ipconfig|cls|tasklist|systeminfo|setlocal)\b|\$env:", re.M)
_PYTHON = re.compile(r"^(?:import \w|from [\w.]+ import |def \w+\(|print\()", re.M)
_GRAMMATICAL = ("syntax_error", "absent_tool", "bad_substitution", "arithmetic")


def refine(status: Status, text: str, bash: bool) -> Status:
    if "\r" in status.subject or "\ufeff" in status.subject:
        return status._replace(cause="windows_line_ends", subject="")
    if "\r\n" in text and status.cause in ("syntax_error", "bad_usage"):
        return status._replace(cause="windows_line_ends", subject="")
    if status.cause not in _GRAMMATICAL:
        return status
    line = "".join(text.split("\n", status.line)[status.line - 1 : status.line])
    if windows := _WINDOWS.search(line):
        return status._replace(cause="windows_script", subject=windows[0])
    if _PYTHON.search(line):
        return status._replace(cause="wrong_language", subject="")
    return status if bash else _as_bashism(status, text)


def _as_bashism(status: Status, text: str) -> Status:
    if status.cause == "absent_tool" and status.subject in _BASH_COMMANDS:
        return status._replace(cause="bashism", subject=f"`{status.subject}`")
    script = parse(text, bash=True)
    earlier = [name for at, name in script.bashisms[:64] if status.line - 1 <= line_of(text, at) <= status.line]
    ordinary_name = status.cause == "absent_tool" and status.subject.replace("-", "").isalnum()
    if script.error is None and script.bashisms and not ordinary_name and (earlier or status.cause == "syntax_error"):
        return status._replace(cause="bashism", subject=earlier[-1] if earlier else script.bashisms[0][1])
    return status


def breaks_pipe(stages: list[Command]) -> bool:
    """Whether an endless stream is piped into `head`, which ends the writer with SIGPIPE."""
    first, *later = (builder if isinstance(builder, Simple) else Simple([], [], [], 0) for builder in stages)
    sources = [*first.words, *(redirect.target for redirect in first.redirects)]
    endless = sources[:1] == ["yes"] or (sources[:1] in (["tr"], ["cat"]) and "/dev/urandom" in sources)
    return endless and any(builder.words[:1] == ["head"] for builder in later)
