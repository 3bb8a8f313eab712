"""Prove a new connection with a real job, sent the way that the assistant will send its own."""

import os
import time
from collections.abc import Sequence
from typing import Any

from homing_pigeon.config.settings import Settings
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.operations.box import status
from homing_pigeon.errors import Unavailable
from homing_pigeon.sender.client import Client, NoReply
from homing_pigeon.text import one_line

SCRIPT = "ls >/dev/null"
_TRANSPORT_SEC = 10
_FIRST_WAIT_SEC = 10
_TIMEOUT_SEC = 60


def await_settings(box: ControlClient, transport: str) -> None:
    """Return once the runner has read its config again, and takes jobs by `transport`."""
    deadline = time.monotonic() + _TRANSPORT_SEC
    while fault := (now := box.call(status)).transports.get(transport, "is not running, so restart the runner"):
        if now.config.refused or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    if now.config.refused:
        raise Unavailable(f"The runner did not take the new settings. {' '.join(now.config.refused)}")
    if fault:
        raise Unavailable(f"The box's {transport} transport {fault}.")


def try_by_mcp(command: Sequence[str], workspace: str | None) -> str:
    """Start the server as a host would, and run a job through it. Returns a sentence, or raises Unavailable."""
    import anyio
    from mcp import Client as Host
    from mcp import MCPError, StdioServerParameters

    async def converse() -> dict[str, Any]:
        # A host does not pass on this shell's settings for the box.
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PIGEON_", "HOMING_PIGEON_"))}
        async with Host(StdioServerParameters(command=command[0], args=list(command[1:]), env=env)) as host:
            answer = await host.call_tool("run_script", {"script": SCRIPT, "workspace": workspace, "wait_sec": 1})
            reply = answer.structured_content or {
                "error": "".join(getattr(part, "text", "") for part in answer.content)
            }
            job = {"job_id": reply.get("job_id")}
            if reply.get("pending") and reply.get("state") != "held":
                waited = await host.call_tool("wait_for_job", job | {"wait_sec": _TIMEOUT_SEC})
                reply = waited.structured_content or reply
            if reply.get("pending"):
                await host.call_tool("cancel_job", job)
            return dict(reply)

    try:
        reply = anyio.run(converse)
    except (ExceptionGroup, MCPError, OSError):
        raise Unavailable("The MCP server did not start. Its own message, if it gave one, is above.") from None
    return _verdict(reply)


def try_by_mail(settings: Settings, key_name: str, workspace: str | None) -> str:
    """Mail the box a readable job from its own mailbox. Returns a sentence, or raises Unavailable."""
    if settings.require_trusted_sender:
        return "No job was tried: require_trusted_sender is on, so it has to come from one of trusted_senders."
    with Client(settings, key_id=key_name, transport="email", cleartext=True) as client:
        job_id = client.submit(SCRIPT, workspace=workspace, reply_to=settings.mailbox_user)
        try:
            return _verdict(client.wait(job_id, _FIRST_WAIT_SEC).members)
        except NoReply:
            state = client.status(job_id, _TIMEOUT_SEC)
        if state.get("state") == "finished":
            return _verdict(client.wait(job_id, _TIMEOUT_SEC).members)
        client.cancel(job_id, _TIMEOUT_SEC)
        return _verdict(state)


def _verdict(reply: dict[str, Any]) -> str:
    if reply.get("exit_code") == 0:
        return f"A trial job ran, and its signed result came back: {reply['job_id']}"
    if reply.get("state") in ("held", "queued"):
        why = "was held for your approval" if reply["state"] == "held" else "had to wait behind other jobs"
        return f"A trial job reached the box and {why}, so it was cancelled: {reply['job_id']}"
    said = [reply.get(name) for name in ("error", "stderr", "reason", "stdout", "note")]
    raise Unavailable(f"The trial job failed: {one_line(next(filter(None, said), str(reply)), 600)}")
