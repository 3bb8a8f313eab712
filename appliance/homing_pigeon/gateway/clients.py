"""OAuth clients: those that registered, and those whose id is the address of a metadata document.

Anyone may introduce a client, so their number, size and rate are capped. None has any access until the owner consents.
"""

import io
import sqlite3
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlsplit

import anyio.to_thread
from mcp.shared.auth import InvalidRedirectUriError, OAuthClientInformationFull
from pydantic import AnyUrl, BaseModel, Field, ValidationError

from homing_pigeon.errors import PigeonError
from homing_pigeon.execution.network.download import DownloadError, download
from homing_pigeon.gateway import pairing
from homing_pigeon.gateway.addresses import RedirectPolicy, same_redirect
from homing_pigeon.gateway.state import hash_secret
from homing_pigeon.text import one_line

NEW_CLIENTS_PER_HOUR = 100
UNAPPROVED_CLIENTS_KEPT = 200
MAX_DOCUMENT_BYTES = 16 * 1024
_DOCUMENT_DEADLINE_SEC = 10
_DOCUMENT_FRESH_SEC = 3600
_MAX_ID_CHARS = 512
_MAX_NAME_CHARS = 60


class ClientRefused(PigeonError):
    """A client cannot be registered or used. The message may be shown to anyone."""


class TooManyClients(ClientRefused):
    pass


class OAuthClient(OAuthClientInformationFull):
    """What is kept of a client. The SDK sees no secret in it, because it could only compare one in clear."""

    secret_hash: str | None = None

    def validate_scope(self, requested_scope: str | None) -> list[str] | None:
        """Any scope may be asked for, and none has an effect: the key's policy on the box decides."""
        return (requested_scope or "").split()

    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        if redirect_uri is None:
            return super().validate_redirect_uri(None)
        if not any(same_redirect(known, redirect_uri) for known in self.redirect_uris or ()):
            raise InvalidRedirectUriError(_not_allowed(redirect_uri, "is not the client's, or is not allowed"))
        return redirect_uri


class _MetadataDocument(BaseModel):
    client_id: str
    client_name: str | None = None
    redirect_uris: list[AnyUrl] = Field(min_length=1)
    token_endpoint_auth_method: str = "none"
    token_endpoint_auth_methods_supported: list[str] = []


class ClientRegistry:
    def __init__(self, db: sqlite3.Connection, redirects: RedirectPolicy, private_hosts: Sequence[str]) -> None:
        self._db, self.redirects, self._private_hosts = db, redirects, private_hosts
        self._arrivals: deque[float] = deque(maxlen=NEW_CLIENTS_PER_HOUR)
        self._fetchers = anyio.CapacityLimiter(8)  # apart from the threads that tool calls run in

    def find(self, client_id: str) -> OAuthClient | None:
        """The client, with only those of its return addresses that are allowed today."""
        row = self._db.execute("SELECT record FROM clients WHERE id = ?", (client_id,)).fetchone()
        if row is None:
            return None
        client = OAuthClient.model_validate_json(row["record"])
        client.redirect_uris = list(filter(self.redirects.allows, client.redirect_uris or ()))
        return client

    def register(self, asked: OAuthClientInformationFull) -> None:
        for url in asked.redirect_uris or ():
            if not self.redirects.allows(url):
                raise ClientRefused(_not_allowed(url, "is not allowed"))
        self._count_arrival()
        self._save(asked.client_id, asked.client_name, asked.redirect_uris or [], asked.client_secret)

    async def fetch_document(self, client_id: str) -> None:
        """If the id is an address, read the client from there, unless that was done within the hour."""
        recent = "SELECT 1 FROM clients WHERE id = ? AND saved_at > ?"
        if (
            "://" not in client_id
            or self._db.execute(recent, (client_id, time.time() - _DOCUMENT_FRESH_SEC)).fetchone()
        ):
            return
        self._count_arrival()
        read = partial(_read_document, client_id, self._private_hosts)
        document = await anyio.to_thread.run_sync(read, limiter=self._fetchers, abandon_on_cancel=True)
        self._save(client_id, document.client_name, document.redirect_uris, None)

    def _count_arrival(self) -> None:
        # Counted from the newest pairing code, so that the owner can always get past a flood.
        since = max(time.time() - 3600, pairing.last_made_at(self._db))
        if len(self._arrivals) == NEW_CLIENTS_PER_HOUR and self._arrivals[0] > since:
            raise TooManyClients("Too many new clients in the last hour. Run `pigeon gateway pair`, and try again.")
        self._arrivals.append(time.time())

    def _save(self, client_id: str, name: str | None, redirects: list[AnyUrl], secret: str | None) -> None:
        client = OAuthClient(
            client_id=client_id,
            client_name=one_line((name or "").strip(), _MAX_NAME_CHARS) or "Unnamed client",
            redirect_uris=redirects,
            token_endpoint_auth_method="none",
            secret_hash=hash_secret(secret) if secret else None,
        )
        with self._db:
            record = client.model_dump_json(exclude_none=True)
            self._db.execute("REPLACE INTO clients VALUES (?, ?, ?)", (client_id, record, time.time()))
            self._db.execute(
                "DELETE FROM clients WHERE id IN (SELECT id FROM clients"
                " WHERE NOT EXISTS (SELECT 1 FROM grants WHERE client_id = clients.id)"
                " ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                (UNAPPROVED_CLIENTS_KEPT,),
            )


def _read_document(url: str, private_hosts: Sequence[str]) -> _MetadataDocument:
    if not _is_document_address(url):
        raise ClientRefused("A client id that is an address must be https://, with a path, and no login or fragment.")
    content = io.BytesIO()
    try:
        download(
            url,
            content,
            limit=MAX_DOCUMENT_BYTES,
            allowed_hosts=private_hosts,
            max_redirects=0,
            deadline_sec=_DOCUMENT_DEADLINE_SEC,
        )
    except DownloadError:
        # The cause is left out: it would tell a stranger which names and ports exist around the gateway.
        raise ClientRefused(
            "The client's metadata document could not be fetched. It must be at a public https:// address,"
            f" with no redirect, and be at most {MAX_DOCUMENT_BYTES} bytes."
        ) from None
    try:
        document = _MetadataDocument.model_validate_json(content.getvalue())
    except ValidationError:
        raise ClientRefused("The client's metadata document is not JSON with client_id and redirect_uris.") from None
    if document.client_id != url:
        raise ClientRefused("The client_id in the client's metadata document is not the document's own address.")
    if "none" not in (document.token_endpoint_auth_method, *document.token_endpoint_auth_methods_supported):
        raise ClientRefused("The client's metadata document must offer the token endpoint auth method `none`.")
    return document


def _is_document_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    segments = set(parts.path.split("/"))
    plain = len(url) <= _MAX_ID_CHARS and url.isascii() and url.isprintable() and "#" not in url
    return (
        plain
        and parts.scheme == "https"
        and "@" not in parts.netloc
        and segments != {""}
        and not segments & {".", ".."}
    )


def _not_allowed(url: AnyUrl, why: str) -> str:
    return f"The return address {one_line(str(url), 200)} {why}. The gateway's owner can add it with --allow-redirect."
