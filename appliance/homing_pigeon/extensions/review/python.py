"""What a Python file does, told from its syntax tree with import aliases followed."""

import ast
import re
import warnings
from collections.abc import Iterator

from homing_pigeon.extensions.manifest import Capability
from homing_pigeon.extensions.review.reading import FileFindings, Use

# A pattern covers a dotted name and all that is under it. The first that matches decides.
_NAMES: tuple[tuple[tuple[Capability, ...], str], ...] = (
    (
        ("listen",),
        r"socketserver|http\.server|xmlrpc\.server|wsgiref\.simple_server|socket\.create_server|aiohttp\.web"
        r"|asyncio\.start_(unix_)?server|websockets\.serve|flask|fastapi|bottle|uvicorn|tornado\.(web|httpserver)",
    ),
    (
        ("network",),
        r"urllib\.request|http\.client|xmlrpc\.client|(smtp|imap|pop|ftp|nntp|telnet)lib|socket\.create_connection"
        r"|asyncio\.open_(unix_)?connection|logging\.handlers\.(HTTP|SMTP|Socket|Datagram|SysLog)Handler|requests"
        r"|httpx|urllib3|pycurl|websocket|paramiko|paho|nats|redis|boto3|grpc|imapclient|apprise|authlib|hcloud",
    ),
    (("network", "listen"), r"_?socket|_?ssl|OpenSSL|aiohttp|websockets|zmq|twisted"),
    (
        ("subprocess",),
        r"subprocess|_posixsubprocess|multiprocessing|pty|pexpect|webbrowser|psutil\.Popen|pyinfra"
        r"|(os|posix)\.(system|popen|startfile|fork(pty)?|(exec|spawn)[lv]p?e?|posix_spawnp?)"
        r"|asyncio\.(create_)?subprocess(_exec|_shell)?|concurrent\.futures\.(process|ProcessPoolExecutor)",
    ),
    # Code that review cannot read can do whatever machine code can.
    (
        ("native",),
        r"_?ctypes|cffi|_cffi_backend|builtins\.(eval|exec|compile|__import__)|runpy|marshal\.loads?|sys\.modules"
        r"|importlib\.(import_module|__import__|machinery|util\.spec_from_file_location)|zipimport",
    ),
)
_PATTERNS = [(needs, re.compile(rf"(?:{pattern})(?![^.])")) for needs, pattern in _NAMES]
# Methods of sockets and event loops, which count in a file that imports their module.
_METHODS: dict[str, tuple[str, Capability]] = {
    **dict.fromkeys(("connect", "connect_ex", "sendto"), ("socket", "network")),
    **dict.fromkeys(("bind", "listen"), ("socket", "listen")),
    **dict.fromkeys(("create_connection", "sock_connect"), ("asyncio", "network")),
    **dict.fromkeys(("create_server", "create_datagram_endpoint"), ("asyncio", "listen")),
    **dict.fromkeys(("subprocess_exec", "subprocess_shell"), ("asyncio", "subprocess")),
}
_LONGEST_CHAIN = 6
_IMPORTERS = ("builtins.__import__", "importlib.import_module")
_POWERFUL = ("os", "posix", "socket", "asyncio", "builtins", "sys", "importlib", "urllib", "http")
_BUILTINS = {name: f"builtins.{name}" for name in ("eval", "exec", "compile", "__import__")}


def read_python(content: bytes, name: str) -> FileFindings:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content, name)
            compile(tree, name, "exec", dont_inherit=True)
        names = _Names(tree)
        return FileFindings(list(names.uses()), [*_texts(tree), *names.imported])
    except SyntaxError as error:
        return FileFindings(fault=f"{error.msg}, at line {error.lineno}")
    except (ValueError, RecursionError, MemoryError):
        return FileFindings(fault="it nests too deeply, or is not text")


class _Names:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self._aliases = _BUILTINS | {"__builtins__": "builtins"}
        self.imported: list[tuple[int, str]] = []
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._note_import(node)
        for node in self._nodes:
            match node:
                case ast.Assign(targets=[ast.Name(id=alias)]) if (module := self._dotted(node.value)) in _POWERFUL:
                    self._bind(alias, module)

    def uses(self) -> Iterator[Use]:
        modules = {name.partition(".")[0] for _, name in self.imported}
        for line, name in self.imported:
            yield from _uses_of(line, name) if name not in _IMPORTERS else ()
        importers = {id(node.func) for node in self._nodes if isinstance(node, ast.Call) and self._module_named(node)}
        for node in self._nodes:
            if not isinstance(node, ast.expr) or id(node) in importers:
                continue
            if dotted := self._dotted(node):
                yield from _uses_of(node.lineno, dotted)
            elif isinstance(node, ast.Attribute) and node.attr in _METHODS and _METHODS[node.attr][0] in modules:
                yield Use(node.lineno, f".{node.attr}()", (_METHODS[node.attr][1],))

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for item in node.names:
            if isinstance(node, ast.ImportFrom):
                dotted = f"{'.' * node.level}{node.module or ''}.{item.name}"
                self._bind(item.asname or item.name, dotted)
            else:
                dotted, top = item.name, item.name.partition(".")[0]
                self._bind(item.asname or top, dotted if item.asname else top)
            self.imported.append((node.lineno, dotted))

    def _bind(self, alias: str, dotted: str) -> None:
        """Record what a name stands for.

        Scopes are not followed, so a name that ever means a powerful module always does.
        """
        if self._aliases.get(alias) not in _POWERFUL:
            self._aliases[alias] = dotted

    def _dotted(self, node: ast.expr, depth: int = _LONGEST_CHAIN) -> str:
        """The imported thing that an expression stands for, if any. `*` is a member that is chosen at run time."""
        match node:
            case ast.Name(id=name):
                return self._aliases.get(name, "")
            case ast.Attribute(value=owner, attr=member) if depth:
                member = "*" if member == "__dict__" else member
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, chosen, *_]) if depth:
                member = str(chosen.value) if isinstance(chosen, ast.Constant) else "*"
            case ast.Call() if depth:
                return self._module_named(node, depth - 1)
            case _:
                return ""
        dotted = self._dotted(owner, depth - 1)
        return dotted and f"{dotted}.{member}"

    def _module_named(self, call: ast.Call, depth: int = _LONGEST_CHAIN) -> str:
        match call.args:
            case [ast.Constant(value=str(module)), *_] if self._dotted(call.func, depth) in _IMPORTERS:
                return module
        return ""


def _uses_of(line: int, dotted: str) -> Iterator[Use]:
    if dotted.removesuffix(".*") in _POWERFUL and dotted.endswith(".*"):
        yield Use(line, dotted, ("native",))
    for needs, pattern in _PATTERNS:
        if found := pattern.match(dotted):
            yield Use(line, found[0].removeprefix("builtins."), needs)
            return


def _texts(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """The file's string constants, without its docstrings."""
    prose = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes) and id(node) not in prose:
            yield node.lineno, str(node.value)
