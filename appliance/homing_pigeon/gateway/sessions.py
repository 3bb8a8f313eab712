"""The MCP endpoint, with sessions that outlast a restart."""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from mcp.server import MCPServer
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

MAX_SESSIONS = 1000


class McpEndpoint:
    """Serves a known session as such, and each request of a forgotten one on its own.

    Protocol versions before 2026 need a session to cancel a call. But the SDK forgets sessions at a restart and after
    half an hour's rest, and some hosts then stay disconnected until the user steps in.
    """

    def __init__(self, server: MCPServer, max_body_bytes: int) -> None:
        self._with_sessions = _manager(server, max_body_bytes, stateless=False)
        self._without_sessions = _manager(server, max_body_bytes, stateless=True)
        self._ended: deque[str] = deque(maxlen=MAX_SESSIONS)

    @asynccontextmanager
    async def running(self, _app: object) -> AsyncIterator[None]:
        async with self._with_sessions.run(), self._without_sessions.run():
            yield

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        session = Headers(scope=scope).get(MCP_SESSION_ID_HEADER, "")[:128]
        if session and scope["method"] == "DELETE":
            self._ended.append(session)
        if not session or session in self._ended:
            await self._with_sessions.handle_request(scope, receive, send)
            return

        received: deque[Message] = deque()
        forgotten = False

        async def record() -> Message:
            received.append(await receive())
            return received[-1]

        async def replay() -> Message:
            return received.popleft() if received else await receive()

        async def send_unless_forgotten(message: Message) -> None:
            nonlocal forgotten
            forgotten = forgotten or message.get("status") == HTTPStatus.NOT_FOUND
            if not forgotten:
                await send(message)

        await self._with_sessions.handle_request(scope, record, send_unless_forgotten)
        if forgotten:
            await self._without_sessions.handle_request(scope, replay, send)


def _manager(server: MCPServer, max_body_bytes: int, *, stateless: bool) -> StreamableHTTPSessionManager:
    # The SDK makes a session manager only as part of an app. Host and Origin are checked before this, for every path.
    server.streamable_http_app(
        stateless_http=stateless,
        max_request_body_size=max_body_bytes,
        max_sessions=MAX_SESSIONS,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )
    return server.session_manager
