"""Fetch a workspace into a local folder. A job may have written all of it, so no name or link in it is trusted."""

import base64
import hashlib
import io
import os
import re
import stat
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from homing_pigeon.protocol.file_jobs import MAX_BATCH, TreeEntry
from homing_pigeon.sender.transfer import (
    MEMBERS_BYTES,
    PARTIAL_FOLDER,
    Progress,
    RemoteTree,
    TransferError,
    TransferReport,
    exclusion,
    sha384_of,
)
from homing_pigeon.system import fs
from homing_pigeon.system.disk import KEEPS_MODES
from homing_pigeon.system.names import path_fault
from homing_pigeon.workspaces.files import FileError
from homing_pigeon.workspaces.nofollow import open_folder, open_nofollow, replace_file, replace_link
from homing_pigeon.workspaces.partial import PartialFiles, check_digest

# The files in a repository by which git runs programs. The group is the repository's folder.
_GIT_RUNS = re.compile(
    r"((?:.*/)?\.git)/(?:.*/)?(?:config|config\.worktree|commondir|hooks|hooks/.*(?<!\.sample))", re.IGNORECASE
)


@dataclass(slots=True)
class _Wanted:
    path: str
    size: int
    sha384: str
    mode: int
    mtime_ns: int | None


def pull_tree(remote: RemoteTree, target: Path, exclude: Sequence[str], progress: Progress) -> TransferReport:
    excluded, pull = exclusion(exclude), _Download(remote, target.resolve())
    for listed in remote.entries():
        path = str(listed.get("path"))
        if excluded(path):
            continue
        if listed.get("withheld"):
            pull.report.failed[path] = str(listed["withheld"])
        elif listed.get("type") == "other":
            pull.report.skipped[path] = "it is not a file, a folder or a link"
        else:
            pull.consider(path, listed)
    target.mkdir(parents=True, exist_ok=True)
    pull.fetch(progress)
    return pull.report


def stays_inside(path: str, target: str) -> bool:
    """Whether a link at `path` points into its own tree, whatever the tree's other links are.

    `..` may only lead the target, where it climbs real folders. After a name it could climb out of another link.
    """
    parts = [part for part in target.split("/") if part not in ("", ".")]
    names = list(dropwhile(lambda part: part == "..", parts))
    return not target.startswith("/") and ".." not in names and len(parts) - len(names) <= path.count("/")


def _is_link(path: Path) -> bool:
    return os.path.lexists(path) and stat.S_ISLNK(fs.lstat(path).st_mode)


class _Download:
    def __init__(self, remote: RemoteTree, root: Path) -> None:
        self._remote, self._root = remote, root
        self._partial = PartialFiles(root / PARTIAL_FOLDER)
        self._wanted: deque[_Wanted] = deque()
        self._had_repository: dict[str, bool] = {}
        self.report = TransferReport()

    def consider(self, path: str, listed: dict[str, Any]) -> None:
        """Make a folder or a link now. A file that differs waits for `fetch`."""
        try:
            entry = TreeEntry.model_validate(listed)
        except ValidationError:
            entry = None
        if entry is None or entry.path != path or (entry.type == "file" and entry.sha384 is None):
            self.report.failed[path] = "the box described it with a name or value that is not allowed"
        elif fault := path_fault(path):
            self.report.failed[path] = fault
        elif entry.target is not None and not stays_inside(path, entry.target):
            self.report.skipped[path] = f"it is a link that could lead out of the folder, to {entry.target}"
        elif self._is_same(entry):
            self.report.unchanged += 1
        elif entry.type != "folder" and not self._admits_git_file(path):
            self.report.skipped[path] = "git runs programs by it, so a repository that is here keeps its own"
        elif entry.type == "file":
            self._wanted.append(_Wanted(path, entry.size, entry.sha384 or "", entry.mode, entry.mtime_ns))
        else:
            try:
                self._make(entry)
            except OSError as error:
                self._fail(path, error)

    def fetch(self, progress: Progress) -> None:
        if _is_link(self._root / PARTIAL_FOLDER):
            raise TransferError(f"{self._root / PARTIAL_FOLDER} is a link. Remove it, and pull again.")
        total, done = sum(file.size for file in self._wanted), 0
        progress(0, total)
        while self._wanted:
            asked = self._next_pieces()
            given = self._remote.call("get_files", pieces=asked)["pieces"]
            if not given:
                raise TransferError("The box's max_result_bytes leaves no room for a file.")
            files = [self._wanted.popleft() for _ in given[: len(asked)]]
            unfinished = [
                file for file, ask, piece in zip(files, asked, given, strict=False) if not self._take(file, ask, piece)
            ]
            self._wanted.extendleft(reversed(unfinished))
            done += sum(file.size for file in files) - sum(file.size for file in unfinished)
            progress(done + sum(self._partial.received(file.sha384) for file in unfinished), total)
        self._partial.sweep()

    def _admits_git_file(self, path: str) -> bool:
        """Git's settings and hooks may come with a new repository, and are then pointed out."""
        if not (found := _GIT_RUNS.fullmatch(path)):
            return True
        if found[1] not in self._had_repository:
            self._had_repository[found[1]] = os.path.lexists(self._root / found[1] / "config")
        if not self._had_repository[found[1]]:
            self.report.runs_later.append(path)
        return not self._had_repository[found[1]]

    def _next_pieces(self) -> list[dict[str, Any]]:
        pieces: list[dict[str, Any]] = []
        room = self._remote.room
        for file in self._wanted:
            room -= 6 * len(file.path) + MEMBERS_BYTES  # JSON may spell a character in six
            if pieces and (room <= 0 or len(pieces) == MAX_BATCH):
                break
            offset = min(self._partial.received(file.sha384), file.size)
            length = min(file.size - offset, max(1, room * 3 // 4))
            pieces.append({"path": file.path, "offset": offset, "length": length})
            room -= length * 4 // 3 + 4
        return pieces

    def _take(self, file: _Wanted, asked: dict[str, Any], piece: dict[str, Any]) -> bool:
        """Whether that was the end of the file, for good or ill."""
        try:
            if "omitted" in piece:
                raise FileError(file.path, str(piece["omitted"]))
            content = base64.b64decode(piece["content_b64"])[: asked["length"]]
            self.report.content_bytes += len(content)
            if len(content) == file.size:
                check_digest(file.path, hashlib.sha384(content).hexdigest(), file.sha384)
                self._write(file, io.BytesIO(content))
            elif asked["length"] and not content:
                raise FileError(file.path, "it has shrunk since it was listed; pull again")
            elif self._partial.add(file.sha384, asked["offset"], content) < file.size:
                return False
            else:
                with self._partial.take(file.sha384, file.path) as whole:
                    self._write(file, whole)
        except (FileError, OSError) as error:
            self._fail(file.path, error)
        return True

    def _is_same(self, entry: TreeEntry) -> bool:
        *parts, leaf = entry.path.split("/")
        with suppress(OSError), open_folder(self._root, parts) as folder:
            status = fs.stat(leaf, dir_fd=folder, follow_symlinks=False)
            if entry.type == "folder":
                return stat.S_ISDIR(status.st_mode)
            if entry.type == "link":
                return fs.readlink(leaf, dir_fd=folder) == entry.target
            if status.st_size == entry.size and (status.st_mode & 0o777 == entry.mode or not KEEPS_MODES):
                with open_nofollow(self._root, entry.path) as file:
                    return sha384_of(file) == entry.sha384
        return False

    def _make(self, entry: TreeEntry) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        parts = entry.path.split("/")
        with open_folder(self._root, parts if entry.target is None else parts[:-1], create=True) as folder:
            if entry.target is None:
                fs.fchmod(folder, entry.mode | 0o700)  # or its files could not follow
            else:
                replace_link(folder, parts[-1], entry.target)
        self.report.changed += 1

    def _write(self, file: _Wanted, content: BinaryIO) -> None:
        *parts, leaf = file.path.split("/")
        with open_folder(self._root, parts, create=True) as folder:
            replace_file(folder, leaf, content, file.mode, file.mtime_ns)
        self.report.changed += 1

    def _fail(self, path: str, error: FileError | OSError) -> None:
        if isinstance(error, FileError):
            self.report.failed[path] = error.cause
        elif isinstance(error, NotADirectoryError):
            self.report.failed[path] = "a file or link here is in the way of a folder, and links are not followed"
        else:
            self.report.failed[path] = error.strerror or "it cannot be written"
