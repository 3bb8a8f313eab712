"""The official MCP client, connected to a real `pigeon mcp`, behind calls that need no `await`."""

import os
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from homing_pigeon.config.loading import load_settings
from homing_pigeon.sender.mcp_server import build_server
from tests.support.runners import PIGEON


class Host:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def tools(self):
        listed = self.portal.call(self.client.list_tools).tools
        return [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in listed]

    def start(self, tool, on_progress=None, **arguments):
        """A future for the call. Cancelling it cancels the call."""
        return self.portal.start_task_soon(
            partial(self.client.call_tool, tool, arguments, progress_callback=on_progress)
        )

    def attempt(self, tool, **arguments):
        return self.start(tool, **arguments).result(100)

    def call(self, tool, **arguments):
        """The structured content of a call that must succeed."""
        result = self.attempt(tool, **arguments)
        assert not result.is_error, text_of(result)
        return result.structured_content

    def text(self, tool, **arguments):
        """The text of a call that must succeed."""
        result = self.attempt(tool, **arguments)
        assert not result.is_error, text_of(result)
        return text_of(result)

    def refusal(self, tool, **arguments):
        """The text of a call that must fail."""
        result = self.attempt(tool, **arguments)
        assert result.is_error, text_of(result)
        return text_of(result)


def text_of(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def over_stdio(config_file, *flags):
    words = [*PIGEON[1:], "mcp", "--config", str(config_file), *flags]
    return StdioServerParameters(command=PIGEON[0], args=words, env=dict(os.environ))


@contextmanager
def connected(server):
    """`server` is what `over_stdio` or `build_server` returns."""
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Host(portal, client)


def in_process(runner, key=""):
    """A connection to a server in this process, which starts sooner and can be patched."""
    return connected(build_server(load_settings(runner.config_file), key, None))
