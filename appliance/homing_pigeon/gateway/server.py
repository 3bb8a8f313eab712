"""Put the gateway's parts together, and serve them until a signal comes."""

import logging
import socket
import sqlite3
from contextlib import ExitStack

import uvicorn
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import ProviderTokenVerifier
from mcp.server.transport_security import RequestBodyLimitMiddleware
from pydantic import AnyHttpUrl
from starlette.applications import Starlette
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router

from homing_pigeon.config.settings import Settings
from homing_pigeon.gateway.clients import ClientRegistry
from homing_pigeon.gateway.config import GatewayOptions, through_own_queue
from homing_pigeon.gateway.consent import ConsentPage
from homing_pigeon.gateway.grants import GrantStore
from homing_pigeon.gateway.guard import HostGuard
from homing_pigeon.gateway.key_summary import KeySummary
from homing_pigeon.gateway.oauth import RESOURCE_METADATA_PATH, OAuthEndpoints
from homing_pigeon.gateway.provider import SignInProvider
from homing_pigeon.gateway.queue import QUEUE_SCHEMA, QueueServer
from homing_pigeon.gateway.sessions import McpEndpoint
from homing_pigeon.gateway.state import open_database, open_sign_ins
from homing_pigeon.sender.mcp_server import build_server
from homing_pigeon.transports.queue.service import queue_token
from homing_pigeon.web_server import listen, server_config

log = logging.getLogger(__name__)

MAX_OAUTH_BODY_BYTES = 16 * 1024
_FLAGS = "--port and --bind"


def serve(settings: Settings, options: GatewayOptions) -> None:
    for library in map(logging.getLogger, ("uvicorn.error", "mcp")):  # their warnings are about strangers' requests
        library.setLevel(logging.ERROR)
        library.handlers = logging.getLogger("homing_pigeon").handlers
    with ExitStack() as stack:
        db = stack.enter_context(open_sign_ins(options.state_dir))
        listeners = [stack.enter_context(listen(options.bind, options.port, _FLAGS))]
        queue = None
        if options.serve_queue:
            queue_db = stack.enter_context(open_database(options.state_dir / "queue.db", QUEUE_SCHEMA))
            queue = QueueServer(queue_db, queue_token(settings.transport_queues), settings.max_job_bytes)
            # The tools use the queue like any sender, on a port of their own, since --bind may leave out loopback.
            listeners.append(stack.enter_context(listen("127.0.0.1", 0, _FLAGS)))
            settings = through_own_queue(settings, listeners[-1].getsockname()[1])
        ports = [listener.getsockname()[1] for listener in listeners]
        config = server_config(HostGuard(_build_app(settings, options, db, queue), options.origin, ports))
        log.info("ready: %s/mcp, listening on %s port %s", options.origin, options.bind, ports[0])
        _GatewayServer(config, queue).run(listeners)


class _GatewayServer(uvicorn.Server):
    """Ends the queue's long polls when it stops, in place of waiting for them."""

    def __init__(self, config: uvicorn.Config, queue: QueueServer | None) -> None:
        super().__init__(config)
        self._queue = queue

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._queue:
            self._queue.stop_waiting()
        await super().shutdown(sockets)


def _build_app(
    settings: Settings, options: GatewayOptions, db: sqlite3.Connection, queue: QueueServer | None
) -> Starlette:
    clients = ClientRegistry(db, options.redirects, settings.allowed_download_hosts)
    consent = ConsentPage(options.origin, db, clients, KeySummary(settings, options.transport))
    provider = SignInProvider(options.origin, clients, GrantStore(db), consent)

    # Twice the size of a job, because JSON escapes quotes and line ends.
    tools = McpEndpoint(build_server(settings, "", options.transport), 2 * settings.max_job_bytes)
    guarded_tools = AuthenticationMiddleware(
        RequireAuthMiddleware(tools, [], AnyHttpUrl(f"{options.origin}{RESOURCE_METADATA_PATH}/mcp")),
        BearerAuthBackend(ProviderTokenVerifier(provider)),
    )
    sign_in = Router(
        [*OAuthEndpoints(provider).routes(), Route("/consent", consent.handle, methods=["GET", "POST"])],
        redirect_slashes=False,
    )
    routes: list[BaseRoute] = [Route("/mcp", guarded_tools), Route("/", _front_page)]
    if queue:
        routes.append(Mount("/queue", queue))
    routes.append(Mount("", RequestBodyLimitMiddleware(sign_in, MAX_OAUTH_BODY_BYTES)))
    failures = {ClientDisconnect: _client_left, sqlite3.OperationalError: _storage_failed}
    return Starlette(routes=routes, lifespan=tools.running, exception_handlers=failures)


async def _client_left(_request: Request, _error: Exception) -> Response:
    return Response(status_code=400)


async def _storage_failed(_request: Request, error: Exception) -> Response:
    log.error("cannot use the state folder: %s", error)
    return PlainTextResponse("The gateway cannot use its state folder. Its owner should check the disk.", 503)


async def _front_page(_request: Request) -> Response:
    return PlainTextResponse(
        "This is a Homing Pigeon gateway. Give your assistant this address with /mcp at its end.\n"
    )
