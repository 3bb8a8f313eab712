"""`pigeon inspect`."""

from typing import Annotated

import typer

from homing_pigeon.cli.extension import review
from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption
from homing_pigeon.cli.printing import print_json, print_rows
from homing_pigeon.cli.state import open_context
from homing_pigeon.errors import UsageError
from homing_pigeon.store import audit
from homing_pigeon.store.outbox import Outbox
from homing_pigeon.store.wakeup import wake_runner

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
    context = open_context(config)
    if not (retry or retry_all):
        columns = ("id", "verb", "transport", "state", "queued_at", "attempts", "last_error")
        print_rows(Outbox(context.db).listing(), columns, as_json=as_json, empty="Nothing is waiting to be sent.")
        return
    count = Outbox(context.db).retry(retry)
    if retry and not count:
        raise UsageError(f"No reply for {retry} is in the outbox. See `pigeon inspect outbox`.")
    wake_runner(context.settings.base_dir)
    print_json({"retried": count}) if as_json else print(f"Queued again: {count}.")


@app.command()
def refusals(config: ConfigOption = None, limit: LimitOption = 50, as_json: JsonOption = False) -> None:
    """List refused messages and the owner's own acts, newest first."""
    rows = audit.latest(open_context(config).db, limit)
    print_rows(rows, ("at", "event", "ident", "detail"), as_json=as_json, empty="Nothing has been refused.")
