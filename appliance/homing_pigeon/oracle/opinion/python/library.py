"""What calls into Python's library do to files, processes and the network."""

import importlib
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from homing_pigeon.oracle.opinion.file_tools import TOOLS as FILE_TOOLS
from homing_pigeon.oracle.opinion.process import Input, Process
from homing_pigeon.oracle.opinion.python.modules import Modules
from homing_pigeon.oracle.opinion.python.values import ANY, Named, Raised, Record, as_text, from_text, lineage
from homing_pigeon.oracle.opinion.status import OK, UNSURE, Failed, Status
from homing_pigeon.oracle.opinion.system_tools import reach
from homing_pigeon.oracle.opinion.text_tools import require_json
from homing_pigeon.oracle.syntax.escapes import UNKNOWN

# Modules of our own interpreter that have no submodules, so that a name which is not in one is a mistake.
_FLAT_MODULES = """
    collections csv datetime functools hashlib itertools math os os.path random re shutil string subprocess time
""".split()  # noqa: SIM905
_HARMLESS = re.compile(
    r"isinstance|round|format|type|os\.(path\.|get)|\?\.(?!extract|save|to_)"
    r"|(math|re|time|datetime|platform|sys|random|hashlib|collections|statistics|itertools|json|base64|csv|uuid)\."
)
_SERVERS = ("http.server.HTTPServer", "http.server.ThreadingHTTPServer", "socketserver.TCPServer")
_FACTS = {"sys.platform": sys.platform, "sys.executable": "python3", "os.name": "posix", "os.sep": "/"}
_OFFLINE = ("URLError", "RequestException", "gaierror", "error", "HTTPException", *lineage(ConnectionError))
_ERRORS = {
    "absent_file": lineage(FileNotFoundError),
    "absent_tool": lineage(FileNotFoundError),
    "file_exists": lineage(FileExistsError),
    "wrong_file_type": lineage(IsADirectoryError),
    "not_executable": lineage(PermissionError),
    "no_network": _OFFLINE,
    "no_input": lineage(EOFError),
    "bad_usage": ("JSONDecodeError", *lineage(ValueError)),
}


@dataclass
class Call:
    process: Process
    modules: Modules
    args: list[Any]
    named: dict[str, Any]

    def value(self, position: int, name: str = "", default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.named.get(name, default)

    def text(self, position: int = 0) -> str:
        return as_text(self.value(position))


def call(name: str, given: Call) -> Any:
    if name not in MODELS:
        if not _HARMLESS.match(name):
            replace(given.process, argv=[name, *(as_text(arg) for arg in given.args if as_text(arg) != UNKNOWN)]).blur()
        return ANY
    try:
        return MODELS[name](given)
    except Failed as failure:
        raise Raised(_ERRORS.get(failure.status.cause, lineage(OSError)), failure.status) from None


def load(process: Process, modules: Modules, name: str) -> Any:
    if not modules.has(name):
        raise Raised(
            lineage(ModuleNotFoundError),
            Status(1, "absent_module", name if modules.has(top := name.partition(".")[0]) else top),
        )
    return Named(name)


def member(process: Process, modules: Modules, owner: str, name: str) -> Any:
    dotted = f"{owner}.{name}"
    if dotted == "sys.argv":
        return [from_text(arg) for arg in process.argv]
    if dotted == "sys.version_info" and modules.same_version:
        return Record("version", {"major": 3, "minor": sys.version_info.minor})
    if dotted in _FACTS:
        return _FACTS[dotted]
    if owner in _FLAT_MODULES and modules.same_version and not hasattr(importlib.import_module(owner), name):
        raise Raised(lineage(AttributeError))
    return Named(dotted) if len(dotted) < 200 else ANY


def environment(process: Process, name: Any) -> Any:
    if as_text(name) not in process.env and UNKNOWN not in as_text(name) and UNKNOWN not in process.env:
        raise Raised(lineage(KeyError), Status(1, "unset_variable", name))
    return from_text(process.env.get(as_text(name), UNKNOWN))


def exiting(code: Any) -> Raised:
    if code is None or isinstance(code, int | str):
        number = code % 256 if isinstance(code, int) else int(code is not None)
        return Raised(lineage(SystemExit), Status(number, "failing_exit", "exit") if number else OK)
    return Raised(lineage(SystemExit), UNSURE)


def _exit(call: Call) -> Any:
    raise exiting(call.value(0))


def _getenv(call: Call) -> Any:
    absent = call.text() not in call.process.env and UNKNOWN not in call.text()
    return call.value(1, "default") if absent else from_text(call.process.env.get(call.text(), UNKNOWN))


def _open(call: Call) -> Any:
    path, mode = call.text(), as_text(call.value(1, "mode", "r"))
    if "x" in mode and call.process.kind(path) == "file":
        raise Failed("file_exists", path)
    if set(mode) & set(f"wax+{UNKNOWN}"):
        call.process.write(path)
        return Record("file")
    content = call.process.need(path, "file")
    return Record("file", {"content": ANY if "b" in mode else from_text(content)})


def _open_archive(call: Call) -> Any:
    _open(replace(call, args=[call.value(0), as_text(call.value(1, "mode", "r"))[:1]]))
    return ANY


def _read(call: Call) -> Any:
    return call.args[0].attributes.pop("content", ANY) if len(call.args) == 1 else _other_use(call)


def _other_use(call: Call) -> Any:
    call.args[0].attributes.clear()
    return ANY


def _json_load(call: Call) -> Any:
    source = call.value(0)
    text = as_text(source.attributes.get("content")) if isinstance(source, Record) else UNKNOWN
    require_json(call.process, call.process.stdin.drain() if source == Named("sys.stdin") else text)
    return ANY


def _input(call: Call) -> Any:
    if not call.process.stdin.text:
        raise Failed("no_input", "input")
    return ANY


def _tool(*command: str, operands: int = 1) -> Callable[[Call], Any]:
    """A function that does to files what this command does."""

    def model(call: Call) -> Any:
        flags = ["-p"] * (call.named.get("exist_ok", False) is not False or call.named.get("parents") is True)
        flags += ["-f"] * bool(call.named.get("ignore_errors") or call.named.get("missing_ok"))
        paths = [call.text(position) for position in range(operands)]
        FILE_TOOLS[command[0]](replace(call.process, argv=[*command, *flags, "--", *paths], stdout=[]))
        return ANY

    return model


def _is(*kinds: str) -> Callable[[Call], Any]:
    return lambda call: ANY if (kind := call.process.kind(call.text())) == "unknown" else kind in kinds


def _chdir(call: Call) -> Any:
    call.process.need(call.text(), "folder")
    call.process.cwd = call.process.path(call.text())


def _start_logging(call: Call) -> Any:
    if "filename" in call.named:
        call.process.write(as_text(call.named["filename"]))


def _write_text(call: Call) -> Any:
    call.process.write(call.text(), call.text(1))
    return ANY


def _temporary(call: Call) -> Any:
    path = f"/tmp/tmp{call.process.world.next_number()}"
    call.process.files.make_folders(path, path)
    return path


def _subprocess(checks: bool, result: str) -> Callable[[Call], Any]:
    def model(call: Call) -> Any:
        command, in_shell = call.value(0, "args"), result == "system" or call.named.get("shell")
        argv = (
            [as_text(arg) for arg in command] if isinstance(command, list | tuple) and command else [as_text(command)]
        )
        process = replace(call.process, stdout=[], stdin=Input(UNKNOWN))
        if call.named.keys() & {"cwd", "env", "**"}:
            process.cwd = process.path(as_text(call.named.get("cwd", ".")))
            process.env = process.env | ({UNKNOWN: UNKNOWN} if "env" in call.named else {})
        status = process.spawn(["/bin/sh", "-c", argv[0]] if in_shell else argv)._replace(line=0)
        if not in_shell and status.code in (126, 127) and status.subject == argv[0]:
            raise Failed(status.cause, status.subject)
        if status.failed and (checks or call.named.get("check") is True):
            raise Raised(("CalledProcessError", "SubprocessError", *lineage(Exception)), status)
        code = ANY if status.code is None else status.code << 8 * (result == "system")
        return {"process": Record("process", {"returncode": code}), "output": ANY}.get(result, code)

    return model


def _connect(call: Call) -> Any:
    address = call.value(0, "url")
    address = call.value(1) if isinstance(address, Record) and address.kind == "socket" else address
    address = address.attributes.get("url") if isinstance(address, Record) else address
    text = as_text(address[0] if isinstance(address, tuple) and address else address)
    if not text.startswith(("file:", "data:", "/")):
        reach(call.process, text, text.partition("://")[2].partition("/")[0] or text)
    call.process.files.blur(call.process.cwd)
    return ANY


def _resolve(call: Call) -> Any:
    return ANY if call.text() in ("localhost", "127.0.0.1", UNKNOWN) else _connect(call)


def _serve(call: Call) -> Any:
    call.process.world.serving = True
    return ANY


def _sleep(call: Call) -> Any:
    if isinstance(seconds := call.value(0), int | float):
        call.process.world.slept += min(seconds, 1e9)


def _add_argument(call: Call) -> Any:
    optional = call.named.get("nargs") in ("?", "*") or "default" in call.named
    needed = call.named.get("required") is True or (not call.text(1).startswith("-") and not optional)
    call.args[0].attributes["needs"] = needed or call.args[0].attributes.get("needs", False)
    return ANY


def _parse_args(call: Call) -> Any:
    if call.args[0].attributes.get("needs") and len(call.args) == len(call.process.argv) == 1:
        raise Raised(lineage(SystemExit), Status(2, "bad_usage", "parse_args"))
    return ANY


def _extend_path(call: Call) -> Any:
    call.modules.own_folders.append(as_text(call.args[-1]) if call.args else UNKNOWN)


def _which(call: Call) -> Any:
    return ANY if UNKNOWN in call.text() else call.process.which(call.text())


MODELS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(["sys.exit", "exit", "quit", "os._exit"], _exit),
    **dict.fromkeys(["os.getenv", "os.environ.get"], _getenv),
    **dict.fromkeys(["open", "io.open", "Path.open"], _open),
    **dict.fromkeys(["file.readline", "file.readlines", "file.seek", "file.write", "file.close"], _other_use),
    **dict.fromkeys(["os.path.exists", "Path.exists"], _is("file", "folder")),
    **dict.fromkeys(["os.path.isfile", "Path.is_file"], _is("file")),
    **dict.fromkeys(["os.path.isdir", "Path.is_dir"], _is("folder")),
    **dict.fromkeys(["os.mkdir", "Path.mkdir"], _tool("mkdir")),
    **dict.fromkeys(["os.remove", "os.unlink", "Path.unlink"], _tool("rm")),
    **dict.fromkeys(["os.rmdir", "Path.rmdir"], _tool("rmdir")),
    **dict.fromkeys(["os.stat", "os.path.getsize", "Path.stat", "Path.iterdir", "shutil.disk_usage"], _tool("stat")),
    **dict.fromkeys(["os.rename", "os.replace", "shutil.move", "Path.rename"], _tool("mv", operands=2)),
    **dict.fromkeys(["shutil.copy", "shutil.copy2", "shutil.copyfile"], _tool("cp", operands=2)),
    **dict.fromkeys(["Path.write_text", "Path.write_bytes"], _write_text),
    **dict.fromkeys(["tempfile.mkdtemp", "tempfile.TemporaryDirectory"], _temporary),
    **dict.fromkeys(["sys.path.insert", "sys.path.append"], _extend_path),
    **dict.fromkeys(["urllib.request.urlopen", "urllib.request.urlretrieve", "socket.create_connection"], _connect),
    **dict.fromkeys(
        [f"{client}.{verb}" for client in ("requests", "httpx") for verb in ("get", "post", "head")], _connect
    ),
    **dict.fromkeys(["socket.connect", "connection.request", "smtplib.SMTP"], _connect),
    **dict.fromkeys(["socket.gethostbyname", "socket.getaddrinfo"], _resolve),
    **dict.fromkeys(["socket.bind", "socket.create_server", *_SERVERS], _serve),
    **dict.fromkeys(
        ["http.client.HTTPConnection", "http.client.HTTPSConnection"],
        lambda call: Record("connection", {"url": call.value(0)}),
    ),
    **dict.fromkeys(
        ["importlib.import_module", "__import__"],
        lambda call: ANY if UNKNOWN in call.text() else load(call.process, call.modules, call.text()),
    ),
    **dict.fromkeys(["gzip.open", "bz2.open", "lzma.open", "tarfile.open", "zipfile.ZipFile"], _open_archive),
    "Path.read_bytes": _tool("stat"),
    "Path.read_text": lambda call: from_text(call.process.need(call.text(), "file")),
    "Path.touch": _tool("touch"),
    "argparse.ArgumentParser": lambda call: Record("parser"),
    "contextlib.suppress": lambda call: Record("suppress"),
    "file.read": _read,
    "importlib.util.find_spec": lambda call: ANY if UNKNOWN in call.text() or call.modules.has(call.text()) else None,
    "input": _input,
    "json.load": _json_load,
    "logging.basicConfig": _start_logging,
    "os.chdir": _chdir,
    "os.getcwd": lambda call: from_text(call.process.cwd),
    "os.listdir": lambda call: _tool("stat")(call) if call.args else ANY,
    "os.makedirs": _tool("mkdir", "-p"),
    "os.path.expanduser": lambda call: from_text(call.text().replace("~", call.process.env.get("HOME", UNKNOWN), 1)),
    "os.system": _subprocess(False, "system"),
    "parser.add_argument": _add_argument,
    "parser.parse_args": _parse_args,
    "pathlib.Path.cwd": lambda call: PurePosixPath(call.process.cwd),
    "pathlib.Path.home": lambda call: PurePosixPath(call.process.env.get("HOME", UNKNOWN)),
    "print": lambda call: None,
    "shutil.copytree": _tool("cp", "-r", operands=2),
    "shutil.rmtree": _tool("rm", "-r"),
    "shutil.which": _which,
    "socket.socket": lambda call: Record("socket"),
    "subprocess.Popen": lambda call: _subprocess(False, "output")(call) and _serve(call),
    "subprocess.call": _subprocess(False, "code"),
    "subprocess.check_call": _subprocess(True, "code"),
    "subprocess.check_output": _subprocess(True, "output"),
    "subprocess.run": _subprocess(False, "process"),
    "time.sleep": _sleep,
    "urllib.request.Request": lambda call: Record("request", {"url": call.value(0, "url")}),
}
