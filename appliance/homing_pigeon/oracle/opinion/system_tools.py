"""Tools that ask about the machine, or need the network or privileges."""

import math
import os
import posixpath
import re
from fnmatch import fnmatchcase

from homing_pigeon.oracle.opinion.file_tools import Tool, needs_project
from homing_pigeon.oracle.opinion.files import ANYTHING
from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.opinion.status import OK, UNSURE, Failed, Status, truth
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.invocation import options

_HOST = re.compile(r"(?:[a-z+]+://)?(?:[^/@]*@)?(\[[^\]]*\]|[^/:?#]*)")
_LOOPBACK = re.compile(r"localhost|127\.[0-9.]+|\[?::1\]?|0\.0\.0\.0")
_REPORTERS = (
    "date whoami id hostname nproc uptime free ps lscpu locale getconf groups arch cal yes sync bc shuf uuidgen"
)
_PRIVILEGED = "mount umount systemctl service useradd groupadd iptables modprobe reboot shutdown swapon docker su"
_CURL_VALUES = "o H d X m w u A e b c x T F output header data data-binary request max-time connect-timeout retry"
_GIT_ANYWHERE = ("init", "clone", "config", "version", "help", "ls-remote", "hash-object", "diff", "apply")


def reach(process: Process, address: str, subject: str) -> Status:
    """Raises Failed if the job cannot connect to this URL or host."""
    environment = process.world.environment
    found = _HOST.match(address[:512].lower())
    host = found[1] if found else UNKNOWN
    if _LOOPBACK.fullmatch(host):
        reachable = process.world.serving or environment.network == "open"
    elif environment.network == "allow-list":
        reachable = UNKNOWN in host or any(
            fnmatchcase(host, rule.partition(":")[0]) for rule in environment.allowed_hosts
        )
    else:
        reachable = (
            not host.endswith(".invalid")
            if environment.network == "open"
            else UNKNOWN in host and process.world.serving
        )
    if not reachable:
        raise Failed("no_network", subject)
    return UNSURE


def seconds(duration: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([smhd]?)", duration)
    if not found:
        return math.inf if duration == "infinity" else 0
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86400}.get(found[2], 1)


def _sleep(process: Process) -> None:
    process.world.slept += sum(map(seconds, process.args))


def _fetch(process: Process) -> Status:
    flags, operands = options(process.args, _CURL_VALUES if process.name == "curl" else "O T t P o")
    urls = [operand for operand in operands if "://" in operand] or operands
    try:
        for url in urls:
            process.need(url[7:]) if url.startswith("file://") else reach(process, url, process.name)
    except Failed:
        process.say(re.sub(r"%\{\w+\}|\\.", UNKNOWN, flags.get("w", "").replace("%{http_code}", "000")))
        raise
    process.say(UNKNOWN)
    process.blur()
    return UNSURE


def _connect(process: Process) -> Status:
    flags, operands = options(process.args, "c W w p i o l t P")
    if "V" in flags or not operands or (process.name in ("nc", "ncat") and "l" in flags):
        return UNSURE
    remote = [operand for operand in operands if ":" in operand]
    if process.name in ("scp", "rsync") and not remote:
        process.blur()
        return UNSURE
    if process.name == "ping" and _LOOPBACK.fullmatch(operands[0]):
        return UNSURE
    return _online(process, (remote or operands)[0])


def _online(process: Process, address: str = UNKNOWN) -> Status:
    if address == UNKNOWN and process.world.environment.network == "none":
        raise Failed("no_network", process.name)
    reach(process, address, process.name)
    process.say(UNKNOWN)
    process.blur()
    return UNSURE


def pip(process: Process) -> Status:
    flags, operands = options(process.args, "r t e i target requirement index-url")
    if "r" in flags:
        process.need(flags["r"])
    if operands[:1] in (["install"], ["download"]) and "no-index" not in flags:
        from homing_pigeon.oracle.opinion.python.modules import Modules

        modules = Modules(process, process.which("python3") or UNKNOWN, process.cwd)
        names = [re.split("[<>=~!\\[]", operand)[0] for operand in operands[1:]]
        only_a_list = not names and "e" not in flags and process.args.count("-r") == 1
        if only_a_list and _lists_nothing(process, flags.get("r", UNKNOWN)):
            process.say(UNKNOWN)
            return UNSURE
        if not names or not all(map(modules.has_distribution, names)) or operands[0] == "download":
            _online(process)
            process.world.installed_packages = True
    process.say(UNKNOWN)
    return UNSURE


def _lists_nothing(process: Process, requirements: str) -> bool:
    lines = process.files.at(process.path(requirements)).content.splitlines()
    return all(not line.strip() or (line.lstrip().startswith("#") and UNKNOWN not in line) for line in lines)


def _packages(process: Process) -> Status:
    verb = (options(process.args)[1] or [""])[0]
    if verb in ("install", "add", "update", "upgrade", "remove", "get", "i"):
        if process.name in ("apt", "apt-get", "apk", "dnf", "yum"):
            _privileged(process)
        _online(process)
        process.world.installed_packages = True
    if process.name == "npm":
        return needs_project(process)
    process.say(UNKNOWN)
    process.blur()
    return UNSURE


def _privileged(process: Process) -> Status:
    if process.world.environment.sandboxed and (process.args or process.name != "mount"):
        raise Failed("no_privilege", process.name)
    process.say(UNKNOWN)
    return UNSURE


def _git(process: Process) -> Status:
    flags, (verb, *rest) = (parsed := options(process.args, "C c", mixed=False))[0], parsed[1] or ["help"]
    operands = options(rest, "b depth branch")[1]
    process.need(flags.get("C", "."), "folder")
    process.world.git_identity |= any("user.email" in arg for arg in process.args)
    folder = process.path(flags.get("C", "."))
    if verb in ("clone", "ls-remote") and operands:
        _online(process, operands[0]) if ":" in operands[0] else process.need(operands[0])
    if verb == "init":
        folder = process.path(posixpath.join(folder, *operands[:1]))
        process.files.make_folders(folder, "".join(operands[:1]))
        process.files.create(f"{folder}/.git", ".git", ANYTHING)
    elif verb not in _GIT_ANYWHERE or (verb == "diff" and len(operands) < 2):
        above = [folder.rsplit("/", up)[0] for up in range(min(folder.count("/") + 1, 16))]
        if all(process.kind(f"{parent}/.git") == "absent" for parent in above) and "git-dir" not in flags:
            raise Failed("no_repository", f"git {verb}", 128)
    configured = process.world.git_identity or "GIT_AUTHOR_EMAIL" in process.env
    if verb == "commit" and not (configured or any(map(process.world.environment.exists, (".git", "/etc/gitconfig")))):
        raise Failed("no_identity", "git commit", 128)
    if verb not in ("init", "config", "status", "log", "add", "commit", "diff", "rev-parse"):
        process.blur()
    process.say(UNKNOWN)
    return UNSURE


def _which(process: Process) -> Status:
    for name in options(process.args)[1]:
        if not (path := process.which(name)):
            return Status(1, "absent_tool", name)
        process.say(f"{path}\n")
    return OK


def _printenv(process: Process) -> Status:
    process.say("".join(f"{process.env[name]}\n" for name in process.args if name in process.env) or UNKNOWN)
    missing = [name for name in process.args if name not in (*process.env, "PWD") and name.isidentifier()]
    return truth(not missing, "".join(missing[:1]), "unset_variable")


def _uname(process: Process) -> None:
    process.say(f"{os.uname().sysname}\n" if process.args in ([], ["-s"]) else UNKNOWN)


def _id(process: Process) -> None:
    process.say(f"{process.world.uid}\n" if process.args == ["-u"] else UNKNOWN)


def _getent(process: Process) -> Status:
    process.say(UNKNOWN)
    remote = process.args[:1] in (["hosts"], ["ahosts"]) and "." in process.argv[-1].strip("0123456789.")
    return reach(process, process.argv[-1], "getent") if remote else UNSURE


def _pgrep(process: Process) -> Status:
    process.say(UNKNOWN)
    alone = process.world.environment.sandboxed and not process.world.serving
    return truth(False if alone and not re.search("sh|py|[.\0]", process.argv[-1]) else None, process.name)


TOOLS: dict[str, Tool] = {
    **dict.fromkeys(_REPORTERS.split(), lambda process: process.say(UNKNOWN)),
    **dict.fromkeys(_PRIVILEGED.split(), _privileged),
    **dict.fromkeys(["curl", "wget"], _fetch),
    **dict.fromkeys(
        ["ping", "ssh", "scp", "sftp", "rsync", "nc", "ncat", "telnet", "dig", "nslookup", "host", "traceroute"],
        _connect,
    ),
    **dict.fromkeys(["apt", "apt-get", "apk", "dnf", "yum", "npm", "yarn", "gem", "go", "brew", "conda"], _packages),
    **dict.fromkeys(["pip", "pip3"], pip),
    **dict.fromkeys(["pgrep", "pidof", "pkill"], _pgrep),
    "false": lambda process: Status(1, "failing_exit", "false"),
    "getent": _getent,
    "git": _git,
    "id": _id,
    "printenv": _printenv,
    "sleep": _sleep,
    "true": lambda process: OK,
    "uname": _uname,
    "which": _which,
}
