"""Send a local tree to a workspace: only what differs, one message at a time."""

import base64
import json
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from homing_pigeon.protocol.fields import file_name
from homing_pigeon.protocol.file_jobs import MAX_BATCH
from homing_pigeon.sender.transfer import (
    MEMBERS_BYTES,
    Progress,
    RemoteTree,
    TransferError,
    TransferReport,
    exclusion,
    sha384_of,
)
from homing_pigeon.system import fs
from homing_pigeon.system.disk import KEEPS_MODES

Entry = dict[str, Any]  # as `put_files` takes it


def push_tree(source: Path, remote: RemoteTree, exclude: Sequence[str], progress: Progress) -> TransferReport:
    if not source.is_dir():
        raise TransferError(f"There is no folder {source}.")
    there: dict[str, Entry] = {}
    listed = False
    with suppress(TransferError):  # it is new, or the view shows no names. Any other cause stops `put_files` too.
        there, listed = {entry["path"]: entry for entry in remote.entries()}, True
    report, wanted = TransferReport(), []
    for entry in _local_entries(source, exclusion(exclude), report):
        known = there.pop(entry["path"], {})
        if not KEEPS_MODES and known.get("type") == entry["type"]:  # or a script would stop being executable
            entry["mode"] = known["mode"]
        if _is_same(entry, known):
            report.unchanged += 1
        else:
            wanted.append(entry)
    upload = _Upload(source, remote, report, sum(entry.get("size", 0) for entry in wanted), progress)
    for entry in wanted:
        try:
            upload.add(entry)
        except OSError as error:
            report.failed[entry["path"]] = error.strerror or "it cannot be read"
    if upload.batch or not (listed or wanted):
        upload.send()
    return report


def _local_entries(source: Path, excluded: Callable[[str], bool], report: TransferReport) -> Iterator[Entry]:
    """Each folder comes before what it holds. No link is followed."""
    pending = sorted((path.name for path in source.iterdir()), reverse=True)
    while pending:
        if excluded(path := pending.pop()):
            continue
        try:
            entry = _describe(source / path, file_name(path))
            if entry is None:
                report.skipped[path] = "it is not a file, a folder or a link"
                continue
            yield entry
            if entry["type"] == "folder":
                pending += sorted((f"{path}/{child.name}" for child in (source / path).iterdir()), reverse=True)
        except OSError as error:
            report.failed[path] = error.strerror or "it cannot be read"
        except ValueError:
            report.failed[path] = "its name or target is too long, has a control character or is not UTF-8"


def _describe(local: Path, path: str) -> Entry | None:
    status = fs.lstat(local)
    entry = {"path": path, "mode": status.st_mode & 0o777}
    if stat.S_ISDIR(status.st_mode):
        return entry | {"type": "folder"}
    if stat.S_ISLNK(status.st_mode):
        return entry | {"type": "link", "target": fs.readlink(local).encode().decode()}
    if not stat.S_ISREG(status.st_mode):
        return None
    with local.open("rb") as file:
        about = {"size": status.st_size, "mtime_ns": max(0, status.st_mtime_ns), "sha384": sha384_of(file)}
    return entry | {"type": "file"} | about


def _is_same(entry: Entry, there: Entry) -> bool:
    """Where the view gives no digest, the size and time that the last push left stand for it."""
    if entry["type"] == "folder":
        return there.get("type") == "folder" and there["mode"] | 0o700 == entry["mode"] | 0o700
    of_a_file = ("mode", "sha384") if "sha384" in there else ("mode", "size", "mtime_ns")
    compared = ("target",) if entry["type"] == "link" else of_a_file
    return all(entry[name] == there.get(name) for name in ("type", *compared))


class _Upload:
    """Fills one message at a time. Small files share a message, and a large one goes on where the box says."""

    def __init__(
        self, source: Path, remote: RemoteTree, report: TransferReport, total: int, progress: Progress
    ) -> None:
        self._source, self._remote, self._report, self._total, self._progress = source, remote, report, total, progress
        self.batch: list[Entry] = []
        self._room = remote.room
        self._done = 0  # bytes of the files that are whole on the box, or in the batch
        progress(0, total)

    def add(self, entry: Entry) -> None:
        size = entry.get("size", 0)
        cost = len(json.dumps([entry["path"], entry.get("target")])) + MEMBERS_BYTES
        if self.batch and (cost + size * 4 // 3 + 4 > self._room or len(self.batch) == MAX_BATCH):
            self.send()
        most = (self._room - cost) // 4 * 3
        if most <= 0:
            raise TransferError(f"A message of {self._remote.message_bytes} bytes has no room for {entry['path']}.")
        if size > most:
            self._send_in_pieces(entry, most)
        else:
            self._room -= cost + self._add_piece(entry, 0, size)
        self._done += size

    def send(self, beyond: int = 0) -> dict[str, int]:
        """Returns how much the box has of each file that is not whole. `beyond` is the progress within such a file."""
        answer = self._remote.call("put_files", entries=self.batch)
        received: dict[str, int] = answer["received"]
        self._report.failed |= answer["refused"]
        self._report.changed += len(self.batch) - len(received) - len(answer["refused"])
        self._report.workspace_created |= bool(answer.get("workspace_created"))
        self.batch, self._room = [], self._remote.room
        self._progress(self._done + (sum(received.values()) or beyond), self._total)
        return received

    def _send_in_pieces(self, entry: Entry, most: int) -> None:
        offset, setbacks = 0, 0
        while True:
            self._add_piece(entry, offset, min(most, entry["size"] - offset))
            if (have := self.send(entry["size"]).get(entry["path"])) is None:
                return
            if (setbacks := setbacks + (have <= offset)) > 2:
                raise TransferError(f"The box keeps losing the pieces of {entry['path']}. In a fleet, name one runner.")
            offset = have

    def _add_piece(self, entry: Entry, offset: int, length: int) -> int:
        """Returns the room that its content takes."""
        if entry["type"] != "file":
            self.batch.append(entry)
            return 0
        with (self._source / entry["path"]).open("rb") as file:
            file.seek(offset)
            if len(content := file.read(length)) < length:
                raise OSError(0, "it changed while it was sent; push again")
        self.batch.append(entry | {"offset": offset, "content_b64": base64.b64encode(content).decode()})
        self._report.content_bytes += length
        return len(self.batch[-1]["content_b64"])
