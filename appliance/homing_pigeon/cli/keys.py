"""`pigeon key`."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.cli.asking import tell
from homing_pigeon.cli.connect_setup import sender_file
from homing_pigeon.cli.job_options import json_value
from homing_pigeon.cli.key_handover import Handover
from homing_pigeon.cli.key_list import list_keys
from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json, print_rows
from homing_pigeon.cli.sender_mailbox import SenderMailboxOption, SenderPasswordOption, SenderServerOption
from homing_pigeon.cli.state import describe_effect, open_box
from homing_pigeon.config.loading import Loaded, load, readable_keys
from homing_pigeon.config.logins import mailbox_warning, readable_warning
from homing_pigeon.control import keys
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.edit_effect import effect_of_edit
from homing_pigeon.control.editing import checked_edit
from homing_pigeon.control.locate import NoBox, refuse_deployed
from homing_pigeon.control.operations import keys as operations
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.keys import Key

app = typer.Typer(help="Give each assistant its own key and policy.")


def _repeatable(metavar: str, description: str, name: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{description} Repeatable.")


KindOption = Annotated[list[str] | None, _repeatable("KIND", "Allow only this kind of job.", "--kind")]
RecipeOption = Annotated[list[str] | None, _repeatable("NAME", "Allow this recipe, and no scripts.", "--recipe")]
HostOption = Annotated[list[str] | None, _repeatable("HOST", "Let its jobs reach this host.", "--host")]
MaxTimeoutOption = Annotated[int | None, typer.Option(metavar="SECONDS", help="Its jobs' longest run.")]
ApprovalOption = Annotated[str | None, typer.Option(metavar="WHEN", help="off, flagged or always.")]
PolicyOption = Annotated[str, typer.Option(metavar="JSON", help="Any other keys of its policy.")]
SenderConfigOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Write a config for the assistant's side; print no secret.")
]


@app.command()
def add(
    name: str,
    kind: KindOption = None,
    recipe: RecipeOption = None,
    host: HostOption = None,
    max_timeout: MaxTimeoutOption = None,
    approval: ApprovalOption = None,
    policy: PolicyOption = "{}",
    sender_config: SenderConfigOption = None,
    sender_mailbox: SenderMailboxOption = None,
    sender_password_file: SenderPasswordOption = None,
    sender_imap: SenderServerOption = None,
    sender_smtp: SenderServerOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a key, and print its secret once. A running runner takes it at once."""
    loaded = load(config)
    key = keys.new_key(loaded.settings, name)
    rules = _rules(policy, kind, recipe, host, max_timeout, approval)
    handover = Handover(loaded, sender_config, sender_mailbox, sender_password_file, sender_imap, sender_smtp)
    with checked_edit(loaded.path) as edited:
        keys.add_key(edited, key, rules)
        handover.write(edited, key)
    _warn_if_readable(name, rules)
    _announce(f"Added the key {name}.", loaded, key, handover, as_json=as_json)


@app.command("set")
def set_(
    name: str,
    kind: KindOption = None,
    recipe: RecipeOption = None,
    host: HostOption = None,
    max_timeout: MaxTimeoutOption = None,
    approval: ApprovalOption = None,
    policy: PolicyOption = "{}",
    unset: Annotated[list[str] | None, _repeatable("RULE", "Take this rule out of its policy.", "--unset")] = None,
    sender_config: SenderConfigOption = None,
    sender_mailbox: SenderMailboxOption = None,
    sender_password_file: SenderPasswordOption = None,
    sender_imap: SenderServerOption = None,
    sender_smtp: SenderServerOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a key's policy. Each flag replaces one rule, and the other rules stay."""
    loaded = load(config)
    key, rules = keys.find_key(loaded.settings, name), _rules(policy, kind, recipe, host, max_timeout, approval)
    if not (rules or unset or sender_config):
        raise UsageError("Say what to change, such as --approval always. See `pigeon key set --help`.")
    handover = Handover(loaded, sender_config, sender_mailbox, sender_password_file, sender_imap, sender_smtp)
    with checked_edit(loaded.path) as edited:
        if rules or unset:
            keys.change_policy(edited, loaded.settings, key, rules, unset or ())
        handover.write(edited, key)
    effect = effect_of_edit(loaded.path).about("key_policies")
    entry = next(entry for entry in operations.keys_in(load(config).settings) if entry.name == key.name)
    handover.warn()
    _warn_if_readable(key.name, rules)
    if as_json:
        print_json(asdict(entry) | {"in_force": effect.in_force})
        return
    print(f"Changed the key {key.name}. {describe_effect(effect)}")
    print_rows([asdict(entry)], ("name", "policy"), as_json=False, empty="", limit=None)
    if sender_config:
        print(handover.describe())


@app.command()
def rotate(
    name: str,
    sender_config: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Put the secret in this sender's config, or write a new one.")
    ] = None,
    sender_mailbox: SenderMailboxOption = None,
    sender_password_file: SenderPasswordOption = None,
    sender_imap: SenderServerOption = None,
    sender_smtp: SenderServerOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a key a new secret, and print it once. The old one stops working. Its jobs and workspaces stay."""
    loaded = load(config)
    refuse_deployed(loaded.path)  # its copy of the old secret is the owner's only way to the box
    old = keys.find_key(loaded.settings, name)
    mailbox = (sender_mailbox, sender_password_file, sender_imap, sender_smtp)
    connected = sender_file(loaded.settings, old.name)
    if not (sender_config or sender_mailbox) and connected.exists() and old in readable_keys(connected):
        sender_config = connected
    handover = Handover(loaded, sender_config, *mailbox, replacing=old)
    _record_holders(loaded)
    with keys.rotating(loaded, old) as (edited, key):
        handover.write(edited, key)
    _announce(f"Gave the key {key.name} a new secret.", loaded, key, handover, as_json=as_json)


app.command("list")(list_keys)


@app.command()
def revoke(name: str, config: ConfigOption = None) -> None:
    """Refuse a key from its next message on, and for good. Its running and waiting jobs end."""
    with open_box(config) as client:
        revoked = client.call(operations.revoke, name)
        print(f"Revoked the key {revoked.name}.")
        if revoked.name in revoked.login_holders:
            print(mailbox_warning(client.location.settings_or_defaults().settings, revoked.login_holders))
        if not keys.remove_key(client.location.config, revoked.name, revoked.key_ids):
            print("Its secret is still in the settings, where it no longer works. Replace or remove it there.")


def _rules(
    policy: str,
    kinds: list[str] | None,
    recipes: list[str] | None,
    hosts: list[str] | None,
    max_timeout: int | None,
    approval: str | None,
) -> dict[str, Any]:
    """The members of a policy that the flags give."""
    if not isinstance(rules := json_value(policy, "--policy"), dict):
        raise UsageError("--policy takes a JSON object. See key_policies in docs/settings.md.")
    chosen = {"allowed_kinds": kinds, "allowed_recipes": recipes, "allowed_hosts": hosts, "approval": approval}
    return rules | {rule: value for rule, value in (chosen | {"max_timeout_sec": max_timeout}).items() if value}


def _record_holders(loaded: Loaded) -> None:
    """Have even a stopped box note whose each secret is. That is how a rotated key keeps its identity."""
    with suppress(NoBox):
        ControlClient(loaded.path).call(operations.list_keys)


def _warn_if_readable(name: str, rules: dict[str, Any]) -> None:
    if rules.get("readable"):
        tell(readable_warning(name))


def _announce(done: str, loaded: Loaded, key: Key, handover: Handover, *, as_json: bool) -> None:
    """Say whether a new secret is in force, and print it unless it went into a sender's config."""
    _record_holders(loaded)
    effect = effect_of_edit(loaded.path).about(f"additional_secrets.{key.name}")
    handover.warn()
    if as_json:
        secret = {} if handover.path else {"secret": key.secret}
        print_json({"name": key.name, "key_id": key.fingerprint, "in_force": effect.in_force} | secret)
        return
    print(f"{done} {describe_effect(effect)}")
    if handover.path:
        print(handover.describe())
    else:
        print(f"Whoever has this secret can run jobs here, within the key's policy:\n{key.secret}")
