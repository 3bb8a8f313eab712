"""`pigeon workspace`."""

from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_context
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.workspaces.catalog import Workspace, list_workspaces
from homing_pigeon.workspaces.trees import remove_tree

app = typer.Typer(help="List and remove the folders that last between a key's jobs.")


@app.command("list")
def list_(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List workspaces with their keys and sizes."""
    settings = open_context(config).settings
    rows = [
        {
            "name": each.name,
            "key": _owner(each, settings),
            "bytes": each.size(),
            "used_at": each.used_at,
            "path": each.files,
        }
        for each in list_workspaces(settings)
    ]
    print_rows(rows, ("name", "key", "bytes", "used_at", "path"), as_json=as_json, empty="No job has made a workspace.")


@app.command()
def remove(
    name: str,
    key: Annotated[str | None, typer.Option("--key", metavar="NAME", help="Whose, if several keys have one.")] = None,
    config: ConfigOption = None,
) -> None:
    """Delete a workspace and all that is in it. A folder that you offered is never touched."""
    context = open_context(config)
    settings = context.settings
    found = [each for each in list_workspaces(settings) if each.name == name]
    found = [each for each in found if key in (None, each.key, _owner(each, settings))]
    if not found:
        raise UsageError(f"There is no such workspace as {name}. See `pigeon workspace list`.")
    if len(found) > 1:
        owners = ", ".join(_owner(each, settings) for each in found)
        raise UsageError(f"Several keys have a workspace {name}: {owners}. Choose one with --key.")
    with context.db.transaction():  # no job can be admitted for it meanwhile
        if Ledger(context.db).uses_workspace(found[0].key, name):
            raise PigeonError(f"A job is running or waiting in {name}. Let it end, or cancel it.")
        removed = found[0].set_aside()
    remove_tree(removed)
    print(f"Removed {name}.")


def _owner(workspace: Workspace, settings: Settings) -> str:
    key = settings.keyring.find(workspace.key)
    return key.name if key else workspace.key
