"""A JSON API over requests, for Fly and DigitalOcean."""

from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from homing_pigeon import __version__
from homing_pigeon.errors import PigeonError
from pigeon_deploy.providers import target

Json = dict[str, Any]


class Refused(PigeonError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _Retry(Retry):
    """Also retries a POST after a 429, which means that the request was not carried out."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code == 429 or super().is_retry(method, status_code, has_retry_after)


class Api:
    def __init__(self, title: str, base: str, authorization: str, token_variable: str) -> None:
        self._title, self._base, self._token_variable = title, base, token_variable
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"pigeon-deploy/{__version__}"
        self._session.headers["Authorization"] = authorization
        self._session.auth = lambda request: request  # or an entry in ~/.netrc would replace the token
        retry = _Retry(5, backoff_factor=target.PAUSE_SEC / 2, status_forcelist=(500, 502, 503), raise_on_status=False)
        self._session.mount(base, HTTPAdapter(max_retries=retry))

    def get(self, path: str, **query: str | int) -> Any:
        return self.send("GET", path, params=query)

    def post(self, path: str, body: object, headers: dict[str, str] | None = None) -> Any:
        return self.send("POST", path, json=body, headers=headers)

    def delete(self, path: str, **request: Any) -> None:
        try:
            self.send("DELETE", path, **request)
        except Refused as refusal:
            if refusal.status != 404:
                raise

    def send(self, method: str, path: str, **request: Any) -> Any:
        try:
            reply = self._session.request(method, self._base + path, timeout=(15, 90), **request)
            if reply.ok:
                return reply.json() if reply.content else None
        except requests.RequestException as error:
            raise target.ReplyLost(f"{self._title} did not answer {method} {path}: {error}.") from error
        if reply.status_code == 401:
            raise Refused(f"{self._title} does not accept the token. Put a valid one in {self._token_variable}.", 401)
        message = f"{self._title} refused {method} {path} ({reply.status_code}): {_reason(reply)}."
        raise target.ReplyLost(message) if reply.status_code >= 500 else Refused(message, reply.status_code)


def _reason(reply: requests.Response) -> str:
    try:
        body = reply.json()
        return str(body.get("error") or body["message"])[:300].rstrip(".")
    except (ValueError, KeyError, AttributeError):
        return reply.reason
