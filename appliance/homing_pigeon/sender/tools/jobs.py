"""The tools that run scripts and follow jobs."""

from typing import Annotated, Any

from mcp.types import CallToolResult
from pydantic import BaseModel, Field

from homing_pigeon.sender.messages import inline_file
from homing_pigeon.sender.tools.calls import BoxCalls
from homing_pigeon.sender.tools.declaring import MAX_CHARS, WAIT_SEC, MaxChars, Wait, changes, reads
from homing_pigeon.sender.tools.results import answer_result, job_result

Workspace = Annotated[str | None, Field(description="A folder that lasts between jobs. Without it, an empty one.")]
Outputs = Annotated[list[str] | None, Field(description="Up to 8 files to return.")]

_DO_NOTHING: dict[str, Any] = {"script": ":", "interpreter": ["sh"]}


class File(BaseModel, extra="forbid"):
    name: str = Field(description="A relative path.")
    text: str | None = None
    content_b64: str | None = None


class RunbookStep(BaseModel, extra="forbid"):
    name: str
    run: str = Field(description="A script.")
    check: str | None = Field(None, description="A script that exits with 0 if the step worked.")


class JobTools:
    def __init__(self, box: BoxCalls) -> None:
        self._box = box

    @changes
    async def run_script(
        self,
        script: str,
        interpreter: list[str] | None = None,
        args: list[str] | None = None,
        env: dict[str, str] | None = None,
        files: list[File] | None = None,
        outputs: Outputs = None,
        workspace: Workspace = None,
        timeout_sec: int | None = None,
        wait_sec: Wait = WAIT_SEC,
        cwd: Annotated[str | None, Field(description="The folder of the workspace to start in.")] = None,
        max_chars: MaxChars = MAX_CHARS,
    ) -> CallToolResult:
        """Run a script under box_info's `shell` (sh, or PowerShell on Windows), unless it has a #! line or
        `interpreter` is given, as ["python3"]. In a workspace, `changes` lists the files that it changed."""
        result = await self._box.run(
            wait_sec,
            script=script,
            interpreter=interpreter,
            args=args,
            env=env,
            files=_entries(files),
            outputs=outputs,
            workspace=workspace,
            timeout_sec=timeout_sec,
            cwd=cwd,
        )
        return job_result(result, max_chars)

    @changes
    async def run_runbook(
        self,
        steps: list[RunbookStep],
        files: list[File] | None = None,
        outputs: Outputs = None,
        workspace: Workspace = None,
        timeout_sec: int | None = None,
        wait_sec: Wait = WAIT_SEC,
    ) -> CallToolResult:
        """Run shell steps in order, stopping at the first that fails or whose check fails."""
        result = await self._box.run(
            wait_sec,
            kind="runbook",
            steps=[step.model_dump(exclude=None if step.check else {"check"}) for step in steps],
            files=_entries(files),
            outputs=outputs,
            workspace=workspace,
            timeout_sec=timeout_sec,
        )
        return job_result(result, MAX_CHARS)

    @changes
    async def run_recipe(
        self,
        recipe: str,
        args: list[str] | None = None,
        outputs: Outputs = None,
        workspace: Workspace = None,
        wait_sec: Wait = WAIT_SEC,
    ) -> CallToolResult:
        """Run a script that the owner has named."""
        result = await self._box.run(
            wait_sec, kind="recipe", recipe=recipe, args=args, outputs=outputs, workspace=workspace
        )
        return job_result(result, MAX_CHARS)

    @changes
    async def send_files(self, workspace: str, files: list[File]) -> CallToolResult:
        """Put files in a workspace, replacing any with the same names."""
        return job_result(await self._box.run(**_DO_NOTHING, workspace=workspace, files=_entries(files)), MAX_CHARS)

    @reads
    async def fetch_files(self, workspace: str, names: list[str], max_chars: MaxChars = MAX_CHARS) -> CallToolResult:
        """Get up to 8 whole files from a workspace."""
        result = await self._box.run(**_DO_NOTHING, workspace=workspace, make_workspace=False, outputs=names)
        return job_result(result, max_chars).model_copy(update={"is_error": not result.files})

    @reads
    async def wait_for_job(
        self, job_id: str, wait_sec: Wait = WAIT_SEC, max_chars: MaxChars = MAX_CHARS
    ) -> CallToolResult:
        """Wait for the result of a job that was pending, or get a finished job's result again."""
        return job_result(await self._box.wait(job_id, wait_sec), max_chars)

    @reads
    async def query_job(
        self, job_id: str, queries: list[dict[str, Any]], max_chars: MaxChars = MAX_CHARS
    ) -> CallToolResult:
        """Search a finished job's whole output: {"op": "grep", "pattern": "FAILED"} or {"op": "tail", "lines": 50}."""
        asked = [{name: value for name, value in each.items() if value != "" or name == "pattern"} for each in queries]
        return answer_result(await self._box.ask(lambda client: client.query(job_id, asked, WAIT_SEC)), max_chars)

    @reads
    async def job_status(self, job_id: str) -> CallToolResult:
        """Whether a job is queued, held for approval, running or finished, with its last lines."""
        return answer_result(await self._box.ask(lambda client: client.status(job_id, WAIT_SEC)), MAX_CHARS)

    @changes
    async def cancel_job(self, job_id: str) -> CallToolResult:
        """End a job, or keep it from starting."""
        return answer_result(await self._box.ask(lambda client: client.cancel(job_id, WAIT_SEC)), MAX_CHARS)


def _entries(files: list[File] | None) -> list[dict[str, str]] | None:
    return [_entry(file) for file in files] if files else None


def _entry(file: File) -> dict[str, str]:
    """The file as the wire has it. An empty `text` gives way to `content_b64`, and alone it is an empty file."""
    if file.text is None or (not file.text and file.content_b64):
        return file.model_dump(exclude={"text"}, exclude_none=True)
    return inline_file(file.name, file.text)
