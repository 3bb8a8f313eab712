"""The mailbox that `pigeon key add --sender-config` gives to a sender: one of its own, or else the box's."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.cli.asking import ask, read_secret, tell
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.fields import is_address
from homing_pigeon.store.database import FILE_NAME, Database
from homing_pigeon.transports.email.holders import SETTING, login_holders
from homing_pigeon.transports.email.providers import provider_for

SenderMailboxOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="The sender's own mailbox, so that it gets no login of the box.")
]
SenderPasswordOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="That mailbox's app password. - is standard input.")
]
SenderServerOption = Annotated[
    str | None, typer.Option(metavar="HOST[:PORT]", help="That mailbox's server. Default: its provider's.")
]

_SERVER_SETTINGS = {"imap_host", "imap_port", "smtp_host", "smtp_port", "mail_tls_required"}


def own_mailbox(
    box: Settings, address: str | None, password_file: Path | None, imap: str | None, smtp: str | None
) -> dict[str, Any] | None:
    """The mail settings of a sender that has a mailbox of its own, or None if the flags name none."""
    if address is None:
        if password_file or imap or smtp:
            raise UsageError("The --sender-password-file, -imap and -smtp flags need --sender-mailbox.")
        return None
    address = address.strip()
    _check_address(box, address)
    values: dict[str, Any] = {"box_address": box.mailbox_user, "mailbox_user": address}
    if _domain(address) == _domain(box.mailbox_user or ""):
        values |= box.model_dump(include=_SERVER_SETTINGS, exclude_defaults=True)
    values |= server_settings("imap", imap, "--sender-imap") | server_settings("smtp", smtp, "--sender-smtp")
    provider = provider_for(address, values.get("imap_host"))
    if not (provider or {"imap_host", "smtp_host"} <= values.keys()):
        raise UsageError(f"{address} is at no provider that we know. Pass --sender-imap and --sender-smtp.")
    if provider and provider.password_help is None:
        tell(f"{provider.name} takes no passwords. Before its first use, run `pigeon login` with the sender's config.")
        return values | {"auth": "oauth"}
    question = f"The app password of {address}"
    password = read_secret(password_file) if password_file else ask(question, "--sender-password-file", hidden=True)
    if box.mailbox_password and "".join(password.split()) == "".join(box.mailbox_password.get_secret_value().split()):
        raise UsageError("That is the password of the box's own mailbox. Use another account, not an alias of it.")
    return values | {"mailbox_password": password}


def _check_address(box: Settings, address: str) -> None:
    if not is_address(address):
        raise UsageError("--sender-mailbox takes one plain address, such as helper@example.org.")
    if "email" not in box.transports:
        raise UsageError("This box reads no mail. Add `email` to its transports, or leave out --sender-mailbox.")
    if box.mail_send == "append":
        raise UsageError(f"No reply could reach {address} while the box's mail_send is append. Change that first.")
    if address.lower() == (box.mailbox_user or "").lower():
        raise UsageError(f"{address} is the box's own mailbox. Give the sender another one.")
    listed = address.lower() in box.trusted_senders
    if listed and box.chat.by_mail:
        raise UsageError(
            f"{address} is in trusted_senders, so its login would let the sender speak as you."
            " Give the sender another mailbox."
        )
    if box.require_trusted_sender and not listed:
        tell(f"require_trusted_sender is on, so the box refuses mail from {address} until trusted_senders lists it.")


def _domain(address: str) -> str:
    return address.lower().rpartition("@")[2]


def server_settings(kind: str, given: str | None, flag: str) -> dict[str, Any]:
    """The `imap` or `smtp` settings for a HOST or HOST:PORT that was given with `flag`."""
    if given is None:
        return {}
    host, colon, port = given.strip().partition(":")
    if not host or (colon and not (port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536)):
        raise UsageError(f"{flag} takes HOST or HOST:PORT, such as mail.example.org.")
    return {f"{kind}_host": host} | ({f"{kind}_port": int(port)} if port else {})


def current_holders(box: Settings) -> list[str]:
    """`login_holders` for a command, which must not create a state that does not exist."""
    if box.mailbox_login_holders is not None or not (box.base_dir / FILE_NAME).exists():
        return login_holders(box, None)
    with closing(Database(box.base_dir)) as db:
        return login_holders(box, db)


def record_login(edited: dict[str, Any], box: Settings, name: str, *, handed_out: bool) -> None:
    """Write into the box's config whether the new key `name` got the mailbox's login. `box` does not have it yet."""
    if "email" in box.transports:
        edited[SETTING] = list(dict.fromkeys([*current_holders(box), *([name] if handed_out else [])]))
