"""Starting a program: finding it, and choosing how to follow it."""

import posixpath
import re
from dataclasses import replace

from homing_pigeon.oracle.opinion import file_tools, system_tools, text_tools
from homing_pigeon.oracle.opinion.builtins import ShellWithBuiltins
from homing_pigeon.oracle.opinion.process import Input, Process
from homing_pigeon.oracle.opinion.state import Dialect
from homing_pigeon.oracle.opinion.status import OK, UNSURE, Failed, Status
from homing_pigeon.oracle.syntax import invocation
from homing_pigeon.oracle.syntax.escapes import UNKNOWN

_TOOLS = file_tools.TOOLS | text_tools.TOOLS | system_tools.TOOLS
_MOST_BINARY = 1 << 20
_MOST_ITEMS = 16


def start(process: Process) -> Status:
    process.world.budget.spend(1 + len(process.argv) // 8)
    try:
        return _start(process)
    except Failed as failure:
        return failure.status


def _start(process: Process) -> Status:
    word, name = process.argv[0], process.name
    interprets = name in invocation.SHELLS or invocation.is_python(name)
    if (path := process.which(word) if word else None) is None:
        if "/" in word and process.kind(word) != "absent":
            raise Failed("not_executable", word, 126)
        if f"BASH_FUNC_{word}" in process.env or process.world.installed_packages:
            return _unknown(process)
        job_itself = any(arg.startswith(f"{process.world.environment.cwd}/script") for arg in process.args)
        raise Failed("absent_interpreter" if job_itself else "absent_file" if "/" in word else "absent_tool", word, 127)
    if (text := process.files.at(path).content) != UNKNOWN:
        return _script(process, path, text)
    if interprets:
        status = _shell(process, path) if name in invocation.SHELLS else _python(process, path)
        return status if _is_job(process) else status._replace(line=0)
    if process.args[:1] in (["--version"], ["--help"]):
        process.say(UNKNOWN)
        return OK
    if name not in _TOOLS and (wrapped := invocation.unwrap(name, process.args)):
        return _wrapped(process, wrapped)
    return _TOOLS.get(name, _unknown)(process) or OK


def _is_job(process: Process) -> bool:
    """Line numbers are reported for the job's own script, and for nested ones at the line that starts them."""
    return any(
        arg in (f"{process.world.environment.cwd}/script", f"{process.world.environment.cwd}/script.py")
        for arg in process.args
    )


def _unknown(process: Process) -> Status:
    process.world.unread.update(process.args)
    process.say(UNKNOWN)
    process.blur()
    return UNSURE


def _script(process: Process, path: str, text: str) -> Status:
    interpreter = invocation.shebang(text) or ["/bin/sh"]
    if UNKNOWN in "".join(interpreter) or text.startswith(UNKNOWN):
        return _unknown(process)
    return process.spawn([*interpreter, path, *process.args])


def _source(process: Process, launch: invocation.Launch) -> str:
    return process.read([launch.file or "-"]) if launch.code is None else launch.code


def _shell(process: Process, path: str) -> Status:
    launch = invocation.shell_launch(process.args)
    if launch.only_informs:
        process.say(UNKNOWN)
        return Status(2, "bad_usage", process.name) if _dialect(process, path).name == "dash" else OK
    if (text := _source(process, launch)).strip() == UNKNOWN:
        return _unknown(process)
    shell = ShellWithBuiltins(process, _dialect(process, path))
    shell.variables["0"] = launch.file or process.name
    if shell.bash:
        shell.variables["BASH_SOURCE"] = launch.file or ""
    setup = shell.to_the_end(lambda: shell.start(["set", *launch.settings, "--", *launch.args]))
    return setup if setup.failed else shell.main(text)


def _dialect(process: Process, path: str) -> Dialect:
    environment = process.world.environment
    program = posixpath.basename(environment.resolve(path)) if process.name in ("sh", "ash") else process.name
    if program in ("dash", "sh", "posh"):
        # Only newer builds of dash have the option, and theirs is the only way to tell without running one.
        return Dialect("dash", lambda: b"pipefail" in (environment.read(path, _MOST_BINARY) or b""))
    return Dialect("busybox" if program in ("busybox", "ash") else "bash", lambda: True)


def _python(process: Process, path: str) -> Status:
    from homing_pigeon.oracle.opinion.python import follow_python

    return follow_python(process, path)


def _wrapped(process: Process, wrapped: invocation.Wrapped) -> Status:
    name, flags, world = process.name, wrapped.flags, process.world
    if name in ("sudo", "doas", "chroot", "runuser", "pkexec") and world.environment.sandboxed:
        raise Failed("no_privilege", name)
    env = {} if name == "env" and "i" in flags else dict(process.env)
    if name == "env":
        env.pop(flags.get("u", ""), None)
    child = replace(process, argv=wrapped.argv, env=env | wrapped.env, cwd=process.path(wrapped.folder or "."))
    if name == "xargs":
        return _xargs(child, flags)
    if not wrapped.argv or name in ("busybox", "toybox"):
        process.say(UNKNOWN)
        return _TOOLS.get(child.name, _unknown)(child) or OK if wrapped.argv else OK
    before = world.slept
    status = start(child)
    if name == "timeout" and 0 < (limit := system_tools.seconds(wrapped.own_operands[0])) < world.slept - before:
        world.slept = before + limit
        return Status(124, "timeout", "timeout")
    return status


def _xargs(child: Process, flags: dict[str, str]) -> Status:
    text, mark, argv = child.stdin.drain(), flags.get("I"), child.argv or ["echo"]
    items = text.splitlines() if mark else text.split()
    if len(items) > _MOST_ITEMS or re.search("['\"\0]", text) or flags.keys() & {"0", "d", "a"}:
        items = [UNKNOWN]
    if not items and (mark or "r" in flags):
        return OK
    child.stdin = Input()
    runs = [child.world.budget.filled(argv, mark, item) for item in items] if mark else [argv + items]
    statuses = [child.spawn(run) for run in runs]
    return next((status for status in statuses if status.failed), statuses[-1])
