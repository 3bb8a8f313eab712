"""A shell's variables and options, and the expansion of words against them."""

import copy
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.opinion.status import OK, Status, agreed
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.expansion import Expander, Value
from homing_pigeon.oracle.syntax.tree import Command

_BASH_VARIABLES = re.compile(
    r"BASH\w*|S?RANDOM|SECONDS|E?UID|HOSTNAME|\w+TYPE|PIPESTATUS|FUNCNAME|EPOCH\w+|SHELL|SHLVL"
)
_WILD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Dialect:
    name: str
    has_pipefail: Callable[[], bool]

    @property
    def bash(self) -> bool:
        return self.name != "dash"


class Leave(Exception):
    """`exit`, `return`, `break` or `continue`."""

    def __init__(self, how: str, status: Status = OK, levels: int = 1) -> None:
        super().__init__(how)
        self.how = how
        self.status = status
        self.levels = levels


class State(Expander):
    def __init__(self, process: Process, dialect: Dialect) -> None:
        self.process = replace(process, env=dict(process.env))
        self.dialect = dialect
        self.bash = dialect.bash
        self.budget = process.world.budget
        self.variables: dict[str, Value] = {**process.env, "PWD": process.cwd, "IFS": " \t\n", "OPTIND": "1", "@": []}
        self.variables["$"] = process.world.next_number()
        self.functions: dict[str, Command] = {}
        self.options: set[str] = set()
        self.readonly: set[str] = set()
        self.traps: dict[str, str] = {}
        self.jobs: dict[str, Status] = {}
        # For each function being called, the values that its `local` variables hide.
        self.frames: list[dict[str, Value | None]] = []
        self.last = OK
        # The values in the `export`, `local` or like command that is running.
        self.declared: dict[str, Value] = {}
        # The ways out that were passed by because the code that takes them may not run.
        self.passed: list[Leave] = []

    def fork(self) -> Self:
        self.budget.spend(2 + (len(self.variables) + len(self.functions) + len(self.readonly)) // 64)
        child = copy.copy(self)
        child.process = replace(self.process, env=dict(self.process.env))
        child.variables, child.functions = dict(self.variables), dict(self.functions)
        child.options, child.readonly = set(self.options), set(self.readonly)
        child.traps, child.passed, child.frames = {}, [], [{} for _ in self.frames]
        return child

    def lookup(self, name: str) -> Value | None:
        if (value := self.variables.get(name)) is not None:
            return value
        if name.isdecimal() and len(name) < 6:
            arguments = self.variables["@"]
            if int(name) <= len(arguments):
                return arguments[int(name) - 1]
            return UNKNOWN if UNKNOWN in arguments else None
        if name == "?":
            return UNKNOWN if self.last.code is None else str(self.last.code)
        if name in ("UID", "EUID") and self.bash:
            return self.process.world.uid
        if name == "#":
            return UNKNOWN if UNKNOWN in self.variables["@"] else str(len(self.variables["@"]))
        given = name in ("-", "PPID", "_") or (self.bash and (name == "LINENO" or _BASH_VARIABLES.fullmatch(name)))
        return UNKNOWN if given or "sourced_unknown" in self.options else None

    def store(self, name: str, value: Value | None) -> None:
        if name in self.readonly:
            raise Leave("exit", Status(2, "bad_usage", name))
        if value is None:
            self.variables.pop(name, None)
            self.process.env.pop(name, None)
            return
        self.variables[name] = value
        if isinstance(value, str) and (name in self.process.env or name == "PATH" or "allexport" in self.options):
            self.process.env[name] = value

    def fault(self, cause: str, subject: str) -> str:
        if cause == "unset_variable" and "nounset" not in self.options:
            return ""
        if cause == "unset_variable" and not self.bash and _BASH_VARIABLES.fullmatch(subject) and subject != "SHELL":
            cause, subject = "bashism", "a variable that only bash sets"
        raise Leave("exit", Status(2, "unset_variable" if cause == "required_variable" else cause, subject))

    def glob(self, pattern: str) -> list[str]:
        found = ["/" if pattern.startswith("/") else ""]
        for step in filter(None, pattern.split("/")):
            if not _WILD.search(step):
                found = [posixpath.join(folder, step) for folder in found]
                continue
            listed = [(folder, self.process.files.names(self.process.path(folder or "."), step)) for folder in found]
            found = [posixpath.join(folder, name) for folder, names in listed for name in names]
            self.budget.spend(len(found))
        unwanted = ("absent", "file") if pattern.endswith("/") else ("absent",)
        found = [path for path in found if self.process.kind(path) not in unwanted]
        return found or [UNKNOWN] * ("nullglob" in self.options)

    def either(self, *branches: Callable[[], Status]) -> Status:
        """Follow each of several branches from the same start, and keep what is true after all that go on."""
        process, start = self.process, (self.variables, self.process.env, self.process.cwd)
        said = len(process.stdout)
        ends, statuses, leaves = [], [], []
        process.files.doubt += 1
        for branch in branches:
            self.budget.spend(1 + len(self.variables) // 16)
            self.variables, process.env, process.cwd = dict(start[0]), dict(start[1]), start[2]
            try:
                statuses.append(branch())
            except Leave as leave:
                leaves.append(leave)
                if leave.how == "exit":
                    continue
            ends.append((self.variables, process.env, process.cwd))
        process.files.doubt -= 1
        process.stdout[said:] = [UNKNOWN] * (len(process.stdout) > said)
        self._merge(ends or [start])
        self.passed += leaves[-8:]
        if not statuses:
            gentlest = min(leaves, key=lambda leave: (leave.status.failed, leave.how == "exit"))
            alike = [leave.status for leave in leaves if leave.how == gentlest.how]
            raise Leave(gentlest.how, agreed(alike), gentlest.levels)
        return agreed(statuses)

    def _merge(self, ends: list[tuple[dict[str, Value], dict[str, str], str]]) -> None:
        (self.variables, self.process.env, self.process.cwd), *others = ends
        for variables, env, cwd in others:
            for name in self.variables.keys() | variables.keys():
                if self.variables.get(name) != variables.get(name):
                    self.variables[name] = [UNKNOWN] if name == "@" else UNKNOWN
            self.process.env |= {name: UNKNOWN for name, _ in self.process.env.items() ^ env.items()}
            self.process.cwd = cwd if cwd == self.process.cwd else f"/{UNKNOWN}"
