"""List and remove the workspaces that jobs have made."""

from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.control.registry import Control, operation
from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.text import one_line


@dataclass(frozen=True)
class WorkspaceListing:
    name: str
    key: str
    bytes: int
    used_at: float
    path: Path


@operation
def list_all(control: Control) -> list[WorkspaceListing]:
    from homing_pigeon.workspaces.catalog import list_workspaces

    return [
        WorkspaceListing(each.name, _key_name(control, each.key), each.size(), each.used_at, each.files)
        for each in list_workspaces(control.settings)
    ]


@operation
def remove(control: Control, name: str, key: str | None = None) -> None:
    """Delete a workspace with its record of changes. `key` says whose, if several keys have one of that name."""
    from homing_pigeon.workspaces.catalog import list_workspaces
    from homing_pigeon.workspaces.trees import remove_tree

    found = [each for each in list_workspaces(control.settings) if each.name == name]
    found = [each for each in found if key in (None, each.key, _key_name(control, each.key))]
    if not found:
        raise UsageError(f"There is no such workspace as {one_line(name, 200)}. See `pigeon workspace list`.")
    if len(found) > 1:
        owners = ", ".join(_key_name(control, each.key) for each in found)
        raise UsageError(f"Several keys have a workspace {name}: {owners}. Choose one with --key.")
    with control.db.transaction():  # no job can be admitted for it meanwhile
        if Ledger(control.db).uses_workspace(found[0].key, name):
            raise PigeonError(f"A job is running or waiting in {name}. Let it end, or cancel it.")
        removed = found[0].set_aside()
    remove_tree(removed)
    control.audit("workspace_removed", name)


def _key_name(control: Control, principal_id: str) -> str:
    names = {principal.id: principal.key.name for principal in control.context.principals.all()}
    return names.get(principal_id, principal_id)
