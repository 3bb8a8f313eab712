"""The page on which the owner lets a client in by typing the pairing code."""

import base64
import hmac
import secrets
import sqlite3
import time
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined
from mcp.server.auth.provider import AuthorizationParams, construct_redirect_uri
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from homing_pigeon.gateway import pairing
from homing_pigeon.gateway.addresses import is_loopback
from homing_pigeon.gateway.clients import ClientRegistry, OAuthClient
from homing_pigeon.gateway.grants import GrantStore
from homing_pigeon.gateway.key_summary import KeySummary

_PAGE_LIFETIME_SEC = 3600


class _PendingRequest(BaseModel):
    client_id: str
    params: AuthorizationParams
    expires_at: float


class ConsentPage:
    """The request that waits for consent is signed and kept in the page, so a stranger can fill no table with them."""

    def __init__(self, origin: str, db: sqlite3.Connection, clients: ClientRegistry, key: KeySummary) -> None:
        self._origin, self._db, self._clients, self._key = origin, db, clients, key
        self._signing_key = secrets.token_bytes(32)

    def address_for(self, client_id: str, params: AuthorizationParams) -> str:
        pending = _PendingRequest(client_id=client_id, params=params, expires_at=time.time() + _PAGE_LIFETIME_SEC)
        encoded = base64.urlsafe_b64encode(pending.model_dump_json().encode()).decode().rstrip("=")
        return f"{self._origin}/consent?request={encoded}.{self._signature(encoded)}"

    async def handle(self, request: Request) -> Response:
        fields = await request.form(max_files=0) if request.method == "POST" else request.query_params
        signed = str(fields.get("request", ""))
        pending = self._verified(signed)
        client = self._clients.find(pending.client_id) if pending else None
        if pending is None or client is None or not self._clients.redirects.allows(pending.params.redirect_uri):
            return error_page("This page has expired. Start again from your assistant.", 400)
        if request.method != "POST":
            return await self._form(signed, pending, client)
        if "deny" in fields:
            return self._back_to_client(pending.params, error="access_denied")
        try:
            pairing.redeem(self._db, str(fields.get("code", "")))
        except pairing.PairingRefused as refusal:
            return await self._form(signed, pending, client, str(refusal))
        agreed = pending.params.model_dump(mode="json", exclude={"state"})
        code = GrantStore(self._db).add_sign_in(client.client_id, client.client_name or "", agreed)
        return self._back_to_client(pending.params, code=code)

    async def _form(self, signed: str, pending: _PendingRequest, client: OAuthClient, error: str = "") -> Response:
        returns_to = pending.params.redirect_uri
        return _render(
            "consent.html",
            403 if error else 200,
            request=signed,
            error=error,
            gateway=urlsplit(self._origin).netloc,
            client_name=client.client_name,
            published_by=urlsplit(client.client_id).hostname,
            returns_to=returns_to,
            loopback=is_loopback(returns_to),
            key_name=self._key.name,
            # Anyone can open this page, so it describes the box only while the owner is pairing.
            rules=await self._key.rules(pairing.last_made_at(self._db)) if pairing.is_open(self._db) else None,
        )

    def _back_to_client(self, params: AuthorizationParams, **answer: str) -> Response:
        address = construct_redirect_uri(str(params.redirect_uri), **answer, state=params.state, iss=self._origin)
        return RedirectResponse(address, 303)

    def _signature(self, encoded: str) -> str:
        return hmac.new(self._signing_key, encoded.encode(errors="replace"), "sha256").hexdigest()

    def _verified(self, signed: str) -> _PendingRequest | None:
        encoded, _, signature = signed.partition(".")
        if not (signature.isascii() and hmac.compare_digest(signature, self._signature(encoded))):
            return None
        pending = _PendingRequest.model_validate_json(base64.urlsafe_b64decode(f"{encoded}=="))
        return pending if pending.expires_at > time.time() else None


def error_page(message: str, status: int) -> Response:
    return _render("error.html", status, error=message)


def _render(template: str, status: int, **values: Any) -> Response:
    nonce = secrets.token_urlsafe(16)
    # No form-action: browsers apply it to every redirect after the form, and those are the client's.
    policy = f"default-src 'none'; style-src 'nonce-{nonce}'; base-uri 'none'; frame-ancestors 'none'"
    page = _templates().get_template(template).render(nonce=nonce, **values)
    return HTMLResponse(page, status, {"Content-Security-Policy": policy, "X-Frame-Options": "DENY"})


@cache
def _templates() -> Environment:
    return Environment(loader=PackageLoader("homing_pigeon.gateway"), autoescape=True, undefined=StrictUndefined)
