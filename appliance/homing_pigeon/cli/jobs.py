"""`pigeon jobs` and `pigeon show`: the owner sees everything, whatever the sender was shown."""

import codecs
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption
from homing_pigeon.cli.printing import print_fields, print_json, print_rows
from homing_pigeon.cli.state import open_context
from homing_pigeon.disclosure.digests import opening
from homing_pigeon.disclosure.for_owner import told_result
from homing_pigeon.errors import UsageError
from homing_pigeon.execution.output import Output, Stream, StreamName
from homing_pigeon.store import audit
from homing_pigeon.store.jobs import JobRecord, Ledger
from homing_pigeon.text import printable

_STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")
_UNDER_WAY = {"received": "queued", "held": "held", "started": "running"}


def jobs(config: ConfigOption = None, limit: LimitOption = 20, as_json: JsonOption = False) -> None:
    """List the latest jobs, newest first, with the reason for each that was rejected."""
    context = open_context(config)
    rows = [_summary(record) for record in Ledger(context.db).latest(limit)]
    for row in () if as_json else rows:
        row["what"] = row["reason"] or row["title"] or row["kind"]
    columns = ("job_id", "received_at", "key_name", "status", "exit_code", "what")
    print_rows(rows, columns, as_json=as_json, empty="No jobs yet. Try: pigeon send -c date")
    if not as_json and audit.latest(context.db, 1):
        print("\nFor messages that never became jobs, see `pigeon inspect refusals`.")


def show(
    job_id: Annotated[str, typer.Argument(metavar="JOB_ID")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
    raw: Annotated[bool, typer.Option("--raw", help="Write only its kept stdout and stderr, byte for byte.")] = False,
) -> None:
    """Show a job: its script, its whole kept output, what the sender was told, and the salt that opens its digest."""
    context = open_context(config)
    ledger = Ledger(context.db)
    if (record := ledger.find(job_id)) is None:
        raise UsageError(f"There is no job {job_id}. See `pigeon jobs`, and `pigeon inspect refusals`.")
    output, request, result = (
        Output(ledger.folder(record)),
        ledger.request(record) or {},
        dict(told_result(ledger, record, context.settings)),
    )
    if raw:
        for name in _STREAMS:
            getattr(sys, name).buffer.writelines(output.stream(name).read())
    elif as_json:
        streams = {name: "".join(_text(output.stream(name))) for name in _STREAMS}
        details = {"request": request, "result": result, "opening": opening(context.db, record)}
        print_json(_summary(record) | streams | details)
    else:
        told = {
            name: result.get(name) for name in ("view", "judgment", "oracle_opinion", "remediation", "refused_hosts")
        }
        asked = {name: request.get(name) for name in ("interpreter", "args", "script_url", "recipe", "outputs")}
        print_fields(
            _summary(record) | {"title": None, "swept": None} | asked | told | (opening(context.db, record) or {})
        )
        for heading, pieces in _sections(record, request, output):
            print(f"\n--- {heading}")
            sys.stdout.writelines(map(printable, pieces))


def _summary(record: JobRecord) -> dict[str, Any]:
    fields = asdict(record)
    for internal in ("seq", "origin", "state", "outcome", "resent_at", "stored_bytes"):
        del fields[internal]
    return fields | {"status": record.outcome or _UNDER_WAY[record.state], "transport": record.origin.transport}


def _sections(record: JobRecord, request: dict[str, Any], output: Output) -> Iterator[tuple[str, Iterator[str]]]:
    for name in ("script", "steps"):
        if text := request.get(name):
            yield name, iter([text if isinstance(text, str) else json.dumps(text, indent=2), "\n"])
    for name in _STREAMS:
        if (stream := output.stream(name)).size:
            yield name, _text(stream)
    if record.swept:
        yield "note", iter(["Its script and output have been swept.\n"])
    elif record.outcome == "remediated":
        yield "note", iter([f"Its output is in quarantine: pigeon quarantine show {record.job_id}\n"])


def _text(stream: Stream) -> Iterator[str]:
    position = 0
    for span in stream.spans:
        if span.start > position:
            yield f"\n[... {span.start - position} bytes were not kept (max_retained_bytes) ...]\n"
        yield from codecs.iterdecode(stream.read(*span), "utf-8", "replace")
        position = span.end
