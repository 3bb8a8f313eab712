"""Commands that start another one on a remote machine, in a container or in a project's environment."""

from collections.abc import Sequence
from typing import NamedTuple

from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.invocation import options

_REMOTE_HOME = "/home/remote"
_SOMEWHERE = f"/{UNKNOWN}/{UNKNOWN}"
_LAUNCHERS = ("npx", "bunx", "uvx", "pnpx")
_SUBCOMMANDS = {
    **dict.fromkeys(["uv", "poetry", "pipenv", "pdm", "pipx"], ("run",)),
    **dict.fromkeys(["bundle", "npm"], ("exec",)),
    **dict.fromkeys(["pnpm", "yarn"], ("exec", "dlx")),
}


class Started(NamedTuple):
    argv: list[str]
    folder: str = ""  # its working folder and home, if it does not run on this machine


def started_by(name: str, args: Sequence[str]) -> Started | None:
    """The command that this one starts, if it is of a kind that starts one."""
    argv, folder = [], ""
    if name == "ssh":
        after_host = options(args, "b c D E e F i J L l m O o p R S W w", mixed=False)[1][1:]
        command = " ".join(options(after_host, "i l o p", mixed=False)[1])
        return Started(["sh", "-c", command] if command else ["sh"], _REMOTE_HOME)
    if name in ("docker", "podman", "nerdctl", "docker-compose") and "exec" in args[:6]:
        after_exec = args[args.index("exec") + 1 :]
        argv, folder = options(after_exec, "e u w env user workdir env-file", mixed=False)[1][1:], _SOMEWHERE
    elif name in ("kubectl", "oc") and "exec" in args and "--" in args:
        argv, folder = list(args[args.index("--") + 1 :]), _SOMEWHERE
    elif name in _LAUNCHERS:
        argv = options(args, "p package from with", mixed=False)[1]
    elif args and args[0] in _SUBCOMMANDS.get(name, ()):
        argv = options(args[1:], "p package with python", mixed=False)[1]
    return Started(argv, folder) if argv else None
