"""Conversations as JSONL files: a line for each turn, after at most one line that sums up the earlier ones.

Compaction moves whole turns to a file of the same name in `archive`, so a tool call is never parted from its result.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.turns import Turn
from homing_pigeon.atomic import sync_folder, write_atomically

log = logging.getLogger(__name__)


class EarlierTurns(BaseModel):
    type: Literal["summary"] = "summary"
    text: str


_LINE: TypeAdapter[Turn | EarlierTurns] = TypeAdapter(Annotated[Turn | EarlierTurns, Field(discriminator="type")])


class ConversationFile:
    def __init__(self, home: AgentHome, conversation: str) -> None:
        self._path = home.conversations / f"{conversation}.jsonl"

    def read(self) -> tuple[str, list[Turn]]:
        """The summary, which may be empty, and the turns since."""
        records = list(_records(self._path))
        summary = "".join(record.text for record in records if isinstance(record, EarlierTurns))
        return summary, [record for record in records if isinstance(record, Turn)]

    def append(self, turn: Turn) -> None:
        _append(self._path, [turn])

    def replace(self, summary: str, *, archived: Sequence[Turn], kept: Sequence[Turn]) -> None:
        """A crash in between leaves turns in both files, and loses none."""
        _append(self._path.parent / "archive" / self._path.name, archived)
        write_atomically(self._path, _lines([EarlierTurns(text=summary), *kept] if summary else kept))


def finished_turns(home: AgentHome) -> Iterator[Turn]:
    """Every turn of every conversation, once, archived ones first. Safe while the agent runs."""
    seen: set[str] = set()
    for path in (*sorted(home.conversations.glob("archive/*.jsonl")), *sorted(home.conversations.glob("*.jsonl"))):
        for record in _records(path):
            if isinstance(record, Turn) and record.id not in seen:
                seen.add(record.id)
                yield record


def _records(path: Path) -> Iterator[Turn | EarlierTurns]:
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield _LINE.validate_json(line)
            except ValidationError:
                _warn_once(path, number)


@cache
def _warn_once(path: Path, number: int) -> None:
    log.warning("passed over line %d of %s, which is cut off or damaged", number, path)


def _append(path: Path, turns: Sequence[Turn]) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as file:
        if size := file.seek(0, os.SEEK_END):
            file.seek(size - 1)
        torn = file.read(1) not in (b"", b"\n")  # by a crash; what follows must start a line of its own
        file.write(b"\n" * torn + _lines(turns))
        file.flush()
        os.fsync(file.fileno())
    sync_folder(path.parent)


def _lines(records: Sequence[Turn | EarlierTurns]) -> bytes:
    return b"".join(record.model_dump_json().encode() + b"\n" for record in records)
