"""The tools that start, read and stop services."""

from mcp.types import CallToolResult

from homing_pigeon.sender.tools.calls import BoxCalls
from homing_pigeon.sender.tools.declaring import MAX_CHARS, changes, reads
from homing_pigeon.sender.tools.results import job_result


class ServiceTools:
    def __init__(self, box: BoxCalls) -> None:
        self._box = box

    @changes
    async def start_service(
        self, workspace: str, name: str, script: str, ports: list[int] | None = None, timeout_sec: int | None = None
    ) -> CallToolResult:
        """Keep a foreground script, such as a dev server, running for up to timeout_sec (8 hours). Returns once its
        ports answer. Your later jobs in that workspace reach them on localhost."""
        result = await self._box.run(
            kind="start_service", workspace=workspace, name=name, script=script, ports=ports, timeout_sec=timeout_sec
        )
        return job_result(result, MAX_CHARS)

    @reads
    async def service_logs(self, workspace: str, name: str, lines: int | None = None) -> CallToolResult:
        """Whether a service runs or how it ended, with its last lines."""
        result = await self._box.run(kind="service_logs", workspace=workspace, name=name, lines=lines)
        return job_result(result, MAX_CHARS)

    @changes
    async def stop_service(self, workspace: str, name: str) -> CallToolResult:
        """End a service."""
        return job_result(await self._box.run(kind="stop_service", workspace=workspace, name=name), MAX_CHARS)
