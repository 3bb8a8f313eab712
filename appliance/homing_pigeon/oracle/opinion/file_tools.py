"""What the common tools do to files. A model returns None for success, and raises Failed for a sure failure."""

import posixpath
import re
from collections.abc import Callable
from typing import TypeAlias

from homing_pigeon.oracle.opinion.files import ANYTHING, FOLDER
from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.opinion.status import UNSURE, Failed, Status
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.expansion import matches
from homing_pigeon.oracle.syntax.invocation import options

Tool: TypeAlias = Callable[[Process], Status | None]

_SUFFIXES = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_UNPACKERS = {"gunzip": "gzip", "bunzip2": "bzip2", "unxz": "xz", "unzstd": "zstd"}


def _operands(process: Process, valued: str = "", least: int = 1) -> tuple[dict[str, str], list[str]]:
    flags, operands = options(process.args, valued)
    if len(operands) < least and UNKNOWN not in "".join(process.args):
        raise Failed("bad_usage", process.name)
    return flags, operands


def _mkdir(process: Process) -> None:
    flags, folders = _operands(process, "m mode")
    for folder in folders:
        if flags.keys() & {"p", "parents"} and folder:
            process.files.make_folders(process.path(folder), folder)
        elif process.kind(folder) in ("file", "folder") or not folder:
            raise Failed("file_exists", folder)
        else:
            process.files.create(process.path(folder), folder, FOLDER._replace(fresh=True))


def _touch(process: Process) -> None:
    for path in (
        _operands(process, "d t r s m date size")[1] if process.name != "touch" else _operands(process, "d t r")[1]
    ):
        if process.kind(path) != "folder":
            process.write(path, "" if process.name == "touch" else UNKNOWN, append=True)


def _rm(process: Process) -> None:
    flags, paths = options(process.args)
    forced = flags.keys() & {"f", "force"}
    if not paths and not forced:
        raise Failed("bad_usage", process.name)
    for path in paths:
        if forced and process.kind(path) == "absent":
            continue
        if process.name == "rmdir" and set(process.files.names(process.path(path))) - {UNKNOWN}:
            raise Failed("file_exists", path)
        process.need(path, "" if process.name == "rmdir" or flags.keys() & {"r", "R", "d", "recursive"} else "file")
        process.files.remove(process.path(path), path)


def _copy(process: Process) -> None:
    name = process.name
    flags, paths = _operands(process, "t m o g" if name == "install" else "t")
    if name == "install" and "d" in flags:
        process.spawn(["mkdir", "-p", *paths])
        return
    *sources, target = [*paths, flags["t"]] if "t" in flags else paths or [UNKNOWN]
    if not sources and UNKNOWN not in target:
        raise Failed("bad_usage", name)
    if name == "install" and "D" in flags:
        process.files.make_folders(posixpath.dirname(process.path(target)), target)
    if len(sources) > 1 or (target.endswith("/") and sources and process.kind(sources[0]) == "file"):
        process.need(target, "folder")
    for source in sources:
        process.need(source, "" if name == "mv" or flags.keys() & {"r", "R", "a", "recursive", "archive"} else "file")
        inside = process.kind(target) == "folder" and "T" not in flags
        destination = process.path(posixpath.join(target, posixpath.basename(source.rstrip("/"))) if inside else target)
        process.files.copy(process.path(source), destination, target)
        if name == "install":
            process.files.create(destination, target, process.files.at(destination)._replace(executable=True))
        if name == "mv":
            process.files.remove(process.path(source), source)


def _ln(process: Process) -> None:
    flags, paths = _operands(process)
    source, link = (paths or [UNKNOWN])[0], paths[-1] if paths[1:] else "."
    if "s" not in flags:
        process.need(source)
    if process.kind(link) == "folder":
        link = posixpath.join(link, posixpath.basename(source))
    if process.kind(link) == "file" and "f" not in flags:
        raise Failed("file_exists", link)
    process.files.create(process.path(link), link, ANYTHING)


def _chmod(process: Process) -> None:
    mode, *paths = [arg for arg in process.args if not re.fullmatch("-[Rvfch]+|--.*", arg)] or [""]
    for path in paths:
        process.need(path)
        entry = process.files.at(process.path(path))
        if process.name == "chmod" and re.fullmatch("[0-7]{3,4}", mode):
            entry = entry._replace(executable=int(mode[-3]) % 2 == 1)
        elif process.name == "chmod" and "x" in mode:
            entry = entry._replace(executable="-x" not in mode)
        if entry.kind == "file":
            process.files.create(process.path(path), path, entry)
        elif not process.files.writable(process.path(path)):
            raise Failed("read_only", path)
    if process.name != "chmod" and process.world.environment.sandboxed and re.match("nobody|www-data|[1-9]", mode):
        raise Failed("no_privilege", process.name)


def _mktemp(process: Process) -> None:
    flags, templates = options(process.args, "p suffix")
    folder = flags.get("p") or ("" if templates and "t" not in flags else process.env.get("TMPDIR", "/tmp"))
    name = (templates or ["tmp.XXX"])[0].replace("XXX", process.world.next_number(), 1) + flags.get("suffix", "")
    path = posixpath.join(folder, name)
    if flags.keys() & {"d", "directory"}:
        process.files.create(process.path(path), folder or path, FOLDER._replace(fresh=True))
    elif "u" not in flags:
        process.write(path, "")
    process.say(f"{path}\n")


def _ls(process: Process) -> None:
    flags, paths = options(process.args, "I w")
    _inspect(process, paths, quiet=True)
    if flags.keys() <= {"1"} and len(paths) < 2 and process.kind(folder := (paths or ["."])[0]) == "folder":
        process.say("".join(f"{name}\n" for name in process.files.names(process.path(folder))))
    elif flags.keys() <= {"1"} and paths and all(process.kind(path) == "file" for path in paths):
        process.say("".join(f"{path}\n" for path in paths))
    else:
        process.say(UNKNOWN)


def _inspect(process: Process, paths: list[str] | None = None, quiet: bool = False) -> None:
    valued = "c format printf" if process.name == "stat" else "d t x B max-depth exclude"
    for path in options(process.args, valued)[1] if paths is None else paths:
        process.need(path)
    process.say("" if quiet else UNKNOWN)


def _find(process: Process) -> Status | None:
    args = [arg for arg in process.args if arg not in ("-L", "-H", "-P")]
    roots = args[: next((at for at, arg in enumerate(args) if arg.startswith(("-", "(", "!"))), len(args))]
    _inspect(process, roots, quiet=True)
    if "-exec" in args and not {";", "+"} & set(args):
        raise Failed("bad_usage", "find")
    tests = dict(zip(args[len(roots) :: 2], args[len(roots) + 1 :: 2], strict=False))
    plain = "-name" in tests and not {"-o", "!", "-not", "-or"} & set(args) and args.count("-name") == 1
    if plain and not any(_holds(process, process.path(root), tests["-name"]) for root in roots or ["."]):
        return None
    process.say(UNKNOWN)
    if {"-delete", "-exec", "-execdir"} & set(args):
        for root in roots or ["."]:
            if process.files.writable(process.path(root)):
                process.files.blur(process.cwd)
                process.files.remove(process.path(f"{root}/{UNKNOWN}"), root)
    return None


def _holds(process: Process, folder: str, pattern: str) -> bool:
    """Whether anything in the tree may have such a name."""
    names = process.files.names(folder) + process.files.names(folder, ".*")
    if any(matches(name, pattern) is not False for name in [posixpath.basename(folder), *names]):
        return True
    return any(_holds(process, path, pattern) for name in names if process.kind(path := f"{folder}/{name}") != "file")


def _tar(process: Process) -> None:
    args = [f"-{arg}" if at == 0 and not arg.startswith("-") else arg for at, arg in enumerate(process.args)]
    flags, members = options(args, "f C T X file directory exclude")
    archive, folder = flags.get("f", flags.get("file", "-")), flags.get("C", flags.get("directory", "."))
    process.need(folder, "folder")
    if flags.keys() & {"c", "create"}:
        for member in members if args.count("-C") < 2 else []:
            process.need(posixpath.join(folder, member))
        if archive != "-":
            process.write(archive)
    else:
        process.read([archive])
        if flags.keys() & {"x", "extract"}:
            process.files.create(process.path(f"{folder}/{UNKNOWN}"), folder, ANYTHING)
    process.say(UNKNOWN)


def _compress(process: Process) -> None:
    flags, paths = options(process.args)
    suffix = _SUFFIXES[_UNPACKERS.get(process.name, process.name)]
    unpacks = process.name in _UNPACKERS or "d" in flags
    for path in paths:
        process.need(path)
        if not flags.keys() & {"c", "t", "l", "stdout"}:
            process.write(path.removesuffix(suffix) if unpacks else path + suffix)
            if not flags.keys() & {"k", "keep"} and suffix != ".zst":
                process.files.remove(process.path(path), path)
    process.say(UNKNOWN)


def _dd(process: Process) -> None:
    settings = {key: value for key, _, value in (arg.partition("=") for arg in process.args)}
    process.read([settings.get("if", "-")])
    process.write(settings["of"]) if "of" in settings else process.say(UNKNOWN)


def _tee(process: Process) -> None:
    (flags, paths), text = options(process.args), process.stdin.drain()
    process.say(text)
    for path in paths:
        process.write(path, text, "a" in flags)


def _path_part(process: Process) -> None:
    flags, paths = _operands(process, "s")
    path = (paths or [UNKNOWN])[0].rstrip("/") or "/"
    if UNKNOWN in path or (flags and process.name == "basename"):
        answer = UNKNOWN
    elif process.name == "basename":
        answer = posixpath.basename(path).removesuffix("".join(paths[1:2]))
    else:
        answer = posixpath.dirname(path) or "."
    process.say(f"{answer}\n")


def _realpath(process: Process) -> Status | None:
    flags, paths = _operands(process)
    for path in paths if "m" not in flags else []:
        process.need(path if "e" in flags else posixpath.dirname(path) or ".")
    own = len(paths) == 1 and process.path(paths[0]).startswith(process.world.environment.cwd)
    process.say(f"{process.path(paths[0])}\n" if own and process.kind(paths[0]) != "unknown" else UNKNOWN)
    return UNSURE if process.name == "readlink" and not flags else None


def _reads_then_makes(process: Process) -> Status:
    """Compilers, archivers and other interpreters: named source files must exist, and anything may result."""
    flags, operands = options(process.args, "o e E d I L l x p")
    inline = flags.keys() & {"e", "E", "p"} and process.name in ("node", "perl", "ruby")
    for path in (
        [] if inline else operands[:1] if process.name in ("node", "perl", "ruby", "php", "unzip") else operands
    ):
        if re.search(r"\.(c|cc|cpp|rs|java|m?js|pl|rb|php|zip)$", path):
            process.need(path)
    process.world.unread.update(process.args)
    process.say(UNKNOWN)
    process.blur()
    return UNSURE


def needs_project(process: Process) -> Status:
    flags, operands = options(process.args, "C f j prefix")
    names = {"make": ["Makefile", "makefile", "GNUmakefile"], "npm": ["package.json"], "cargo": ["Cargo.toml"]}
    wanted = [flags["f"]] if "f" in flags and process.name == "make" else names[process.name]
    builds = process.name == "make" or operands[:1] in (["test"], ["run"], ["ci"], ["start"], ["build"])
    implicit = process.name == "make" and operands and process.kind(f"{operands[0]}.c") != "absent"
    missing = all(process.kind(posixpath.join(flags.get("C", "."), name)) == "absent" for name in wanted)
    if builds and missing and not implicit and "v" not in flags and wanted != ["-"]:
        raise Failed("absent_file", wanted[0], 2)
    process.say(UNKNOWN)
    process.blur()
    return UNSURE


TOOLS: dict[str, Tool] = {
    **dict.fromkeys(["touch", "truncate", "mkfifo"], _touch),
    **dict.fromkeys(["rm", "rmdir", "unlink"], _rm),
    **dict.fromkeys(["cp", "mv", "install"], _copy),
    **dict.fromkeys(["chmod", "chown", "chgrp"], _chmod),
    **dict.fromkeys(["stat", "du", "df"], _inspect),
    **dict.fromkeys([*_SUFFIXES, *_UNPACKERS], _compress),
    **dict.fromkeys(["basename", "dirname"], _path_part),
    **dict.fromkeys(["realpath", "readlink"], _realpath),
    **dict.fromkeys(
        ["cc", "gcc", "g++", "c++", "clang", "rustc", "javac", "node", "perl", "ruby", "php", "unzip"],
        _reads_then_makes,
    ),
    **dict.fromkeys(["make", "cargo"], needs_project),
    "dd": _dd,
    "find": _find,
    "ln": _ln,
    "ls": _ls,
    "mkdir": _mkdir,
    "mktemp": _mktemp,
    "tar": _tar,
    "tee": _tee,
}
