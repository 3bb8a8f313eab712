"""The tool that asks the owner for hosts."""

from typing import Annotated

from mcp.types import CallToolResult
from pydantic import Field

from homing_pigeon.sender.tools.calls import BoxCalls
from homing_pigeon.sender.tools.declaring import MAX_CHARS, changes
from homing_pigeon.sender.tools.results import job_result

_REFUSAL_WAIT_SEC = 1  # long enough to hear a refusal; the owner takes longer than any host would wait


class AccessTools:
    def __init__(self, box: BoxCalls) -> None:
        self._box = box

    @changes
    async def request_access(
        self, hosts: Annotated[list[str], Field(description="host, host:port or *.domain")], reason: str
    ) -> CallToolResult:
        """Ask the owner to let your later jobs reach hosts, such as a job's refused_hosts. Then wait_for_job."""
        result = await self._box.run(_REFUSAL_WAIT_SEC, kind="request_access", hosts=hosts, reason=reason)
        return job_result(result, MAX_CHARS)
