"""Declare an owner's operation, and run one from its JSON request.

An operation is a function in a module named `operations`, or in a package of that name. It takes a `Control` and typed
arguments, and returns a typed value. Whatever pydantic can turn into JSON will do for both: dataclasses, paths, bytes.

    @operation
    def resume(control: Control) -> bool: ...

A command or the console runs it with `ControlClient.call(resume)`, and code inside the runner calls it directly. It
reports a refusal by raising `PigeonError`.

A command imports the module of each operation that it calls. So those behind the commands of `cli/quick.py` import
whatever needs pydantic, such as the settings, inside the functions that use it.
"""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar, get_type_hints

from homing_pigeon.context import AppContext
from homing_pigeon.control.exact_values import SCALARS, Between, NotExact, from_json
from homing_pigeon.errors import UsageError
from homing_pigeon.store import audit
from homing_pigeon.store.database import Database

if TYPE_CHECKING:
    from pydantic import TypeAdapter

    from homing_pigeon.config.settings import Settings
    from homing_pigeon.jobs.service import Jobs

_PACKAGE = "homing_pigeon."
_NAME = re.compile(r"([a-z_]+\.)+operations(\.[a-z_]+)+")

Limit = Annotated[int, Between(1, 10**9)]  # of rows
F = TypeVar("F", bound=Callable[..., Any])


class OwnerDecided(NamedTuple):
    """The event that a pause, a revocation or an approval is in the database. The runner subscribes to it."""


@dataclass(frozen=True)
class Control:
    """What an operation works with."""

    context: AppContext
    by: str  # where the owner is, for the audit list: "the terminal", "telegram"
    jobs: "Jobs | None" = None  # set for a request that came to the runner's socket

    @property
    def db(self) -> Database:
        return self.context.db

    @property
    def settings(self) -> "Settings":
        return self.context.settings

    def apply(self) -> None:
        """Call this after writing a decision to the database. A running runner has acted on it when this returns."""
        self.context.events.publish(OwnerDecided())

    def audit(self, event: str, ident: str = "", detail: str = "") -> None:
        """Add the owner's act to the list that `pigeon inspect refusals` prints."""
        detail = f"from {self.by}, {detail}" if detail else f"from {self.by}"
        audit.record(self.db, event, ident, detail, keep=self.settings.security.audit_max_lines)


@dataclass
class Operation:
    """An operation's function, with the conversion of its arguments and result to and from JSON."""

    function: Callable[..., Any]
    needs_settings: bool = True

    @property
    def name(self) -> str:
        return f"{self.function.__module__.removeprefix(_PACKAGE)}.{self.function.__name__}"

    def encode_arguments(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        given = list(self._signature.bind(None, *args, **kwargs).arguments.items())[1:]
        return {name: value if type(value) in SCALARS else self._encode(name, value) for name, value in given}

    def run(self, control: Control, arguments: dict[str, Any]) -> Any:
        """Run it on arguments in their JSON form, and return the result in its JSON form."""
        return self._encode("return", self.call(control, arguments))

    def call(self, control: Control, arguments: dict[str, Any]) -> Any:
        """Run it on arguments in their JSON form, and return the result as it is."""
        try:
            self._signature.bind(control, **arguments)
        except TypeError as error:
            raise UsageError(f"{self.name}: {error}.") from None
        return self.function(control, **{name: self._decode(name, value) for name, value in arguments.items()})

    def decode_result(self, result: Any) -> Any:
        return self._decode("return", result)

    def _encode(self, name: str, value: Any) -> Any:
        return self._adapters[name].dump_python((value,), mode="json", warnings=False)[0]

    def _decode(self, name: str, value: Any) -> Any:
        with suppress(NotExact):
            return from_json(self._hints[name], value)
        from pydantic import ValidationError

        try:
            return self._adapters[name].validate_python((value,))[0]
        except ValidationError as error:
            raise UsageError(f"{name}: {error.errors()[0]['msg']}.") from None

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        hints = get_type_hints(self.function, include_extras=True)
        return {name: hint for name, hint in hints.items() if hint is not Control}

    @cached_property
    def _adapters(self) -> dict[str, "TypeAdapter[Any]"]:
        from pydantic import ConfigDict, TypeAdapter

        config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
        # Each type is put in a tuple, because pydantic takes no config for a bare dataclass.
        wrapped: dict[str, Any] = {name: GenericAlias(tuple, hint) for name, hint in self._hints.items()}
        return {name: TypeAdapter(hint, config=config) for name, hint in wrapped.items()}


_OPERATIONS: dict[Callable[..., Any], Operation] = {}


def operation(function: F) -> F:
    """Let clients of the control API call this function."""
    _OPERATIONS[function] = Operation(function)
    return function


def operation_without_settings(function: F) -> F:
    """The same, for an operation that must also work on a stopped box whose config is broken.

    It then gets the default settings, with no keys and the right `base_dir`, so it must not use `context.principals`.
    """
    _OPERATIONS[function] = Operation(function, needs_settings=False)
    return function


def describe_operation(function: Callable[..., Any]) -> Operation:
    return _OPERATIONS[function]


def find_operation(name: str) -> Operation:
    """Import its module on first use, so that an idle runner holds none of them."""
    module, _, attribute = name.rpartition(".")
    try:
        if _NAME.fullmatch(name):
            return _OPERATIONS[getattr(import_module(_PACKAGE + module), attribute)]
    except (ModuleNotFoundError, AttributeError, KeyError, TypeError):
        pass
    raise UsageError(f"The runner has no operation {name}. If it is older than this command, restart it.")
