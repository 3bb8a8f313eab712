"""Whether a bash script means the same to a POSIX shell.

This is an allow-list: a script passes if every construct and builtin in it is one that behaves alike in bash, dash
and BusyBox. Anything else, including anything that we have not thought of, counts as different.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import TypeVar

from homing_pigeon.oracle.syntax import tree
from homing_pigeon.oracle.syntax.parser import parse

_N = TypeVar("_N")

_OPERAND = r"[^ *]* "
_TEST = rf"(! )?(-[defnrswxzL] {_OPERAND}|{_OPERAND}(!?=|-(eq|ne|lt|le|gt|ge)) {_OPERAND})"
# The builtins that are allowed, and with which arguments. Each argument is followed by a space; `?` stands for one
# that is computed, and `*` for any number of them.
_BUILTINS = {
    **dict.fromkeys([":", "true", "false"], "(?s:.*)"),
    **dict.fromkeys(["pwd", "wait", "break", "continue"], ""),
    **dict.fromkeys(["exit", "return"], "([0-9]{1,2} )?"),
    "[": rf"{_TEST}\] ",
    "cd": r"[^-* ][^ ]* ",
    "command": r"-v [\w.-]+ ",
    "export": r"([A-Z_a-z]\w* )+",
    "printf": r"(?![-?*])([^ %\\]|%%|%-?[0-9]*s|\\[nt\\])*+ (?s:.*)",
    "read": r"-r ([a-z]\w* )+",
    "set": r"([-+][eufx]+ |[-+]o (errexit|nounset|xtrace) )+",
    "test": _TEST,
    "unset": r"([a-z]\w* )+",
}
# The builtins that differ, and the programs that show the variables which only bash sets.
_OTHER_BUILTINS = """
    . ! ]] alias bg bind builtin caller chdir compgen complete compopt coproc declare dirs disown enable eval exec fc
    fg getopts hash help history in jobs kill let local logout mapfile popd pushd readarray readonly select shift
    env printenv shopt source suspend time times trap type typeset ulimit umask unalias
""".split()  # noqa: SIM905
_SETTINGS = re.compile(r"BASH\w*|SHELLOPTS|GLOBIGNORE|POSIXLY_CORRECT|CDPATH|TMOUT|IFS")
_SHELL_VARIABLES = re.compile(
    rf"{_SETTINGS.pattern}|COMP\w+|EPOCH\w+|HIST\w+|OPT\w+|PS[0-4]|\w+TYPE|S?RANDOM|E?UID|SECONDS|LINENO|HOSTNAME"
    r"|GROUPS|FUNCNAME|PIPESTATUS|DIRSTACK|SHELL|SHLVL|REPLY|OLDPWD|TERM|LANG|LC_\w+|[_-]"
)
_PLAIN_OPERATORS = ("", "-", ":-", "=", ":=", "+", ":+", "#", "##", "%", "%%")
_NUMBER = r"[ (]*+-?(?:0|[1-9][0-9]{0,8})[ )]*+"
_PLAIN_ARITHMETIC = re.compile(rf"{_NUMBER}(?:[-+*](?!-){_NUMBER})*+")
# Braces, some tildes, and patterns that depend on the locale or may match `..`.
_UNPORTABLE_TEXT = re.compile(r"\{(?!\})|[?\[]|~[-+\w]|[=:]~|(^|/)\.\*|^\$$")
# What makes the shells' `echo` or globbing differ, should it reach them in a variable.
_UNPORTABLE_VALUE = re.compile(r"[\\?\[]|\.\*|(^|\s)-[neE]*(\s|$)")
# Spellings that the shells' parsers read differently, and that leave no trace in the syntax tree.
_UNPORTABLE_SOURCE = re.compile(
    r"""(?x) \\\Z                       # a backslash at the very end
    | <<-?[ \t]{0,9}[^\s`$]{0,99}[`$]     # an expansion in a here-document's delimiter
    | \$\{[^}]{0,200}['"\\]              # quoting inside ${...}
    | (?<![\w$])[0-9]{2,9}[<>] | \$[0-9]{2}  # a descriptor or an argument past 9
    | [^"]\$\{?@ | [^\s]"\$\{?@ | \$\{?@\}?+(?!"(?:[\s;&|)]|\Z))  # "$@" as part of a longer word
    | [\x00-\x08\x0b-\x1f\x7f]            # control characters, some of which a shell uses as its own marks
    """
)


def is_portable(text: str, args: Sequence[str], env: Mapping[str, str]) -> bool:
    """Whether a script behaves alike in bash and a POSIX shell. Raises TooComplex past the parser's limits."""
    locales = {value for name, value in env.items() if name in ("LANG", "LC_ALL", "LC_COLLATE")}
    script = parse(text, bash=True)
    if script.error or script.bashisms or any(map(_SETTINGS.fullmatch, env)) or locales - {"C", "C.UTF-8", "POSIX"}:
        return False
    if _UNPORTABLE_SOURCE.search(text) or ("<<" in text and "\\\n" in text) or ("`" in text and "\\" in text):
        return False
    given = [*args, *env.values()]
    check = _PortabilityCheck(script.body, given, all(each.isascii() for each in (text, *given)))
    return all(map(check.allows, within(script.body, object)))


class _PortabilityCheck:
    def __init__(self, body: tree.Block, given: list[str], is_ascii: bool) -> None:
        functions, assignments = list(within(body, tree.FunctionDefinition)), list(within(body, tree.Assignment))
        self._functions = {function.name for function in functions}
        self._in_functions = {id(command) for command in within(functions, tree.Simple)}
        self._never_split = {id(part) for assignment in assignments for part in assignment.value}
        self._in_loops = {id(command) for loop in within(body, object) for command in _loop_steps(loop)}
        self._is_ascii = is_ascii
        self._safe_values = self._values_are_portable(body, given)

    def allows(self, node: object) -> bool:
        if isinstance(node, tree.Simple | tree.Redirected) and _keeps_errors(node.redirects):
            return False
        match node:
            case tree.Text(value, quoted):
                return quoted or not _UNPORTABLE_TEXT.search(value)
            case tree.Parameter(name, quoted, operator):
                plain = operator in _PLAIN_OPERATORS and (name not in ("@", "*") or (quoted and not operator))
                plain &= name != "!" and (self._is_ascii or not operator.startswith(("#", "%")))
                safe = quoted or self._safe_values or id(node) in self._never_split or name in ("?", "#", "$")
                return plain and safe and not _SHELL_VARIABLES.fullmatch(name)
            case tree.Arithmetic(expression):
                return _PLAIN_ARITHMETIC.fullmatch(literal(expression) or "?") is not None
            case tree.Substitution(body, quoted):
                return (quoted or id(node) in self._never_split) and self._is_one_step(body)
            case tree.Redirect():
                assigns = any("=" in parameter.operator for parameter in within(node, tree.Parameter))
                return not assigns and _redirects_alike(node)
            case tree.Assignment(name) | tree.For(name):
                return not _SHELL_VARIABLES.fullmatch(name)
            case tree.FunctionDefinition(name, body):
                return name not in (*_BUILTINS, *_OTHER_BUILTINS) and isinstance(body, tree.Block)
            case tree.Simple(words=[_, *_]):
                return self._runs_alike(node)
        return True

    def _values_are_portable(self, body: tree.Block, given: list[str]) -> bool:
        """Whether every value that a variable can take is known, and the shells treat each alike."""
        commands = [command for command in within(body, tree.Simple) if command.words]
        listed = [word for loop in within(body, tree.For) for word in loop.words]
        if any(within(body, tree.Substitution)) or any(literal(command.words[0]) == "read" for command in commands):
            return False
        passed = [word for call in commands if literal(call.words[0]) in self._functions for word in call.words]
        assigned = [item.value for item in within(body, tree.Assignment) if not isinstance(item.value, list)]
        defaults = [parameter.operand for parameter in within(body, tree.Parameter)]
        values = [*given, *map(_written_text, [*listed, *passed, *assigned, *defaults])]
        return all(map(_is_one_field, listed)) and not any(map(_UNPORTABLE_VALUE.search, values))

    def _is_one_step(self, body: tree.Command) -> bool:
        """Whether the body of a `$( )` is one command or pipeline.

        Only bash turns `set -e` off in there, which matters as soon as one command follows another.
        """
        return all(
            isinstance(command, tree.Simple) and command.words and literal(command.words[0]) not in self._functions
            for command in (body.commands if isinstance(body, tree.Pipeline) else [body])
        )

    def _runs_alike(self, command: tree.Simple) -> bool:
        name, args = literal(command.words[0]), command.words[1:]
        if name is None or name in _OTHER_BUILTINS or (name == "return" and id(command) not in self._in_functions):
            return False
        if name in ("break", "continue") and id(command) not in self._in_loops:
            return False
        # Where no variable has the name, bash unsets the function.
        if name == "unset" and any(literal(arg) in self._functions for arg in args):
            return False
        # Some shells pad by bytes, and some by characters.
        if name == "printf" and not self._is_ascii and re.search("%-?[0-9]", _written_text(args[0]) if args else ""):
            return False
        # The shells disagree on whether such assignments see each other, and on how long they last.
        sees_another = any(within(command.assignments[1:], tree.Parameter))
        if sees_another or (command.assignments and name != "export" and name in (*_BUILTINS, *self._functions)):
            return False
        if name not in _BUILTINS:
            return name != "echo" or self._echoes_alike(args)
        # A failed redirection on a special builtin ends a POSIX shell, but not bash.
        if command.redirects and name not in ("printf", "command", "read", "pwd", "cd"):
            return False
        if name == "command" and any(literal(arg) in _OTHER_BUILTINS for arg in args):
            return False
        return re.fullmatch(_BUILTINS[name], "".join(f"{_shape(arg)} " for arg in args)) is not None

    def _echoes_alike(self, args: list[tree.Word]) -> bool:
        texts = [_written_text(arg) for arg in args]
        if re.fullmatch("-[neE]*", "".join(texts[:1])) or "\\" in "".join(texts):
            return False
        if any("*" in text.value and not text.quoted for text in within(args, tree.Text)):
            return False
        numbers = all(parameter.name in ("?", "#", "$") for parameter in within(args, tree.Parameter))
        return self._safe_values or (numbers and not any(within(args, tree.Substitution)))


def _loop_steps(node: object, in_loop: bool = False) -> Iterator[tree.Simple]:
    """The commands that a loop runs in its own shell: not in a pipeline, a subshell or a function."""
    steps: list[tree.Command] = []
    match node:
        case tree.For(body=body) | tree.While(body=body) if not in_loop:
            steps = [body]
        case tree.Simple() if in_loop:
            yield node
        case tree.Block(commands) if in_loop:
            steps = commands
        case tree.Chain(links) if in_loop:
            steps = [command for _, command in links]
        case tree.If(branches, otherwise) if in_loop:
            steps = [*(body for _, body in branches), otherwise]
        case tree.Case(arms=arms) if in_loop:
            steps = [body for _, body in arms]
    for step in steps:
        yield from _loop_steps(step, in_loop=True)


def _keeps_errors(redirects: list[tree.Redirect]) -> bool:
    """Whether error messages, which each shell words in its own way, would reach a file or the output."""
    is_discarded = any(literal(redirect.target) == "/dev/null" for redirect in redirects)
    return not is_discarded and any(redirect.descriptor == "2" for redirect in redirects)


def _redirects_alike(redirect: tree.Redirect) -> bool:
    if "&" in redirect.operator:
        return literal(redirect.target) in ("1", "2")
    if redirect.operator.startswith("<<"):
        return True
    return _is_one_field(redirect.target) and not re.search("/dev/(tcp|udp)", _written_text(redirect.target))


def within(node: object, kind: type[_N]) -> Iterator[_N]:
    """Every node of a kind at or below `node`, each before its parts."""
    if isinstance(node, list | tuple):
        for item in node:
            yield from within(item, kind)
    elif is_dataclass(node):
        if isinstance(node, kind):
            yield node
        for field in fields(node):
            yield from within(getattr(node, field.name), kind)


def _written_text(word: tree.Word) -> str:
    return word if isinstance(word, str) else "".join(text.value for text in within(word, tree.Text))


def literal(word: tree.Word) -> str | None:
    """A word's text, or None if any of it is computed."""
    if isinstance(word, str):
        return word
    fixed = all(isinstance(part, tree.Text) and (part.quoted or not re.search(r"[*?\[~]", part.value)) for part in word)
    return _written_text(word) if fixed else None


def _is_one_field(word: tree.Word) -> bool:
    if isinstance(word, str) or literal(word) is not None:
        return True
    return all(part.quoted and not (isinstance(part, tree.Parameter) and part.name == "@") for part in word)


def _shape(word: tree.Word) -> str:
    """An argument as the patterns in `_BUILTINS` see it."""
    if (text := literal(word)) is not None:
        return re.sub("[ *]", "\1", text)
    return "?" if _is_one_field(word) else "*"
