"""`pigeon grant`."""

from dataclasses import asdict
from typing import Annotated

from homing_pigeon.cli.options import Argument, ConfigOption, JsonOption, Subcommands
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import grants

app = Subcommands("List and revoke the hosts that you allowed on request.")


@app.command("list")
def list_(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the hosts that you have granted, to which key, and for how long."""
    with open_box(config, quiet=as_json) as client:
        rows = list(map(asdict, client.call(grants.list_grants)))
        print_rows(rows, ("id", "key_name", "host", "term", "reason"), as_json=as_json, empty="No host is granted.")


@app.command()
def revoke(
    ident: Annotated[str, Argument(metavar="ID", help="A grant's id, or a request's for all of its hosts.")],
    config: ConfigOption = None,
) -> None:
    """End a grant. Running jobs too can open no new connection to its host."""
    with open_box(config) as client:
        for grant in client.call(grants.revoke, ident):
            print(f"Revoked {grant.host} for the key {grant.key_name}.")
