"""Turn the box's replies into what the model is shown. Whatever was refused or withheld is said in words."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

from mcp.types import CallToolResult, TextContent

from homing_pigeon.sender.result import REJECTED, Result
from homing_pigeon.sender.tools.shortening import Reply, as_json, shortened

_NOISE = ("v", "type", "output_digest", "received_digest", "completed_at")
_WIDER_VIEW = "The owner could widen max_result_view for this key."
_QUERY_REFUSALS = {
    "unknown_job": "This key has no finished job with that id.",
    "expired": "The job's output is no longer kept, or the query came too late.",
    "rate_limit": "Too many queries are waiting. Ask again later.",
    "budget": "The job's queries are used up. The owner could allow a larger query budget.",
    "policy": f"The job's view or this key's policy forbids that query. {_WIDER_VIEW}",
    "unsupported": "The query is malformed, or the job never ran.",
    "unknown_op": "The ops are tail, grep, attest, ask and senses.",
    "bad_pattern": "The pattern is not valid RE2.",
    "inference_unconfigured": "The owner has set up no model for `ask`.",
}


def job_result(result: Result, max_chars: int) -> CallToolResult:
    """A script's result. One that ran and failed is no tool error: its exit code and output are the answer."""
    reply, files = deepcopy(without_noise(result.members)), result.files
    for output in reply.get("outputs", ()):
        with suppress(KeyError, UnicodeDecodeError):
            output["text"] = files[output["name"]].decode()
            del output["content_b64"]
    if note := " ".join(_withheld(result)):
        reply["note"] = note
    advice = "Search the output with query_job, or call wait_for_job with a larger max_chars."
    refused = result.exit_code == REJECTED and not reply.get("cancelled")
    return json_result(shortened(reply, max_chars, advice), failed=refused)


def answer_result(answer: Reply, max_chars: int) -> CallToolResult:
    """The answer to a query, a status or a cancel. It is an error if all of it was refused."""
    reply = without_noise(answer)
    parts = reply.get("answers") or [reply]
    refusals = [part["rejected"] for part in parts if "rejected" in part]
    if "reason" in reply:
        reply["note"] = f"The box refused: {reply['reason']}."
    elif refusals:
        reasons = (_QUERY_REFUSALS.get(refusal, f"The box refused: {refusal}.") for refusal in refusals)
        reply["note"] = " ".join(dict.fromkeys(reasons))
    elif reply.get("state") == "unknown":
        reply["note"] = "This key has no job with that id."
    return json_result(shortened(reply, max_chars, "Ask for less."), failed=len(refusals) == len(parts))


def json_result(reply: Reply, *, failed: bool = False) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=as_json(reply))], structured_content=reply, is_error=failed)


def without_noise(reply: Reply) -> Reply:
    """A copy without the members that only a verifier needs."""
    return {name: value for name, value in reply.items() if name not in _NOISE}


def _withheld(result: Result) -> Iterator[str]:
    members = result.members
    view = members.get("view")
    if "remediation" in members:
        yield "The box's watch stopped this job and withholds its output. The owner can see why with `pigeon show`."
        return
    if "undeliverable" in members:
        yield "The result was too large to deliver. Search the output with query_job."
    if view in ("summary", "attested"):
        yield f"The `{view}` view withholds the job's output and files. {_WIDER_VIEW}"
    elif view == "redacted" and any("omitted" not in output for output in members.get("outputs", ())):
        yield f"The `redacted` view withholds the content of files here. read_file gives their text. {_WIDER_VIEW}"
    for output in members.get("outputs", ()):
        if "omitted" in output:
            yield f"{output['name']} did not come: {output['omitted']}."
    if members.get("stdout_truncated") or members.get("stderr_truncated"):
        yield "The box cut the middle of a long output. Search all of it with query_job."
