"""`pigeon jobs`, `show` and `stop`."""

import codecs
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, cast

from homing_pigeon.cli.options import ConfigOption, JobArgument, JsonOption, LimitOption, Option
from homing_pigeon.cli.printing import print_fields, print_json, print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.operations import jobs as operations
from homing_pigeon.control.operations import records
from homing_pigeon.control.operations.jobs import STREAMS, JobDetails
from homing_pigeon.errors import Unavailable, UsageError
from homing_pigeon.execution.output import StreamName
from homing_pigeon.text import printable

_FOLLOW_EVERY_SEC = 0.2
_END_WITHIN_SEC = 15
_ASKED = ("interpreter", "args", "script_url", "recipe", "outputs")


def jobs(
    config: ConfigOption = None,
    limit: LimitOption = 20,
    status: Annotated[str | None, Option(metavar="WORD", help="Only these, such as running or failed.")] = None,
    key: Annotated[str | None, Option(metavar="NAME", help="Only this key's.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the latest jobs, newest first, with the reason for each that was rejected."""
    wanted = cast(operations.Status | None, status and status.strip().lower())
    with open_box(config, quiet=as_json) as client:
        rows = [asdict(job) for job in client.call(operations.list_jobs, limit, status=wanted, key=key).jobs]
        for row in () if as_json else rows:
            row["what"] = row["reason"] or row["title"] or row["kind"]
        columns = ("job_id", "received_at", "key_name", "status", "exit_code", "what")
        empty = "No job matches." if status or key else "No jobs yet. Try: pigeon send -c date"
        print_rows(rows, columns, as_json=as_json, empty=empty)
        if not as_json and client.call(records.refusals, 1):
            print("\nFor messages that never became jobs, see `pigeon inspect refusals`.")


def show(
    job_id: JobArgument,
    config: ConfigOption = None,
    as_json: JsonOption = False,
    raw: Annotated[bool, Option("--raw", help="Write only its kept stdout and stderr, byte for byte.")] = False,
    follow: Annotated[bool, Option("--follow", "-f", help="Print its output as it comes, until it ends.")] = False,
) -> None:
    """Show a job: its script, its whole kept output and findings, and the salt that opens its digest."""
    if follow and as_json:
        raise UsageError("Pass --follow or --json, not both.")
    with open_box(config, quiet=as_json or raw) as client:
        job = client.call(operations.details, job_id)
        readers = {name: _OutputReader(client, job.summary.job_id, name) for name in STREAMS}
        if as_json:
            streams = {name: "".join(reader.text()) for name, reader in readers.items()}
            members = {name: getattr(job, name) for name in ("request", "result", "findings", "opening")}
            print_json(asdict(job.summary) | streams | members)
        elif raw:
            _stream(client, readers, follow=follow, raw=True)
        elif follow and job.summary.finished_at is None:
            _print_script(job)
            print(f"\n--- output of {job.summary.job_id}, which is {job.summary.status}", flush=True)
            _stream(client, readers, follow=True, raw=False)
            print("\n--- end")
            _print_facts(client.call(operations.details, job.summary.job_id))
        else:
            _print_facts(job)
            _print_script(job)
            _print_output(job, readers)


def stop(job_id: JobArgument, config: ConfigOption = None) -> None:
    """End any key's job, or keep it from starting. Its sender is told that it was cancelled."""
    with open_box(config) as client:
        job = client.call(operations.stop, job_id)
        if job.status != "running":
            print(f"Stopped {job.job_id} before it started.")
        elif client.runner != "running":
            print(f"{job.job_id} ended with the runner, and will not run again.")
        else:
            deadline = time.monotonic() + _END_WITHIN_SEC
            while (now := client.call(operations.summary, job.job_id)).status == "running":
                if time.monotonic() > deadline:
                    raise Unavailable(f"{job.job_id} was told to stop, and has not ended yet. See `pigeon jobs`.")
                time.sleep(_FOLLOW_EVERY_SEC / 4)
            print(f"Stopped {job.job_id}." if now.status == "cancelled" else f"{job.job_id} ended first: {now.status}.")


class _OutputReader:
    """Reads one stream of a job from where it last left off."""

    def __init__(self, client: ControlClient, job_id: str, name: StreamName) -> None:
        self._client, self._job_id, self._name = client, job_id, name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._position = 0
        self.finished = False  # the job has ended, and all of the stream has been read

    def chunks(self) -> Iterator[tuple[int, bytes]]:
        """What there is for now. Each chunk comes with the number of bytes before it that were not kept."""
        while (chunk := self._client.call(operations.output, self._job_id, self._name, self._position)).data:
            lost, self._position = chunk.start - self._position, chunk.end
            yield lost, chunk.data
        self.finished = chunk.finished

    def text(self) -> Iterator[str]:
        for lost, data in self.chunks():
            if lost:
                yield self._decoder.decode(b"", final=True)
                yield f"\n[... {lost} bytes were not kept (max_retained_bytes) ...]\n"
            yield self._decoder.decode(data)
        yield self._decoder.decode(b"", final=self.finished)


def _stream(client: ControlClient, readers: dict[StreamName, _OutputReader], *, follow: bool, raw: bool) -> None:
    """Copy the job's stdout and stderr to our own."""
    while True:
        for name, reader in readers.items():
            own = getattr(sys, name)
            if raw:
                own.buffer.writelines(data for _, data in reader.chunks())
            else:
                own.writelines(map(printable, reader.text()))
            own.flush()
        if not follow or all(reader.finished for reader in readers.values()):
            return
        if client.runner != "running":
            raise Unavailable("The runner is not running, so no more output will come.")
        time.sleep(_FOLLOW_EVERY_SEC)


def _print_facts(job: JobDetails) -> None:
    request = job.request
    asked = {name: request.get(name) for name in _ASKED}
    facts = asdict(job.summary) | {"title": None, "swept": None} | asked | {"view": job.result.get("view")}
    print_fields(facts | job.findings | (job.opening or {}), limit=None)


def _print_script(job: JobDetails) -> None:
    for name in ("script", "steps"):
        if text := job.request.get(name):
            print(f"\n--- {name}\n{printable(text if isinstance(text, str) else json.dumps(text, indent=2))}")


def _print_output(job: JobDetails, readers: dict[StreamName, _OutputReader]) -> None:
    for name, reader in readers.items():
        if job.output_bytes[name]:
            print(f"\n--- {name}")
            sys.stdout.writelines(map(printable, reader.text()))
    if job.summary.swept:
        print("\n--- note\nIts script and output have been swept.")
    elif job.summary.status == "remediated":
        print(f"\n--- note\nIts output is in quarantine: pigeon quarantine show {job.summary.job_id}")
