"""`pigeon key`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.cli.asking import tell
from homing_pigeon.cli.job_options import json_value
from homing_pigeon.cli.options import ConfigOption, JsonOption
from homing_pigeon.cli.printing import print_json, print_rows
from homing_pigeon.cli.sender_mailbox import (
    SenderMailboxOption,
    SenderPasswordOption,
    SenderServerOption,
    current_holders,
    own_mailbox,
    record_login,
)
from homing_pigeon.cli.state import open_context
from homing_pigeon.config.file import editing_config, write_config
from homing_pigeon.config.loading import Loaded, check_edit, load
from homing_pigeon.config.logins import mailbox_warning, shared_logins
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.errors import ConfigError, UsageError
from homing_pigeon.protocol.framing import is_id
from homing_pigeon.protocol.keys import DEFAULT_KEY, Key
from homing_pigeon.sender.sender_config import box_login, client_config
from homing_pigeon.store import audit, revocations
from homing_pigeon.store.wakeup import wake_runner

app = typer.Typer(help="Give each assistant its own key and policy.")


def _repeatable(metavar: str, description: str, name: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{description} Repeatable.")


@app.command()
def add(
    name: str,
    kind: Annotated[list[str] | None, _repeatable("KIND", "Allow only this kind of job.", "--kind")] = None,
    recipe: Annotated[list[str] | None, _repeatable("NAME", "Allow this recipe, and no scripts.", "--recipe")] = None,
    host: Annotated[list[str] | None, _repeatable("HOST", "Let its jobs reach this host.", "--host")] = None,
    max_timeout: Annotated[int | None, typer.Option(metavar="SECONDS", help="Its jobs' longest run.")] = None,
    approval: Annotated[str | None, typer.Option(metavar="WHEN", help="off, flagged or always.")] = None,
    policy: Annotated[str, typer.Option(metavar="JSON", help="Any other keys of its policy.")] = "{}",
    sender_config: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write a config for the assistant's side; print no secret.")
    ] = None,
    sender_mailbox: SenderMailboxOption = None,
    sender_password_file: SenderPasswordOption = None,
    sender_imap: SenderServerOption = None,
    sender_smtp: SenderServerOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a key, and print its secret once. The runner takes it after a restart."""
    loaded = load(config)
    if not is_id(name) or name.startswith(("k-", "_")) or name == DEFAULT_KEY or loaded.settings.keyring.find(name):
        raise UsageError(f"Choose another name than {name!r}: a new one, of letters, digits, dots and dashes.")
    if sender_config and sender_config.exists():
        raise UsageError(f"{sender_config} exists. Choose another path.")
    if not isinstance(rules := json_value(policy, "--policy"), dict):
        raise UsageError("--policy takes a JSON object. See key_policies in docs/settings.md.")
    chosen = {"allowed_kinds": kind, "allowed_recipes": recipe, "allowed_hosts": host, "approval": approval}
    rules |= {rule: value for rule, value in (chosen | {"max_timeout_sec": max_timeout}).items() if value}
    if sender_mailbox and not sender_config:
        raise UsageError("--sender-mailbox goes into a sender's config. Pass --sender-config PATH too.")
    own = own_mailbox(loaded.settings, sender_mailbox, sender_password_file, sender_imap, sender_smtp)
    shared = box_login(loaded.settings) if sender_config and not own else None
    key = Key(name, new_secret())
    with editing_config(loaded.path) as edited:
        edited.setdefault("additional_secrets", {})[name] = key.secret
        edited.setdefault("key_policies", {})[name] = rules
        record_login(edited, loaded.settings, name, handed_out=bool(shared))
        changed = check_edit(edited, loaded.path)
        if shared and name not in (changed.mailbox_login_holders or ()):
            raise UsageError("The environment sets mailbox_login_holders, so the key cannot be added to it. Unset it.")
        if sender_config:
            write_config(sender_config, client_config(loaded.settings, key, own or shared))
    if shared:
        tell(mailbox_warning(changed, changed.mailbox_login_holders or ()))
        tell("With --sender-mailbox, a sender uses a mailbox of its own and gets no login of the box.")
    for _, warning in shared_logins(changed) if sender_config and not own else ():
        tell(warning)
    if as_json:
        print_json({"name": name, "key_id": key.fingerprint} | ({} if sender_config else {"secret": key.secret}))
        return
    print(f"Added the key {name}. Restart the runner to take it.")
    if sender_config:
        login = f"the login of {own['mailbox_user']}" if own else "the transport's login"
        print(f"{sender_config} holds its secret and {login}. Use it with --config.")
    else:
        print(f"Whoever has this secret can run jobs here, within the key's policy:\n{key.secret}")


@app.command("list")
def list_(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List keys and their policies. No secret is shown."""
    context = open_context(config)
    settings, revoked = context.settings, revocations.revoked_keys(context.db)
    rows: dict[str, dict[str, Any]] = {}
    for key in settings.keyring:
        policy = settings.written_policy(key)
        rules = policy.model_dump(exclude_unset=True) if policy else None
        state = "denied" if policy is None and settings.key_policies_default_deny else "active"
        rows[key.fingerprint] = {"name": key.name, "key_id": key.fingerprint, "state": state, "policy": rules}
    for fingerprint, name in revoked.items():
        rows[fingerprint] = {"name": name, "key_id": fingerprint, "state": "revoked", "policy": None}
    print_rows(list(rows.values()), ("name", "key_id", "state", "policy"), as_json=as_json, empty="No keys.")


@app.command()
def revoke(name: str, config: ConfigOption = None) -> None:
    """Stop hearing a key, from its next message on and for good. Its running and waiting jobs end."""
    context = open_context(config)
    settings = context.settings
    if (key := settings.keyring.find(name)) is None:
        raise UsageError(f"There is no key {name}. See `pigeon key list`.")
    revocations.revoke(context.db, key)
    audit.record(context.db, "revoked", key.name, key.fingerprint, keep=settings.security.audit_max_lines)
    wake_runner(settings.base_dir)
    print(f"Revoked the key {key.name}.")
    if key.name in (holders := current_holders(settings)):
        print(mailbox_warning(settings, holders))
    if not _removed_from_file(key, context.config.loaded):
        print("Its secret is still in the settings, where it no longer works. Replace or remove it there.")


def _removed_from_file(key: Key, loaded: Loaded) -> bool:
    try:
        with editing_config(loaded.path) as edited:
            for section in ("additional_secrets", "additional_secrets_files", "key_policies"):
                edited[section] = {n: value for n, value in edited.get(section, {}).items() if not key.answers_to(n)}
                if not edited[section]:
                    del edited[section]
            if check_edit(edited, loaded.path).keyring.find(key.fingerprint):
                raise ConfigError("it comes from elsewhere")
    except ConfigError:
        return False
    return True
