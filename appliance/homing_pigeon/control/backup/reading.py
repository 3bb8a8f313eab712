"""Read a backup. Its names and links came from jobs, so nothing is written outside the folder or through a link."""

import gzip
import json
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

from homing_pigeon.config.file import MAX_CONFIG_BYTES
from homing_pigeon.control.backup.layout import FORMAT, MANIFEST, MAX_DEPTH, STATE, is_local
from homing_pigeon.errors import UsageError
from homing_pigeon.system import fs
from homing_pigeon.workspaces.nofollow import open_folder, replace_file, replace_link

_NOT_A_BACKUP = "That is not a file that `pigeon backup` wrote. Nothing was changed."


class BackupReader:
    """Reads the file once from start to end, so it may be a pipe. Building it reads the manifest."""

    def __init__(self, source: IO[bytes]) -> None:
        self._compressed = gzip.GzipFile(fileobj=source, mode="rb")
        with _explained(_NOT_A_BACKUP):
            self._archive = tarfile.open(fileobj=self._compressed, mode="r|")  # noqa: SIM115 - it holds no descriptor
            first = self._archive.next()
            if first is None or first.name != MANIFEST or not first.isfile() or first.size > 16 * MAX_CONFIG_BYTES:
                raise UsageError(_NOT_A_BACKUP)
            self.manifest: dict[str, Any] = json.load(self._content(first))
        if not isinstance(self.manifest, dict) or self.manifest.get("format") != FORMAT:
            raise UsageError("That backup was written by a newer Homing Pigeon. Upgrade this one. Nothing was changed.")

    def extract_state(self, into: Path) -> None:
        """Raises UsageError unless the whole file is there and its checksum is right."""
        folders = []
        with _explained("The backup is damaged or cut short. Nothing was changed."):
            while member := self._archive.next():
                self._archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header in memory
                parts = _parts(member)
                self._extract(member, into, parts)
                folders += [(parts, member.mode, member.mtime)] if member.isdir() else []
            while self._compressed.read(1 << 20):  # gzip compares its checksum at the end
                continue
        for parts, mode, modified in reversed(folders):  # last, since a folder may be read-only
            with open_folder(into, parts) as folder:
                fs.fchmod(folder, mode & 0o777 | (0o700 if len(parts) == 1 else 0))
                _set_time(folder, modified)

    def _extract(self, member: tarfile.TarInfo, into: Path, parts: list[str]) -> None:
        with open_folder(into, parts[:-1]) as folder:
            if member.isdir():
                fs.mkdir(parts[-1], 0o700, dir_fd=folder)
            elif member.issym():
                replace_link(folder, parts[-1], member.linkname)
            else:
                replace_file(folder, parts[-1], self._content(member), member.mode)
                _set_time(parts[-1], member.mtime, dir_fd=folder, follow_symlinks=False)

    def _content(self, member: tarfile.TarInfo) -> BinaryIO:
        return cast(BinaryIO, self._archive.extractfile(member))


def _parts(member: tarfile.TarInfo) -> list[str]:
    top, *parts = member.name.split("/")
    plain = top == STATE and 0 < len(parts) <= MAX_DEPTH and not {"", ".", ".."} & set(parts)
    if not plain or is_local(parts[0]) or not (member.isfile() or member.isdir() or member.issym()):
        raise UsageError(_NOT_A_BACKUP)
    return parts


def _set_time(target: int | str, modified: float, **how: Any) -> None:
    with suppress(OverflowError, ValueError):  # a job can set any time
        fs.utime(target, (modified, modified), **how)


@contextmanager
def _explained(message: str) -> Iterator[None]:
    try:
        yield
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        ValueError,
        RecursionError,
        NotADirectoryError,
        IsADirectoryError,
        FileExistsError,
        FileNotFoundError,
    ):
        raise UsageError(message) from None
