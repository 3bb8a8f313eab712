"""Turn the box's replies into what the model is shown. Whatever was refused or withheld is said in words."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

from homing_pigeon.sender.result import REJECTED, Result
from homing_pigeon.sender.tools.shortening import Reply, as_json, cut_text, shortened

_NOISE = ("v", "type", "output_digest", "received_digest", "completed_at")
_SCRIPT_KINDS = ("exec", "runbook", "recipe", "ping")
_REPEATS_STDOUT = ("info", "entries", "matches")
_FOOTER_CHARS = 1500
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
    """The result of a job of any kind."""
    present = _script_result if result.members.get("kind", "exec") in _SCRIPT_KINDS else _text_result
    return present(result, max_chars)


def room_for_text(max_chars: int) -> int:
    """How much of a file tool's answer fits in a result, beside the notes that follow it."""
    return max(max_chars - _FOOTER_CHARS, max_chars // 2)


def _text_result(result: Result, max_chars: int) -> CallToolResult:
    """A file tool's result: the box's answer as plain text or a picture, then notes. Not done is an error."""
    reply = deepcopy({name: value for name, value in result.members.items() if name not in _REPEATS_STDOUT})
    file, text = reply.get("file", {}), result.stdout + result.stderr
    picture = file.pop("content_b64", None)
    notes = [*reply.get("notes", ())]
    if "total_lines" in file and "next_offset" not in file:
        notes.append(f"Lines in the file: {file['total_lines']}.")
    if reply.get("workspace_created"):
        notes.append("This made a new workspace.")
    if reply.get("changes", {}).get("under_review"):
        notes.append("The change waits for the owner's review.")
    if "undeliverable" in reply:
        notes.append("The answer was too large to deliver. Ask for less, or the owner could raise max_result_bytes.")
    if len(text) > (room := room_for_text(max_chars)):
        whole = len(text) + _FOOTER_CHARS
        notes.insert(0, f"Parts are left out. For all of it, call wait_for_job with max_chars={whole}.")
        text = cut_text(text, room - 120)
    footer = cut_text(" ".join([*notes, f"job_id: {result.job_id}"]), max_chars - len(text) - 70)
    content: list[ContentBlock] = [TextContent(text=f"{text}\n[{footer}]")]
    if picture:
        content.append(ImageContent(data=picture, mime_type=file["media_type"]))
    # Some hosts show the model only the structured content, so it holds the text too.
    rest = {name: value for name, value in without_noise(reply).items() if name not in ("stdout", "stderr", "notes")}
    structured = shortened(rest, max(max_chars - len(text), _FOOTER_CHARS), "") | {"notes": notes}
    structured["stdout" if result.ok else "stderr"] = text
    failed = not result.ok or "undeliverable" in reply
    return CallToolResult(content=content, structured_content=structured, is_error=failed)


def _script_result(result: Result, max_chars: int) -> CallToolResult:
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
    for output in members.get("outputs", ()):
        if "omitted" in output:
            yield f"{output['name']} did not come: {output['omitted']}."
    if members.get("stdout_truncated") or members.get("stderr_truncated"):
        yield "The box cut the middle of a long output. Search all of it with query_job."
