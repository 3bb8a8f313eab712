"""Whether a script may meet an error that the shell itself reports, for which bash and dash give different codes.

They are a failed `cd`, a failed redirection, an unset variable under `set -u`, and `command -v` finding nothing.
"""

import posixpath
from collections.abc import Sequence

from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.oracle.syntax import tree
from homing_pigeon.oracle.syntax.portability import literal, within

_HAS_DEFAULT = ("-", ":-", "=", ":=", "+", ":+")


def may_meet_shell_error(
    body: tree.Block, flags: Sequence[str], args: Sequence[str], environment: JobEnvironment
) -> bool:
    """`flags` are the shell's own and `args` the script's. An error that the script only tests for does not count."""
    commands = list(within(body, tree.Simple))
    settings = [*flags, *(word for words in map(_words, commands) if words[:1] == ["set"] for word in words[1:])]
    if any("u" in setting for setting in settings) and _may_use_unset(body, args, environment):
        return True
    reads_status = any(parameter.name == "?" for parameter in within(body, tree.Parameter)) or any(
        _words(command) in (["exit"], ["return"]) for command in commands
    )
    tested = set() if reads_status else _tested(body)
    files = _KnownFiles(environment)
    for node in within(body, object):
        if isinstance(node, tree.Simple | tree.Redirected) and not all(map(files.can_open, node.redirects)):
            return True
        if isinstance(node, tree.Simple) and not files.follow(_words(node)) and id(node) not in tested:
            return True
    return False


class _KnownFiles:
    """The files and folders that are there at the start, or that the commands read so far have made."""

    def __init__(self, environment: JobEnvironment) -> None:
        self._environment, self._cwd = environment, environment.cwd
        self._folders, self._files = {environment.cwd}, {"/dev/null"}

    def follow(self, words: list[str]) -> bool:
        """Note what a command makes. Return False if it is a builtin that may fail with a code of its own."""
        match words:
            case ["mkdir", *names]:
                self._folders.update(filter(self._environment.writable, map(self._path, filter(None, names))))
            case ["rm" | "rmdir" | "mv" | "chmod", *_]:
                self._folders, self._files = {self._cwd}, {"/dev/null"}
            case ["cd", name]:
                self._cwd = self._path(name or "\0")
                return self._is_folder(self._cwd)
            case ["command", *_]:
                return False
        return True

    def can_open(self, redirect: tree.Redirect) -> bool:
        if "&" in redirect.operator or redirect.operator.startswith("<<"):
            return True
        if not (name := literal(redirect.target)) or name.endswith("/"):
            return False
        path = self._path(name)
        if path in self._files:
            return True
        if self._is_folder(path):
            return False
        if redirect.operator == "<":
            return self._environment.exists(path)
        self._files.add(path)
        return self._is_folder(posixpath.dirname(path)) and self._environment.writable(path)

    def _path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self._cwd, name))

    def _is_folder(self, path: str) -> bool:
        if path in self._folders or path == "/tmp":
            return "\0" not in path
        found = self._environment.host_path(path)
        return found is not None and found.is_dir()


def _words(command: tree.Simple) -> list[str]:
    """A command's words, with an empty one for each that is computed."""
    return [literal(word) or "" for word in command.words]


def _tested(body: tree.Block) -> set[int]:
    """The ids of the commands whose exit code only chooses a branch."""
    tests = [test for choice in within(body, tree.If) for test, _ in choice.branches]
    for chain in within(body, tree.Chain):
        tests += [
            test for (_, test), (operator, _) in zip(chain.links, chain.links[1:], strict=False) if operator == "||"
        ]
    return {id(command) for command in within(tests, tree.Simple)}


def _may_use_unset(body: tree.Block, args: Sequence[str], environment: JobEnvironment) -> bool:
    """Whether the script uses a variable that no earlier line of its top level has surely set."""
    known = {*environment.env, *"?#$@0", *(str(number + 1) for number in range(len(args)))}
    if any(_words(command)[:1] == ["unset"] for command in within(body, tree.Simple)):
        return True
    for command in body.commands:
        visible = known | {command.name} if isinstance(command, tree.For) else known
        for parameter in within(command, tree.Parameter):
            is_argument_of_function = isinstance(command, tree.FunctionDefinition) and parameter.name.isdecimal()
            if parameter.operator not in _HAS_DEFAULT and (parameter.name not in visible or is_argument_of_function):
                return True
        if isinstance(command, tree.Simple) and not command.words:
            known.update(assignment.name for assignment in command.assignments)
    return False
