"""What the sender's commands share: finding the key, waiting, and showing a result."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from homing_pigeon.cli.printing import print_json
from homing_pigeon.config.file import default_config_path
from homing_pigeon.config.loading import load, parse_settings
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.keys import DEFAULT_KEY
from homing_pigeon.sender.result import Result
from homing_pigeon.text import one_line, printable

KeyOption = Annotated[str, typer.Option("--key-id", metavar="NAME", help="The key to sign with.", show_default=False)]
TransportOption = Annotated[
    str | None, typer.Option("--transport", metavar="NAME", help="Default: the config's first.")
]
SecretFileOption = Annotated[
    Path | None, typer.Option("--secret-file", metavar="PATH", help="Take the secret from here, with no config.")
]
RawOption = Annotated[bool, typer.Option("--raw", help="Print output as it is, control characters included.")]

TIMED_OUT, ENDED, REJECTED = 124, 125, 126


def sender_settings(config: Path | None, secret_file: Path | None, key_id: str) -> Settings:
    """With no config, the one secret that is given, in a file or as PIGEON_SHARED_SECRET, is the key `key_id`."""
    if secret_file is None:
        settings = load(config, needs_mailbox=False).settings
        if config or default_config_path().exists() or settings.keyring.find(key_id):
            return settings
    else:
        settings = parse_settings({"shared_secret_file": str(secret_file)}, needs_mailbox=False)
    named = key_id not in ("", DEFAULT_KEY) and settings.shared_secret and not settings.keyring.find(key_id)
    renamed = {"shared_secret": None, "additional_secrets": {key_id: settings.shared_secret}}
    return settings.replacing(renamed) if named else settings


def read_text(path: Path) -> str:
    """`-` is standard input. A byte-order mark is dropped and line ends become LF."""
    try:
        with open(0 if str(path) == "-" else path, encoding="utf-8-sig") as file:  # noqa: PTH123
            return file.read()
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


@contextmanager
def spinner(text: str) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    with Console(stderr=True).status(text):
        yield


def finish_with(result: Result, *, as_json: bool, raw: bool) -> NoReturn:
    """Print a result, and exit with its job's code."""
    if as_json:
        print_json(result.members)
    else:
        for text, stream in ((result.stdout, sys.stdout), (result.stderr, sys.stderr)):
            ending = (
                "\n"
                if text and not text.endswith("\n") and not raw and (stream.isatty() or result.exit_code < 0)
                else ""
            )
            print(text if raw else printable(text.replace("\r\n", "\n")), end=ending, file=stream, flush=True)
        for remark in _remarks(result):
            print(f"pigeon: {one_line(remark)}", file=sys.stderr)
    if result.exit_code > 0 or result.ok:
        raise typer.Exit(min(result.exit_code, 255))
    if result.exit_code == -2:
        raise typer.Exit(REJECTED)
    raise typer.Exit(TIMED_OUT if result.members.get("timed_out") else ENDED)


def _remarks(result: Result) -> Iterator[str]:
    members = result.members
    if members.get("view") in ("summary", "attested"):
        yield f"exit code {result.exit_code}; the {members['view']} view shows no output"
    if members.get("workspace_created"):
        yield "this job made a new workspace"
    yield from members.get("notes", ())
    for step in members.get("steps", ()):
        yield f"step {step['name']}: {step['status']}"
    for ending in ("timed_out", "cancelled", "interrupted"):
        if members.get(ending):
            yield f"the job ended early: {ending.replace('_', ' ')}"
    for name in ("reason", "signal", "platform", "remediation", "refused_hosts", "secrets_used", "hint", "answers"):
        if value := members.get(name):
            yield f"{name.replace('_', ' ')}: {value if isinstance(value, str) else json.dumps(value)}"
    for output in members.get("outputs", ()):
        if "content_b64" not in output:
            yield f"{output['name']} did not come home: {output.get('omitted', 'the view shows no content')}"
    if result.exit_code != -2:
        yield from (f"the judge objects: {reason}" for reason in members.get("judgment", {}).get("reasons", ()))
    if (opinion := members.get("oracle_opinion")) and opinion.get("note"):
        verdict = opinion["verdict"].replace("_", " ")
        yield f"the Oracle {'had' if verdict == 'no opinion' else 'predicted'} {verdict}: {opinion['note']}"
