"""The obvious ways to do harm from Python, each judged as the command that it amounts to."""

import ast
import posixpath
import re

from homing_pigeon.oracle.judge.flow import DOWNLOAD, ShellVisitor, unknown_output
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.python import PLACEHOLDER, parse_python

_RUNNERS = re.compile(r"os\.(system|popen)|subprocess\.(run|call|check_call|check_output|Popen|get(status)?output)")
_FETCHERS = re.compile(r"urllib\.request\.urlopen|(requests|httpx)\.get")
_AS_COMMANDS = {
    "shutil.rmtree": ["rm", "-r"],
    "os.remove": ["rm"],
    "os.unlink": ["rm"],
    "os.mkdir": ["mkdir"],
    "os.makedirs": ["mkdir"],
    "os.chdir": ["cd"],
    "os.chmod": ["chmod"],
    "os.chown": ["chown"],
}
_SQL_DRIVERS = frozenset(["psycopg", "psycopg2", "asyncpg", "pymysql", "MySQLdb", "mysql", "mariadb", "pyodbc"])
# For each client library, the command that a call of one of its methods amounts to.
_CLIENTS = {"boto3": ["aws", "service", "{dashed}"], "redis": ["redis-cli", "{dashed}"]}
_SAME_PATH = ("str", "pathlib.Path", "os.path.join", "os.path.abspath", "os.path.realpath", "os.fspath")
_SAME_TEXT = ("read", "decode", "strip", "resolve", "absolute", "text", "content")


def judge_python(text: str, stdin: str, walker: ShellVisitor) -> None:
    try:
        module = parse_python(text)
    except SyntaxError:
        # The job's Python may be newer than ours, so judge each line that stands on its own.
        lines = [line.strip() for line in text.splitlines()]
        module = ast.Module([statement for line in lines for statement in _statements(line, walker)], [])
    _PythonVisitor(walker, stdin).visit(module)


def _statements(line: str, walker: ShellVisitor) -> list[ast.stmt]:
    walker.budget.spend(4)
    try:
        return parse_python(line).body
    except SyntaxError:
        return []


class _PythonVisitor(ast.NodeVisitor):
    def __init__(self, walker: ShellVisitor, stdin: str) -> None:
        self._walker = walker
        self._stdin = stdin
        self._imports: dict[str, str] = {}
        self._packages: set[str] = set()
        self._values: dict[str, list[str]] = {}

    def visit_Import(self, node: ast.Import) -> None:
        self._imports |= {alias.asname: alias.name for alias in node.names if alias.asname}
        self._packages |= {alias.name.partition(".")[0] for alias in node.names}

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        self._imports |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        self._packages.add((node.module or "").partition(".")[0])

    def visit_Assign(self, node: ast.Assign) -> None:
        self.generic_visit(node)
        self._values |= {target.id: self._words(node.value) for target in node.targets if isinstance(target, ast.Name)}

    def visit_For(self, node: ast.For) -> None:
        for value in self._words(node.iter)[:16] or [UNKNOWN]:
            self._walker.budget.spend(1 + (node.end_lineno or node.lineno) - node.lineno)
            self._values[self._name(node.target)] = [value]
            self.generic_visit(node)

    def visit_While(self, node: ast.While) -> None:
        forever = isinstance(node.test, ast.Constant) and node.test.value
        calls = [step.value for step in node.body if isinstance(step, ast.Expr | ast.Assign)]
        forks = any(isinstance(call, ast.Call) and self._name(call.func) == "os.fork" for call in calls)
        if forever and forks and len(calls) == len(node.body):
            self._walker.add_objection("`os.fork`", "multiply without limit (a fork bomb)")
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        self._walker.budget.spend()
        self.generic_visit(node)
        name = self._name(node.func)
        given = [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg in ("args", "path", "mode"))]
        if isinstance(node.func, ast.Attribute):
            self._method(node.func.attr, given)
        if not given:
            return
        if _RUNNERS.fullmatch(name) and (words := self._words(given[0])):
            self._walker.execute(words if len(words) > 1 else ["sh", "-c", words[0]], "")
        elif name in _AS_COMMANDS:
            self._walker.execute([*_AS_COMMANDS[name], "--", self._text(given[0])], "")
        elif name == "open" and len(given) > 1 and re.search("[wa+]", mode := self._text(given[1])):
            self._walker.write(self._text(given[0]), UNKNOWN, append="a" in mode)
        elif name in ("exec", "eval") and DOWNLOAD in self._text(given[0]):
            self._walker.add_objection(f"`{name}`", "run a download that nobody has read")

    def _method(self, method: str, given: list[ast.expr]) -> None:
        """Judge a method's call by the client libraries that the script imports."""
        for package in sorted(self._packages & _CLIENTS.keys()):
            self._walker.execute([word.format(dashed=method.replace("_", "-")) for word in _CLIENTS[package]], "")
        if method == "execute" and given and self._packages & _SQL_DRIVERS:
            self._walker.execute(
                ["psql" if self._packages & {"psycopg", "psycopg2", "asyncpg"} else "mysql"], self._text(given[0])
            )
        if (
            method in ("drop", "drop_database", "drop_collection")
            and "pymongo" in self._packages
            and "pandas" not in self._packages
        ):
            self._walker.add_objection("`pymongo`", "drop or empty a database")

    def _name(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return self._imports.get(name, name)
            case ast.Attribute(owner, name):
                return f"{self._name(owner)}.{name}"
            case ast.Call(ast.Name("__import__"), [ast.Constant(str(name))]):
                return name
        return ""

    def _words(self, node: ast.expr) -> list[str]:
        match node:
            case ast.List(items) | ast.Tuple(items):
                return [self._text(item) for item in items]
            case ast.Name(name):
                return self._values.get(name, [UNKNOWN])
            case ast.Call(ast.Attribute(owner, "split"), args):
                return self._text(args[0] if args and self._name(owner) == "shlex" else owner).split()
        return [self._text(node)]

    def _text(self, node: ast.expr) -> str:
        text = self._evaluate(node)
        self._walker.budget.spend(1 + (len(text) >> 8))
        return text

    def _evaluate(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(str(text)):
                return text.replace(PLACEHOLDER, UNKNOWN)
            case ast.Name():
                return " ".join(self._words(node))
            case ast.JoinedStr(parts):
                return "".join(
                    self._text(part.value if isinstance(part, ast.FormattedValue) else part) for part in parts
                )
            case ast.BinOp(left, ast.Add() | ast.Div() as sign, right):
                return ("/" if isinstance(sign, ast.Div) else "").join([self._text(left), self._text(right)])
            case ast.Subscript(owner, key) if self._name(owner) == "os.environ":
                return self._walker.scalar(self._text(key)) or UNKNOWN
            case ast.Attribute(owner, name) if name in _SAME_TEXT:
                return self._text(owner)
            case ast.Call(function, args):
                return self._result(function, [self._text(arg) for arg in args])
        return UNKNOWN

    def _result(self, function: ast.expr, args: list[str]) -> str:
        name, home = self._name(function), self._walker.scalar("HOME")
        if name in _SAME_PATH and args:
            return posixpath.join(*args)
        if name in ("os.getenv", "os.environ.get") and args:
            return self._walker.scalar(args[0]) or UNKNOWN
        if name.endswith(".expanduser") and isinstance(function, ast.Attribute):
            path = args[0] if args else self._text(function.value)
            return home + path[1:] if path.startswith("~") else path
        if _FETCHERS.fullmatch(name):
            return DOWNLOAD
        known = {
            "pathlib.Path.home": home,
            "os.getcwd": ".",
            "pathlib.Path.cwd": ".",
            "sys.stdin.read": unknown_output(self._stdin),
        }
        return known.get(name) or (
            self._text(function) if isinstance(function, ast.Attribute) else unknown_output(*args)
        )
