"""Write a backup, also while the runner runs. Jobs control their folders, so no link in the state is followed."""

import gzip
import io
import json
import os
import sqlite3
import stat
import tarfile
import tempfile
import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from homing_pigeon import __version__
from homing_pigeon.config.file import read_config
from homing_pigeon.config.layers import Layers
from homing_pigeon.config.loading import Loaded
from homing_pigeon.control.backup.layout import FORMAT, MANIFEST, MAX_DEPTH, STATE, state_entries
from homing_pigeon.store.database import FILE_NAME, StoreError
from homing_pigeon.system import fs
from homing_pigeon.workspaces.catalog import record_folders
from homing_pigeon.workspaces.changes.database import FILE_NAME as CHANGES_FILE
from homing_pigeon.workspaces.nofollow import open_folder

_COMPRESSION = 3  # most of what level 9 saves, in a fraction of its time


@dataclass
class BackupReport:
    files: int = 0
    size: int = 0  # of those files, before compression
    skipped: list[str] = field(default_factory=list)  # each a path, and why it is not in the backup


def write_backup(base_dir: Path, loaded: Loaded, destination: IO[bytes]) -> BackupReport:
    """Each database is copied as of one instant. Other files are copied one by one, as they are at the time."""
    own, settings = fs.fstat(destination.fileno()), loaded.settings.replacing({"base_dir": base_dir})
    records = (folder.relative_to(base_dir.resolve()).parts for folder in record_folders(settings))
    with (
        gzip.GzipFile("", "wb", _COMPRESSION, destination) as compressed,
        tarfile.open(fileobj=compressed, mode="w|") as archive,
    ):
        writer = _StateWriter(archive, base_dir.resolve(), (own.st_dev, own.st_ino), set(records))
        manifest = json.dumps(_manifest(loaded)).encode()
        writer.add(_member(MANIFEST, tarfile.REGTYPE, 0o600, time.time(), len(manifest)), io.BytesIO(manifest))
        try:
            writer.add_database((FILE_NAME,))
        except sqlite3.Error as error:
            raise StoreError(f"Cannot copy {base_dir / FILE_NAME}: {error}. Run `pigeon doctor`.") from None
        writer.add_trees([name for name in state_entries(base_dir, loaded) if not name.startswith(FILE_NAME)])
    return writer.report


def _manifest(loaded: Loaded) -> dict[str, Any]:
    manifest = {"format": FORMAT, "version": __version__, "made_at": time.time(), "config": None}
    if not loaded.path.exists():
        return manifest
    config, layers = read_config(loaded.path), Layers()
    layers.add(config, "config file", loaded.path.parent)
    return manifest | {"config": config, "config_with_secrets": layers.values if layers.secret_files else None}


class _StateWriter:
    def __init__(
        self, archive: tarfile.TarFile, root: Path, backup_file: tuple[int, int], records: Collection[tuple[str, ...]]
    ) -> None:
        """`backup_file` is the device and inode to leave out. `records` are the folders with a database of changes."""
        self._archive, self._root, self._backup_file = archive, root, backup_file
        self._records = records
        self.report = BackupReport()

    def add(self, member: tarfile.TarInfo, content: IO[bytes] | None = None) -> None:
        self._archive.addfile(member, _ExactLength(content) if content else None)
        self._archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header in memory
        if content:
            self.report.files += 1
            self.report.size += member.size

    def add_database(self, parts: tuple[str, ...]) -> None:
        """Add one of the runner's own databases as of one instant. Raises sqlite3.Error if it cannot be read."""
        address = self._root.joinpath(*parts).as_uri() + "?mode=rw"  # which never creates the file
        with tempfile.TemporaryDirectory(dir=self._root, prefix=".backup-") as folder:
            copy = Path(folder, parts[-1])
            with closing(sqlite3.connect(address, uri=True)) as live, closing(sqlite3.connect(copy)) as saved:
                live.backup(saved)
            member = _member("/".join((STATE, *parts)), tarfile.REGTYPE, 0o600, time.time(), copy.stat().st_size)
            with copy.open("rb") as file:
                self.add(member, file)

    def add_trees(self, names: Collection[str]) -> None:
        pending: list[tuple[str, ...]] = [()]
        while pending:
            parts = pending.pop()
            if (folder := self._open_folder(parts)) is None:
                continue
            try:
                inside = sorted(fs.listdir(folder)) if parts else names
                pending += [(*parts, name) for name in inside if self._add_entry(folder, (*parts, name))]
            finally:
                os.close(folder)

    def _open_folder(self, parts: tuple[str, ...]) -> int | None:
        if len(parts) >= MAX_DEPTH:
            self._skip(parts, f"it is more than {MAX_DEPTH} folders deep")
            return None
        try:
            with open_folder(self._root, parts) as folder:
                return os.dup(folder)
        except OSError as error:
            self._skip_after(error, parts)
            return None

    def _add_entry(self, folder: int, parts: tuple[str, ...]) -> bool:
        """Returns whether it is a folder. Sockets and pipes hold no data, and are passed over."""
        if parts[:-1] in self._records and parts[-1].startswith(CHANGES_FILE):
            self._add_records(parts)
            return False
        leaf, name, descriptor, link = parts[-1], "/".join((STATE, *parts)), None, ""
        try:
            status = fs.stat(leaf, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISLNK(status.st_mode):
                link = fs.readlink(leaf, dir_fd=folder)
            elif stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) != self._backup_file:
                descriptor = fs.open(leaf, os.O_RDONLY | fs.O_NOFOLLOW | fs.O_NONBLOCK, dir_fd=folder)
        except OSError as error:
            self._skip_after(error, parts)
            return False
        if descriptor is not None:
            self._add_file(descriptor, name)
        elif link:
            member = _member(name, tarfile.SYMTYPE, 0o777, status.st_mtime)
            member.linkname = link
            self.add(member)
        elif stat.S_ISDIR(status.st_mode):
            self.add(_member(name, tarfile.DIRTYPE, status.st_mode, status.st_mtime))
            return True
        return False

    def _add_records(self, parts: tuple[str, ...]) -> None:
        try:
            if parts[-1] == CHANGES_FILE:  # the copy includes what its log files hold
                self.add_database(parts)
        except sqlite3.Error as error:
            self._skip(parts, str(error))

    def _add_file(self, descriptor: int, name: str) -> None:
        try:
            if stat.S_ISREG((status := fs.fstat(descriptor)).st_mode):  # a job may have swapped it meanwhile
                with os.fdopen(descriptor, "rb", closefd=False) as file:
                    self.add(_member(name, tarfile.REGTYPE, status.st_mode, status.st_mtime, status.st_size), file)
        finally:
            os.close(descriptor)

    def _skip_after(self, error: OSError, parts: tuple[str, ...]) -> None:
        if not isinstance(error, FileNotFoundError):  # a job or the sweep removed it meanwhile
            self._skip(parts, str(error.strerror))

    def _skip(self, parts: tuple[str, ...], why: str) -> None:
        self.report.skipped.append(f"{'/'.join(parts)}: {why}")


class _ExactLength:
    """Pads a file that a job shortens while it is read, since its length is already in the tar's header."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1, /) -> bytes:
        return self._file.read(size).ljust(size, b"\0")


def _member(name: str, kind: bytes, mode: int, modified: float, size: int = 0) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.mtime, member.size = kind, mode & 0o777, modified, size
    return member
