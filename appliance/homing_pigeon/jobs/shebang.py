"""Take a script's interpreter from its `#!` line, when the job or recipe names none."""

import codecs
import posixpath
import re

from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.policy import KeyPolicy

_LONGEST_LINE = 256  # as for the kernel
_SYSTEM_FOLDERS = ("/bin", "/usr/bin", "/usr/local/bin")
_LANGUAGES = (re.compile(r"(?:ba|da|k|z)?sh"), re.compile(r"python[\d.]*"))


def interpreter_for(script: bytes, default: tuple[str, ...], policy: KeyPolicy | None) -> tuple[str, ...]:
    """The command that runs `script`: its `#!` line's if `policy` allows that. A recipe has no policy to meet.

    The caller still checks the result against the policy, and so refuses a language that the key may not use.
    """
    named = _named_by(script)
    if not named or (policy and policy.allowed_script_sha384 is not None and policy.allowed_interpreters is None):
        return default  # a pinned script runs only the way that the owner has listed
    folder, name = posixpath.split(named[0])
    by_name = (name, *named[1:]) if folder in _SYSTEM_FOLDERS else named
    default_name = posixpath.basename(default[0])
    if by_name == (default_name,):
        return default  # the owner's copy of that program, with the owner's options
    for command in (named, by_name):
        if policy is None or _allows(policy, command, default):
            return command
    same_language = any(language.fullmatch(name) and language.fullmatch(default_name) for language in _LANGUAGES)
    return default if same_language else named


def _named_by(script: bytes) -> tuple[str, ...]:
    """The words of the `#!` line, without a plain `env` in front. Empty if there is no usable line."""
    line = script[: _LONGEST_LINE + 4].removeprefix(codecs.BOM_UTF8).partition(b"\n")[0]
    text = " ".join(line.decode(errors="replace").split())
    if not text.startswith("#!") or len(line) > _LONGEST_LINE or not text.isprintable():
        return ()
    words = text[2:].split()
    if words and posixpath.basename(words[0]) == "env":
        command = words[2:] if words[1:2] == ["-S"] else words[1:]
        if not command or not (command[0].startswith("-") or "=" in command[0]):
            return tuple(command)
    return tuple(words) if words and words[0].startswith("/") else ()


def _allows(policy: KeyPolicy, command: tuple[str, ...], default: tuple[str, ...]) -> bool:
    try:
        policy.check_interpreter(command, default)
    except Rejection:
        return False
    return True
