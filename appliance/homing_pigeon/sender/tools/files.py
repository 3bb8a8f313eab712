"""The tools that look at a workspace's files, change them, and take changes back."""

from typing import Annotated, Any

from mcp.types import CallToolResult
from pydantic import Field

from homing_pigeon.sender.tools.calls import BoxCalls
from homing_pigeon.sender.tools.declaring import MAX_CHARS, MaxChars, changes, reads
from homing_pigeon.sender.tools.results import job_result, room_for_text

Folder = Annotated[str | None, Field(description="Only under this path.")]
Glob = Annotated[str | None, Field(description="Such as *.py or src/**/test_*.")]


class FileTools:
    def __init__(self, box: BoxCalls) -> None:
        self._box = box

    @reads
    async def box_info(self) -> CallToolResult:
        """What you may do here: your limits, hosts, workspaces, the owner's folders and recipes. Call it first."""
        return await self._run("box_info")

    @reads
    async def read_file(
        self,
        workspace: str,
        path: str,
        offset: Annotated[int | None, Field(description="The first line, from 1.")] = None,
        limit: Annotated[int | None, Field(description="How many lines.")] = None,
        max_chars: MaxChars = MAX_CHARS,
    ) -> CallToolResult:
        """Read lines of a text file, or see a PNG, JPEG, GIF or WebP. Paths are relative to the workspace."""
        return await self._read("read_file", max_chars, workspace=workspace, path=path, offset=offset, limit=limit)

    @changes
    async def write_file(self, workspace: str, path: str, text: str) -> CallToolResult:
        """Create or replace a text file, and the folders above it. To change part of a file, use edit_file."""
        return await self._run("write_file", workspace=workspace, path=path, text=text)

    @changes
    async def edit_file(
        self, workspace: str, path: str, old: str, new: str, replace_all: bool = False
    ) -> CallToolResult:
        """Replace exact text in a file. Unless `replace_all` is set, `old` must occur exactly once."""
        return await self._run("edit_file", workspace=workspace, path=path, old=old, new=new, replace_all=replace_all)

    @reads
    async def list_files(
        self, workspace: str, path: Folder = None, glob: Glob = None, max_chars: MaxChars = MAX_CHARS
    ) -> CallToolResult:
        """List a workspace's files with their sizes."""
        return await self._read("list_files", max_chars, workspace=workspace, path=path, glob=glob)

    @reads
    async def search_files(
        self, workspace: str, pattern: str, path: Folder = None, glob: Glob = None, max_chars: MaxChars = MAX_CHARS
    ) -> CallToolResult:
        """Find the lines that match an RE2 regular expression, as path:line:text."""
        return await self._read("search_files", max_chars, workspace=workspace, pattern=pattern, path=path, glob=glob)

    @reads
    async def show_changes(
        self, workspace: str, job_id: str | None = None, path: Folder = None, max_chars: MaxChars = MAX_CHARS
    ) -> CallToolResult:
        """A unified diff of what one job changed. Without `job_id`, of all that waits for the owner's review."""
        return await self._read("show_changes", max_chars, workspace=workspace, target_job_id=job_id, path=path)

    @changes
    async def undo(self, workspace: str, job_id: str) -> CallToolResult:
        """Take back what one job changed, unless those files have changed since. To redo, undo the undo's job."""
        return await self._run("undo", workspace=workspace, target_job_id=job_id)

    @changes
    async def delete_workspace(self, workspace: str) -> CallToolResult:
        """Delete one of your workspaces for good. The owner's folders cannot be deleted."""
        return await self._run("delete_workspace", workspace=workspace)

    async def _read(self, kind: str, max_chars: int, **members: Any) -> CallToolResult:
        """The box is told how much fits, so that it ends on a whole line and says where to go on."""
        return job_result(await self._box.run(kind=kind, max_chars=room_for_text(max_chars), **members), max_chars)

    async def _run(self, kind: str, **members: Any) -> CallToolResult:
        return job_result(await self._box.run(kind=kind, **members), MAX_CHARS)
