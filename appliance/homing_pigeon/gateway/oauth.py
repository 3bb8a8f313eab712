"""The OAuth endpoints: the SDK's handlers, and the checks that it leaves to the server."""

import base64
import hmac
import json
from urllib.parse import unquote

from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import AuthenticationError, ClientAuthenticator
from mcp.server.auth.provider import construct_redirect_uri
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from homing_pigeon.gateway.clients import ClientRefused, OAuthClient, TooManyClients
from homing_pigeon.gateway.consent import error_page
from homing_pigeon.gateway.provider import SignInProvider
from homing_pigeon.gateway.state import hash_secret

RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"
_AUTH_METHODS = ["client_secret_post", "client_secret_basic", "none"]
_MAX_QUERY_CHARS = 4096


class OAuthEndpoints:
    def __init__(self, provider: SignInProvider) -> None:
        self._provider = provider
        self._authenticator = _HashedSecretAuthenticator(provider)

    def routes(self) -> list[Route]:
        return [
            Route(RESOURCE_METADATA_PATH, self._resource_metadata),
            Route(f"{RESOURCE_METADATA_PATH}/mcp", self._resource_metadata),
            Route("/.well-known/oauth-authorization-server", self._server_metadata),
            Route("/register", self._register, methods=["POST"]),
            Route("/authorize", self._authorize),
            Route("/token", self._token, methods=["POST"]),
            Route("/revoke", RevocationHandler(self._provider, self._authenticator).handle, methods=["POST"]),
        ]

    async def _resource_metadata(self, _request: Request) -> Response:
        return JSONResponse(
            {
                "resource": self._provider.resource,
                "resource_name": "Homing Pigeon",
                "authorization_servers": [self._provider.origin],
                "bearer_methods_supported": ["header"],
            }
        )

    async def _server_metadata(self, _request: Request) -> Response:
        origin = self._provider.origin
        return JSONResponse(
            {
                "issuer": origin,
                "authorization_endpoint": f"{origin}/authorize",
                "token_endpoint": f"{origin}/token",
                "registration_endpoint": f"{origin}/register",
                "revocation_endpoint": f"{origin}/revoke",
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "refresh_token"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": _AUTH_METHODS,
                "revocation_endpoint_auth_methods_supported": _AUTH_METHODS,
                "client_id_metadata_document_supported": True,
                "authorization_response_iss_parameter_supported": True,
            }
        )

    async def _register(self, request: Request) -> Response:
        try:
            return await RegistrationHandler(self._provider, ClientRegistrationOptions(enabled=True)).handle(request)
        except TooManyClients as refusal:
            return _oauth_error(429, "temporarily_unavailable", str(refusal))

    async def _authorize(self, request: Request) -> Response:
        """A person is looking at this answer, so an error that cannot go back to the client is a page."""
        if len(request.url.query) > _MAX_QUERY_CHARS:
            return error_page(f"The sign-in request is longer than {_MAX_QUERY_CHARS} characters.", 414)
        try:
            await self._provider.clients.fetch_document(request.query_params.get("client_id", ""))
        except ClientRefused as refusal:
            return error_page(str(refusal), 429 if isinstance(refusal, TooManyClients) else 400)
        response = await AuthorizationHandler(self._provider).handle(request)
        if (location := response.headers.get("Location")) is None:
            return error_page(json.loads(bytes(response.body))["error_description"], response.status_code)
        if not location.startswith(f"{self._provider.origin}/consent?"):
            response.headers["Location"] = construct_redirect_uri(location, iss=self._provider.origin)
        return response

    async def _token(self, request: Request) -> Response:
        resources = (await request.form(max_files=0)).getlist("resource")
        if not all(self._provider.is_our_resource(str(resource)) for resource in resources):
            return _oauth_error(
                400, "invalid_target", f"This gateway issues tokens for {self._provider.resource} only."
            )
        response: Response = await TokenHandler(self._provider, self._authenticator).handle(request)
        return response


class _HashedSecretAuthenticator(ClientAuthenticator):
    """Finds the client as the SDK does, then checks its secret, from the form or a Basic header, against the hash."""

    async def authenticate_request(self, request: Request) -> OAuthClientInformationFull:
        client = await super().authenticate_request(request)
        assert isinstance(client, OAuthClient)
        if client.secret_hash:
            secret = (await request.form()).get("client_secret") or _basic_password(request)
            if not hmac.compare_digest(hash_secret(str(secret)), client.secret_hash):
                raise AuthenticationError("The client secret is missing or wrong.")
        return client


def _basic_password(request: Request) -> str:
    try:
        login = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
    except ValueError:
        return ""
    return unquote(login.partition(":")[2])


def _oauth_error(status: int, error: str, description: str) -> Response:
    return JSONResponse({"error": error, "error_description": description}, status)
