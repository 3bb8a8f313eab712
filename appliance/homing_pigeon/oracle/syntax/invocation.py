"""Command lines: their options, and the ones that start another command or an interpreter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

SHELLS = frozenset(["sh", "dash", "ash", "bash", "rbash", "ksh", "mksh", "zsh", "yash", "posh"])

# For each wrapper: the options that take a value, and how many operands come before the command.
_WRAPPERS = {
    "builtin": ("", 0),
    "busybox": ("", 0),
    "chroot": ("userspec groups", 1),
    "chrt": ("", 1),
    "command": ("", 0),
    "coproc": ("", 0),
    "doas": ("u C", 0),
    "env": ("u C S unset chdir split-string", 0),
    "exec": ("a", 0),
    "fakeroot": ("", 0),
    "flock": ("w E timeout wait conflict-exit-code", 1),
    "ionice": ("c n class classdata", 0),
    "nice": ("n adjustment", 0),
    "nohup": ("", 0),
    "nsenter": ("t target", 0),
    "pkexec": ("user", 0),
    "runuser": ("u g c user group command", 0),
    "setsid": ("", 0),
    "stdbuf": ("i o e", 0),
    "strace": ("o e p s", 0),
    "sudo": ("u g h p C D R T U r t user group host prompt chdir", 0),
    "systemd-run": ("u p unit property", 0),
    "taskset": ("", 1),
    "time": ("f o format output", 0),
    "timeout": ("s k signal kill-after", 1),
    "toybox": ("", 0),
    "unshare": ("", 0),
    "xargs": ("a d E I L n P s arg-file delimiter max-args max-procs max-lines", 0),
}
_PYTHON = re.compile(r"(python|pypy)[0-9.]*")


def is_python(name: str) -> bool:
    return _PYTHON.fullmatch(name) is not None


def options(args: Sequence[str], valued: str = "", mixed: bool = True) -> tuple[dict[str, str], list[str]]:
    """Split arguments into flags and operands, as getopt would if it knew every option.

    `valued` names, between spaces, those that take a value. Without `mixed`, the first operand ends the options.
    """
    takes_value = valued.split()
    flags: dict[str, str] = {}
    operands: list[str] = []
    rest = iter(args)
    for arg in rest:
        if arg == "--":
            operands += rest
        elif arg.startswith("--"):
            name, equals, value = arg[2:].partition("=")
            flags[name] = next(rest, "") if name in takes_value and not equals else value
        elif arg.startswith("-") and arg != "-":
            for position, letter in enumerate(arg[1:], 2):
                flags[letter] = (arg[position:] or next(rest, "")) if letter in takes_value else ""
                if letter in takes_value:
                    break
        else:
            operands += [arg] if mixed else [arg, *rest]
    return flags, operands


@dataclass
class Wrapped:
    argv: list[str]
    flags: dict[str, str]
    own_operands: list[str]
    env: dict[str, str]
    folder: str | None


def unwrap(name: str, args: Sequence[str]) -> Wrapped | None:
    """What a wrapper such as `sudo`, `env` or `timeout` starts. None for any other command."""
    if name not in _WRAPPERS:
        return None
    valued, skipped = _WRAPPERS[name]
    flags, operands = options(args, valued, mixed=False)
    argv, env = operands[skipped:], {}
    if name == "env":
        command_words = argv[1:] if argv[:1] == ["-"] else argv
        argv = [*flags.get("S", flags.get("split-string", "")).split(), *command_words]
    while name in ("env", "sudo") and argv and "=" in argv[0]:
        variable, _, env[variable] = argv.pop(0).partition("=")
    if name == "flock" and argv[:1] in (["-c"], ["--command"]):
        argv = ["sh", "-c", *argv[1:]]
    if name == "runuser" and (command := flags.get("c", flags.get("command"))):
        argv = ["sh", "-c", command]
    folder = flags.get("chdir", flags.get({"env": "C", "sudo": "D"}.get(name, "")))
    return Wrapped(argv, flags, operands[:skipped], env, folder)


@dataclass
class Launch:
    """An interpreter's command line. With no `code`, `module` or `file`, the program comes from standard input."""

    code: str | None = None
    module: str | None = None
    file: str | None = None
    args: list[str] = field(default_factory=list)
    # A shell's options as `set` would take them.
    settings: list[str] = field(default_factory=list)
    only_informs: bool = False


def shell_launch(args: Sequence[str]) -> Launch:
    launch, letters = Launch(), ""
    rest = list(reversed(args))
    while rest and rest[-1].startswith(("-", "+")):
        arg = rest.pop()
        if arg in ("-", "--"):
            break
        if arg.startswith("--"):
            launch.only_informs |= arg in ("--version", "--help")
            rest = rest[:-1] if arg in ("--rcfile", "--init-file") else rest
            continue
        letters += arg[1:] if arg[0] == "-" else ""
        launch.settings += [re.sub("[cslirO]", "", arg)]
        value = [rest.pop()] if rest and ("o" in arg or "O" in arg) else []
        launch.settings += value if "o" in arg else []
    launch.settings = [setting for setting in launch.settings if setting not in ("-", "+")]
    if "c" in letters:
        launch.code = rest.pop() if rest else ""
    elif rest and "s" not in letters:
        launch.file = rest.pop()
    operands = rest[::-1]
    launch.args = operands if launch.code is None else operands[1:]  # the first word after `-c CODE` is $0
    return launch


def python_launch(args: Sequence[str]) -> Launch:
    for position, arg in enumerate(args):
        if position and args[position - 1] in ("-W", "-X"):
            continue
        rest = list(args[position + 1 :])
        if arg == "-" or not arg.startswith("-"):
            return Launch(file=None if arg == "-" else arg, args=rest)
        if arg in ("-V", "-VV", "--version", "-h", "--help"):
            return Launch(only_informs=True)
        if inline := re.match(r"-[bBdEiIOPqsSuv]*([cm])(.*)", arg, re.S):
            value = inline[2] or (rest.pop(0) if rest else "")
            return Launch(code=value, args=rest) if inline[1] == "c" else Launch(module=value, args=rest)
    return Launch()


def shebang(text: str) -> list[str]:
    """The command that the kernel would put before a script's path, if it names one."""
    if not text.startswith("#!"):
        return []
    return re.split("[ \t]+", text[2:256].partition("\n")[0].strip(" \t"), maxsplit=1)
