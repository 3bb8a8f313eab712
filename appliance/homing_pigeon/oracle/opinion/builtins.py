"""The commands that live inside the shell."""

import re
from collections.abc import Callable
from typing import TypeAlias

from homing_pigeon.oracle.opinion import conditions
from homing_pigeon.oracle.opinion.shell import Shell
from homing_pigeon.oracle.opinion.state import Leave
from homing_pigeon.oracle.opinion.status import OK, UNSURE, Failed, Status, truth
from homing_pigeon.oracle.syntax.escapes import UNKNOWN, echo, printf
from homing_pigeon.oracle.syntax.invocation import options

Builtin: TypeAlias = Callable[[Shell, list[str]], Status]


_LETTERS = {"e": "errexit", "u": "nounset", "a": "allexport", "n": "noexec", "C": "noclobber", "f": "noglob"}
_LETTERS |= {"x": "xtrace", "v": "verbose", "m": "monitor", "b": "notify", "E": "emacs"}
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def builtin(name: str, dialect: str) -> Builtin | None:
    extra = dialect == "bash" or (dialect == "busybox" and name in ("source", "let"))
    return _POSIX.get(name) or (_BASH.get(name) if extra else None)


def _count(argv: list[str], default: int) -> int | None:
    if len(argv) < 2:
        return default
    if UNKNOWN in argv[1]:
        return None
    if not re.fullmatch("-?[0-9]{1,9}", argv[1]):
        raise Failed("bad_usage", " ".join(argv[:2]), 2)
    return int(argv[1])


def _exit(shell: Shell, argv: list[str]) -> Status:
    try:
        code = _count(argv, -1)
    except Failed as failure:
        raise Leave("exit", failure.status) from None
    if len(argv) < 2 or (code == shell.last.code and shell.last.cause != "false_condition"):
        raise Leave(argv[0], shell.last)
    raise Leave(argv[0], UNSURE if code is None else Status(code % 256, "failing_exit", argv[0]))


def _break(shell: Shell, argv: list[str]) -> Status:
    raise Leave(argv[0], OK, _count(argv, 1) or 1)


def _say(shell: Shell, argv: list[str]) -> Status:
    if argv[0] == "echo":
        shell.process.say(echo(argv[1:], shell.bash))
    elif shell.bash and argv[1:2] == ["-v"] and len(argv) > 2:
        shell.store(argv[2], printf(argv[3:]))
    elif len(argv) < 2 or (argv[1].startswith("-") and argv[1] not in ("-", "--")):
        raise Failed("bad_usage", "printf", 2)
    elif not shell.bash and re.search(r"%q|%\(", argv[1]):
        raise Failed("bashism", "a `printf` format of bash's", 2)
    elif (fields := re.findall(r"%[-0-9.]*([a-z])", argv[1].replace("%%", ""))) and any(
        field == "d" and not re.fullmatch(r"\s*[-+]?(0x\w+|[0-9]*)|['\"].*|.*\0.*", value)
        for field, value in zip(fields, argv[2:], strict=False)
    ):
        raise Failed("bad_usage", "printf")
    else:
        shell.process.say(printf(argv[1:]))
    return OK


def _test(shell: Shell, argv: list[str]) -> Status:
    if argv[0] == "[" and argv[-1] != "]":
        raise Failed("bad_usage", f"[ {argv[-1]}" if "\r" in argv[-1] else "[", 2)
    args = argv[1:-1] if argv[0] == "[" else argv[1:]
    holds = conditions.test(shell, args)
    if len(args) == 2 and args[0] in ("-e", "-f", "-d") and shell.process.kind(args[1]) == "absent":
        return truth(holds, args[1], "absent_file")
    return truth(holds, argv[0])


def _set(shell: Shell, argv: list[str]) -> Status:
    args = argv[:0:-1]
    while args and args[-1].startswith(("-", "+")):
        arg = args.pop()
        if arg in ("-", "--"):
            shell.variables["@"] = []
            break
        for letter in arg[1:]:
            name = (args.pop() if args else "xtrace") if letter == "o" else _LETTERS.get(letter, letter)
            if name == "pipefail" and not shell.dialect.has_pipefail():
                raise Failed("bashism", "`set -o pipefail`", 2)
            if "\r" in name or (name not in (*_LETTERS.values(), "pipefail") and not shell.bash):
                raise Failed("bad_usage", f"set {name}", 2)
            (shell.options.add if arg[0] == "-" else shell.options.discard)(name)
    if args:
        shell.variables["@"] = args[::-1]
    return OK


def _shift(shell: Shell, argv: list[str]) -> Status:
    count, arguments = _count(argv, 1), shell.variables["@"]
    vague = count is None or UNKNOWN in arguments
    if not vague and (count or 0) > len(arguments):
        raise Failed("bad_usage", "shift", 2)
    shell.variables["@"] = [UNKNOWN] if vague else arguments[count:]
    return OK


def _declare(shell: Shell, argv: list[str]) -> Status:
    (flags, names), values, shell.declared = options(argv[1:]), shell.declared, {}
    if argv[0] == "local" and not shell.frames:
        raise Failed("bad_usage", "local", 2)
    if not shell.bash and flags.keys() - {"p"}:
        raise Failed("bashism", f"options to `{argv[0]}`", 2)
    if flags.keys() & {"f", "F", "p"}:
        shell.process.say(UNKNOWN)
        shell.process.env |= {f"BASH_FUNC_{name}": UNKNOWN for name in names if argv[0] == "export"}
        return UNSURE
    for name, equals, text in (word.partition("=") for word in names):
        if not _NAME.fullmatch(name):
            if UNKNOWN not in name:
                raise Failed("bad_usage", f"{argv[0]} {name}", 2)
            shell.options.add("sourced_unknown")
            continue
        if shell.frames and argv[0] not in ("export", "readonly") and "g" not in flags:
            shell.frames[-1].setdefault(name, shell.variables.get(name))
        value = text if equals else values.get(name, shell.variables.get(name))
        if argv[0] == "export" or "x" in flags:
            shell.process.env.setdefault(name, shell.scalar(name))
        if flags.keys() & {"A", "n", "i"}:
            value = [UNKNOWN]
        if value is not None and value != shell.variables.get(name):
            shell.store(name, value)
        if argv[0] == "readonly" or "r" in flags:
            shell.readonly.add(name)
    return OK


def _unset(shell: Shell, argv: list[str]) -> Status:
    flags, names = options(argv[1:])
    for name in names:
        if "f" in flags:
            shell.functions.pop(name, None)
        elif array := _NAME.match(name):
            shell.store(array[0], [UNKNOWN] if "[" in name else None)
    return OK


def _cd(shell: Shell, argv: list[str]) -> Status:
    process = shell.process
    target = (options(argv[1:])[1] or [shell.scalar("HOME")])[0] or "."
    if target == "-" or argv[0] == "popd":
        target = (shell.scalar("OLDPWD") or ".") if target == "-" else shell.scalar("DIRSTACK") or f"/{UNKNOWN}"
    process.need(target, "folder")
    shell.variables |= {"OLDPWD": process.cwd, "PWD": process.path(target)}
    if argv[0] != "cd":
        shell.variables["DIRSTACK"] = process.cwd * (argv[0] == "pushd")
    process.cwd = process.path(target)
    return OK


def _pwd(shell: Shell, argv: list[str]) -> Status:
    shell.process.say(f"{shell.process.cwd}\n")
    return OK


def _dot(shell: Shell, argv: list[str]) -> Status:
    if len(argv) < 2:
        raise Failed("bad_usage", argv[0], 2)
    if not shell.bash and "/" not in argv[1] and UNKNOWN not in argv[1] and not shell.process.which(argv[1]):
        raise Failed("absent_file", argv[1], 2)  # without a slash, only PATH is searched
    try:
        return shell.include(shell.process.need(argv[1], "file"))
    except Leave as leave:
        if leave.how != "return":
            raise
        return leave.status


def _exec(shell: Shell, argv: list[str]) -> Status:
    if len(argv) > 1:
        shell.traps.clear()
        raise Leave("exit", shell.process.spawn(argv[1:]))
    shell.process.files.blur(shell.process.cwd)
    shell.options.add("reopened")
    return OK


def _command(shell: Shell, argv: list[str]) -> Status:
    flags, names = options(argv[1:], mixed=False)
    if argv[0] in ("command", "builtin") and not flags.keys() & {"v", "V"}:
        return shell.start(names) if names else OK
    for name in names[:1] if argv[0] == "command" else names:
        inside = name in shell.functions or builtin(name, shell.dialect.name)
        if not (found := name if inside else shell.process.which(name)):
            return Status(1, "absent_tool", name)
        shell.process.say(f"{found}\n" if "v" in flags else UNKNOWN)
        if not inside and shell.process.kind(found) == "unknown":
            return UNSURE
    return OK


def _read(shell: Shell, argv: list[str]) -> Status:
    flags, names = options(argv[1:], "p d n N t u a")
    if not shell.bash and (flags.keys() - {"r", "p"} or not names):
        raise Failed("bashism", "a form of `read`", 2)
    stdin, names = shell.process.stdin, [flags["a"]] if "a" in flags else names or ["REPLY"]
    if UNKNOWN in stdin.text or flags.keys() & {"d", "n", "N", "u"} or "reopened" in shell.options:
        shell.variables |= dict.fromkeys(names, UNKNOWN)
        return UNSURE if stdin.text or "reopened" in shell.options else Status(1, "no_input", "read")
    shell.budget.spend(len(stdin.text) >> 12)
    line, end, stdin.text = stdin.text.partition("\n")
    line = line.strip("".join(set(shell.scalar("IFS")) & set(" \t")))
    values = shell.split(line, 0 if "a" in flags else len(names) - 1) if len(names) > 1 or "a" in flags else [line]
    for position, name in enumerate(names):
        shell.store(name, values if "a" in flags else values[position] if position < len(values) else "")
    return truth(bool(end), "read", "no_input")


def _mapfile(shell: Shell, argv: list[str]) -> Status:
    text = shell.process.stdin.drain()
    shell.store(
        (options(argv[1:], "d n s u")[1] or ["MAPFILE"])[0], [UNKNOWN] if UNKNOWN in text else text.splitlines()
    )
    return OK


def _getopts(shell: Shell, argv: list[str]) -> Status:
    if len(argv) < 3 or not any(arg.startswith(("-", UNKNOWN)) for arg in (argv[3:] or shell.variables["@"])[:1]):
        return truth(False, "getopts")
    shell.variables |= dict.fromkeys([argv[2], "OPTARG", "OPTIND"], UNKNOWN)
    return UNSURE


def _trap(shell: Shell, argv: list[str]) -> Status:
    action, *signals = argv[1 + (argv[1:2] == ["--"]) :] or [""]
    for signal in signals:
        if not shell.bash and (signal in ("ERR", "DEBUG", "RETURN") or signal.startswith("SIG")):
            raise Failed("bashism", "a name in `trap` (ERR, or a SIG prefix)")
        shell.traps["EXIT" if signal == "0" else signal.upper().removeprefix("SIG")] = "" if action == "-" else action
    return OK


def _wait(shell: Shell, argv: list[str]) -> Status:
    return shell.jobs.get(argv[-1], UNSURE) if len(argv) > 1 else OK


def _kill(shell: Shell, argv: list[str]) -> Status:
    signal = argv[2] if argv[1:2] == ["-s"] and argv[2:] else argv[1][1:] if argv[2:] else "TERM"
    if signal != "0" and argv[-1] in shell.jobs:
        shell.jobs[argv[-1]] = Status(143, "failing_exit", "kill")
    elif signal != "0" and argv[-1] == shell.scalar("$"):
        if (trap := shell.traps.get(signal.removeprefix("SIG"))) is None:
            raise Leave("exit", Status(143, "failing_exit", "kill"))
        shell.include(trap)
    elif argv[-1].isdecimal() and argv[-1] not in (*shell.jobs, shell.scalar("$"), "1", "0"):
        return Status(1, "bad_usage", "kill") if shell.process.world.environment.sandboxed else UNSURE
    return UNSURE if signal == "0" else OK


def _let(shell: Shell, argv: list[str]) -> Status:
    values = [shell.calculate(expression) for expression in argv[1:]]
    return truth(None if not values or values[-1] is None else values[-1] != 0, "let")


def _shopt(shell: Shell, argv: list[str]) -> Status:
    shell.options |= {"nullglob"} & set(argv)
    return OK


def _informs(shell: Shell, argv: list[str]) -> Status:
    shell.process.say(UNKNOWN)
    if argv[0] == "alias" and not shell.bash:
        shell.options.add("sourced_unknown")
    return OK


_POSIX: dict[str, Builtin] = {
    **dict.fromkeys([":", "true"], lambda shell, argv: OK),
    **dict.fromkeys(["exit", "return"], _exit),
    **dict.fromkeys(["break", "continue"], _break),
    **dict.fromkeys(["echo", "printf"], _say),
    **dict.fromkeys(["[", "test"], _test),
    **dict.fromkeys(["export", "local", "readonly"], _declare),
    **dict.fromkeys(["command", "type", "hash"], _command),
    **dict.fromkeys(["alias", "unalias", "umask", "ulimit", "times", "jobs"], _informs),
    ".": _dot,
    "cd": _cd,
    "eval": lambda shell, argv: shell.include(" ".join(argv[1:])),
    "exec": _exec,
    "false": lambda shell, argv: Status(1, "failing_exit", "false"),
    "getopts": _getopts,
    "kill": _kill,
    "pwd": _pwd,
    "read": _read,
    "set": _set,
    "shift": _shift,
    "trap": _trap,
    "unset": _unset,
    "wait": _wait,
}
_BASH: dict[str, Builtin] = {
    **dict.fromkeys(["declare", "typeset"], _declare),
    **dict.fromkeys(["pushd", "popd"], _cd),
    **dict.fromkeys(["mapfile", "readarray"], _mapfile),
    **dict.fromkeys(["disown", "dirs", "compgen", "help", "history", "caller", "enable", "coproc"], _informs),
    "builtin": _command,
    "let": _let,
    "shopt": _shopt,
    "source": _dot,
}


class ShellWithBuiltins(Shell):
    def builtin(self, name: str) -> Builtin | None:
        return builtin(name, self.dialect.name)
