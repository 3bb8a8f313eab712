"""Declare methods as MCP tools, with schemas that every host accepts."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

from mcp.server.mcpserver.tools import Tool
from mcp.types import ToolAnnotations
from pydantic import Field

WAIT_SEC = 45  # under the minute that many hosts give a tool
MAX_CHARS = 24_000

Wait = Annotated[float, Field(ge=0, le=600, description="After this many seconds, get an id for wait_for_job.")]
MaxChars = Annotated[int, Field(ge=1000, description="The most characters to return.")]

Method = TypeVar("Method", bound=Callable[..., Any])

_HINTS: dict[Callable[..., Any], ToolAnnotations] = {}


def reads(method: Method) -> Method:
    """Mark a method as a tool that changes nothing. Its docstring is what the model reads."""
    _HINTS[method] = ToolAnnotations(read_only_hint=True)
    return method


def changes(method: Method) -> Method:
    """Mark a method as a tool that may overwrite or end something. Its docstring is what the model reads."""
    _HINTS[method] = ToolAnnotations(destructive_hint=True)
    return method


def tools_of(group: object) -> Iterator[Tool]:
    """The marked methods of an object, in the order of their definition."""
    for name, method in vars(type(group)).items():
        if inspect.isfunction(method) and method in _HINTS:
            description = " ".join((method.__doc__ or "").split())
            tool = Tool.from_function(
                getattr(group, name), description=description, annotations=_HINTS[method], structured_output=False
            )
            tool.parameters = _plain_schema(tool.parameters, tool.parameters.get("$defs", {}))
            yield tool


def _plain_schema(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema with each `$ref` written out and each "or null" dropped, since some hosts refuse both."""
    plain = {name: value for name, value in schema.items() if name not in ("$defs", "title") and value is not None}
    if "anyOf" in plain:
        (only,) = (choice for choice in plain.pop("anyOf") if choice != {"type": "null"})
        return _plain_schema(only | plain, definitions)
    if "$ref" in plain:
        return _plain_schema(definitions[plain.pop("$ref").rpartition("/")[2]] | plain, definitions)
    if "items" in plain:
        plain["items"] = _plain_schema(plain["items"], definitions)
    if "properties" in plain:
        plain["properties"] = {name: _plain_schema(each, definitions) for name, each in plain["properties"].items()}
    return plain
