"""Read the box with its own secrets masked, for a client that puts what it reads on a screen.

The owner sees what a job printed unredacted. But a script, an output or a diff may quote a signing secret or the
mailbox's password, and only the runner knows all of those.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Annotated, Any

from pydantic import Field

from homing_pigeon.config.secrets import secret_values
from homing_pigeon.control.ids import find_job
from homing_pigeon.control.registry import Control, find_operation, operation
from homing_pigeon.disclosure.redaction.formats import SHORTEST_OWN_SECRET, spellings
from homing_pigeon.execution.output import Output, StreamName
from homing_pigeon.store.jobs import Ledger

MASK = "[REDACTED:runner_secret]"
_CONTEXT_BYTES = 32 * 1024  # read on both sides of a window, so that a secret across its edge is seen whole
_TELLING_CHARS = 12  # a start of a secret this long is masked at the end of a text that was cut short


@dataclass(frozen=True)
class OutputWindow:
    """A part of one stream as text. Offsets are bytes of the whole stream."""

    start: int
    end: int
    size: int  # all that the job wrote, kept or not
    text: str
    earlier: int | None  # the `start` of the window before it
    lost_before: int  # how many bytes just before it were not kept


class _SecretMask:
    def __init__(self, secrets: frozenset[str]) -> None:
        import re2

        options = re2.Options()
        options.encoding, options.log_errors, options.longest_match = re2.Options.Encoding.LATIN1, False, True
        self._secrets = secrets
        self._patterns = [re2.compile("|".join(ways).encode(), options) for s in secrets if (ways := [*spellings(s)])]

    def between(self, data: bytes, start: int, end: int) -> str:
        """`data[start:end]` as text, with a mask for each secret that lies even partly inside."""
        parts, position = [], start
        for first, last in sorted(self._spans(data)):
            if last > position and first < end:
                parts += [data[position : max(first, position)], MASK.encode()]
                position = last
        return b"".join([*parts, data[position:end]]).decode(errors="replace")

    def within(self, value: Any) -> Any:
        """A JSON value with all its texts masked."""
        return _map_texts(value, cache(self._masked))  # the rows of a list repeat most of their texts

    def _masked(self, value: str) -> str:
        if len(value) < SHORTEST_OWN_SECRET:
            return value
        data = value.encode(errors="backslashreplace")
        text = self._without_cut_secret(self.between(data, 0, len(data)))
        if text != value and value.startswith('{"'):
            with suppress(ValueError, RecursionError):  # a mask could cut an escape in a text that is itself JSON
                return json.dumps(self.within(json.loads(value)))
        return text

    def _spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        for pattern in self._patterns:
            yield from (match.span() for match in pattern.finditer(data))

    def _without_cut_secret(self, text: str) -> str:
        """A title is the start of a script, and may end inside a secret."""
        for secret in self._secrets:
            at = text.find(secret[:_TELLING_CHARS], -len(secret) - 3) if len(secret) > _TELLING_CHARS else -1
            if at >= 0 and secret.startswith(text[at:].removesuffix("...")):
                return text[:at] + MASK
        return text


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_map_texts(name, change): _map_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


_mask_for = lru_cache(maxsize=1)(_SecretMask)


@operation
def run(control: Control, name: str, arguments: dict[str, Any]) -> Any:
    """Run another operation, with arguments and result in their JSON form."""
    return _mask_for(secret_values(control.settings)).within(find_operation(name).run(control, arguments))


@operation
def output_window(
    control: Control,
    job_id: str,
    stream: StreamName,
    limit: Annotated[int, Field(ge=4, le=1024 * 1024)],
    start: Annotated[int, Field(ge=0, le=2**62)] | None = None,
) -> OutputWindow:
    """Up to `limit` kept bytes from an offset, or the last ones. A window never spans bytes that were not kept."""
    kept = Output(Ledger(control.db).folder(find_job(control.db, job_id))).stream(stream)
    if not (spans := kept.spans):
        return OutputWindow(0, 0, 0, "", None, 0)
    if start is None or start >= kept.size:
        start = max(spans[-1].start, kept.size - limit)
    index = next((number for number, span in enumerate(spans) if span.end > start), len(spans) - 1)
    span, start = spans[index], max(start, spans[index].start)
    origin = max(span.start, start - _CONTEXT_BYTES)
    data = b"".join(kept.read(origin, min(span.end, start + limit + _CONTEXT_BYTES)))
    first, last = (_character_start(data, at - origin) for at in (start, min(span.end, start + limit)))
    text = _mask_for(secret_values(control.settings)).between(data, first, last)
    earlier, lost = max(span.start, start - limit) if start > span.start else None, 0
    if earlier is None and index:
        before = spans[index - 1]
        earlier, lost = max(before.start, before.end - limit), span.start - before.end
    return OutputWindow(origin + first, origin + last, kept.size, text, earlier, lost)


def _character_start(data: bytes, offset: int) -> int:
    """Move an offset back to where its UTF-8 character starts, so that no window cuts one in two."""
    starts = (at for at in range(offset, max(-1, offset - 4), -1) if at >= len(data) or data[at] & 0xC0 != 0x80)
    return next(starts, offset)
