"""`pigeon grant`."""

from typing import Annotated

import typer

from homing_pigeon.cli.grant_list import list_grants
from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import grants

app = typer.Typer(help="List and revoke the hosts that you allowed on request.")
app.command("list")(list_grants)


@app.command()
def revoke(
    ident: Annotated[str, typer.Argument(metavar="ID", help="A grant's id, or a request's for all of its hosts.")],
    config: ConfigOption = None,
) -> None:
    """End a grant. Running jobs too can open no new connection to its host."""
    with open_box(config) as client:
        for grant in client.call(grants.revoke, ident):
            print(f"Revoked {grant.host} for the key {grant.key_name}.")
