"""The gateway's clients and grants, in the form that the SDK's OAuth handlers ask for."""

from typing import Any

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    AuthorizeError,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
)
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl, ValidationError

from homing_pigeon.gateway.clients import ClientRefused, ClientRegistry, OAuthClient, TooManyClients
from homing_pigeon.gateway.consent import ConsentPage
from homing_pigeon.gateway.grants import ACCESS_LIFETIME_SEC, ClientGrant, GrantStore


class SignInProvider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    """The SDK checks PKCE, the return address and whose token it is. This checks the resource and single use."""

    def __init__(self, origin: str, clients: ClientRegistry, grants: GrantStore, consent: ConsentPage) -> None:
        self.origin, self.resource, self.clients = origin, f"{origin}/mcp", clients
        self._grants, self._consent = grants, consent

    def is_our_resource(self, asked: str | None) -> bool:
        """A client of an older protocol version names no resource, and some name only the origin."""
        try:
            return not asked or str(AnyUrl(asked)).rstrip("/") in (self.resource, self.origin)
        except ValidationError:
            return False

    async def get_client(self, client_id: str) -> OAuthClient | None:
        return self.clients.find(client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        try:
            self.clients.register(client_info)
        except TooManyClients:
            raise  # answered with 429, which the SDK's handler cannot give
        except ClientRefused as refusal:
            raise RegistrationError("invalid_redirect_uri", str(refusal)) from None

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        if not self.is_our_resource(params.resource):
            raise AuthorizeError("invalid_target", f"This gateway issues tokens for {self.resource} only.")
        if len(params.code_challenge) != 43:
            raise AuthorizeError("invalid_request", "code_challenge must be a SHA-256 in base64url, with no padding.")
        return self._consent.address_for(client.client_id, params.model_copy(update={"resource": self.resource}))

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode | None:
        if details := self._details(self._grants.by_code(authorization_code)):
            return AuthorizationCode(code=authorization_code, **details)
        return None

    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken | None:
        if details := self._details(self._grants.by_refresh_token(refresh_token)):
            return RefreshToken(token=refresh_token, **details)
        return None

    async def load_access_token(self, token: str) -> AccessToken | None:
        grant = self._grants.by_access_token(token)
        if grant is None or grant.request.get("resource", self.resource) != self.resource:
            return None
        self._grants.note_use(grant)
        client_id = grant.client_id or f"token:{grant.name}"
        return AccessToken(token=token, client_id=client_id, scopes=[], resource=self.resource, subject=grant.name)

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return self._exchange(self._grants.by_code(authorization_code.code), None)

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return self._exchange(self._grants.by_refresh_token(refresh_token.token), refresh_token.token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self._grants.revoke(token.subject or "")

    def _details(self, grant: ClientGrant | None) -> dict[str, Any] | None:
        """What the SDK's records of a code and of a refresh token hold. None for a grant made under another --url."""
        if grant is None or grant.request["resource"] != self.resource:
            return None
        expires_at = int(grant.expires_at or 0)
        return grant.request | {"client_id": grant.client_id, "expires_at": expires_at, "subject": grant.name}

    def _exchange(self, grant: ClientGrant | None, refresh_token: str | None) -> OAuthToken:
        tokens = self._grants.exchange(grant, refresh_token) if grant else None
        if tokens is None:
            raise TokenError("invalid_grant", "It was used before, so this sign-in has ended. Sign in again.")
        return OAuthToken(access_token=tokens.access, refresh_token=tokens.refresh, expires_in=ACCESS_LIFETIME_SEC)
