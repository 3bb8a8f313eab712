"""Which language a file is in, and what review can tell of those that it does not parse."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import NamedTuple

from homing_pigeon.extensions.manifest import Capability
from homing_pigeon.extensions.review.python import read_python
from homing_pigeon.extensions.review.reading import FileFindings, Use

CHECK_TIMEOUT_SEC = 20


class Language(NamedTuple):
    programs: str  # a pattern for its interpreters' names
    suffixes: tuple[str, ...]
    flags: str  # a pattern for the flags that bring in no other code
    checker: tuple[str, ...] = ()  # a command that parses a file and runs none of it
    signs: tuple[tuple[Capability, str], ...] = ()


_COMMAND = (
    r"(?:^|[;&|(`{!]|\b(?:then|do|else|if|while|until|exec|env|command|timeout \S{1,9})\s)\s{0,99}(?:/[\w/]{1,40}/)?"
)
_SHELL_SIGNS: tuple[tuple[Capability, str], ...] = (
    ("listen", r"\b(?:nc|ncat|netcat)(?: -\w{1,9}){0,9} -\w{0,9}l|\b(?:TCP|UDP)[46]?-LISTEN\b"),
    ("network", _COMMAND + r"(?:curl|wget|ssh|scp|sftp|rsync|ftp|telnet|mosquitto_[ps]ub)\b|/dev/(?:tcp|udp)/"),
    ("network", _COMMAND + r"(?:nc|ncat|netcat|socat)\b(?!.{0,99}(?: -\w{0,9}l|-LISTEN))"),
    ("subprocess", _COMMAND + r"(?:eval|sudo|(?:ba|da|z)?sh|python[\d.]{0,5}|perl|ruby|node|php)(?:\s|$)"),
)
_NODE_MODULE = r"""(?:require\s?\(|import\s?\(?|from)\s?["'`](?:node:)?(?:%s)["'`]"""
_NODE_SIGNS: tuple[tuple[Capability, str], ...] = (
    ("listen", r"\bcreateServer\b|\.listen\("),
    ("network", r"\bfetch\(|\bWebSocket\b|\.(?:connect|createConnection)\(|\bhttps?\W{0,2}\.(?:get|request)\("),
    ("network", _NODE_MODULE % "dgram|axios|undici"),
    ("subprocess", _NODE_MODULE % "child_process|cluster"),
    ("native", r"\beval\(|\bnew Function\(|\bprocess\.dlopen\b"),
)
_OTHER_SIGNS: tuple[tuple[Capability, str], ...] = (
    ("listen", r"\b(?:TCPServer|WEBrick|stream_socket_server|Listen\s?=>)"),
    ("network", r"\b(?:Net::\w+|net/http|open-uri|TCPSocket|LWP|HTTP::Tiny|PeerAddr|curl_init|fsockopen)\b"),
    ("subprocess", r"\b(?:system|exec|spawn|shell_exec)\s?[(\"']|\b(?:popen|proc_open|Open3|fork|qx)\b|`"),
    ("native", r"\b(?:Fiddle|FFI|XSLoader|DynaLoader)\b|\beval\s?[(\"'$]"),
)

PYTHON = Language(r"python[\d.]*|\{python\}", (".py", ".pyw"), r"-[uBOqs]+")
LANGUAGES = (
    PYTHON,
    Language("bash", (".bash", ".sh"), r"-[eux]+", ("bash", "-n"), _SHELL_SIGNS),
    Language("sh|dash|ash", (), r"-[eux]+", ("sh", "-n"), _SHELL_SIGNS),
    Language("node|nodejs", (".js", ".mjs", ".cjs"), "--no-warnings", ("node", "--check"), _NODE_SIGNS),
    Language("ruby", (".rb",), "-w", ("ruby", "-c"), _OTHER_SIGNS),
    Language("php", (".php",), "-n", ("php", "-l"), _OTHER_SIGNS),
    Language("perl", (".pl", ".pm"), "-[wT]", (), _OTHER_SIGNS),  # `perl -c` would run BEGIN blocks
)


def run_by(program: str) -> Language | None:
    return next((language for language in LANGUAGES if re.fullmatch(language.programs, PurePath(program).name)), None)


def language_of(path: Path, content: bytes) -> Language | None:
    by_suffix = next((language for language in LANGUAGES if path.suffix.lower() in language.suffixes), None)
    shebang = re.match(rb"#! ?(?:\S*/env (?:-S )?)?([\w/.-]+)", content[:200])
    return (run_by(shebang[1].decode()) if shebang and by_suffix is not PYTHON else None) or by_suffix


def read_code(path: Path, content: bytes, language: Language, which: Callable[[str], str | None]) -> FileFindings:
    if language is PYTHON:
        return read_python(content, path.name)
    lines = enumerate(content.decode(errors="replace").split("\n"), 1)
    code = [(number, line) for number, line in lines if not line.lstrip().startswith(("#", "// "))]
    uses = [
        Use(number, found[0].strip(" \t;&|(`{!") or found[0], (capability,))
        for capability, pattern in language.signs
        for number, line in code
        if (found := re.search(pattern, line))
    ]
    return FileFindings(uses, code, _syntax_fault(path, language.checker, which))


def _syntax_fault(path: Path, checker: tuple[str, ...], which: Callable[[str], str | None]) -> str | None:
    if not (program := checker and which(checker[0])):
        return None
    command = [program, *checker[1:], str(path)]
    try:
        check = subprocess.run(command, input=b"", capture_output=True, env={}, cwd="/", timeout=CHECK_TIMEOUT_SEC)
    except subprocess.TimeoutExpired:
        return f"{checker[0]} did not finish reading it"
    complaint = " ".join((check.stderr or check.stdout).decode(errors="replace").replace(str(path), "").split())
    return f"{checker[0]} says {complaint.lstrip(': ')[:200]}" if check.returncode else None
