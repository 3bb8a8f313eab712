"""Send requests to a box and wait for its verified replies, over any transport."""

import secrets
import threading
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from homing_pigeon.config.loading import load_settings, parse_settings
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import PigeonError, Unavailable, UsageError
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.signing import payload_digest
from homing_pigeon.sender.file_calls import FileCalls
from homing_pigeon.sender.messages import BadReply, Signer, checked_id, open_reply
from homing_pigeon.sender.result import Result
from homing_pigeon.sender.service_calls import ServiceCalls
from homing_pigeon.sender.transfer import message_bytes

REPLY_WAIT_SEC = 120
_DEFAULT_JOB_TIMEOUT_SEC = 300
_MOST_REMEMBERED = 10_000


class NoReply(PigeonError):
    """No verified reply came in time. The job may still run, and can be waited for again."""

    exit_code = 75  # EX_TEMPFAIL


class Client(FileCalls, ServiceCalls):
    """Make one with `from_config` or `from_settings`. Threads may share it."""

    def __init__(
        self, settings: Settings, *, key_id: str = "", transport: str | None = None, cleartext: bool = False
    ) -> None:
        from homing_pigeon.transports.registry import open_channel  # printing a message needs no transport

        self._signer = signer_for(settings, key_id, cleartext=cleartext)
        if transport is not None and transport not in settings.transports:
            raise UsageError(f"The config has no transport {transport}. It has: {', '.join(settings.transports)}.")
        self._channel = open_channel(transport or settings.transports[0], settings, self._signer.key)
        self._max_bytes, self._audience = settings.max_job_bytes, default_audience(settings)
        self._transfer_message_bytes = message_bytes(transport or settings.transports[0], settings.max_job_bytes)
        self._job_digests: dict[str, str] = {}  # by id, for the jobs that this client sent
        self._digests_lock = threading.Lock()

    @classmethod
    def from_config(
        cls,
        path: str | PathLike[str] | None = None,
        *,
        key_id: str = "",
        transport: str | None = None,
        cleartext: bool = False,
    ) -> Self:
        """From a config file that has a key and a transport: the box's own, or one from `pigeon key add`."""
        settings = load_settings(None if path is None else Path(path))
        return cls(settings, key_id=key_id, transport=transport, cleartext=cleartext)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], *, key_id: str = "", transport: str | None = None) -> Self:
        """From what a config file would hold."""
        return cls(parse_settings(settings), key_id=key_id, transport=transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def submit(self, script: str | None = None, **members: Any) -> str:
        """Send a job and return its id. `members` are those of PROTOCOL.md; `kind` is inferred if it is left out."""
        subject, digest = self._post("job", {"aud": self._audience} | job_members(script, members))
        with self._digests_lock:
            self._job_digests[subject.ident] = digest
            if len(self._job_digests) > _MOST_REMEMBERED:
                del self._job_digests[next(iter(self._job_digests))]
        return subject.ident

    def wait(self, job_id: str, timeout: float = _DEFAULT_JOB_TIMEOUT_SEC + REPLY_WAIT_SEC) -> Result:
        return Result(self._await(Subject("job", checked_id(job_id)), self._job_digests.get(job_id), timeout))

    def run(self, script: str | None = None, **members: Any) -> Result:
        """Submit a job and wait for as long as it may take."""
        wait_sec = (members.get("timeout_sec") or _DEFAULT_JOB_TIMEOUT_SEC) + REPLY_WAIT_SEC
        job_id = self.submit(script, **members)
        try:
            return self.wait(job_id, wait_sec)
        except Unavailable as error:
            error.args = (f"{error} Job {job_id} was sent, and may run: wait for it rather than send it again.",)
            raise

    def ping(self, timeout: float = REPLY_WAIT_SEC) -> Result:
        return self.wait(self.submit(kind="ping"), timeout)

    def request_access(self, hosts: Sequence[str], reason: str, **members: Any) -> str:
        """Ask the owner to let this key's jobs reach these hosts. Returns a job id; `wait` gets the answer."""
        return self.submit(
            kind="request_access", hosts=[hosts] if isinstance(hosts, str) else list(hosts), reason=reason, **members
        )

    def query(
        self, job_id: str, queries: Sequence[Mapping[str, Any]], timeout: float = REPLY_WAIT_SEC
    ) -> dict[str, Any]:
        return self._await(*self._post("query", {"job_id": job_id, "queries": [dict(q) for q in queries]}), timeout)

    def status(self, job_id: str, timeout: float = REPLY_WAIT_SEC) -> dict[str, Any]:
        return self._control("status", job_id, timeout)

    def cancel(self, job_id: str, timeout: float = REPLY_WAIT_SEC) -> dict[str, Any]:
        return self._control("cancel", job_id, timeout)

    def _control(self, verb: str, job_id: str, timeout: float) -> dict[str, Any]:
        # A box answers each distinct message once, and two in one second would otherwise be the same.
        return self._await(*self._post(verb, {"job_id": job_id, "nonce": secrets.token_hex(8)}), timeout)

    def _post(self, verb: str, members: Mapping[str, Any]) -> tuple[Subject, str]:
        """Send a request. Returns its subject, and the digest that its reply will name."""
        reply_to = members.get("reply_to") or self._channel.reply_to
        subject, payload = self._signer.request(verb, {**members, "reply_to": reply_to})
        body = self._signer.body(subject, payload)
        if len(body) > self._max_bytes:
            raise UsageError(
                f"The sealed message is {len(body)} bytes, and the box reads none over max_job_bytes"
                f" ({self._max_bytes}). Send large files by URL, or over several jobs into a workspace."
            )
        self._channel.post(subject, body)
        return subject, payload_digest(payload)

    def _await(self, request: Subject, expected: str | None, timeout: float) -> dict[str, Any]:
        unverified = 0
        for body in self._channel.replies(request.reply, timeout):
            try:
                reply = open_reply(body, request.reply, Keyring([self._signer.key]))
            except BadReply:
                unverified += 1
                continue
            if expected is None or reply.get("received_digest", expected) == expected:
                return reply  # otherwise it answers an earlier message with the same id
        ignored = f" {unverified} that did not verify were ignored." if unverified else ""
        raise NoReply(
            f"No reply to {request.verb} {request.ident} within {timeout:g} s.{ignored} Check that the runner is"
            " running and has this key: a box never answers what it cannot verify."
        )


def job_members(script: str | None, members: Mapping[str, Any]) -> dict[str, Any]:
    return {**members, "kind": members.get("kind") or _implied_kind(members), "script": script}


def _implied_kind(members: Mapping[str, Any]) -> str:
    if members.get("steps"):
        return "runbook"
    return "recipe" if members.get("recipe") else "exec"


def default_audience(settings: Settings) -> str | None:
    """The box's name where it asks to be addressed. A job with no address goes to any runner of a fleet."""
    return settings.runner_id if settings.security.modes.audience != "off" else None


def signer_for(settings: Settings, key_id: str, *, cleartext: bool = False) -> Signer:
    keys: list[Key] = list(settings.keyring)
    if not key_id and len(keys) == 1 and not keys[0].answers_to(""):
        key_id = keys[0].name  # an assistant's own config holds just its key
    if (key := settings.keyring.find(key_id)) is None:
        raise UsageError(f"The config has no key {key_id or 'default'}. It has: {', '.join(k.name for k in keys)}.")
    return Signer(key, "" if key_id == "default" else key_id, cleartext)
