"""The client's calls on a workspace's files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from homing_pigeon.sender.result import Result
from homing_pigeon.sender.transfer import Progress, RemoteTree, TransferReport


class FileCalls(ABC):
    """Each call is a job, and `members` are further members of it. If a Result is not `ok`, its `stderr` says why."""

    _transfer_message_bytes: int

    @abstractmethod
    def run(self, script: str | None = None, **members: Any) -> Result: ...

    def box_info(self, **members: Any) -> Result:
        """What this key may do on the box, in the result's `info` member."""
        return self.run(kind="box_info", **members)

    def read_file(
        self, workspace: str, path: str, *, offset: int | None = None, limit: int | None = None, **members: Any
    ) -> Result:
        """`limit` lines from line `offset`, counted from 1, in `stdout`. A picture is in the `file` member."""
        return self.run(kind="read_file", workspace=workspace, path=path, offset=offset, limit=limit, **members)

    def write_file(self, workspace: str, path: str, text: str, **members: Any) -> Result:
        """Make or replace a text file, with its folders. An existing file keeps its mode."""
        return self.run(kind="write_file", workspace=workspace, path=path, text=text, **members)

    def edit_file(
        self, workspace: str, path: str, old: str, new: str, *, replace_all: bool = False, **members: Any
    ) -> Result:
        """Replace exact text. No match, or two without `replace_all`, changes nothing."""
        edit: dict[str, Any] = {"path": path, "old": old, "new": new, "replace_all": replace_all}
        return self.run(kind="edit_file", workspace=workspace, **edit, **members)

    def list_files(self, workspace: str, path: str | None = None, *, glob: str | None = None, **members: Any) -> Result:
        """Names and sizes below `path`, in `stdout` and in the `entries` member."""
        return self.run(kind="list_files", workspace=workspace, path=path, glob=glob, **members)

    def search_files(
        self, workspace: str, pattern: str, path: str | None = None, *, glob: str | None = None, **members: Any
    ) -> Result:
        """The lines that match an RE2 pattern, in `stdout` and in the `matches` member."""
        return self.run(kind="search_files", workspace=workspace, pattern=pattern, path=path, glob=glob, **members)

    def delete_workspace(self, workspace: str, **members: Any) -> Result:
        """Remove one of this key's workspaces for good. An offered folder is never removed."""
        return self.run(kind="delete_workspace", workspace=workspace, **members)

    def show_changes(
        self, workspace: str, target_job_id: str | None = None, *, path: str | None = None, **members: Any
    ) -> Result:
        """A unified diff in `stdout`: of one of this key's jobs, or without one of all that waits for review."""
        return self.run(kind="show_changes", workspace=workspace, target_job_id=target_job_id, path=path, **members)

    def undo(self, workspace: str, target_job_id: str, **members: Any) -> Result:
        """Take back what one of this key's jobs changed. If one of its files has changed since, nothing is undone."""
        return self.run(kind="undo", workspace=workspace, target_job_id=target_job_id, **members)

    def push(
        self,
        folder: str | PathLike[str],
        workspace: str,
        *,
        exclude: Sequence[str] = (),
        progress: Progress = lambda _done, _total: None,
        **members: Any,
    ) -> TransferReport:
        """Copy what differs from a folder into a workspace. `progress` gets the bytes done and the bytes in all."""
        from homing_pigeon.sender.push import push_tree

        return push_tree(Path(folder), self._remote(workspace, members), exclude, progress)

    def pull(
        self,
        workspace: str,
        folder: str | PathLike[str],
        *,
        exclude: Sequence[str] = (),
        progress: Progress = lambda _done, _total: None,
        **members: Any,
    ) -> TransferReport:
        """Copy what differs from a workspace into a folder. Nothing is written outside it or through a link."""
        from homing_pigeon.sender.pull import pull_tree

        return pull_tree(self._remote(workspace, members), Path(folder), exclude, progress)

    def _remote(self, workspace: str, members: dict[str, Any]) -> RemoteTree:
        given = {name: value for name, value in members.items() if value is not None}
        return RemoteTree(partial(self.run, **given), workspace, self._transfer_message_bytes)
