"""Sending through Gmail's or Microsoft's HTTPS interface, for machines where SMTP is blocked."""

import base64
import re
from typing import Any

import requests

from homing_pigeon.text import one_line
from homing_pigeon.transports.certificates import trusted_certificates
from homing_pigeon.transports.email.errors import SendingLimitReached
from homing_pigeon.transports.email.oauth import HTTP_TIMEOUT_SEC, Tokens
from homing_pigeon.transports.interface import TransportError, Undeliverable

SEND_URLS = {
    "google": "https://gmail.googleapis.com/gmail/v1/users/me/messages/send",
    "microsoft": "https://graph.microsoft.com/v1.0/me/sendMail",
}
_SENDING_LIMIT = re.compile(r"mail sending|daily ?limit|ExceededMessageLimit|SubmissionQuota", re.I)
_FIXES = {
    "google": "Check that the Gmail API is enabled for your app, and the day's quota.",
    "microsoft": "Run `pigeon login --mail-send graph`, and allow Mail.Send.",
}


class WebApi:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._service = tokens.service

    def deliver(self, recipient: str, mail: bytes) -> None:
        """Both services take the recipient from the mail's To header."""
        response = self._post(mail)
        if response.status_code == 401:
            self._tokens.forget()
            response = self._post(mail)
        if response.status_code not in (200, 202):
            kind = Undeliverable if response.status_code in (400, 413) else TransportError
            if _SENDING_LIMIT.search(response.text):
                kind = SendingLimitReached
            said = one_line(" ".join(response.text[:300].split()))
            fix = _FIXES[self._service.name] if response.status_code in (401, 403) else ""
            raise kind(f"{self._service.name.title()} refused the message ({response.status_code} {said}). {fix}")

    def check(self) -> str:
        self._tokens.access(self._service.send_scope)
        return f"holds a token to send through {self._service.name.title()} over HTTPS"

    def close(self) -> None:
        """Nothing stays open."""

    def _post(self, mail: bytes) -> requests.Response:
        headers = {"Authorization": f"Bearer {self._tokens.access(self._service.send_scope)}"}
        body: dict[str, Any]
        if self._service.name == "google":
            body = {"json": {"raw": base64.urlsafe_b64encode(mail).decode()}}
        else:
            body, headers["Content-Type"] = {"data": base64.b64encode(mail)}, "text/plain"
        url = SEND_URLS[self._service.name]
        try:
            return requests.post(
                url,
                headers=headers,
                timeout=HTTP_TIMEOUT_SEC,
                verify=trusted_certificates(),
                allow_redirects=False,
                **body,
            )
        except requests.RequestException as error:
            raise TransportError(f"Cannot reach {url} ({type(error).__name__}). Check the network.") from None
