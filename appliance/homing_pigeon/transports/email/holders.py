"""Which keys were given the login of the box's mailbox.

Whoever has that login can put any mail in the inbox, with any headers, and nothing tells it from mail that the
provider delivered. So no mail counts as the owner's while there is such a key.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from homing_pigeon.config.file import read_config
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.store.database import Database
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.store.revocations import revoked_keys

SETTING = "mailbox_login_holders"
_PREDATES_RECORD = "predates_record"


def login_holders(settings: Settings, db: Database | None) -> list[str]:
    """The names in `mailbox_login_holders`, or else those of all the keys that may have been given the login.

    Release 1.0.0 wrote the login into every sender config and kept no record. A revoked key counts too, since
    revoking it changes no password. `db` is None for a box that has never run.
    """
    if settings.mailbox_login_holders is not None:
        return list(settings.mailbox_login_holders)
    kv = KeyValueStore(db, "transport.email.") if db else None
    if "email" not in settings.transports or not _may_predate_record(settings, kv):
        return []
    sensors = {sensor.key_id for sensor in settings.sensors.values()}
    named = [name for name in settings.additional_secrets if name not in sensors]
    return list(dict.fromkeys([*named, *(revoked_keys(db).values() if db else ())]))


def note_first_reading(settings: Settings, kv: KeyValueStore) -> None:
    """Before the mailbox is read, store whether this box may date from 1.0.0, so that no later edit hides that."""
    if kv.get(_PREDATES_RECORD) is None:
        kv.set(_PREDATES_RECORD, _may_predate_record(settings, kv))


def _may_predate_record(settings: Settings, kv: KeyValueStore | None) -> bool:
    """A box is known to be newer than 1.0.0 only if it had `chat.proposals` before it first read any mail."""
    if kv and (noted := kv.get(_PREDATES_RECORD)) is not None:
        return bool(noted)
    return not settings.chat.proposals or bool(kv and kv.get("cursor.INBOX"))


class LoginHolders:
    """The holders while the runner runs.

    A new sender config works at once, so the config file is read for each mail. No name is dropped before a restart,
    because until then the runner may be signed in with the password that was handed out.
    """

    def __init__(self, at_start: Sequence[str], config_file: Path | None) -> None:
        self._names = set(at_start)
        self._config_file = config_file

    def __call__(self) -> list[str]:
        with suppress(ConfigError):  # there may be no file, and no key can be added to a broken one
            listed = read_config(self._config_file).get(SETTING) if self._config_file else None
            self._names.update(map(str, listed if isinstance(listed, list) else ()))
        return sorted(self._names)
