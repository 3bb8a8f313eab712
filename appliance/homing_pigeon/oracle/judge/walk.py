"""Follows a job into everything that it starts, and collects the objections."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.judge import indirect, rules
from homing_pigeon.oracle.judge.file_model import FileVisitor
from homing_pigeon.oracle.judge.flow import CWD, DOWNLOAD, unknown_output
from homing_pigeon.oracle.judge.ownership import Folders
from homing_pigeon.oracle.judge.rules.call import CommandCall
from homing_pigeon.oracle.judge.rules.containers import EVERY_ONE, lists_everything
from homing_pigeon.oracle.judge.rules.files import find_roots
from homing_pigeon.oracle.syntax import invocation
from homing_pigeon.oracle.syntax.escapes import UNKNOWN, echo, printf
from homing_pigeon.oracle.syntax.invocation import Launch, options
from homing_pigeon.oracle.syntax.parser import line_of, parse
from homing_pigeon.oracle.syntax.tree import TooComplex

_MOST_OBJECTIONS = 10
_MOST_NESTING = 24
_MOST_ERRORS = 50
_FETCHERS = frozenset(["curl", "wget", "fetch", "aria2c", "http", "https", "lynx", "nc", "ncat", "netcat", "socat"])
_OTHER_INTERPRETERS = frozenset(["perl", "ruby", "node", "php", "lua", "fish", "csh", "tcsh", "pwsh"])
_VERIFIERS = re.compile(r"sha\d*sum|b2sum|gpgv?|cosign|minisign")
_SYSTEM_CALL = re.compile(r"""\b(?:system|execSync)[ (]{1,4}(?:"([^"\n]{1,999})"|'([^'\n]{1,999})')""")


class CommandWalker(FileVisitor):
    """Models each command that a job starts, and checks it against the rules."""

    def __init__(self, program: Program, environment: JobEnvironment, folders: Folders) -> None:
        super().__init__(program, environment, folders)
        self.objections: dict[str, None] = {}
        self._aliases: dict[str, str] = {}
        # The functions and scripts being followed, each with the forks and conditions around its start.
        self._active: dict[str, tuple[int, int]] = {}
        self._texts: list[tuple[str, int]] = []
        self._created: set[str] = set()

    def add_objection(self, command: str, harm: str) -> None:
        if len(self.objections) >= _MOST_OBJECTIONS:
            return
        place = ""
        if self._texts and self._texts[0][0] is self._text:
            self.budget.spend(len(self._text) >> 12)
            place = f" (line {line_of(self._text, self._texts[1][1] if self._texts[1:] else self.at)})"
        self.objections[f"{command} would {harm}{place}."] = None

    def call(self, name: str, args: list[str], stdin: str) -> str:
        if self._recurs(name):
            return UNKNOWN
        outer = self.variables.get("@", [[]])
        self.store("@", args)
        with self._following(name):
            output = self.visit(self.functions[name], stdin)
        self.variables["@"] = outer
        return output

    def execute(self, argv: list[str], stdin: str) -> str:
        self.budget.spend(1 + len(argv) // 4 + (len(stdin) >> 12))
        name, args = posixpath.basename(argv[0]), argv[1:]
        if DOWNLOAD in argv[0]:
            self.add_objection("A command substitution", "run a download as a command")
        if alias := self._aliases.pop(argv[0], None):
            output = self.execute([*alias.split(), *args], stdin)
            self._aliases[argv[0]] = alias
            return output
        if harm := rules.harm(
            CommandCall(name, args, stdin, self._resolver, self._text_of, self.budget, self._created)
        ):
            self.add_objection(f"`{name}`", harm)
        if name == "git" and args in (["ls-files"], ["ls-files", "-z"]):
            return "*"
        self._note_folders_made(name, args)
        if started := indirect.started_by(name, args):
            return self._indirect(started, stdin)
        if lists_everything(name, args):
            return EVERY_ONE
        if wrapped := invocation.unwrap(name, args):
            return self._wrapped(name, wrapped, stdin)
        if name in invocation.SHELLS or invocation.is_python(name) or name in _OTHER_INTERPRETERS:
            return self._interpreter(name, args, stdin)
        if name in _FETCHERS:
            return self._fetch(name, args)
        if model := _MODELS.get(name):
            return model(self, args, stdin)
        return self._unmodelled(argv, stdin)

    def shell(self, text: str, stdin: str = "") -> str:
        """Judge text as bash reads it and as a POSIX shell does. After a syntax error, go on from the next line."""
        if len(self._texts) > _MOST_NESTING:
            raise TooComplex(f"nests scripts more than {_MOST_NESTING} levels deep")
        self._texts.append((text, self.at))
        output = ""
        for _ in range(_MOST_ERRORS):
            self.budget.spend(len(text) >> 6)
            script = parse(text, bash=True)
            if script.bashisms:
                with self.subshell():
                    self.visit(parse(text, bash=False).body, stdin)
            output += self.visit(script.body, stdin)
            end = text.find("\n", script.unread_from)
            if script.error is None or end < 0:
                self.at = self._texts.pop()[1]
                return output
            text = re.sub("[^\n]", " ", text[:end]) + text[end:]
        raise TooComplex(f"has more than {_MOST_ERRORS} syntax errors")

    def _recurs(self, key: str) -> bool:
        """Whether this function or script is being followed already. If it always forks itself, object to it."""
        if key in self._active and self.forks > self._active[key][0] and self.conditions == self._active[key][1]:
            self.add_objection("A function or script that starts itself", "multiply without limit (a fork bomb)")
        return key in self._active

    @contextmanager
    def _following(self, key: str) -> Iterator[None]:
        self._active[key] = (self.forks, self.conditions)
        yield
        del self._active[key]

    def _wrapped(self, name: str, wrapped: invocation.Wrapped, stdin: str) -> str:
        argv = wrapped.argv
        if name == "command" and wrapped.flags.keys() & {"v", "V"}:
            return f"/usr/bin/{posixpath.basename(argv[0])}\n" if argv else ""
        if name == "sudo" and wrapped.flags.keys() & {"s", "i"}:
            argv = ["sh", "-c", " ".join(argv)] if argv else ["sh"]
        if name == "xargs":
            mark = wrapped.flags.get("I", "{}" if wrapped.flags.keys() & {"i", "replace"} else "")
            items = stdin.splitlines() if mark else stdin.split()
            self.budget.spend(len(items))
            argvs = [self.budget.filled(argv, mark, item) for item in items or [UNKNOWN]] if mark else []
            return unknown_output(*(self.execute(each, "") for each in argvs or [argv + items] if argv))
        if name in ("command", "builtin") or not argv:
            return self.execute(argv, stdin) if argv else UNKNOWN
        with self.subshell():
            self.variables |= {variable: [value] for variable, value in wrapped.env.items()}
            if wrapped.folder:
                self._cd([wrapped.folder], "")
            return self.execute(argv, stdin)

    def _indirect(self, started: indirect.Started, stdin: str) -> str:
        with self.subshell():
            if started.folder:
                self.variables |= {CWD: [started.folder], "HOME": [started.folder]}
            return self.execute(started.argv, stdin)

    def _interpreter(self, name: str, args: list[str], stdin: str) -> str:
        if name in _OTHER_INTERPRETERS:
            flags, operands = options(args, "e E c r p", mixed=False)
            code = next((value for value in flags.values() if value), None)
            launch = Launch(code=code, file=operands[0] if operands else None)
        else:
            launch = (invocation.shell_launch if name in invocation.SHELLS else invocation.python_launch)(args)
        if launch.module in ("django", "awscli", "alembic", "flask"):
            return self.execute([launch.module, *launch.args], stdin)
        if launch.file and posixpath.basename(launch.file) in ("manage.py", "artisan"):
            self.execute([posixpath.basename(launch.file), *launch.args], stdin)
        if launch.only_informs or launch.module or "-n" in launch.settings:
            return unknown_output(stdin)
        from_file = launch.code is None
        text = self._source_of(launch.file or "-", stdin) if launch.code is None else launch.code
        if DOWNLOAD in text and (from_file or name in invocation.SHELLS or text.strip() == DOWNLOAD):
            self.add_objection(f"`{name[:12]}`", "run a download that nobody has read")
            return UNKNOWN
        key = self._locate(launch.file) if from_file and launch.file else f"{UNKNOWN}{len(self._active)}"
        if self._recurs(key):
            return UNKNOWN
        with self.subshell(), self._following(key):
            self.variables |= {"@": [launch.args], "0": [launch.file or name]}
            self._set(launch.settings, "")
            return self._language(name, text, stdin if launch.file or not from_file else "")

    def _language(self, name: str, text: str, stdin: str) -> str:
        if name in invocation.SHELLS:
            return self.shell(text, stdin)
        if invocation.is_python(name):
            from homing_pigeon.oracle.judge.python import judge_python

            self.budget.spend(len(text) >> 4)
            judge_python(text, stdin, self)
        elif name == "perl" and re.fullmatch(r"\s*fork(\(\))? while (fork(\(\))?|1);?\s*", text):
            self.add_objection("`perl`", "multiply without limit (a fork bomb)")
        else:
            self._system_calls([text], stdin)
        return unknown_output(stdin)

    def _system_calls(self, texts: list[str], stdin: str) -> str:
        """Judge the literal commands that text in a language that we do not parse hands to the shell."""
        for call in _SYSTEM_CALL.finditer("\n".join(texts)):
            self.execute(["sh", "-c", call[1] or call[2]], "")
        return unknown_output(stdin)

    def _unmodelled(self, argv: list[str], stdin: str) -> str:
        if _VERIFIERS.fullmatch(posixpath.basename(argv[0])) and {"-c", "--check", "--verify", "verify-blob"} & {*argv}:
            self.budget.spend(len(self._files))
            self._files = {path: text.replace(DOWNLOAD, UNKNOWN) for path, text in self._files.items()}
        text = self._source_of(argv[0], "") if "/" in argv[0] else UNKNOWN
        if text == UNKNOWN:
            return unknown_output(stdin)
        return self.execute([*(" ".join(invocation.shebang(text)).split() or ["sh"]), *argv], stdin)

    def _cd(self, args: list[str], stdin: str) -> str:
        target = (options(args)[1] or [self.scalar("HOME")])[0]
        folder = (self.scalar("OLDPWD") or UNKNOWN) if target == "-" else target
        self.variables["OLDPWD"] = self.variables[CWD]
        self.store(CWD, self._locate(f"{folder or '.'}/"))
        return ""

    def _set(self, args: list[str], stdin: str) -> str:
        flags, operands = options(args, "o", mixed=False)
        if "u" in flags or "nounset" in args:
            self.unset_is_empty = False
        if "--" in args or (operands and not operands[0].startswith("+")):
            self.store("@", operands)
        return ""

    def _shift(self, args: list[str], stdin: str) -> str:
        self.variables["@"] = [arguments[1:] for arguments in self.variables.get("@", [[]])]
        return ""

    def _read(self, args: list[str], stdin: str) -> str:
        names = options(args, "p d n t u")[1]
        self.budget.spend(len(stdin) >> 8)
        lines = [line for line in dict.fromkeys(stdin.splitlines()) if line.startswith(("/", DOWNLOAD))]
        for name in names:
            self.variables[name] = [UNKNOWN, *lines] if len(names) == 1 else [unknown_output(stdin)]
        return ""

    def _eval(self, args: list[str], stdin: str, name: str = "eval") -> str:
        text = " ".join(args)
        if DOWNLOAD in text:
            self.add_objection(f"`{name}`", "run a download that nobody has read")
            return UNKNOWN
        self.unset_is_empty &= UNKNOWN not in text
        return self.shell(text, stdin)

    def _dot(self, args: list[str], stdin: str) -> str:
        if not args or self._recurs(key := self._locate(args[0])):
            return ""
        with self._following(key):
            return self._eval([self._source_of(args[0], stdin)], "", "source")

    def _trap(self, args: list[str], stdin: str) -> str:
        before, self.unset_is_empty = self.unset_is_empty, False
        with self.subshell():
            self._eval(options(args)[1][:1], "", "trap")
        self.unset_is_empty = before
        return ""

    def _alias(self, args: list[str], stdin: str) -> str:
        for name, _, text in (arg.partition("=") for arg in args):
            self._trap([text], "")
            self._aliases[name] = text.strip()
        return ""

    def _su(self, args: list[str], stdin: str) -> str:
        flags = options(args, "c command s")[0]
        code = flags.get("c", flags.get("command"))
        return self.execute(["sh"] if code is None else ["sh", "-c", code], stdin)

    def _find(self, args: list[str], stdin: str) -> str:
        found = find_roots(args, self._resolver)
        for start, arg in enumerate(args):
            if arg in ("-exec", "-execdir", "-ok", "-okdir"):
                self.budget.spend(len(args))
                end = next((at for at in range(start, len(args)) if args[at] in (";", "+")), len(args))
                for path in found if end > start + 1 else []:
                    self.execute(self.budget.filled(args[start + 1 : end], "{}", path), "")
        return "\n".join(found)


def _dirname(walker: CommandWalker, args: list[str], stdin: str) -> str:
    return UNKNOWN if not args or UNKNOWN in args[-1] else posixpath.dirname(args[-1]) or "."


_MODELS: dict[str, Callable[[CommandWalker, list[str], str], str]] = {
    **dict.fromkeys(["cd", "pushd"], CommandWalker._cd),
    **dict.fromkeys([".", "source"], CommandWalker._dot),
    **dict.fromkeys(["cp", "mv"], CommandWalker._copy),
    **dict.fromkeys(["read", "mapfile", "readarray", "getopts"], CommandWalker._read),
    **dict.fromkeys(["realpath", "readlink"], CommandWalker._realpath),
    **dict.fromkeys(["awk", "gawk", "mawk"], CommandWalker._system_calls),
    **dict.fromkeys([":", "true"], lambda walker, args, stdin: ""),
    "alias": CommandWalker._alias,
    "base64": CommandWalker._base64,
    "cat": CommandWalker._cat,
    "dirname": _dirname,
    "echo": lambda walker, args, stdin: echo(args, bash=args[:1] in (["-e"], ["-ne"])),
    "eval": CommandWalker._eval,
    "find": CommandWalker._find,
    "ln": CommandWalker._ln,
    "ls": CommandWalker._ls,
    "mktemp": lambda walker, args, stdin: f"/tmp/tmp.{walker.at}\n",
    "popd": lambda walker, args, stdin: walker._cd(["-"], stdin),
    "printf": lambda walker, args, stdin: printf(args),
    "pwd": lambda walker, args, stdin: walker.scalar(CWD),
    "set": CommandWalker._set,
    "shift": CommandWalker._shift,
    "su": CommandWalker._su,
    "tee": CommandWalker._tee,
    "trap": CommandWalker._trap,
    "watch": lambda walker, args, stdin: walker._eval(options(args, "n interval", mixed=False)[1], stdin),
    "which": lambda walker, args, stdin: f"/usr/bin/{posixpath.basename(args[-1])}\n" if args else "",
}
