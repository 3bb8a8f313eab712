"""Follows a Python program's control flow until it ends or an exception escapes."""

import ast
import operator
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from homing_pigeon.oracle.opinion.process import Process
from homing_pigeon.oracle.opinion.python import library
from homing_pigeon.oracle.opinion.python.expressions import Expressions
from homing_pigeon.oracle.opinion.python.modules import Modules
from homing_pigeon.oracle.opinion.python.values import (
    ANY,
    ErrorClass,
    Function,
    Named,
    Raised,
    Record,
    as_text,
    lineage,
)
from homing_pigeon.oracle.opinion.status import UNSURE, Status
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.python import FILE_NAME, parse_python

_MOST_CALLS = 8
_CAUGHT = Record("caught")
_PLAIN_METHODS = {"def __init__", "def __repr__", "def __str__"}


def check_syntax(process: Process, text: str) -> ast.Module:
    process.world.budget.spend(len(text) >> 6)
    try:
        module = parse_python(text)
        compile(module, FILE_NAME, "exec", dont_inherit=True)  # finds what the parser does not, as a stray `return`
    except SyntaxError as error:
        # The message may quote the text, which could have been put together from the machine's own values.
        problem = re.sub(r"'(?!print')\w{2,}'|[:.] .*", "", error.msg)[:120]
        status = UNSURE if UNKNOWN in text else Status(1, "syntax_error", problem, error.lineno or 0)
        raise Raised(lineage(SyntaxError), status) from None
    return module


def follow(process: Process, modules: Modules, text: str, name: str, path: str) -> dict[str, Any]:
    """The names that a module leaves defined. Raises Raised if it does not reach its end."""
    if text.strip() == UNKNOWN:
        process.blur()
        return {}
    program = Statements(process, modules, check_syntax(process, text))
    program.has_yield = "yield" in text
    program.scopes[0] |= {"__name__": name, "__file__": path}
    try:
        program.run(program.module.body)
    except Raised as raised:
        if raised.status.cause == "failing_exit" and program.may_exit_cleanly:
            raised.status = UNSURE
        raise
    return program.scopes[0]


class _Jump(Exception):
    """`return`, `break` or `continue`."""

    def __init__(self, node: ast.stmt, value: Any = None) -> None:
        self.node = node
        self.value = value


class Statements(Expressions):
    _calls = 0
    # How many jumps were passed by because the code that takes them may not run.
    _passed = 0
    _handling: Raised | None = None
    may_exit_cleanly = False
    has_yield = True

    def run(self, body: list[ast.stmt]) -> None:
        for statement in body:
            self.process.world.budget.spend()
            try:
                getattr(self, f"_do_{type(statement).__name__.lower()}", self._skip)(statement)
            except Raised as raised:
                raised.status = raised.status._replace(line=raised.status.line or statement.lineno)
                raise

    def enter(self, function: Function, args: list[Any], named: dict[str, Any]) -> Any:
        node = function.node
        if (
            self._calls >= _MOST_CALLS
            or self.process.world.rounds < -100
            or (self._calls > 2 and self.process.files.doubt)
        ):
            self.forget_globals()
            return ANY
        self.process.world.rounds -= self._calls > 0
        scope = self._parameters(node.args, args, named)
        outer, self.scopes, passed = self.scopes, [*function.scopes, scope], self._passed
        self._calls += 1
        try:
            self.run(node.body)
            result = None
        except _Jump as jump:
            result = jump.value
        except Raised as raised:
            if self._passed == passed or raised.status.cause not in ("exception", "failing_exit"):
                raise
        finally:
            self.scopes, self._calls = outer, self._calls - 1
        doubtful, self._passed = self._passed > passed, passed
        return ANY if doubtful or isinstance(node, ast.AsyncFunctionDef) else result

    def bind(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                shared = name in self.scopes[-1].get("global names", ())
                holder = next((scope for scope in reversed(self.scopes[:-1]) if name in scope), self.scopes[0])
                (holder if shared else self.scopes[-1])[name] = ANY if shared and self.process.files.doubt else value
            case ast.Tuple(targets) | ast.List(targets):
                items = None if any(isinstance(item, ast.Starred) for item in targets) else self.items(value)
                if items is not None and len(items) != len(targets):
                    raise Raised(lineage(ValueError))
                for position, item in enumerate(targets):
                    self.bind(item.value if isinstance(item, ast.Starred) else item, items[position] if items else ANY)
            case ast.Subscript(owner, key):
                self._store_item(self.value(owner), self.value(key), value)
            case ast.Attribute(owner, name):
                if isinstance(record := self.value(owner), Record) and record.kind in ("instance", "module"):
                    record.attributes[name] = ANY if self.process.files.doubt else value
                else:
                    self.spoil(value)

    def _store_item(self, owner: Any, key: Any, value: Any) -> None:
        if owner == Named("os.environ"):
            self.process.env[as_text(key)] = as_text(value)
        elif isinstance(owner, list | dict) and self.known(key) and not self.process.files.doubt:
            self.compute(partial(operator.setitem, owner, key, value))
        else:
            self.spoil(owner)
            self.spoil(value)

    def _parameters(self, spec: ast.arguments, args: list[Any], named: dict[str, Any]) -> dict[str, Any]:
        positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
        extra = [parameter.arg for parameter in (*spec.kwonlyargs, spec.vararg, spec.kwarg) if parameter]
        scope = dict.fromkeys([*positional, *extra], ANY)
        if "**" in named:
            return scope
        given = dict(zip(positional, args, strict=False)) | named
        required = positional[: len(positional) - len(spec.defaults)]
        if (len(args) > len(positional) and not spec.vararg) or not given.keys() >= set(required):
            raise Raised(lineage(TypeError))
        defaults = zip(positional[len(required) :], spec.defaults, strict=True)
        return scope | {name: node.value for name, node in defaults if isinstance(node, ast.Constant)} | given

    def _either(self, *branches: Callable[[], None]) -> None:
        """Follow branches of which one will run, and keep what is true after all that go on."""
        scope, files = self.scopes[-1], self.process.files
        start, ends = dict(scope), []
        stops: list[Raised | _Jump] = []
        files.doubt += 1
        for branch in branches:
            self.process.world.budget.spend(1 + len(start) // 16)
            scope.clear()
            scope.update(start)
            try:
                branch()
            except (Raised, _Jump) as stop:
                stops.append(stop)
                if isinstance(stop, Raised):
                    self.may_exit_cleanly |= not stop.status.failed
                    continue
                self._passed += 1
            ends.append(dict(scope))
        files.doubt -= 1
        scope.update(ends[0] if ends else start)
        scope.update(
            {name: ANY for end in ends for name in scope.keys() | end.keys() if end.get(name) is not scope.get(name)}
        )
        if len(stops) == len(branches):
            raise min(stops, key=lambda stop: isinstance(stop, Raised) and stop.status.failed)

    def _skip(self, statement: ast.stmt) -> None:
        """For a statement that we do not follow, forget all that it may change."""
        for node in ast.walk(statement):
            self.process.world.budget.spend()
            if isinstance(node, ast.Name):
                self.spoil(self.scopes[-1].get(node.id))
                if not isinstance(node.ctx, ast.Load):
                    self.bind(node, ANY)
            self._passed += isinstance(node, ast.Return | ast.Break)

    def _do_expr(self, statement: ast.Expr) -> None:
        self.value(statement.value)

    def _do_assign(self, statement: ast.Assign) -> None:
        value = self.value(statement.value)
        for target in statement.targets:
            self.bind(target, value)

    def _do_annassign(self, statement: ast.AnnAssign) -> None:
        if statement.value:
            self.bind(statement.target, self.value(statement.value))

    def _do_augassign(self, statement: ast.AugAssign) -> None:
        self.spoil(self.value(statement.target))
        self.bind(statement.target, self.value(ast.BinOp(statement.target, statement.op, statement.value)))

    def _do_global(self, statement: ast.Global | ast.Nonlocal) -> None:
        self.scopes[-1]["global names"] = (*self.scopes[-1].get("global names", ()), *statement.names)

    _do_nonlocal = _do_global

    def _load(self, name: str) -> Any:
        """A module that came with the job is followed too."""
        if name not in self.modules.loaded:
            module = library.load(self.process, self.modules, name)
            path = None if name in sys.builtin_module_names else self.modules.own(name.replace(".", "/"))
            self.modules.loaded[name] = ANY if path else module
            if path:
                try:
                    names = follow(self.process, self.modules, self.process.need(path), name, path)
                except Raised as raised:
                    del self.modules.loaded[name]
                    raised.status = raised.status._replace(line=0)
                    raise
                self.modules.loaded[name] = Record("module", names)
        return self.modules.loaded[name]

    def _do_import(self, statement: ast.Import) -> None:
        for alias in statement.names:
            module = self._load(alias.name)
            top = alias.name.partition(".")[0]
            self.scopes[-1][alias.asname or top] = module if alias.asname else self._load(top)

    def _do_importfrom(self, statement: ast.ImportFrom) -> None:
        module = ANY if statement.level else self._load(statement.module or "")
        for alias in statement.names:
            try:
                self.scopes[-1][alias.asname or alias.name] = (
                    ANY if alias.name == "*" else self.member(module, alias.name)
                )
            except Raised:
                raise Raised(lineage(ImportError)) from None

    def _yields(self, function: ast.stmt) -> bool:
        return self.has_yield and any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))

    def _do_functiondef(self, statement: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        opaque = statement.decorator_list or self._yields(statement)
        self.scopes[-1][statement.name] = ANY if opaque else Function(statement, self.scopes)

    _do_asyncfunctiondef = _do_functiondef

    def _do_classdef(self, statement: ast.ClassDef) -> None:
        bases = [self.value(base) for base in statement.bases]
        errors = [base for base in bases if isinstance(base, ErrorClass)]
        methods = {
            f"def {node.name}": Function(node, self.scopes)
            for node in statement.body
            if isinstance(node, ast.FunctionDef) and not node.decorator_list and not self._yields(node)
        }
        special = statement.decorator_list or any(name.startswith("def __") for name in methods.keys() - _PLAIN_METHODS)
        if errors:
            value: Any = ErrorClass((statement.name, *errors[0].names[:32]))
        elif special or bases not in ([], [Named("unittest.TestCase")]):
            value = ANY
        else:
            value = Record("tests" if bases else "class", methods)
        self.scopes[-1][statement.name] = value

    def _do_return(self, statement: ast.Return) -> None:
        raise _Jump(statement, self.value(statement.value))

    def _do_break(self, statement: ast.Break | ast.Continue) -> None:
        raise _Jump(statement)

    _do_continue = _do_break

    def _do_assert(self, statement: ast.Assert) -> None:
        if self.truth(statement.test) is False:
            raise Raised(lineage(AssertionError))

    def _do_raise(self, statement: ast.Raise) -> None:
        error = self.value(statement.exc)
        if self._handling and (error is None or error is _CAUGHT):
            raise self._handling
        attributes = error.attributes if isinstance(error, Record) else {"class": error, "code": None}
        names = kind.names if isinstance(kind := attributes.get("class"), ErrorClass) else ("Exception", "*")
        raise library.exiting(attributes.get("code")) if "SystemExit" in names else Raised(names)

    def _do_if(self, statement: ast.If) -> None:
        if (holds := self.truth(statement.test)) is None:
            self._either(partial(self.run, statement.body), partial(self.run, statement.orelse))
        else:
            self.run(statement.body if holds else statement.orelse)

    def _round(self, body: list[ast.stmt], certain: bool) -> bool:
        """One pass through a loop's body. False if it surely ends the loop."""
        self.process.world.rounds -= 1
        try:
            self.run(body) if certain else self._either(partial(self.run, body), lambda: None)
        except _Jump as jump:
            if isinstance(jump.node, ast.Return):
                raise
            return isinstance(jump.node, ast.Continue)
        return True

    def _any_rounds(self, loop: ast.For | ast.While) -> None:
        # The first pass finds what the body changes; the second follows it with those values unknown.
        _ = self._round(loop.body, certain=False), self.process.files.doubt or self._round(loop.body, certain=False)
        self._either(partial(self.run, loop.orelse), lambda: None)

    def _do_for(self, loop: ast.For) -> None:
        items, passed = self.items(self.value(loop.iter)), self._passed
        for item in items or []:
            if self.process.world.rounds <= 0 or self._passed > passed:
                break
            self.bind(loop.target, item)
            if not self._round(loop.body, certain=True):
                return
        else:
            if items is not None and self._passed == passed:
                self.run(loop.orelse)
                return
        self.bind(loop.target, ANY)
        self._any_rounds(loop)

    def _do_while(self, loop: ast.While) -> None:
        passed = self._passed
        while (holds := self.truth(loop.test)) and self.process.world.rounds > 0 and self._passed == passed:
            if not self._round(loop.body, certain=True):
                return
        if holds is False:
            self.run(loop.orelse)
            return
        self._any_rounds(loop)
        leaves = any(isinstance(node, ast.Break | ast.Return | ast.Raise | ast.Try) for node in ast.walk(loop))
        if isinstance(loop.test, ast.Constant) and not leaves and not self.may_exit_cleanly:
            raise Raised(("BaseException",), Status(124, "endless_loop"))

    def _do_with(self, statement: ast.With) -> None:
        values = [self.value(item.context_expr) for item in statement.items]
        for item, value in zip(statement.items, values, strict=True):
            if item.optional_vars:
                self.bind(item.optional_vars, value)
        try:
            self.run(statement.body)
        except Raised:
            if not any(isinstance(value, Record) and value.kind == "suppress" for value in values):
                raise

    def _do_try(self, statement: ast.Try) -> None:
        try:
            try:
                self.run(statement.body)
            except Raised as raised:
                self._handle(statement.handlers, raised)
            else:
                self.run(statement.orelse)
        except (Raised, _Jump):
            self.run(statement.finalbody)
            raise
        self.run(statement.finalbody)

    def _handle(self, handlers: list[ast.ExceptHandler], raised: Raised) -> None:
        for handler in handlers:
            kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
            names = {getattr(kind, "attr", None) or getattr(kind, "id", "BaseException") for kind in kinds}
            if "*" in raised.names or not names.isdisjoint(raised.names):
                self.scopes[-1][handler.name or ""] = _CAUGHT
                outer, self._handling = self._handling, raised
                try:
                    self.run(handler.body)
                except Raised as later:
                    blame = later.status.failed and later.status.cause == "failing_exit" and raised.status.failed
                    later.status = raised.status._replace(code=later.status.code) if blame else later.status
                    raise
                finally:
                    self._handling = outer
                return
        raise raised
