"""Find a program as Windows would, and give its shells the options with which they run a script file."""

import codecs
import ntpath
import os
import re
from collections.abc import Sequence
from pathlib import Path

from homing_pigeon.execution.environment import Program
from homing_pigeon.execution.process import LaunchError

_PROGRAM_ENDINGS = (".com", ".exe", ".bat", ".cmd")
_POWERSHELL_OPTIONS = ("-NoLogo", "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", "-File")
_SHELL_OPTIONS = {"powershell": _POWERSHELL_OPTIONS, "pwsh": _POWERSHELL_OPTIONS, "cmd": ("/d", "/q", "/c", "call")}
_READ_BY_CMD = re.compile(r'["%!^&|<>\r\n]')


def find_program(name: str, search: str, cwd: Path | str) -> str | None:
    """A program's path. It looks in `cwd`, where jobs write, only for a name that has a folder in it."""
    folders = [cwd] if ntpath.dirname(name) else filter(os.path.isabs, (each.strip('"') for each in search.split(";")))
    names = [name] if name.lower().endswith(_PROGRAM_ENDINGS) else [name + ending for ending in _PROGRAM_ENDINGS]
    return next(filter(os.path.isfile, (str(Path(folder, each)) for folder in folders for each in names)), None)


def windows_argv(program: Program, script_folder: Path) -> list[str]:
    """The command for a script. A shell that is named without options gets those that make it run a file."""
    options = _SHELL_OPTIONS.get(_stem(program.interpreter[0]), ()) if len(program.interpreter) == 1 else ()
    return [*program.interpreter, *options, str(script_folder / program.file_name), *program.args]


def windows_script(program: Program) -> bytes:
    """The script file's content. Without a byte order mark, Windows PowerShell 5 reads UTF-8 in a local code page."""
    script = program.script
    if _stem(program.interpreter[0]) == "powershell" and not script.isascii() and _is_utf8(script):
        return codecs.BOM_UTF8 + script.removeprefix(codecs.BOM_UTF8)
    return script


def check_arguments(program: str, arguments: Sequence[str]) -> None:
    """Raise LaunchError if cmd would read commands from an argument. No quoting makes such a one safe."""
    is_cmd = _stem(program) == "cmd" or program.lower().rstrip(". ").endswith((".bat", ".cmd"))
    if is_cmd and (found := _READ_BY_CMD.search(" ".join(arguments))):
        raise LaunchError(f"cmd would act on the {found[0]!r} in an argument; pass it in `env`, or use PowerShell")


def _stem(program: str) -> str:
    return ntpath.basename(program).lower().removesuffix(".exe")


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="replace").encode() == content
