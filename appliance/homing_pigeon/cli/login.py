"""`pigeon login`: sign in with a browser, so that no account password is stored."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.atomic import write_atomically
from homing_pigeon.cli.asking import tell
from homing_pigeon.cli.mail_setup import (
    ClientIdOption,
    ClientSecretOption,
    DeviceCodeOption,
    MailSendOption,
    NoCheckOption,
    sign_in,
    try_mailbox,
)
from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.config.file import default_config_path, editing_config, read_config
from homing_pigeon.config.layers import Layers
from homing_pigeon.errors import ConfigError, Unavailable, UsageError
from homing_pigeon.system.home import expand_home

TOKEN = "oauth_refresh_token"


class LoginProvider(StrEnum):
    google = "google"
    microsoft = "microsoft"


def login(
    config: ConfigOption = None,
    provider: Annotated[
        LoginProvider | None, typer.Option(case_sensitive=False, help="Default: told from the mailbox.")
    ] = None,
    client_id: ClientIdOption = None,
    client_secret_file: ClientSecretOption = None,
    device_code: DeviceCodeOption = False,
    mail_send: MailSendOption = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write the token here and leave the config alone.")
    ] = None,
    no_check: NoCheckOption = False,
) -> None:
    """Sign in to Google or Microsoft mail, and store a token in place of the password."""
    path = expand_home(config or default_config_path())
    written = read_config(path) if config or path.exists() else {}
    values = _current_values(written, path)
    destination = _destination(written, path, token_file)
    changes = {name: str(choice) for name, choice in (("oauth_provider", provider), ("mail_send", mail_send)) if choice}
    changes |= sign_in(values | changes, client_id, client_secret_file, device_code=device_code)
    values |= changes
    if not no_check:
        try:
            try_mailbox(values)
        except Unavailable as error:
            raise Unavailable(f"{error}\nNothing was changed. Did you sign in as {values['mailbox_user']}?") from None
    del changes[TOKEN]
    if destination:
        write_atomically(destination, f"{values[TOKEN]}\n".encode())
    if token_file:
        tell(f"Wrote the token to {token_file}. Give the runner that file as {TOKEN}_file, and these settings:")
        for name, value in changes.items():
            tell(f"  {name}: {'the one that you gave' if name.endswith('secret') else value}")
    else:
        _save(path, changes if destination else changes | {TOKEN: values[TOKEN]})
        tell(f"Signed in as {values['mailbox_user']}; {path} holds no password now. Restart the runner to use it.")


def _current_values(written: dict[str, Any], path: Path) -> dict[str, Any]:
    """The settings as they stand, unchecked. `load` would refuse a config that has no credentials yet."""
    layers = Layers()
    layers.add(written, "config file", path.parent)
    layers.add_environment(os.environ)
    if not layers.values.get("mailbox_user"):
        raise ConfigError(f"No mailbox is set in {path}. Run `pigeon init --login`, or set PIGEON_MAILBOX_USER.")
    return layers.values


def _destination(written: dict[str, Any], path: Path, token_file: Path | None) -> Path | None:
    """The token's own file, if it has one. Settled first, so that no sign-in is made and then lost."""
    overridden = any(os.environ.get(f"PIGEON_{TOKEN.upper()}{ending}") for ending in ("", "_FILE"))
    if not token_file and (overridden or not path.exists()):
        raise UsageError("The settings come from the environment, which cannot be changed here. Pass --token-file.")
    named = written.get(f"{TOKEN}_file")
    destination = token_file or (path.parent / expand_home(str(named)) if named else None)
    for file in filter(None, (destination, None if token_file else path)):
        if not os.access(file.resolve().parent, os.W_OK):
            raise UsageError(f"Cannot write {file}. Pass --token-file with a place that can be written.")
    return destination.resolve() if destination else None


def _save(path: Path, changes: dict[str, Any]) -> None:
    with editing_config(path) as written:
        for name in ("mailbox_password", "mailbox_password_file", *(f"{changed}_file" for changed in changes)):
            written.pop(name, None)
        written.update(changes)
