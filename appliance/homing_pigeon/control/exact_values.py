"""Turn JSON into typed values without pydantic, where the JSON is already exactly what its type asks for.

Importing pydantic takes longer than all the rest of `pigeon jobs`. Whatever is not exact, or has a type that is not
known here, is left to pydantic, which converts it or says what is wrong with it.
"""

from base64 import urlsafe_b64decode
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

SCALARS = (NoneType, bool, int, float, str)


class NotExact(Exception):
    """The value needs pydantic."""


@dataclass(frozen=True)
class Between:
    """The least and the greatest value of an integer, as in `Annotated[int, Between(1, 10)]`."""

    least: int
    greatest: int

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return handler(source) | {"ge": self.least, "le": self.greatest}


def from_json(hint: Any, value: Any) -> Any:
    """The value of the type `hint` that has this JSON form. Raises NotExact."""
    origin, parts = get_origin(hint), get_args(hint)
    if hint is Any or (hint in SCALARS and type(value) is hint):
        return value
    if origin is Literal and type(value) is str and value in parts:
        return value
    if origin is Annotated and type(value) is int and all(_admits(rule, value) for rule in parts[1:]):
        return from_json(parts[0], value)
    if origin in (Union, UnionType):
        return _from_union(parts, value)
    if origin is list and type(value) is list:
        return [from_json(parts[0], item) for item in value]
    if origin is dict and type(value) is dict:
        return {from_json(parts[0], name): from_json(parts[1], item) for name, item in value.items()}
    if hint is Path and type(value) is str:
        return Path(value)
    if hint is bytes and type(value) is str:
        return _from_base64(value)
    if isinstance(hint, type) and type(value) is dict and (fields := _fields(hint)) and fields.keys() == value.keys():
        return hint(**{name: from_json(fields[name], item) for name, item in value.items()})
    raise NotExact


def _admits(rule: object, number: int) -> bool:
    return isinstance(rule, Between) and rule.least <= number <= rule.greatest


def _from_union(choices: tuple[Any, ...], value: Any) -> Any:
    if value is None and NoneType in choices:
        return None
    for choice in choices:
        try:
            return from_json(choice, value)
        except NotExact:
            if get_origin(choice) is not Literal and choice is not NoneType:
                raise  # pydantic may still convert the value to this choice
    raise NotExact


def _from_base64(text: str) -> bytes:
    try:
        return urlsafe_b64decode(text)
    except ValueError:
        raise NotExact from None


@cache
def _fields(kind: type) -> dict[str, Any]:
    """The type of each field of a dataclass. Any other class has none."""
    return get_type_hints(kind, include_extras=True) if is_dataclass(kind) else {}
