"""Replaces an absent interpreter, but only where the script means the same under the replacement."""

import ast
import posixpath
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.syntax.invocation import shebang
from homing_pigeon.oracle.syntax.parser import decode, parse
from homing_pigeon.oracle.syntax.portability import is_portable
from homing_pigeon.oracle.syntax.shell_errors import may_meet_shell_error
from homing_pigeon.oracle.syntax.tree import TooComplex

_MOST_SCRIPT = 65_536
_COMMON_FLAGS = re.compile("[-+][eufx]+")
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin", "/usr/local/bin")
_PYTHON2_NAMES = re.compile(r"\b(?:xrange|raw_input|unicode|basestring|iteritems|has_key|urllib2)\b|print *>>")
_FINDS_PACKAGES = re.compile(r"\b(?:importlib|__import__|pkgutil|runpy|executable|prefix|site|sysconfig)\b")


@dataclass(frozen=True)
class Repair:
    program: Program
    note: str


def repair(program: Program, environment: JobEnvironment) -> Repair | None:
    absent, *flags = program.interpreter
    if posixpath.basename(absent) == "env" and flags and environment.which(absent):
        absent, *flags = flags
    # A file that comes with the job is not on disk yet, and may be the interpreter.
    if environment.which(absent) or posixpath.basename(absent) in map(posixpath.basename, environment.staged):
        return None
    try:
        name = next(filter(environment.which, _equivalents(absent, flags, program, environment)), None)
    except (TooComplex, SyntaxError, RecursionError):
        return None
    if name is None:
        return None
    note = f"The interpreter `{absent[:100]}` is absent, so `{name}` from PATH ran the script, with the same flags."
    return Repair(replace(program, interpreter=(name, *flags)), note)


def _equivalents(absent: str, flags: list[str], program: Program, environment: JobEnvironment) -> Iterator[str]:
    folder, name = posixpath.split(absent)
    if name in ("bash", "dash", "sh"):
        yield name
    if len(program.script) > _MOST_SCRIPT or b"\0" in program.script:
        return
    text = decode(program.script)
    if name == "bash" and _suits_sh(text, flags, program, environment):
        yield "sh"
    if name in ("python", "python3") and _suits_python3(text, own_packages=folder not in _SYSTEM_FOLDERS):
        yield "python3"


def _suits_sh(text: str, flags: list[str], program: Program, environment: JobEnvironment) -> bool:
    if not all(map(_COMMON_FLAGS.fullmatch, flags)) or not is_portable(text, program.args, environment.env):
        return False
    return not may_meet_shell_error(parse(text, bash=True).body, flags, program.args, environment)


def _suits_python3(text: str, own_packages: bool) -> bool:
    """Whether the system's `python3` can stand in.

    `python` means Python 3 unless the script shows otherwise. An interpreter outside the system's folders may have
    other packages.
    """
    from homing_pigeon.oracle.syntax.python import parse_python

    nodes = list(ast.walk(parse_python(text)))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    if own_packages and any(module.partition(".")[0] not in sys.stdlib_module_names for module in imported):
        return False
    if own_packages and _FINDS_PACKAGES.search(text):
        return False
    return "python2" not in "".join(shebang(text)) and not _PYTHON2_NAMES.search(text)
