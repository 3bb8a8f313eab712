"""List and revoke keys. Adding and changing one edits the config, which `homing_pigeon.control.keys` does."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from homing_pigeon.config.status import ConfigStatus
from homing_pigeon.control.registry import Control, operation, operation_without_settings
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.keys import Keyring
from homing_pigeon.store import revocations

if TYPE_CHECKING:
    from homing_pigeon.config.settings import Settings


@dataclass(frozen=True)
class KeyEntry:
    name: str
    key_id: str  # the fingerprint of its secret
    # `denied` has no policy under key_policies_default_deny. The last two are in the file, and not in force.
    state: Literal["active", "denied", "revoked", "waiting", "refused"]
    policy: dict[str, Any] | None


@dataclass(frozen=True)
class KeyList:
    keys: list[KeyEntry]
    config: ConfigStatus


@dataclass(frozen=True)
class Revocation:
    name: str
    key_ids: list[str]  # more than one if the config has a secret for it that is not in force yet
    login_holders: list[str]  # the keys that were given the mailbox's login, which no revocation takes back


@operation
def list_keys(control: Control) -> KeyList:
    """Every key, with the policy that is in force for it. No secret is in it."""
    from homing_pigeon.config.loading import readable_keys

    control.context.principals.all()  # records each holder, so that it is still known after a rotation
    config, status = control.context.config, control.context.config.status()
    entries = {entry.key_id: entry for entry in keys_in(control.settings)}
    for key in readable_keys(config.loaded.path):
        waits = f"additional_secrets.{key.name}" in status.waiting or not status.refused
        entries.setdefault(
            key.fingerprint, KeyEntry(key.name, key.fingerprint, "waiting" if waits else "refused", None)
        )
    for fingerprint, name in revocations.revoked_keys(control.db).items():
        entries[fingerprint] = KeyEntry(name, fingerprint, "revoked", None)
    return KeyList(list(entries.values()), status)


@operation_without_settings
def revoke(control: Control, name: str) -> Revocation:
    """Refuse a key's messages from now on and for good, and end its running and waiting jobs."""
    from homing_pigeon.config.loading import readable_keys
    from homing_pigeon.transports.email.holders import login_holders

    name, settings = name.strip(), control.settings
    known = Keyring([*settings.keyring, *readable_keys(control.context.config.loaded.path)])
    names = {key.fingerprint: key.name for key in known if name and key.answers_to(name)}
    # With a broken config, the state is all that knows the key.
    names = names or revocations.last_known_key(control.db, name.encode(errors="replace").decode())
    if not names:
        raise UsageError(f"There is no key {name}. See `pigeon key list`.")
    with control.db.transaction():
        for fingerprint, key_name in names.items():
            revocations.revoke_fingerprint(control.db, fingerprint, key_name)
            control.audit("revoked", key_name, fingerprint)
    control.apply()
    return Revocation(next(iter(names.values())), list(names), login_holders(settings, control.db))


def keys_in(settings: "Settings") -> list[KeyEntry]:
    entries = []
    for key in settings.keyring:
        policy = settings.written_policy(key)
        denied = policy is None and settings.key_policies_default_deny
        rules = policy.model_dump(exclude_unset=True) if policy else None
        entries.append(KeyEntry(key.name, key.fingerprint, "denied" if denied else "active", rules))
    return entries
