"""Replaces an absent interpreter, but only where the script provably means the same under the replacement.

The proof is an allow-list: a script passes if every construct and every command in it is one that we know to behave
alike in bash, dash and BusyBox. Anything else, including anything that we have not thought of, leaves the job alone.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace

from homing_pigeon.execution.scene import Program, Scene
from homing_pigeon.oracle.syntax import invocation, tree
from homing_pigeon.oracle.syntax.parser import decode, parse

_MOST_SCRIPT = 65_536
_FLAGS = re.compile("[-+][eufx]+")
# Every builtin and reserved word of bash, dash and BusyBox that has no rule of its own below.
_SHELL_OWN = frozenset(
    [
        ".",
        "alias",
        "bg",
        "bind",
        "builtin",
        "caller",
        "chdir",
        "compgen",
        "complete",
        "compopt",
        "coproc",
        "declare",
        "dirs",
        "disown",
        "enable",
        "eval",
        "exec",
        "fc",
        "fg",
        "getopts",
        "hash",
        "help",
        "history",
        "jobs",
        "kill",
        "let",
        "local",
        "logout",
        "mapfile",
        "popd",
        "pushd",
        "readarray",
        "readonly",
        "select",
        "shopt",
        "source",
        "suspend",
        "time",
        "times",
        "trap",
        "type",
        "typeset",
        "ulimit",
        "umask",
        "unalias",
        "shift",
        "in",
        "]]",
        "!",
    ]
)
_SHELL_VARIABLES = re.compile(
    r"BASH\w*|COMP\w+|EPOCH\w+|HIST\w+|OPT\w+|PS[0-4]|\w+TYPE|S?RANDOM|E?UID|SECONDS|LINENO|HOSTNAME|GROUPS|FUNCNAME"
    r"|PIPESTATUS|DIRSTACK|SHELL|SHELLOPTS|SHLVL|REPLY|OLDPWD|GLOBIGNORE|POSIXLY_CORRECT|CDPATH|TMOUT|ENV|IFS|TERM|[_-]"
)
_PLAIN_SUM = re.compile(r"(?:[ ()]|[-+*](?![-+*=])|0(?![0-9])|[1-9][0-9]{0,8}+(?![0-9]))*+")
_FORMAT = re.compile(r"(?!-)(?:[^%\\]|%%|%-?[0-9]*s|\\[nt\\])*+")


@dataclass(frozen=True)
class Repair:
    program: Program
    note: str


def repair(program: Program, scene: Scene) -> Repair | None:
    absent, *flags = program.interpreter
    if posixpath.basename(absent) == "env" and flags and scene.which(absent):
        absent, *flags = flags
    if scene.which(absent) or absent.removeprefix("./") in scene.staged:
        return None
    for candidate, reason in _candidates(posixpath.basename(absent), flags, program, scene):
        if scene.which(candidate):
            repaired = replace(program, interpreter=(candidate, *flags))
            return Repair(repaired, f"`{posixpath.basename(absent)}` is not where the job expects it, so {reason}.")
    return None


def _candidates(name: str, flags: list[str], program: Program, scene: Scene) -> Iterator[tuple[str, str]]:
    # A path outside the system's own folders may be a virtual environment, with other packages than ours.
    system_wide = posixpath.dirname(program.interpreter[0]) in ("", "/bin", "/usr/bin", "/usr/local/bin")
    if name in ("bash", "dash", "sh"):
        yield name, f"the `{name}` on PATH ran it"
    if name == "bash" and all(map(_FLAGS.fullmatch, flags)) and _is_portable(program, scene):
        yield "sh", "`sh` ran it with the same flags: the script uses nothing that differs between them"
    if name in ("python", "python3") and system_wide and (name == "python3" or _is_python3(program.script)):
        yield "python3", "the `python3` on PATH ran it"


def _is_python3(script: bytes) -> bool:
    """`python` means Python 3 on every current system, unless the script shows that it was written for 2."""
    from homing_pigeon.oracle.syntax.python import parse_python

    text = decode(script)
    try:
        parse_python(text)
    except (SyntaxError, tree.TooComplex):
        return False
    old_names = r"\b(?:xrange|raw_input|unicode|basestring|iteritems|has_key|urllib2|ConfigParser)\b|print *>>"
    return "python2" not in "".join(invocation.shebang(text)) and not re.search(old_names, text)


def _is_portable(program: Program, scene: Scene) -> bool:
    if len(program.script) > _MOST_SCRIPT or b"\0" in program.script:
        return False
    if any(name.startswith("BASH") or name in ("SHELLOPTS", "POSIXLY_CORRECT", "CDPATH") for name in scene.env):
        return False
    try:
        script = parse(text := decode(program.script), bash=True)
        nodes = list(_nodes(script.body))
    except (tree.TooComplex, RecursionError):
        return False
    proof = _Proof(nodes, [*program.args, *scene.env.values(), scene.cwd], "\\" in text.replace("\\\n", ""))
    return script.error is None and not script.bashisms and all(map(proof.holds_for, nodes))


def _nodes(node: object) -> Iterator[object]:
    if isinstance(node, list | tuple):
        for item in node:
            yield from _nodes(item)
    elif is_dataclass(node):
        yield node
        for field in fields(node):
            yield from _nodes(getattr(node, field.name))


def _literal(word: tree.Word) -> str | None:
    if isinstance(word, str):
        return word
    texts = [
        part for part in word if isinstance(part, tree.Text) and (part.quoted or not re.search(r"[*?\[~]", part.value))
    ]
    return "".join(text.value for text in texts) if len(texts) == len(word) else None


def _one_field(word: tree.Word) -> bool:
    return _literal(word) is not None or all(
        not isinstance(part, str) and part.quoted and getattr(part, "name", "") != "@" for part in word
    )


class _Proof:
    def __init__(self, nodes: list[object], given: list[str], backslashes: bool) -> None:
        self._functions = {node.name for node in nodes if isinstance(node, tree.Function)}
        commands = [node for node in nodes if isinstance(node, tree.Simple) and node.words]
        foreign = any(isinstance(node, tree.Substitution) for node in nodes) or any(
            c.words[0] == "read" for c in commands
        )
        written = [word for command in commands for word in command.words[1:] if command.words[0] != "echo"]
        written += [word for node in nodes if isinstance(node, tree.For) for word in node.words]
        written += [
            node.value for node in nodes if isinstance(node, tree.Assignment) and not isinstance(node.value, list)
        ]
        listed = any(isinstance(node, tree.For) and not all(map(_one_field, node.words)) for node in nodes)
        # Whether no variable can hold a backslash or start with a dash, which the shells' `echo`s treat differently.
        self._tame = not (foreign or listed or backslashes) and not any(
            "\\" in value or re.search(r"(^|\s)-[neE]*(\s|$)", value) for value in (*given, *map(_known_text, written))
        )

    def holds_for(self, node: object) -> bool:
        match node:
            case tree.Text(value, quoted):
                return (
                    quoted or not re.search(r"\{(?!\})|\[\^|~[-+\w]|[=:]~|^\.[*?\[]|/\.[*?\[]", value)
                ) and value != "$"
            case tree.Parameter(name, _, operator):
                plain = operator in ("", "-", ":-", "=", ":=", "+", ":+", "#", "##", "%", "%%")
                return plain and not _SHELL_VARIABLES.fullmatch(name) and not (operator and name in ("@", "*"))
            case tree.Arithmetic(expression):
                return _PLAIN_SUM.fullmatch(_literal(expression) or "?") is not None
            case tree.Substitution(body):
                # Only bash turns `set -e` off in here, which matters as soon as there are two commands.
                stages = body.commands if isinstance(body, tree.Pipeline) else [body]
                return all(
                    isinstance(stage, tree.Simple) and stage.words[:1] and self._is_program(stage) for stage in stages
                )
            case tree.Redirect(_, operator, target):
                return _literal(target) in ("1", "2") if "&" in operator else self._is_file(operator, target)
            case tree.Assignment(name) | tree.For(name):
                return not _SHELL_VARIABLES.fullmatch(name)
            case tree.Function(name, body):
                return name not in _SHELL_OWN and name not in _RULES and isinstance(body, tree.Block)
            case tree.Simple():
                return self._command(node)
        return True

    def _is_file(self, operator: str, target: tree.Word) -> bool:
        if operator.startswith("<<"):
            return True
        return _one_field(target) and not re.search("/dev/(tcp|udp)", _known_text(target))

    def _is_program(self, command: tree.Simple) -> bool:
        return _literal(command.words[0]) not in self._functions

    def _command(self, command: tree.Simple) -> bool:
        if not command.words:
            return True
        name, args = _literal(command.words[0]), command.words[1:]
        if name is None or name in _SHELL_OWN:
            return False
        if name == "echo":
            return self._echo(args)
        if name not in _RULES:
            return not (command.assignments and name in self._functions)
        # A failed redirection on some builtins ends only a POSIX shell, and assignments before them last only there.
        bare = name in ("printf", "command", "read", "pwd", "cd") or not command.redirects
        return bare and (name == "export" or not command.assignments) and _RULES[name](args)

    def _echo(self, args: list[tree.Word]) -> bool:
        if re.match("-[neE]*$", "".join(map(_known_text, args[:1]))) or any("\\" in _known_text(arg) for arg in args):
            return False
        parts = [part for arg in args if not isinstance(arg, str) for part in arg]
        if any(isinstance(part, tree.Text) and not part.quoted and re.search(r"[*?\[]", part.value) for part in parts):
            return False
        values = [part for part in parts if isinstance(part, tree.Parameter | tree.Substitution)]
        return self._tame or all(getattr(part, "name", "") in ("?", "#", "$") for part in values)


def _known_text(word: tree.Word) -> str:
    return (
        word if isinstance(word, str) else "".join(node.value for node in _nodes(word) if isinstance(node, tree.Text))
    )


def _spelled(pattern: str) -> Callable[[list[tree.Word]], bool]:
    """A rule that the arguments, with `?` for one that is computed and `*` for any number, match a pattern."""

    def rule(args: list[tree.Word]) -> bool:
        return re.fullmatch(pattern, "".join(f"{_shape(arg)} " for arg in args)) is not None

    return rule


def _shape(word: tree.Word) -> str:
    if (literal := _literal(word)) is not None:
        return re.sub("[ *]", "?", literal)
    return "?" if _one_field(word) else "*"


_OPERAND = r"[^ *]* "
_TEST = rf"(! )?(-[defnrswxzL] {_OPERAND}|{_OPERAND}(!?=|-(eq|ne|lt|le|gt|ge)) {_OPERAND})"
_RULES: dict[str, Callable[[list[tree.Word]], bool]] = {
    **dict.fromkeys([":", "true", "false"], lambda args: True),
    **dict.fromkeys(["pwd", "wait", "break", "continue"], _spelled("")),
    "[": _spelled(rf"{_TEST}\] "),
    "cd": _spelled(r"[^-* ][^ ]* "),
    "command": _spelled(r"-v [\w.-]+ "),
    "exit": _spelled("([0-9]{1,3} )?"),
    "export": _spelled(r"([A-Za-z_]\w* )+"),
    "printf": lambda args: bool(args) and _FORMAT.fullmatch(_literal(args[0]) or "-") is not None,
    "read": _spelled(r"-r ([a-z]\w* )+"),
    "return": _spelled("([0-9]{1,3} )?"),
    "set": _spelled(r"([-+][eufx]+ |[-+]o (errexit|nounset|xtrace) )+"),
    "test": _spelled(_TEST),
    "unset": _spelled(r"([a-z]\w* )+"),
}
