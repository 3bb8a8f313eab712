"""`pigeon query`, `status` and `cancel`, with which a sender follows a job that it sent."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.cli.job_options import json_value
from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_fields, print_json
from homing_pigeon.cli.send import await_result, save_outputs
from homing_pigeon.cli.sending import KeyOption, RawOption, TransportOption, finish_with, spinner
from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.sender.client import REPLY_WAIT_SEC, Client
from homing_pigeon.text import printable

JobArgument = Annotated[str, typer.Argument(metavar="JOB_ID")]
PatienceOption = Annotated[float, typer.Option("--timeout", metavar="SECONDS", help="How long to wait for the answer.")]
_DAY_SEC = 86_400
_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_START_OF_GENERATED_ID = re.compile(r"[0-9a-f-]{4,31}")


def query(
    job_id: JobArgument,
    tail: Annotated[int | None, typer.Option(metavar="LINES", help="The last lines of its output.")] = None,
    grep: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Lines that match. Repeatable.")] = None,
    attest: Annotated[list[str] | None, typer.Option(metavar="PREDICATE", help="Such as exit_zero.")] = None,
    ask: Annotated[str | None, typer.Option(metavar="QUESTION", help="Ask the box's local model.")] = None,
    other: Annotated[list[str] | None, typer.Option("--query", metavar="JSON", help="Any other query.")] = None,
    timeout: PatienceOption = REPLY_WAIT_SEC,
    key_id: KeyOption = "",
    transport: TransportOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Ask about a finished job's output. Each query spends one of the job's budget. Exits with 1 if any is refused."""
    queries: list[Any] = [] if tail is None else [{"op": "tail", "lines": tail}]
    queries += [{"op": "grep", "pattern": pattern} for pattern in grep or ()]
    queries += [{"op": "attest", "predicate": predicate} for predicate in attest or ()]
    queries += [{"op": "ask", "question": ask}] if ask else []
    queries += [json_value(text, "--query") for text in other or ()]
    if not queries or not all(isinstance(each, dict) for each in queries):
        raise UsageError("Say what to ask: --tail, --grep, --attest, --ask, or --query with a JSON object.")
    job_id = _whole_id(job_id, config)
    with Client.from_config(config, key_id=key_id, transport=transport) as client, spinner("Asking"):
        reply = client.query(job_id, queries, timeout)
    _show(reply, (), as_json=as_json)
    for answer in () if as_json else reply["answers"]:
        lines = answer.get("lines", answer.get("matches"))
        print_fields(answer) if lines is None else _print_lines(lines)
    if any("rejected" in answer for answer in reply["answers"]):
        raise typer.Exit(1)


def status(
    job_id: JobArgument,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for its result, print it and exit as `send` does.")
    ] = False,
    output: Annotated[list[str] | None, typer.Option(metavar="NAME", help="With --wait, save this output.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="How long to wait.")] = None,
    key_id: KeyOption = "",
    transport: TransportOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    raw: RawOption = False,
) -> None:
    """Ask whether a job is queued, held, running or finished, and see its last lines."""
    job_id = _whole_id(job_id, config)
    with Client.from_config(config, key_id=key_id, transport=transport) as client:
        if wait:
            result = await_result(client, job_id, timeout or _DAY_SEC)
            save_outputs(result, Path(), output or [])
            finish_with(result, as_json=as_json, raw=raw)
        with spinner("Asking"):
            reply = client.status(job_id, timeout or REPLY_WAIT_SEC)
    _show(reply, ("state", "elapsed_sec"), as_json=as_json)
    if not as_json:
        _print_lines(reply.get("tail", []))


def cancel(
    job_id: JobArgument,
    timeout: PatienceOption = REPLY_WAIT_SEC,
    key_id: KeyOption = "",
    transport: TransportOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a job, or keep it from starting."""
    job_id = _whole_id(job_id, config)
    with Client.from_config(config, key_id=key_id, transport=transport) as client, spinner("Cancelling"):
        reply = client.cancel(job_id, timeout)
    _show(reply, ("status",), as_json=as_json)


def _whole_id(typed: str, config: Path | None) -> str:
    """Complete the start of a generated id, if the box is on this machine. The wire takes only whole ids.

    An id that a sender chose is never completed: it may be that of a job which has not arrived yet.
    """
    if os.name != "posix" or not _START_OF_GENERATED_ID.fullmatch(typed):
        return typed
    from homing_pigeon.control.client import ControlClient
    from homing_pigeon.control.operations import jobs

    try:
        found = ControlClient(config).call(jobs.summary, typed).job_id
    except PigeonError:
        return typed
    return found if _GENERATED_ID.fullmatch(found) else typed


def _show(reply: dict[str, Any], names: tuple[str, ...], *, as_json: bool) -> None:
    print_json(reply) if as_json else print_fields({name: reply.get(name) for name in names})
    if "rejected" in reply:
        raise PigeonError(f"The box refused: {reply.get('reason') or reply['rejected']}.")


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        print(printable(line))
