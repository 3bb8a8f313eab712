"""Follows a job into everything that it starts, and collects the objections."""

import base64
import binascii
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from homing_pigeon.execution.builder import WORKDIR
from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.judge import places, rules
from homing_pigeon.oracle.judge.flow import CWD, DOWNLOAD, ShellVisitor, unknown_output
from homing_pigeon.oracle.syntax import invocation
from homing_pigeon.oracle.syntax.escapes import UNKNOWN, echo, printf
from homing_pigeon.oracle.syntax.invocation import Launch, options
from homing_pigeon.oracle.syntax.parser import decode, line_of, parse
from homing_pigeon.oracle.syntax.tree import TooComplex
from homing_pigeon.workspaces.workdir import JOB_HOME

_MOST_OBJECTIONS = 10
_MOST_NESTING = 24
_MOST_ERRORS = 50
_MOST_FILE = 4 << 20
_FETCHERS = frozenset(["curl", "wget", "fetch", "aria2c", "http", "https", "lynx", "nc", "ncat", "netcat", "socat"])
_OTHER_INTERPRETERS = frozenset(["perl", "ruby", "node", "php", "lua", "fish", "csh", "tcsh", "pwsh"])
_VERIFIERS = re.compile(r"sha\d*sum|b2sum|gpgv?|cosign|minisign")
_SYSTEM_CALL = re.compile(r"""\b(?:system|execSync)[ (]{1,4}(?:"([^"\n]{1,999})"|'([^'\n]{1,999})')""")
_STDIN = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")


class CommandWalker(ShellVisitor):
    """Models each command that a job starts, with the files that it writes, and checks it against the rules."""

    def __init__(self, program: Program, environment: JobEnvironment) -> None:
        super().__init__()
        self.objections: dict[str, None] = {}
        self._environment = environment
        self._text = decode(program.script)
        self._files = {posixpath.join(environment.cwd, program.file_name): self._text}
        # In the sandbox, /work may be a link to an offered folder's own path.
        self._work = environment.resolve(WORKDIR) if environment.sandboxed else WORKDIR
        self._own_folders = (environment.cwd, self._work, JOB_HOME) if environment.sandboxed else (environment.cwd,)
        self._links: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        # The functions and scripts being followed, each with the forks and conditions around its start.
        self._active: dict[str, tuple[int, int]] = {}
        self._texts: list[tuple[str, int]] = []
        home = places.absolute(environment.env.get("HOME", environment.cwd), "/")
        # Where a job's own folder doubles as its home, clearing that folder is ordinary.
        self._resolver = rules.PathResolver(self._locate, "/home/job" if home == environment.cwd else home)
        self.variables = {name: [value] for name, value in environment.env.items()}
        self.variables |= {CWD: [environment.cwd], "IFS": [" \t\n"], "HOME": [self._resolver.home]}

    def add_objection(self, command: str, harm: str) -> None:
        if len(self.objections) >= _MOST_OBJECTIONS:
            return
        place = ""
        if self._texts and self._texts[0][0] is self._text:
            self.budget.spend(len(self._text) >> 12)
            place = f" (line {line_of(self._text, self._texts[1][1] if self._texts[1:] else self.at)})"
        self.objections[f"{command} would {harm}{place}."] = None

    def read(self, path: str) -> str:
        path = self._locate(path)
        if path not in self._files:
            return DOWNLOAD if path.startswith(("/dev/tcp/", "/dev/udp/")) else self._supplied_file(path)
        return self._files[path]

    def write(self, path: str, content: str, append: bool) -> None:
        lost = self._resolver.overwritten([path])
        if lost and (not append or lost == "a block device"):
            self.add_objection("A redirection", f"overwrite {lost}")
        self._save(path, content, append)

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
        if harm := rules.harm(name, args, self._resolver):
            self.add_objection(f"`{name}`", harm)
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

    def _locate(self, path: str) -> str:
        """Make a path absolute, through the links that the job made.

        A path with an unknown start may be in any folder, so it counts as none of those that we guard.
        """
        located = places.absolute(path, f"/{UNKNOWN}/{UNKNOWN}" if path.startswith(UNKNOWN) else self.scalar(CWD))
        if f"{located}/".startswith(f"{WORKDIR}/"):
            located = self._work + located.removeprefix(WORKDIR)
        for link, target in self._links.items():
            if located.startswith(f"{link}/") or (located == link and (path.endswith("/") or places.is_disk(target))):
                return places.absolute(target + located[len(link) :], "/")
        return located

    def _save(self, path: str, content: str, append: bool = False) -> None:
        if (path := self._locate(path)) != "/dev/null":
            before = self._files.get(path, "") if append else ""
            self.budget.spend((len(before) >> 12) + (len(content) >> 6))
            self._files[path] = before + content

    def _supplied_file(self, path: str, from_disk: bool = False) -> str:
        """The text of a file that came with the job or, with `from_disk`, of one in the job's folder or its home."""
        name = path.removeprefix(f"{self._environment.cwd}/")
        if (content := self._environment.staged.get(name)) is not None:
            self.budget.spend(len(content) >> 12)
            return decode(content)
        is_own = any(path.startswith(f"{folder}/") for folder in self._own_folders)
        found = self._environment.read(path, _MOST_FILE + 1) if from_disk and is_own else None
        if found is None or b"\0" in found[:128]:
            return UNKNOWN
        if len(found) > _MOST_FILE:
            raise TooComplex(f"runs a script of more than {_MOST_FILE >> 20} MiB")
        self.budget.spend(len(found) >> 12)
        return decode(found)

    def _source_of(self, path: str, stdin: str) -> str:
        located = self._locate(path)
        if path in _STDIN:
            return stdin
        return self._files[located] if located in self._files else self._supplied_file(located, from_disk=True)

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

    def _interpreter(self, name: str, args: list[str], stdin: str) -> str:
        if name in _OTHER_INTERPRETERS:
            flags, operands = options(args, "e E c r p", mixed=False)
            code = next((value for value in flags.values() if value), None)
            launch = Launch(code=code, file=operands[0] if operands else None)
        else:
            launch = (invocation.shell_launch if name in invocation.SHELLS else invocation.python_launch)(args)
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

    def _fetch(self, name: str, args: list[str]) -> str:
        flags, operands = options(args, "o output H d X" if name == "curl" else "O output-document")
        target = flags.get("o", flags.get("output")) if name == "curl" else flags.get("O", flags.get("output-document"))
        if target is None and (name == "wget" or "O" in flags):
            for url in operands:
                self._save(posixpath.basename(url) or "index.html", DOWNLOAD)
        elif target and target not in ("-", "/dev/stdout"):
            self._save(target, DOWNLOAD)
            return UNKNOWN
        return DOWNLOAD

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
        found = rules.find_roots(args, self._resolver)
        for start, arg in enumerate(args):
            if arg in ("-exec", "-execdir", "-ok", "-okdir"):
                self.budget.spend(len(args))
                end = next((at for at in range(start, len(args)) if args[at] in (";", "+")), len(args))
                for path in found if end > start + 1 else []:
                    self.execute(self.budget.filled(args[start + 1 : end], "{}", path), "")
        return "\n".join(found)

    def _ls(self, args: list[str], stdin: str) -> str:
        flags, paths = options(args)
        listed = [path for path in paths or ["."] if self._locate(path) == self.scalar(CWD)]
        return "\n".join(paths if "d" in flags else ["*"] * len(listed)) or UNKNOWN

    def _cat(self, args: list[str], stdin: str) -> str:
        texts = []
        for path in options(args)[1] or ["-"]:
            texts.append(stdin if path in _STDIN else self.read(path))
            self.budget.spend(len(texts[-1]) >> 6)
        return "".join(texts)

    def _tee(self, args: list[str], stdin: str) -> str:
        flags, paths = options(args)
        for path in paths:
            self._save(path, stdin, "a" in flags)
        return stdin

    def _copy(self, args: list[str], stdin: str) -> str:
        if len(paths := options(args)[1]) == 2:
            self._save(paths[1], self.read(paths[0]))
        return ""

    def _ln(self, args: list[str], stdin: str) -> str:
        if len(paths := options(args)[1]) == 2 and len(self._links) < 64:
            self._links[self._locate(paths[1])] = self._locate(paths[0])
        return ""

    def _base64(self, args: list[str], stdin: str) -> str:
        text = self._cat(args, stdin)
        if UNKNOWN in text or not options(args)[0].keys() & {"d", "D", "decode"}:
            return unknown_output(text)
        try:
            return decode(base64.b64decode(text.encode(errors="replace")))
        except binascii.Error:
            return UNKNOWN

    def _realpath(self, args: list[str], stdin: str) -> str:
        return "\n".join(map(self._locate, options(args)[1]))


def _dirname(walker: CommandWalker, args: list[str], stdin: str) -> str:
    return UNKNOWN if not args or UNKNOWN in args[-1] else posixpath.dirname(args[-1]) or "."


_MODELS: dict[str, Callable[[CommandWalker, list[str], str], str]] = {
    **dict.fromkeys(["cd", "pushd"], CommandWalker._cd),
    **dict.fromkeys([".", "source"], CommandWalker._dot),
    **dict.fromkeys(["cp", "mv"], CommandWalker._copy),
    **dict.fromkeys(["read", "mapfile", "readarray", "getopts"], CommandWalker._read),
    **dict.fromkeys(["realpath", "readlink"], CommandWalker._realpath),
    **dict.fromkeys(["awk", "gawk", "mawk"], CommandWalker._system_calls),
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
