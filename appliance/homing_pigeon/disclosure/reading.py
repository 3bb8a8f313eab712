"""Read kept output through a view filter, in bounded memory: its ends, its last lines, or the lines that match."""

import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from homing_pigeon.disclosure.redaction import REACH
from homing_pigeon.disclosure.views import ViewFilter
from homing_pigeon.execution.output import Span, Stream

LONGEST_LINE = 2000
GREP_SECONDS = 10
_BLOCK = 64 * 1024
_BAR_PARTS = re.compile(rb"[\d\s#=>.:|/\\\x80-\xff-]+")  # what changes from one state of a progress bar to the next


def dropped(count: int) -> bytes:
    return f"\n[... {count} bytes dropped ...]\n".encode()


@dataclass(frozen=True)
class StreamReader:
    stream: Stream
    view_filter: ViewFilter
    growing: bool = False  # the job still runs, so the last line may be half written

    def pieces(self, within: Span | None = None) -> Iterator[bytes | int]:
        """What may be shown, in order. A number stands for that many bytes that are missing."""
        missing = 0
        for piece in self._spans(within or Span(0, self.stream.size)):
            if isinstance(piece, int):
                missing += piece
            elif piece:
                yield from (missing, piece) if missing else (piece,)
                missing = 0
        if missing and not self.growing:
            yield missing

    def excerpt(self, limit: int, within: Span | None = None) -> tuple[str, bool]:
        """At most `limit` bytes from the two ends, and whether any were left out. Secrets go before the cut is made."""
        start, end = within or (0, self.stream.size)
        head_room, tail_room = limit // 2, limit - limit // 2
        if self.view_filter.view == "full" and end - start > limit:
            head, tail = Span(start, start + head_room), Span(end - tail_room, end)
            return _ends([*self.pieces(head), tail.start - head.end, *self.pieces(tail)], head_room, tail_room)
        return _ends(self.pieces(within), head_room, tail_room)

    def last_lines(self, count: int) -> list[str]:
        window = 4 * REACH
        while True:
            start = max(0, self.stream.size - window)
            lines: deque[bytes] = deque(maxlen=count + 1)
            # Reading starts at a point that may be inside a secret, so the first stretch is only context.
            for block, _, ends_line in _blocks(self._text(Span(start, self.stream.size)), skip=REACH if start else 0):
                lines.extend(_last_state(line) for line in block.rsplit(b"\n", count + 1) if ends_line)
            if len(lines) > count or start == 0:
                return [_clip(line, len(line)) for line in list(lines)[max(0, len(lines) - count) :]]
            window *= 16

    def matching_lines(self, regex: Any, deadline: float) -> Iterator[str]:
        """Yield the lines that match, searching many at a time. Raises TimeoutError at the deadline."""
        answered = False  # the line that runs on into this block has matched already
        for block, starts_line, ends_line in _blocks(self._text()):
            if time.monotonic() > deadline:
                raise TimeoutError
            # A byte is left off each edge that is not a line's, so that `^` and `$` do not match there.
            position, stop = 0 if starts_line else 1, len(block) if ends_line else len(block) - 1
            answered = answered and not starts_line
            if answered:
                position = block.find(b"\n") + 1 or stop + 1
            while position <= stop and (match := regex.search(block, position, stop)):
                start = block.rfind(b"\n", 0, match.start()) + 1
                position = block.find(b"\n", match.start()) + 1 or len(block) + 1
                answered = True
                yield _clip(block[start : position - 1], match.start() - start)

    def _text(self, within: Span | None = None) -> Iterator[bytes]:
        return (dropped(piece) if isinstance(piece, int) else piece for piece in self.pieces(within))

    def _spans(self, within: Span) -> Iterator[bytes | int]:
        position = within.start
        for kept in self.stream.spans:
            start, stop = max(kept.start, position), min(kept.end, within.end)
            if start >= stop:
                continue
            yield start - position
            shown = self.view_filter.show(self.stream.read(start, stop))
            torn = start == kept.start > 0, stop == kept.end and (self.growing or stop < self.stream.size)
            yield from _whole_lines(shown, *torn) if self.view_filter.view != "full" and any(torn) else shown
            position = stop
        yield max(0, within.end - position)


def _whole_lines(chunks: Iterator[bytes], torn_start: bool, torn_end: bool) -> Iterator[bytes | int]:
    """Leaves out a line that a gap has torn, or the near end of a long one: half a secret cannot be recognised.

    This comes after redaction, so that the new edges tear nothing.
    """
    held = b""
    while torn_start and len(held) < REACH and (chunk := next(chunks, None)) is not None:
        held += chunk
    first = held.find(b"\n", 0, REACH) + 1 or min(len(held), REACH)
    yield first
    held = held[first:]
    for chunk in chunks:
        held += chunk
        yield held[:-REACH]
        held = held[-REACH:]
    near_end = max(0, len(held) - REACH)
    last = _end_of_whole_text(held, near_end) if torn_end else len(held)
    yield from (held[:last], len(held) - last)


def _end_of_whole_text(text: bytes, near_end: int) -> int:
    """Where the last finished line ends, or the last state of a progress bar that redraws its line after `\\r`."""
    line_start = text.rfind(b"\n", near_end) + 1 or near_end
    *earlier, current = text[line_start:].rsplit(b"\r", 2)
    if earlier and _BAR_PARTS.sub(b"", earlier[-1]) == _BAR_PARTS.sub(b"", current):
        return len(text)  # it has the same words as a state that redaction has seen whole
    return len(text) - len(current)


def _last_state(line: bytes) -> bytes:
    """The end of a line. Of one that was redrawn after `\\r`, the end of what was drawn last."""
    return line.rstrip(b"\r").rpartition(b"\r")[2][-LONGEST_LINE - 1 :]


def _ends(pieces: Iterable[bytes | int], head_room: int, tail_room: int) -> tuple[str, bool]:
    """Join the first and last bytes of the pieces, with a note of what was dropped. Also say whether any was."""
    head, tail, missing = bytearray(), bytearray(), 0
    for piece in pieces:
        if isinstance(piece, int):
            head += b"" if missing else tail
            missing += piece + (len(tail) if missing else 0)
            tail.clear()
            continue
        room = 0 if missing else max(0, head_room - len(head))
        head += piece[:room]
        tail += piece[room:]
        if (excess := len(tail) - min(tail_room, head_room + tail_room - len(head))) > 0:
            del tail[:excess]
            missing += excess
    return (head + (dropped(missing) if missing else b"") + tail).decode(errors="replace"), missing > 0


def _blocks(chunks: Iterable[bytes], skip: int = 0) -> Iterator[tuple[bytes, bool, bool]]:
    """Runs of lines without the last line break, and whether each starts and ends at a line's edge.

    A line longer than a block comes in parts that overlap.
    """
    held, starts_line = b"", True
    for chunk in chunks:
        for offset in range(skip, len(chunk), _BLOCK):
            held = (held + chunk[offset : offset + _BLOCK]).replace(b"\r\n", b"\n")
            lines, line_break, held = held.rpartition(b"\n")
            if line_break:
                yield lines, starts_line, True
                starts_line = True
            elif len(held) > _BLOCK:
                yield held, starts_line, False
                held, starts_line = held[-2 * LONGEST_LINE :], False
        skip = max(0, skip - len(chunk))
    if held:
        yield held, starts_line, True


def _clip(line: bytes, around: int) -> str:
    start = max(0, min(around - LONGEST_LINE // 2, len(line) - LONGEST_LINE))
    text = line[start : start + LONGEST_LINE].decode(errors="replace")
    return ("..." if start else "") + text + ("..." if start + LONGEST_LINE < len(line) else "")
