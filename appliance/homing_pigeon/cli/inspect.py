"""`pigeon inspect`."""

from typing import Annotated

import typer

from homing_pigeon.cli.extension import review
from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption
from homing_pigeon.cli.printing import print_json, print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import records

app = typer.Typer(help="Look at the outbox, refusals and extension reviews.")
app.command("review")(review)


@app.command()
def outbox(
    config: ConfigOption = None,
    retry: Annotated[str | None, typer.Option(metavar="ID", help="Send this job's replies again now.")] = None,
    retry_all: Annotated[bool, typer.Option("--retry-all", help="Send them all again now.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List the replies that are waiting to be sent, and those that were given up."""
    with open_box(config, quiet=as_json) as client:
        if retry or retry_all:
            count = client.call(records.retry_replies, retry)
            print_json({"retried": count}) if as_json else print(f"Queued again: {count}.")
        else:
            columns = ("id", "verb", "transport", "state", "queued_at", "attempts", "last_error")
            print_rows(client.call(records.outbox), columns, as_json=as_json, empty="Nothing is waiting to be sent.")


@app.command()
def refusals(config: ConfigOption = None, limit: LimitOption = 50, as_json: JsonOption = False) -> None:
    """List refused messages and the owner's own acts, newest first."""
    with open_box(config, quiet=as_json) as client:
        rows = client.call(records.refusals, limit)
    print_rows(rows, ("at", "event", "ident", "detail"), as_json=as_json, empty="Nothing has been refused.")
