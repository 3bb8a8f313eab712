"""The values of a Python program that is followed and not run, and the pure operations on those that are known."""

import ast
import builtins
import json
import math
import operator
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from homing_pigeon.oracle.opinion.status import Status
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.python import PLACEHOLDER

MOST_SIZE = 1000
# A value that only running the program would reveal.
ANY: Any = object()


@dataclass(frozen=True)
class Named:
    """A builtin, a module, or something in one."""

    name: str


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef
    scopes: list[dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Record:
    """An object of which some attributes are known: an open file, a finished process, parsed arguments."""

    kind: str
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ErrorClass:
    """The names of an exception class and of its ancestors. `*` stands for ancestors that are not known."""

    names: tuple[str, ...]


class Raised(Exception):
    """An exception in the program being followed."""

    def __init__(self, names: tuple[str, ...], status: Status | None = None) -> None:
        super().__init__(names[0])
        self.names = names
        self.status = status or Status(1, "exception", names[0])


def lineage(error: type[BaseException]) -> tuple[str, ...]:
    names = tuple(ancestor.__name__ for ancestor in error.__mro__)
    return (*names, "IOError", "EnvironmentError") if "OSError" in names else names


def as_text(value: Any) -> str:
    """A path or a command's argument, in the notation that the rest of the analysis uses."""
    return str(value).replace(PLACEHOLDER, UNKNOWN) if isinstance(value, str | PurePosixPath) else UNKNOWN


def from_text(text: str) -> Any:
    return ANY if UNKNOWN in text or len(text) > 16 * MOST_SIZE else text


def _sized(function: Callable[[Any, Any], Any], too_big: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    return lambda left, right: ANY if too_big(left, right) else function(left, right)


def _repeats_too_often(left: Any, right: Any) -> bool:
    numbers = [side for side in (left, right) if isinstance(side, int)]
    return len(numbers) == 1 and not isinstance(left, float) and not isinstance(right, float) and numbers[0] > 100


def _large(left: Any, right: Any) -> bool:
    return isinstance(right, int) and right > 64


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _sized(operator.mul, _repeats_too_often),
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _sized(operator.mod, lambda left, right: isinstance(left, str | bytes)),
    ast.Pow: _sized(operator.pow, _large),
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: lambda left, right: left is right if right is None or isinstance(right, bool) else ANY,
    ast.IsNot: lambda left, right: left is not right if right is None or isinstance(right, bool) else ANY,
    ast.In: lambda left, right: left in right,
    ast.NotIn: lambda left, right: left not in right,
}
# Our own copies of functions that have no effect and do little work on small values.
PURE: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(builtins, name)
        for name in ["abs", "all", "any", "bool", "dict", "float", "int", "len", "list", "max", "min", "range"]
    },
    **{name: getattr(builtins, name) for name in ["repr", "set", "sorted", "str", "sum", "tuple"]},
    **{f"os.path.{name}": getattr(posixpath, name) for name in ("join", "basename", "dirname", "splitext")},
    **{f"math.{name}": getattr(math, name) for name in ("sqrt", "log", "floor", "ceil")},
    "enumerate": lambda *args, **named: list(enumerate(*args, **named)),
    "zip": lambda *args: list(zip(*args, strict=False)),
    "json.loads": json.loads,
    "json.dumps": lambda value, **layout: json.dumps(value),
    "pathlib.Path": PurePosixPath,
}
PURE_METHODS = """
    count endswith find get index isdigit items join joinpath keys lower lstrip partition replace rsplit rstrip split
    splitlines startswith strip title upper values with_name with_suffix copy
""".split()  # noqa: SIM905
