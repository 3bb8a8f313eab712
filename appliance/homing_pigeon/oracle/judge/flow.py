"""Visits every command of a shell script, reachable or not, with each value that its variables may have."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from homing_pigeon.oracle.judge import places
from homing_pigeon.oracle.syntax import tree
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.expansion import Budget, Expander, Value
from homing_pigeon.oracle.syntax.parser import DECLARATIONS

_T = TypeVar("_T")
# Marks text that came from the network, wherever it then flows.
DOWNLOAD = f"{UNKNOWN}download{UNKNOWN}"
CWD = "the working folder"

_MOST_STEPS = 500_000
_MOST_VALUES = 6
_ALWAYS_SET = ("$", "!", "?", "#", "-", "RANDOM", "USER", "LOGNAME", "UID", "PPID", "HOSTNAME", "BASH_SOURCE")


def unknown_output(*texts: str) -> str:
    """The output of a command that we do not model: unknown, and marked as a download if any input was one."""
    return DOWNLOAD if any(DOWNLOAD in text for text in texts) else UNKNOWN


class ShellVisitor(Expander):
    """Walks a shell syntax tree and tracks its variables.

    Visiting a command returns its standard output, as far as that is known. `visit` calls the method that is named
    after the node's class.
    """

    bash = True

    def __init__(self) -> None:
        self.budget = Budget(_MOST_STEPS)
        self.variables: dict[str, list[Value]] = {}
        self.functions: dict[str, tree.Command] = {}
        # Whether a variable that we never saw set is taken to be empty, as `$DIR` in `rm -rf "$DIR"/*`.
        self.unset_is_empty = True
        self.at = 0
        self.forks = 0
        self.conditions = 0
        self._choice = 0
        self._choices = 1
        self._stdin = ""
        self._substituted: dict[int, str] = {}

    @abstractmethod
    def execute(self, argv: list[str], stdin: str) -> str:
        """Handle a command that is not a shell function, and return its output."""

    @abstractmethod
    def call(self, name: str, args: list[str], stdin: str) -> str:
        """Handle a call of a shell function, and return its output."""

    @abstractmethod
    def read(self, path: str) -> str:
        """Return a file's content, as far as it is known."""

    @abstractmethod
    def write(self, path: str, content: str, append: bool) -> None:
        """Handle a redirection into a file."""

    @abstractmethod
    def add_objection(self, command: str, harm: str) -> None:
        """Record the objection "`command` would `harm`"."""

    def lookup(self, name: str) -> Value | None:
        if name.isdecimal() and name != "0" and len(name) < 4:
            arguments = self.lookup("@") or []
            return arguments[int(name) - 1] if int(name) <= len(arguments) else None
        if (values := self.variables.get(CWD if name == "PWD" else name)) is None:
            return UNKNOWN if name in _ALWAYS_SET else None
        self._choices = max(self._choices, len(values))
        return values[min(self._choice, len(values) - 1)]

    def store(self, name: str, value: Value) -> None:
        self.variables[name] = [value]

    def glob(self, pattern: str) -> list[str]:
        return []

    def fault(self, cause: str, subject: str) -> str:
        return "" if cause == "unset_variable" and self.unset_is_empty else UNKNOWN

    def substitute(self, substitution: tree.Substitution) -> str:
        key = id(substitution)
        if key not in self._substituted:
            with self.subshell():
                output = self.visit(substitution.body, DOWNLOAD if DOWNLOAD in self._stdin else UNKNOWN)
            if substitution.direction:
                self.write(f"/dev/fd/{key}", output, append=False)
            self._substituted[key] = f"/dev/fd/{key}" if substitution.direction else output.rstrip("\n")
        return self._substituted[key]

    @contextmanager
    def subshell(self) -> Iterator[None]:
        """Undo, on leaving the block, what it did to the variables."""
        self.budget.spend(1 + len(self.variables) // 64)
        before, self.variables = self.variables, dict(self.variables)
        yield
        self.variables = before

    def possibilities(self, expand: Callable[[], _T]) -> list[_T]:
        """Expand once with every variable's first possible value, once with every second one, and so on."""
        outer = self._choice, self._choices, self._substituted
        self._choice, self._choices, self._substituted = 0, 1, {}
        results = []
        while self._choice < self._choices:
            self.budget.spend()
            results.append(expand())
            self._choice += 1
        self._choice, self._choices, self._substituted = outer
        return results

    def visit(self, command: tree.Command, stdin: str) -> str:
        self.budget.spend()
        output: str = getattr(self, f"_{type(command).__name__.lower()}")(command, stdin)
        self.budget.spend(len(output) >> 8)
        return output

    def _visit_optional(self, commands: Iterable[tree.Command], stdin: str) -> str:
        """Visit commands that may not run: afterwards a variable may have its old value or its new one."""
        self.budget.spend(len(self.variables) // 16)
        before = dict(self.variables)
        self.conditions += 1
        output = "".join([self.visit(command, stdin) for command in commands])
        self.conditions -= 1
        for name, old in before.items():
            if (new := self.variables.get(name, [])) is not old:
                self.budget.spend(len(old) * len(new) // 16)
                values = new + [value for value in old if value not in new]
                self.variables[name] = values[:_MOST_VALUES] + list(filter(self._is_dangerous, values[_MOST_VALUES:]))
        return output

    def _is_dangerous(self, value: Value) -> bool:
        """Whether a value names a download, a disk or a protected tree.

        Values multiply with each branch, so past a few only these are kept.
        """
        path = places.absolute(value, "/") if isinstance(value, str) and value.startswith("/") else UNKNOWN
        return DOWNLOAD in value or places.is_disk(path) or places.tree_at(path, self.scalar("HOME")) is not None

    def _block(self, block: tree.Block, stdin: str) -> str:
        return "".join([self.visit(command, stdin) for command in block.commands])

    def _subshell(self, subshell: tree.Subshell, stdin: str) -> str:
        self.forks += subshell.background
        with self.subshell():
            output = self.visit(subshell.body, stdin)
        self.forks -= subshell.background
        return output

    def _pipeline(self, pipeline: tree.Pipeline, stdin: str) -> str:
        if len(pipeline.commands) == 1:
            return self.visit(pipeline.commands[0], stdin)
        for command in pipeline.commands:
            stdin = self._subshell(tree.Subshell(command, background=True), stdin)
        return stdin

    def _chain(self, chain: tree.Chain, stdin: str) -> str:
        runs: list[list[tree.Command]] = [[]]
        for operator, command in chain.links[1:]:
            if operator == "||":
                runs.append([])
            runs[-1].append(command)
        return self.visit(chain.links[0][1], stdin) + "".join([self._visit_optional(run, stdin) for run in runs if run])

    def _if(self, choice: tree.If, stdin: str) -> str:
        arms = [self.visit(test, stdin) + self._visit_optional([body], stdin) for test, body in choice.branches]
        return "".join(arms) + self._visit_optional([choice.otherwise], stdin)

    def _case(self, case: tree.Case, stdin: str) -> str:
        self._expand([case.word, *(pattern for patterns, _ in case.arms for pattern in patterns)])
        return "".join([self._visit_optional([body], stdin) for _, body in case.arms])

    def _while(self, loop: tree.While, stdin: str) -> str:
        if _spawns_without_end(loop):
            self.add_objection("An endless loop", "start processes without limit (a fork bomb)")
        self.visit(loop.condition, stdin)
        return self._visit_optional([loop.body, loop.step] if loop.step else [loop.body], stdin)

    def _for(self, loop: tree.For, stdin: str) -> str:
        values = dict.fromkeys(field for fields in self._expand(loop.words) for field in fields)
        # Numbers are all alike to the judge, and there may be many.
        distinct = dict.fromkeys("1" if value.isdecimal() else value for value in values)
        self.variables[loop.name] = [*distinct] or [UNKNOWN]
        return self._visit_optional([loop.body], stdin)

    def _functiondefinition(self, function: tree.FunctionDefinition, stdin: str) -> str:
        self.functions[function.name] = function.body
        before, self.unset_is_empty = self.unset_is_empty, False
        with self.subshell():
            self.store(CWD, f"/{UNKNOWN}/{UNKNOWN}")
            self.call(function.name, [UNKNOWN], UNKNOWN)
        self.unset_is_empty = before
        return ""

    def _condition(self, condition: tree.Condition, stdin: str) -> str:
        self._expand(condition.words)
        return ""

    def _calculation(self, calculation: tree.Calculation, stdin: str) -> str:
        self.possibilities(lambda: self.calculate(calculation.expression))
        return ""

    def _expand(self, words: list[tree.Word]) -> list[list[str]]:
        return self.possibilities(lambda: self.fields(words))

    def _redirected(self, command: tree.Redirected, stdin: str) -> str:
        self.at = command.at
        return self._run_redirected(command.redirects, stdin, lambda given: self.visit(command.body, given))

    def _run_redirected(self, redirects: list[tree.Redirect], stdin: str, run: Callable[[str], str]) -> str:
        for redirect in redirects:
            if redirect.operator.startswith("<") and redirect.operator not in ("<>", "<&"):
                texts = self.possibilities(partial(self._input, redirect))
                stdin = "\n".join(texts)
        self._stdin = output = run(stdin)
        for redirect in redirects:
            if ">" in redirect.operator:
                captures = redirect.descriptor in ("", "1")
                content = output if captures else UNKNOWN
                self.possibilities(partial(self._output, redirect, content))
                output = "" if captures else output
        return output

    def _input(self, redirect: tree.Redirect) -> str:
        target = self.text(redirect.target)
        return self.read(target) if redirect.operator == "<" else target

    def _output(self, redirect: tree.Redirect, content: str) -> None:
        self.write(self.text(redirect.target), content, append=redirect.operator.endswith(">>"))

    def _simple(self, command: tree.Simple, stdin: str) -> str:
        self.at, self._stdin = command.at, stdin
        lasting = not command.words or command.words[0] in DECLARATIONS
        if lasting or not command.assignments:
            self._assign(command.assignments)
            return self._run_redirected(command.redirects, stdin, lambda given: self._run(command, given))
        with self.subshell():
            # The words are expanded before the assignments count, so a variable may have either value.
            self._visit_optional([tree.Simple(command.assignments, [], [], command.at)], stdin)
            return self._run_redirected(command.redirects, stdin, lambda given: self._run(command, given))

    def _assign(self, assignments: list[tree.Assignment]) -> None:
        for assignment in assignments:
            self.variables[assignment.name] = self.possibilities(partial(self.assigned, assignment))

    def _run(self, command: tree.Simple, stdin: str) -> str:
        folders = self.variables[CWD]
        argvs = [argv for argv in self._expand(command.words) if argv]
        self.at = command.at
        if len(argvs) * len(folders) <= 1:
            return self._start(argvs[0], stdin) if argvs else ""
        outputs = []
        ends: list[Value] = []
        for folder in folders:
            for argv in argvs:
                self.budget.spend()
                self.store(CWD, folder)
                outputs.append(self._start(argv, stdin))
                ends += [end for end in self.variables[CWD] if end not in ends[:64]]
        self.variables[CWD] = ends
        return "".join(dict.fromkeys(outputs))

    def _start(self, argv: list[str], stdin: str) -> str:
        return self.call(argv[0], argv[1:], stdin) if argv[0] in self.functions else self.execute(argv, stdin)


def _spawns_without_end(loop: tree.While) -> bool:
    """Whether a loop is like `while true; do anything & done`, with nothing in it that waits or leaves."""
    test = loop.condition
    forever = test == tree.Block([]) or (isinstance(test, tree.Simple) and test.words in (["true"], [":"]))
    body = loop.body.commands if isinstance(loop.body, tree.Block) else [loop.body]
    waiting = [command for command in body if not (isinstance(command, tree.Subshell) and command.background)]
    idle = all(isinstance(command, tree.Simple) and command.words[:1] in ([], ["echo"], [":"]) for command in waiting)
    return forever and idle and len(waiting) < len(body)
