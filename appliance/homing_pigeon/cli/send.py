"""`pigeon send`."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.atomic import write_atomically
from homing_pigeon.cli import job_options
from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json
from homing_pigeon.cli.sending import (
    KeyOption,
    RawOption,
    SecretFileOption,
    TransportOption,
    finish_with,
    read_text,
    sender_settings,
    spinner,
)
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.admission import read_shape
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import file_name
from homing_pigeon.protocol.framing import join_text
from homing_pigeon.protocol.messages import Job
from homing_pigeon.sender.client import REPLY_WAIT_SEC, Client, NoReply, default_audience, job_members, signer_for
from homing_pigeon.sender.messages import Signer
from homing_pigeon.sender.result import Result
from homing_pigeon.store.lock import runner_is_running


def _option(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description, show_default=False)


def send(
    script_path: Annotated[
        Path | None, typer.Argument(metavar="[SCRIPT]", help="A script file, or - for stdin.")
    ] = None,
    command: Annotated[str | None, _option("TEXT", "The script itself.", "-c", "--command")] = None,
    script_file: Annotated[Path | None, _option("PATH", "The same as SCRIPT.")] = None,
    script_url: Annotated[str | None, _option("URL", "Have the runner download the script.")] = None,
    script_sha384: Annotated[str | None, _option("HEX", "The digest that the script must have.")] = None,
    runbook: Annotated[Path | None, _option("PATH", 'A JSON list of steps: {"name", "run", "check"}.')] = None,
    recipe: Annotated[str | None, _option("NAME", "Run a script that the owner has named.")] = None,
    kind: Annotated[
        str | None, _option("KIND", "Such as ping, box_info or read_file. Otherwise inferred.", "--kind")
    ] = None,
    interpreter: Annotated[str | None, _option("COMMAND", "Such as python3, 'bash -e' or a JSON list.")] = None,
    arg: Annotated[list[str] | None, _option("TEXT", "An argument for the script. Repeatable.")] = None,
    env: Annotated[list[str] | None, _option("NAME=VALUE", "A variable. Repeatable.")] = None,
    file: Annotated[list[str] | None, _option("[NAME=]SOURCE", "A file, folder or https URL. Repeatable.")] = None,
    output: Annotated[list[str] | None, _option("NAME", "A file to bring home. Repeatable.")] = None,
    output_dir: Annotated[Path, _option("PATH", "Where outputs are saved. Default: here.")] = Path(),
    workspace: Annotated[str | None, _option("NAME", "Work in a folder that lasts between jobs.")] = None,
    cwd: Annotated[str | None, _option("PATH", "The folder of the workspace to start in.")] = None,
    member: Annotated[
        list[str] | None, _option("NAME=TEXT", "A member of its --kind, or NAME:=JSON. Repeatable.", "--with")
    ] = None,
    timeout: Annotated[int | None, _option("SECONDS", "How long it may run. Default: the box's.")] = None,
    view: Annotated[str | None, _option("VIEW", "full, redacted, summary or attested.", "--view")] = None,
    query: Annotated[list[str] | None, _option("JSON", "A query to answer in the result. Repeatable.")] = None,
    opinion: Annotated[str | None, _option("MODE", "off, diagnose, advise or repair.")] = None,
    job_id: Annotated[str | None, _option("ID", "Default: a fresh UUID.")] = None,
    aud: Annotated[str | None, _option("RUNNER_ID", "The runner that it is for.")] = None,
    reply_to: Annotated[str | None, _option("ADDRESS", "Mail the result there, and do not wait for it.")] = None,
    key_id: KeyOption = "",
    cleartext: Annotated[bool, typer.Option("--cleartext", help="Sign it, but do not encrypt it.")] = False,
    print_only: Annotated[bool, typer.Option("--print", help="Print the message instead of delivering it.")] = False,
    to_file: Annotated[Path | None, _option("PATH", "Write the message there instead of delivering it.")] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Deliver it, print its id and return.")] = False,
    wait: Annotated[float | None, _option("SECONDS", "How long to wait. Default: its timeout and two minutes.")] = None,
    transport: TransportOption = None,
    config: ConfigOption = None,
    secret_file: SecretFileOption = None,
    as_json: JsonOption = False,
    raw: RawOption = False,
) -> None:
    """Build a job and deliver it, then print its verified output and exit with its code.

    With only a secret (--secret-file or PIGEON_SHARED_SECRET) and no transport, the message is printed.
    Other exit codes: 124 timed out, 125 ended by the runner, 126 rejected, 75 no reply in time.
    """
    path = script_path or script_file
    sources = [
        source for source in (script_path, script_file, command, script_url, runbook, recipe) if source is not None
    ]
    needs_one = kind in (None, "exec", "runbook", "recipe")
    if (needs_one and not sources) or len(sources) > (0 if kind == "ping" else 1):
        raise UsageError(
            "Give exactly one of -c, a script file, --script-url, --runbook, --recipe or --kind, such as ping."
        )
    settings = sender_settings(config, secret_file, key_id)
    policy = {"view": view, "queries": [job_options.json_value(text, "--query") for text in query or ()]}
    members = {
        "kind": kind,
        "job_id": job_id,
        "script_url": script_url,
        "script_sha384": script_sha384,
        "recipe": recipe,
        "args": arg,
        "outputs": output,
        "workspace": workspace,
        "cwd": cwd,
        "timeout_sec": timeout,
        "reply_to": reply_to,
        "aud": aud or default_audience(settings),
        "oracle_opinion": opinion,
        "interpreter": job_options.interpreter_command(interpreter),
        "steps": job_options.runbook_steps(runbook),
        "env": job_options.variables(env or ()) or None,
        "files": job_options.input_files(file or (), settings.max_job_bytes) or None,
        "result_policy": {name: value for name, value in policy.items() if value} or None,
    }
    members = job_members(read_text(path) if path else command, members)
    members |= job_options.extra_members(member or ())
    signer = signer_for(settings, key_id, cleartext=cleartext)
    members = _checked(signer, members)
    if print_only or to_file or (settings.transports == ["email"] and not settings.mailbox_user):
        _write_message(signer, members, to_file, as_json=as_json)
        return
    with Client(settings, key_id=key_id, transport=transport, cleartext=cleartext) as client:
        job_id = client.submit(**members)
        if no_wait or (
            reply_to and reply_to != settings.mailbox_user and (transport or settings.transports[0]) == "email"
        ):
            print_json({"job_id": job_id}) if as_json else print(job_id)
            return
        _say_if_no_runner(settings, transport)
        result = await_result(client, job_id, wait or (timeout or settings.default_timeout_sec) + REPLY_WAIT_SEC)
    save_outputs(result, output_dir, output or [])
    finish_with(result, as_json=as_json, raw=raw)


def _say_if_no_runner(settings: Settings, transport: str | None) -> None:
    """Warn that a job was left in the state folder's own inbox, which nothing reads until the runner starts."""
    by_own_inbox = (transport or settings.transports[0]) == "file" and not settings.transport_file.inbox_dir
    with suppress(OSError):  # the state folder may be another user's
        if by_own_inbox and not runner_is_running(settings.base_dir):
            print("pigeon: no runner is running, so the job waits. Start one with `pigeon run`.", file=sys.stderr)


def await_result(client: Client, job_id: str, timeout: float) -> Result:
    later = f"`pigeon status {job_id} --wait` waits again, and `pigeon cancel {job_id}` ends it."
    try:
        with spinner(f"Waiting for job {job_id}"):
            return client.wait(job_id, timeout)
    except NoReply as error:
        raise NoReply(f"{error} {later}") from None
    except KeyboardInterrupt:
        print(f"pigeon: the job goes on. {later}", file=sys.stderr)
        raise


def save_outputs(result: Result, folder: Path, wanted: list[str]) -> None:
    """Save the outputs that the person asked for, and no others: the box does not choose where we write.

    Redacted text gets a name of its own, so that its marks cannot replace the secrets in a local copy.
    """
    names = set(map(file_name, wanted))
    redacted = {output["name"] for output in result.members.get("outputs", ()) if output.get("redacted")}
    for name, content in result.files.items():
        if name in names:
            path = folder / (f"{name}.redacted" if name in redacted and (folder / name).exists() else name)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content, 0o644)
            print(f"pigeon: saved {path}{', with its secrets redacted' * (name in redacted)}", file=sys.stderr)


def _checked(signer: Signer, members: Mapping[str, Any]) -> dict[str, Any]:
    """A mistake is cheaper to hear of now than after a trip through the mail."""
    _, payload = signer.request("job", members)
    try:
        read_shape(Job, payload)
    except Rejection as rejection:
        raise UsageError(f"The box would reject this job: {rejection}.") from None
    return payload


def _write_message(signer: Signer, members: Mapping[str, Any], path: Path | None, *, as_json: bool) -> None:
    subject, payload = signer.request("job", members)
    body = signer.body(subject, payload)
    if path is not None:
        target = path / f"{subject.ident}.job.txt" if path.is_dir() else path
        if not target.parent.is_dir():
            raise UsageError(f"--to-file: there is no folder {target.parent}.")
        write_atomically(target, join_text(subject, body).encode(), 0o644)
        print_json({"job_id": subject.ident}) if as_json else print(subject.ident)
    elif as_json:
        print_json({"job_id": subject.ident, "subject": str(subject), "body": body})
    else:
        print(join_text(subject, body), end="")
