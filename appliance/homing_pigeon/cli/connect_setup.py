"""What `pigeon connect` changes in the box's config: the assistant's key, its folder and its way in."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from homing_pigeon.cli.sender_mailbox import record_login
from homing_pigeon.config.file import read_config
from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.settings import Settings
from homing_pigeon.control.editing import checked_edit
from homing_pigeon.control.keys import add_key, change_policy, new_key
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.framing import is_id
from homing_pigeon.protocol.keys import Key
from homing_pigeon.system.home import expand_home
from homing_pigeon.workspaces.catalog import list_workspaces

# Downloads are off because the runner would make them from any public host, whatever the key's jobs may reach.
STARTING_POLICY = {"max_timeout_sec": 3600, "allow_file_urls": False}


class FolderAccess(StrEnum):
    review = "review"
    write = "write"
    read = "read"


@dataclass(frozen=True)
class Offer:
    """A folder that the key is to have. `entry` is its new setting, or None if the box offers it already."""

    name: str
    path: Path
    entry: dict[str, Any] | None


def sender_file(settings: Settings, name: str) -> Path:
    """Where the assistant's config is kept: in the state folder, which no job can read."""
    return settings.base_dir / "senders" / f"{name}.json"


def choose_key(settings: Settings, name: str, *, readable: bool) -> Key:
    """A new key, or the one that an earlier `connect` made under this name. Nobody else's key is handed out."""
    if (key := settings.keyring.find(name)) is None:
        return new_key(settings, name)
    policy, file = settings.written_policy(key), sender_file(settings, key.name)
    if readable and policy and policy.readable:
        return key
    if not readable and file.is_file() and key.name in read_config(file).get("additional_secrets", {}):
        return key
    raise UsageError(f"The box has a key {name} for another purpose. Pass --name with a new name.")


def plan_offer(
    settings: Settings, folder: Path, name: str | None, access: FolderAccess | None, hidden: Sequence[str]
) -> Offer:
    path = expand_home(folder).resolve()
    if not path.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    for known, offered in settings.folders.items():
        if offered.path.resolve() == path and name in (None, known):
            if offered.writable:
                now = FolderAccess.review if offered.review else FolderAccess.write
            else:
                now = FolderAccess.read
            if access not in (None, now) or not set(hidden) <= set(offered.hidden):
                raise UsageError(
                    f"{path} is offered as {known} on other terms, which may hold for other keys too. Change them with"
                    f" `pigeon config set folders.{known}.SETTING`, or leave out --access and --hide."
                )
            return Offer(known, path, None)
    if not settings.sandboxed and (access is not FolderAccess.write or hidden):
        raise UsageError(
            "Only the sandbox can guard a folder. Set security.modes.confinement to enforce, or pass --access write."
        )
    name = name or re.sub(r"[^A-Za-z0-9._-]+", "-", path.name).strip(".-") or "folder"
    taken = {*settings.folders, *(each.name for each in list_workspaces(settings))}
    if not is_id(name) or name in taken | {recipe.workspace for recipe in settings.recipes.values()}:
        raise UsageError(f"The folder cannot be called {name}. Pass --workspace with a plain name that is not in use.")
    entry: dict[str, Any] = {"path": str(path), "writable": access is not FolderAccess.read, "keys": []}
    entry |= {"review": True} if access in (None, FolderAccess.review) else {}
    return Offer(name, path, entry | ({"hidden": list(hidden)} if hidden else {}))


def write_settings(loaded: Loaded, key: Key, rules: Mapping[str, Any], offer: Offer | None, *, local: bool) -> None:
    """Change the box's config in one edit. With `local`, the box also takes jobs from a folder, which has no login."""
    settings = loaded.settings
    with checked_edit(loaded.path) as config:
        if settings.keyring.find(key.name) is None:
            has_proxy = settings.sandboxed and settings.security.confinement.network != "open"
            add_key(config, key, STARTING_POLICY | ({"may_ask": True} if has_proxy else {}))
            record_login(config, settings, key.name, handed_out=False)
        else:
            change_policy(config, settings, key, {}, ())  # the owner may have renamed or removed its policy
        policy = config["key_policies"][key.name]
        for rule, value in rules.items():
            policy[rule] = _with(policy.get(rule, []), value) if isinstance(value, list) else value
        if offer:
            folders = config.setdefault("folders", {})
            entry = folders.setdefault(offer.name, offer.entry) if offer.entry else folders.get(offer.name, {})
            for section, member, name in ((entry, "keys", key.name), (policy, "allowed_workspaces", offer.name)):
                if section.get(member) is not None:
                    section[member] = _with(section[member], [name])
        if local and "file" not in settings.transports:
            config["transports"] = [*settings.transports, "file"]


def withdraw(loaded: Loaded, offer: Offer) -> None:
    """Take a new folder out of the config again."""
    with checked_edit(loaded.path) as config:
        config.get("folders", {}).pop(offer.name, None)


def _with(listed: Sequence[str], more: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*listed, *more]))
