"""`pigeon inspect`."""

from typing import Annotated

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption, Option, Subcommands
from homing_pigeon.cli.printing import print_json, print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import records
from homing_pigeon.text import one_line

app = Subcommands("Look at the outbox, refusals and extension reviews.")


@app.command()
def review(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Review each installed extension against its manifest."""
    from homing_pigeon.config.loading import load
    from homing_pigeon.extensions.loading import verdicts

    loaded = load(config)
    rows = verdicts(loaded)
    empty = f"No extensions in {loaded.settings.extensions_folder}."
    print_rows(rows, ("name", "kind", "enabled", "verdict"), as_json=as_json, empty=empty)
    for row in rows if not as_json else ():
        for finding in row["findings"]:
            print(one_line(f"{row['name']}: {finding}"))


@app.command()
def outbox(
    config: ConfigOption = None,
    retry: Annotated[str | None, Option(metavar="ID", help="Send this job's replies again now.")] = None,
    retry_all: Annotated[bool, Option("--retry-all", help="Send them all again now.")] = False,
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
