"""Works out the value of a Python expression where all that goes into it is known, and small."""

import ast
import builtins
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.opinion.python import library
from homing_pigeon.oracle.opinion.python.modules import Modules
from homing_pigeon.oracle.opinion.python.values import (
    ANY,
    MOST_SIZE,
    OPERATORS,
    PURE,
    PURE_METHODS,
    ErrorClass,
    Function,
    Named,
    Raised,
    Record,
    as_text,
    lineage,
)
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.python import PLACEHOLDER

_CONTAINERS = (list, tuple, set, dict)
_DATA = (*_CONTAINERS, str, bytes, int, float, range, PurePosixPath, type(None))
_MOST_ITEMS = 100
_ASSERTIONS: dict[str, Callable[..., Any]] = {
    "assertEqual": operator.eq,
    "assertTrue": bool,
    "assertFalse": operator.not_,
}


class Expressions(ABC):
    def __init__(self, process: Process, modules: Modules, module: ast.Module) -> None:
        self.process = process
        self.modules = modules
        self.module = module
        self.globals: dict[str, Any] = {}
        self.scopes = [self.globals]
        # Containers that code which we did not follow may have changed.
        self._spoiled: dict[int, Any] = {}

    @abstractmethod
    def enter(self, function: Function, args: list[Any], named: dict[str, Any]) -> Any: ...

    @abstractmethod
    def bind(self, target: ast.expr, value: Any) -> None: ...

    def value(self, node: ast.expr | None) -> Any:
        self.process.world.budget.spend()
        evaluate = getattr(self, f"_{type(node).__name__.lower()}", None)
        value = None if node is None else evaluate(node) if evaluate else ANY
        return ANY if id(value) in self._spoiled else value

    def truth(self, node: ast.expr) -> bool | None:
        return self._holds(self.value(node))

    def spoil(self, value: Any) -> None:
        if isinstance(value, Record) and value.kind == "instance":
            for name in [name for name in value.attributes if not name.startswith("def ")]:
                self.spoil(value.attributes.pop(name, None))
        if isinstance(value, _CONTAINERS) and id(value) not in self._spoiled:
            self._spoiled[id(value)] = value
            for item in value.values() if isinstance(value, dict) else value:
                self.spoil(item)

    def known(self, *values: Any) -> bool:
        """Whether these are plain data through and through, and small enough to compute with."""
        pending, size = list(values), 0
        while pending and size <= 16 * MOST_SIZE:
            value = pending.pop()
            if not isinstance(value, _DATA) or id(value) in self._spoiled:
                return False
            if isinstance(value, _CONTAINERS):
                pending += [*value, *value.values()] if isinstance(value, dict) else value
            elif isinstance(value, str | PurePosixPath) and (UNKNOWN in str(value) or PLACEHOLDER in str(value)):
                return False
            size += 16 + _size(value)
        self.process.world.budget.spend(min(size, 16 * MOST_SIZE) >> 8)
        return size <= 16 * MOST_SIZE

    def compute(self, function: Callable[..., Any] | None, *args: Any, **named: Any) -> Any:
        if function is None or not self.known(*args, *named.values()):
            return ANY
        try:
            result = function(*args, **named)
        except (ArithmeticError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise Raised(lineage(type(error))) from None
        return list(result) if type(result).__name__.startswith("dict_") else result

    def items(self, value: Any) -> list[Any] | None:
        if isinstance(value, Record) and isinstance(content := value.attributes.get("content"), str):
            value = content.splitlines(keepends=True)
        if isinstance(value, range):
            return list(value) if not value[_MOST_ITEMS:] else None
        if isinstance(value, int | float | None):
            raise Raised(lineage(TypeError))
        return list(value) if isinstance(value, (*_CONTAINERS, str)) and self._holds(value) is not None else None

    def _holds(self, value: Any) -> bool | None:
        if isinstance(value, str) and not self.known(value):
            return None
        return bool(value) if isinstance(value, _DATA) else True if isinstance(value, Function) else None

    @cached_property
    def _bound_somewhere(self) -> set[str]:
        names = {PLACEHOLDER, "__doc__", "__spec__", "__builtins__", "__package__"}
        for node in ast.walk(self.module):
            if not isinstance(node, ast.Name):
                names |= {str(getattr(node, key, "")).partition(".")[0] for key in ("name", "asname", "arg", "rest")}
            elif not isinstance(node.ctx, ast.Load):
                names.add(node.id)
            elif node.id in ("exec", "globals"):
                names.add("*")
        return names

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        for scope in reversed(self.scopes):
            if node.id in scope:
                return scope[node.id]
        if isinstance(found := getattr(builtins, node.id, None), type) and issubclass(found, BaseException):
            return ErrorClass(lineage(found))
        if found is not None or node.id in ("exit", "quit"):
            return Named(node.id)
        own = self.scopes[0] is self.globals and PLACEHOLDER not in node.id
        if own and self._bound_somewhere.isdisjoint([node.id, "*"]):
            raise Raised(lineage(NameError))
        return ANY

    def _list(self, node: ast.List | ast.Tuple | ast.Set) -> Any:
        items = [self.value(item) for item in node.elts]
        return ANY if any(isinstance(item, ast.Starred) for item in node.elts) else items

    def _tuple(self, node: ast.Tuple) -> Any:
        return ANY if (items := self._list(node)) is ANY else tuple(items)

    def _set(self, node: ast.Set) -> Any:
        return self.compute(set, self._list(node))

    def _dict(self, node: ast.Dict) -> Any:
        keys, values = [self.value(key) for key in node.keys], [self.value(value) for value in node.values]
        plain = None not in node.keys and self.compute(set, keys) is not ANY
        return dict(zip(keys, values, strict=True)) if plain else ANY

    def _joinedstr(self, node: ast.JoinedStr) -> Any:
        text = "".join([as_text(self.value(part)) for part in node.values])
        return text if len(text) < 16 * MOST_SIZE else ANY

    def _formattedvalue(self, node: ast.FormattedValue) -> Any:
        value = self.value(node.value)
        return self.compute(str, value) if node.format_spec is None and node.conversion < 0 else ANY

    def _await(self, node: ast.Await) -> Any:
        return self.value(node.value)

    def _namedexpr(self, node: ast.NamedExpr) -> Any:
        self.bind(node.target, value := self.value(node.value))
        return value

    def _binop(self, node: ast.BinOp) -> Any:
        left, right = self.value(node.left), self.value(node.right)
        if isinstance(left, PurePosixPath) and not self.known(left, right):
            return PurePosixPath(as_text(left)[:MOST_SIZE], UNKNOWN)
        return self.compute(OPERATORS.get(type(node.op)), left, right)

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return ANY if (holds := self.truth(node.operand)) is None else not holds
        return self.compute(OPERATORS.get(type(node.op)), self.value(node.operand))

    def _boolop(self, node: ast.BoolOp) -> Any:
        for operand in node.values:
            holds = self._holds(value := self.value(operand))
            if holds is None or holds == isinstance(node.op, ast.Or):
                break
        return value if holds is not None else ANY

    def _ifexp(self, node: ast.IfExp) -> Any:
        return ANY if (holds := self.truth(node.test)) is None else self.value(node.body if holds else node.orelse)

    def _compare(self, node: ast.Compare) -> Any:
        left = self.value(node.left)
        for sign, operand in zip(node.ops, node.comparators, strict=True):
            right = self.value(operand)
            right = dict.fromkeys(self.process.env) if right == Named("os.environ") else right
            if (holds := self.compute(OPERATORS[type(sign)], left, right)) is not True:
                return holds
            left = right
        return True

    def _slice(self, node: ast.Slice) -> Any:
        return self.compute(slice, self.value(node.lower), self.value(node.upper), self.value(node.step))

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.value(node.value), self.value(node.slice)
        if owner == Named("os.environ"):
            return library.environment(self.process, key)
        if isinstance(owner, list | tuple | dict) or self.known(owner):
            if isinstance(key, slice) or self.known(key):
                return self.compute(lambda: owner[key])
            self.spoil(owner)
        return ANY

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        loop, *inner = node.generators
        items = self.items(self.value(loop.iter))
        if inner or items is None or len(items) > _MOST_ITEMS or self.process.world.rounds <= 0:
            self.process.files.blur(self.process.cwd) if "write" in ast.dump(node.elt) else None
            return ANY
        self.process.world.rounds -= 1 + len(items) // 4
        outer, results = self.scopes, []
        self.scopes = [*outer, {}]
        try:
            for item in items:
                self.bind(loop.target, item)
                if (wanted := self.truth(ast.BoolOp(ast.And(), [ast.Constant(True), *loop.ifs]))) is None:
                    return ANY
                results += [self.value(node.elt)] if wanted else []
        finally:
            self.scopes = outer
        return results

    def _attribute(self, node: ast.Attribute) -> Any:
        return self.member(self.value(node.value), node.attr)

    def member(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Named):
            return library.member(self.process, self.modules, owner.name, name)
        if isinstance(owner, Record):
            if name not in owner.attributes:
                self.spoil(owner)  # a method or a property, which may do anything to it
            return owner.attributes.get(name, ANY)
        if isinstance(owner, PurePosixPath):
            return self.compute(getattr, owner, name) if name in ("name", "parent", "stem", "suffix") else ANY
        if isinstance(owner, _DATA) and not hasattr(owner, name):
            raise Raised(lineage(AttributeError))
        self.spoil(owner)
        return ANY

    def _call(self, node: ast.Call) -> Any:
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        owner = self.value(node.func.value if isinstance(node.func, ast.Attribute) else node.func)
        args = [self._argument(arg) for arg in node.args]
        named = {keyword.arg or "**": self.value(keyword.value) for keyword in node.keywords}
        if "**" in named or any(isinstance(arg, ast.Starred) for arg in node.args):
            named["**"] = ANY
        if method and not isinstance(owner, Named) and not (isinstance(owner, Record) and owner.kind == "module"):
            return self._method(owner, method, args, named)
        function = self.member(owner, method) if method else owner
        if isinstance(function, Function):
            return self.enter(function, args, named)
        if isinstance(function, Record) and function.kind == "class":
            return self._instance(function, args, named)
        if function == Named("unittest.main") and "exit" not in named:
            self._unit_tests()
        if isinstance(function, ErrorClass):
            return Record("exception", {"class": function, "code": args[0] if args else None})
        if isinstance(function, Named) and function.name in PURE:
            return self.compute(PURE[function.name], *args, **named)
        return self._outside(function.name if isinstance(function, Named) else "", args, named)

    def _argument(self, node: ast.expr) -> Any:
        """A generator may stop early, so an error in one of its items proves nothing."""
        try:
            return self._listcomp(node) if isinstance(node, ast.GeneratorExp) else self.value(node)
        except Raised:
            if isinstance(node, ast.GeneratorExp):
                return ANY
            raise

    def _method(self, owner: Any, name: str, args: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(owner, Record) and owner.kind == "instance":
            return self.invoke(owner, name, args, named)
        if isinstance(owner, Record):
            return self._outside(f"{owner.kind}.{name}", [owner, *args], named)
        if isinstance(owner, PurePosixPath) and name not in ("joinpath", "with_name", "with_suffix"):
            return self._outside(f"Path.{name}", [owner, *args], named)
        if isinstance(owner, list) and name == "append" and not self.process.files.doubt:
            owner += args
            return None
        if name in PURE_METHODS and isinstance(owner, _DATA):
            multiplier = {"join": [owner], "replace": args}.get(name, [])
            if not self.known(owner, *args) or any(_size(text) > _MOST_ITEMS for text in multiplier):
                self.spoil(owner)
                return ANY
            return self.compute(self.compute(getattr, owner, name), *args, **named)
        self.member(owner, name)
        return self._outside(f"?.{name}", args, named)

    def invoke(self, instance: Record, name: str, args: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(method := instance.attributes.get(f"def {name}"), Function):
            return self.enter(method, [instance, *args], named)
        if name in _ASSERTIONS and self.compute(_ASSERTIONS[name], *args[: 1 + (name == "assertEqual")]) is False:
            raise Raised(lineage(AssertionError))
        if name.startswith("assert"):
            return Record("suppress")
        self.spoil(instance)
        return self._outside("", args, named)

    def _instance(self, kind: Record, args: list[Any], named: dict[str, Any]) -> Record:
        instance = Record("instance", dict(kind.attributes))
        self.invoke(instance, "__init__", args, named) if "def __init__" in kind.attributes else None
        return instance

    def _unit_tests(self) -> None:
        for case in [value for value in self.globals.values() if isinstance(value, Record) and value.kind == "tests"]:
            for name in [key[4:] for key in case.attributes if key.startswith("def test")]:
                instance = self._instance(case, [], {})
                self.invoke(instance, "setUp", [], {})
                self.invoke(instance, name, [], {})

    def _outside(self, name: str, args: list[Any], named: dict[str, Any]) -> Any:
        result = library.call(name, library.Call(self.process, self.modules, args, named))
        if name not in library.MODELS:
            for value in (*args, *named.values()):
                self.spoil(value)
            if any(isinstance(value, Function) for value in (*args, *named.values())):
                self.forget_globals()
        return result

    def forget_globals(self) -> None:
        """Code of the job's that we did not follow has run."""
        self.process.files.blur(self.process.cwd)
        self.process.world.budget.spend(len(self.scopes[0]) // 4)
        for name, value in self.scopes[0].items():
            self.spoil(value)
            if isinstance(value, int | float | None):
                self.scopes[0][name] = ANY


def _size(value: Any) -> int:
    if isinstance(value, range):
        return 16 * (MOST_SIZE + 1 if value[MOST_SIZE:] else len(value))
    if isinstance(value, PurePosixPath):
        return len(str(value))
    return len(value) if isinstance(value, str | bytes) else value.bit_length() * 8 if isinstance(value, int) else 0
