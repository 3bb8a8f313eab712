"""`pigeon verify`."""

from pathlib import Path
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_fields, print_json
from homing_pigeon.cli.sending import KeyOption, SecretFileOption, read_text, sender_settings
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.framing import Subject, parse_subject
from homing_pigeon.sender.messages import REPLY_TYPES, BadReply, open_reply
from homing_pigeon.text import printable

_HEAD_LINES = 200


def verify(
    path: Annotated[Path, typer.Argument(help="The reply: its text or a saved mail. - is stdin.")] = Path("-"),
    job_id: Annotated[
        str | None, typer.Option("--job-id", metavar="ID", help="The id in its subject, if the text has no subject.")
    ] = None,
    key_id: KeyOption = "",
    config: ConfigOption = None,
    secret_file: SecretFileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Open a reply and print it. Exits with 0 if the box signed it, whatever became of the job, and otherwise 65."""
    keys = sender_settings(config, secret_file, key_id).keyring
    subject_lines, bodies = _readings(read_text(path))
    found = next(filter(None, map(parse_subject, subject_lines)), None)
    if job_id is None and found is None:
        raise UsageError("The text has no [HOMING-PIGEON] subject line. Give the id with --job-id.")
    ident = job_id or (found.ident if found else "")
    faults = []
    for verb in [found.verb] if found else REPLY_TYPES:
        for body in bodies:
            try:
                reply = open_reply(body, Subject(verb, ident), keys)
            except BadReply as fault:
                faults.append(fault)
                continue
            print_json(reply) if as_json else _print_reply(reply)
            return
    raise faults[0]


def _print_reply(reply: dict[str, object]) -> None:
    print_fields({name: value for name, value in reply.items() if name not in ("stdout", "stderr")})
    for stream in ("stdout", "stderr"):
        if reply.get(stream):
            print(f"\n--- {stream}\n{printable(str(reply[stream])).rstrip()}")


def _readings(text: str) -> tuple[list[str], list[str]]:
    """Split a pasted or saved reply into the lines that may be its subject and the texts that may be its body."""
    lines = text.split("\n", _HEAD_LINES)[:_HEAD_LINES]
    if not any(line.lower().startswith("subject:") for line in lines):
        return lines, [text]
    from homing_pigeon.transports.email.bodies import candidate_bodies
    from homing_pigeon.transports.email.parsing import Unreadable, parse_mail, subject_of

    try:
        mail = parse_mail(text.encode())
        return [subject_of(mail), *lines], [*candidate_bodies(mail), text]
    except Unreadable as error:
        raise BadReply(f"The mail cannot be read: {error}.") from None
