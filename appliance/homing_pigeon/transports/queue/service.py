"""Requests to the queue. The token goes to the configured URL only: never in clear text, never after a redirect."""

import os
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import TypeVar

import requests
from pydantic import BaseModel, ValidationError

from homing_pigeon.config.sections import QueueSettings
from homing_pigeon.errors import ConfigError
from homing_pigeon.transports.certificates import trusted_certificates
from homing_pigeon.transports.interface import TransportError, Undeliverable

LONGEST_WAIT_SEC = 25  # that a long poll asks for
TIMEOUT_SEC = (10, LONGEST_WAIT_SEC + 10)

_URL = re.compile(
    r"(https://([\w.-]+|\[[0-9a-f:.]+\])|http://(127\.0\.0\.1|localhost|\[::1\]))(:\d{1,5})?(/[^\s?#]*)?", re.IGNORECASE
)

Shape = TypeVar("Shape", bound=BaseModel)


def queue_token(settings: QueueSettings) -> str:
    """The bearer token, from the config or else the environment."""
    token = (settings.token.get_secret_value() if settings.token else os.environ.get(settings.token_env, "")).strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(
            "Put the queue's bearer token, alone, in transport_queues.token"
            f" or in the environment variable {settings.token_env}."
        )
    return token


def offered_wait(max_wait: object) -> float:
    """How long to ask a queue to hold a request, given the `max_wait` of its last answer. 0 if it offers no wait."""
    return min(max_wait, LONGEST_WAIT_SEC) if isinstance(max_wait, int | float) and max_wait > 0 else 0


class QueueApi:
    def __init__(self, settings: QueueSettings) -> None:
        self.url = (settings.url or "").rstrip("/")
        self._token_source = "transport_queues.token" if settings.token else settings.token_env
        if not _URL.fullmatch(self.url):
            raise ConfigError(
                "transport_queues.url must be an https:// address with no password or query."
                " http:// is allowed for 127.0.0.1 only, since the token would travel in clear text."
            )
        self._token = queue_token(settings)
        self._session = requests.Session()
        self._session.auth = self._authorize  # not a plain header, which ~/.netrc would replace
        self._session.trust_env = self.url.lower().startswith("https:")  # a proxy would see the token of plain HTTP
        self._verify = trusted_certificates()

    def get(self, path: str, query: Mapping[str, str], shape: type[Shape], max_bytes: int) -> Shape:
        try:
            return shape.model_validate_json(self._request("GET", path, query, None, max_bytes))
        except ValidationError:
            raise TransportError(f"{self.url}{path} did not answer as a queue does. Check the URL.") from None

    def post(self, path: str, text: str = "", *, may_be_gone: bool = False) -> None:
        self._request("POST", path, {}, text.encode(), 64 * 1024, may_be_gone)

    def close(self) -> None:
        self._session.close()

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: bytes | None,
        limit: int,
        may_be_gone: bool = False,
    ) -> bytes:
        headers = {"Content-Type": "text/plain; charset=utf-8"} if body else {}
        try:
            with self._session.request(
                method,
                self.url + path,
                query,
                body,
                headers,
                timeout=TIMEOUT_SEC,
                allow_redirects=False,
                stream=True,
                verify=self._verify,
            ) as response:
                if not (may_be_gone and response.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)):
                    self._check_status(response.status_code, f"{method} {path}")
                content = bytearray()
                for piece in response.iter_content(64 * 1024):
                    content += piece
                    if len(content) > limit:
                        raise TransportError(
                            f"The queue's answer to {method} {path} is over {limit} bytes."
                            " Remove the oversized message from the queue."
                        )
                return bytes(content)
        except requests.exceptions.SSLError:
            raise TransportError(f"TLS to {self.url} did not verify. For a private CA, set SSL_CERT_FILE.") from None
        except requests.RequestException as error:
            cause = type(error).__name__
            raise TransportError(f"Cannot reach {self.url} ({cause}). Check the URL and the network.") from None

    def _check_status(self, status: int, request: str) -> None:
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            raise Undeliverable("the message is larger than the queue accepts (HTTP 413)")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise TransportError(f"{self.url} refused the token (HTTP {status}). Check {self._token_source}.")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            raise TransportError(f"{self.url} is busy or failing (HTTP {status} for {request}).")
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise TransportError(
                f"{self.url} answered HTTP {status} for {request}. Check the URL, and that the queue offers this."
            )
