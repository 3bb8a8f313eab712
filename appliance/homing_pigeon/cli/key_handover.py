"""The config for an assistant's side that `pigeon key add`, `set` and `rotate` write with --sender-config."""

from pathlib import Path
from typing import Any

from homing_pigeon.cli.asking import tell
from homing_pigeon.cli.sender_mailbox import own_mailbox, record_login
from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.loading import Loaded, check_edit, readable_keys
from homing_pigeon.config.logins import mailbox_warning, shared_logins
from homing_pigeon.control.keys import put_secret
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.keys import Key
from homing_pigeon.sender.sender_config import box_login, client_config


class Handover:
    """Building it checks the flags and changes nothing. `path` is None if no sender's config was asked for.

    An existing file is accepted only if it holds the key `replacing`. Then only the secret in it changes.
    """

    def __init__(
        self,
        box: Loaded,
        path: Path | None,
        mailbox: str | None,
        password_file: Path | None,
        imap: str | None,
        smtp: str | None,
        replacing: Key | None = None,
    ) -> None:
        self.path, self._box, self._settings = path, box, box.settings
        self._updates = bool(path and path.exists())
        if path and self._updates and (mailbox or replacing not in readable_keys(path) or path.samefile(box.path)):
            raise UsageError(f"{path} exists. Choose another path.")
        if mailbox and not path:
            raise UsageError("--sender-mailbox goes into a sender's config. Pass --sender-config PATH too.")
        self._own = own_mailbox(box.settings, mailbox, password_file, imap, smtp)
        self._shares_logins = bool(path) and not (self._own or self._updates)
        self._box_login = box_login(box.settings) if self._shares_logins else None

    def write(self, edited: dict[str, Any], key: Key) -> None:
        """Call it inside the edit of the box's config, which records whether the key got the mailbox's login."""
        record_login(edited, self._box.settings, key.name, handed_out=bool(self._box_login))
        self._settings = check_edit(edited, self._box.path)
        if self._box_login and key.name not in (self._settings.mailbox_login_holders or ()):
            raise UsageError("The environment sets mailbox_login_holders, so the key cannot be added to it. Unset it.")
        if self.path and self._updates:
            put_secret(config := read_config(self.path), key.name, key.secret)
            write_config(self.path, config)
        elif self.path:
            write_config(self.path, client_config(self._box.settings, key, self._own or self._box_login))

    def warn(self) -> None:
        """Say on standard error what the logins that were handed out allow."""
        if self._box_login:
            tell(mailbox_warning(self._settings, self._settings.mailbox_login_holders or ()))
            tell("With --sender-mailbox, a sender uses a mailbox of its own and gets no login of the box.")
        for _, warning in shared_logins(self._settings) if self._shares_logins else ():
            tell(warning)

    def describe(self) -> str:
        if self._updates:
            return f"{self.path} now holds the new secret. Restart the assistant or gateway that uses it."
        login = f"the login of {self._own['mailbox_user']}" if self._own else "the transport's login"
        return f"{self.path} holds its secret and {login}. Use it with --config."
