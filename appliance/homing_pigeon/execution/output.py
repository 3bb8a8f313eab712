"""A job's output on disk: the head and the tail of each stream, under a cap, readable while it grows.

A stream is a series of files named `<stream>.<offset of their first byte>`. The oldest of the tail's files is deleted
as a new one starts, so the names alone tell a reader what is missing, even after a crash.
"""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from homing_pigeon.system import fs

StreamName = Literal["stdout", "stderr"]
CHUNK_BYTES = 256 * 1024
_TAIL_FILES = 4


class Span(NamedTuple):
    """A run of bytes that was kept, by offsets into the whole stream."""

    start: int
    end: int


class StreamWriter:
    """Stores one stream, keeping at most `cap` bytes: its start, and its latest part."""

    def __init__(self, folder: Path, name: StreamName, cap: int) -> None:
        self.size = 0
        self._folder, self._name = folder, name
        self._head_bytes = cap // 2
        self._tail_file_bytes = max(1, cap // 2 // _TAIL_FILES)
        self._tail: deque[Path] = deque()
        self._file: int | None = None
        self._room = 0

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self._file is None or self._room == 0:
                self._file = self._next_file()
            written = os.write(self._file, rest[: self._room])
            self.size += written
            self._room -= written
            rest = rest[written:]

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _next_file(self) -> int:
        self.close()
        path = self._folder / f"{self._name}.{self.size}"
        if self.size:
            self._tail.append(path)
        if len(self._tail) > _TAIL_FILES:
            fs.unlink(self._tail.popleft())
        self._room = self._tail_file_bytes if self.size else self._head_bytes
        return fs.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)


class Stream:
    """The parts of one stream that were on disk when this object was made."""

    def __init__(self, files: list[tuple[Span, Path]]) -> None:
        self._files = sorted(files)
        self.size = self._files[-1][0].end if files else 0  # all that the job wrote, kept or not

    @property
    def spans(self) -> list[Span]:
        """One span, or the head and the tail if the middle was dropped."""
        spans: list[Span] = []
        for span, _ in self._files:
            if spans and spans[-1].end == span.start:
                spans[-1] = Span(spans[-1].start, span.end)
            else:
                spans.append(span)
        return spans

    def read(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """The kept bytes between two offsets, in chunks. A gap is skipped silently; `spans` shows it."""
        for span, path in self._files:
            position, stop = max(start, span.start), span.end if end is None else min(end, span.end)
            if position >= stop:
                continue
            try:
                with open(path, "rb", buffering=0, opener=fs.open) as file:
                    file.seek(position - span.start)
                    while chunk := file.read(min(CHUNK_BYTES, stop - position)):
                        position += len(chunk)
                        yield chunk
            except FileNotFoundError:
                return  # the running job has replaced it with newer output, or it has expired


@dataclass(frozen=True)
class Output:
    """The streams in a job's folder. A missing folder reads as empty."""

    folder: Path

    def stream(self, name: StreamName) -> Stream:
        return Stream([(span, path) for stream, span, path in self._files() if stream == name])

    def streams(self) -> tuple[Stream, Stream]:
        """Stdout and stderr."""
        files: dict[str, list[tuple[Span, Path]]] = {"stdout": [], "stderr": []}
        for stream, span, path in self._files():
            files[stream].append((span, path))
        return Stream(files["stdout"]), Stream(files["stderr"])

    def paths(self) -> list[Path]:
        return [path for _, _, path in self._files()]

    def _files(self) -> Iterator[tuple[str, Span, Path]]:
        try:
            entries = list(os.scandir(self.folder))
        except FileNotFoundError:
            return
        for entry in entries:
            stream, _, offset = entry.name.partition(".")
            if stream in ("stdout", "stderr") and offset.isdecimal():
                try:
                    yield stream, Span(int(offset), int(offset) + fs.stat(entry).st_size), self.folder / entry.name
                except FileNotFoundError:
                    continue
