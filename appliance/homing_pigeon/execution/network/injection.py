"""Put secrets' values in place of their placeholders, in the headers of a request for one of their hosts."""

import base64
import binascii
import re
from collections.abc import Callable, Iterable, Mapping

from homing_pigeon.config.job_secrets import JobSecret
from homing_pigeon.execution.network.addresses import HostList
from homing_pigeon.execution.network.echoes import EchoMask, echo_spellings
from homing_pigeon.execution.network.variables import placeholder

Headers = list[tuple[bytes, bytes]]

_BASIC = re.compile(rb"(?i)(basic +)([a-z0-9+/]+=*)")
_PLACEHOLDER = re.compile(placeholder(r"(\w+)").encode())


class SecretInjector:
    """The secrets of one job.

    `at_start` are those that the job was given. `current` returns those that its key may use now, so that a new value
    or a withdrawal reaches a job that is running. `note_use` is called with a name before its value is first sent.
    """

    def __init__(
        self,
        at_start: Mapping[str, JobSecret],
        current: Callable[[], Mapping[str, JobSecret]],
        note_use: Callable[[str], object],
    ) -> None:
        self._at_start, self._current, self._note_use = at_start, current, note_use
        self._used: set[str] = set()
        self._spellings = {value: echo_spellings(value) for value in map(_value, at_start.values())}

    def concerns(self, host: str, port: int) -> bool:
        return any(HostList(secret.hosts).lists(host, port) for secret in self._at_start.values())

    def inject(self, headers: Iterable[tuple[bytes, bytes]], host: str, port: int) -> tuple[Headers, EchoMask]:
        """The headers to send to this host, and the mask for its response."""
        values = self._values_for(host, port)
        credentials: list[bytes] = []

        def value_of(found: re.Match[bytes]) -> bytes:
            if (name := found[1].decode()) not in values:
                return found[0]
            if name not in self._used:
                self._note_use(name)
                self._used.add(name)
            return values[name].encode()

        def fill(text: bytes) -> bytes:
            if not (basic := _BASIC.fullmatch(text)) or not (pair := _decoded(basic[2])):
                return _PLACEHOLDER.sub(value_of, text)
            if (filled := _PLACEHOLDER.sub(value_of, pair)) == pair:
                return text
            credentials.append(base64.b64encode(filled))
            return basic[1] + credentials[-1]

        sent = [(name, fill(text)) for name, text in headers]
        for value in set(values.values()) - self._spellings.keys():
            self._spellings[value] = echo_spellings(value)
        return sent, EchoMask(set(credentials).union(*list(self._spellings.values())))

    def _values_for(self, host: str, port: int) -> dict[str, str]:
        return {
            name: _value(now)
            for name, now in self._current().items()
            if name in self._at_start
            if all(HostList(version.hosts).lists(host, port) for version in (now, self._at_start[name]))
        }


def _value(secret: JobSecret) -> str:
    return secret.value.get_secret_value()


def _decoded(text: bytes) -> bytes:
    try:
        return base64.b64decode(text)
    except binascii.Error:
        return b""
