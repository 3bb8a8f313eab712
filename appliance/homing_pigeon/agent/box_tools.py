"""The box's MCP tools, as tools of pydantic-ai. The MCP server runs in this process, with the agent's own key."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any

from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ImageContent, TextContent
from pydantic_ai import BinaryContent, Tool
from pydantic_ai.exceptions import ToolFailed
from pydantic_core import SchemaValidator, core_schema

from homing_pigeon.errors import Unavailable
from homing_pigeon.sender.client import Client
from homing_pigeon.sender.mcp_server import BoxServer

ANSWER_WAIT_SEC = 20  # the box is on this machine, and describes itself even while all its workers are busy
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


def describe_unpaused_box(client: Client) -> dict[str, Any]:
    """What the box says that this key may do now. Raises PigeonError if it is paused or does not answer."""
    result = client.wait(client.submit(kind="box_info"), ANSWER_WAIT_SEC)
    info: dict[str, Any] = result.members.get("info", {})
    if "paused" not in info:
        raise Unavailable(f"The box did not describe itself: {result.stderr.strip() or 'it gave no reason'}")
    if info["paused"]:
        raise Unavailable("The box is paused, until `pigeon resume`.")
    return info


async def box_tools(server: BoxServer, *, images: bool, before_change: Callable[[], None]) -> list[Tool[Any]]:
    """`before_change` is called before each call of a tool that does more than read."""

    async def call(name: str, reads: bool, /, **arguments: Any) -> str | list[str | BinaryContent]:
        if not reads:
            before_change()
        try:
            result = await server.call_tool(name, arguments)
        except ToolError as error:
            raise ToolFailed(str(error)) from None
        assert isinstance(result, CallToolResult)  # no tool of the box asks for input
        text = "\n".join(part.text for part in result.content if isinstance(part, TextContent))
        if result.is_error:
            raise ToolFailed(text)
        pictures = [part for part in result.content if isinstance(part, ImageContent)]
        if pictures and images:
            return [text, *(BinaryContent(base64.b64decode(each.data), media_type=each.mime_type) for each in pictures)]
        return text + ("\nThis is a picture, which you cannot be shown." if pictures else "")

    tools: list[Tool[Any]] = []
    for tool in await server.list_tools():
        reads = bool(tool.annotations and tool.annotations.read_only_hint)
        # Changes go to the box in the order in which the model wrote them.
        function = partial(call, tool.name, reads)
        tools.append(Tool.from_schema(function, tool.name, tool.description, tool.input_schema, sequential=not reads))
        tools[-1].function_schema.validator = _ANY_OBJECT  # the server checks the members
    return tools
