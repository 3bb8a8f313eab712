"""Finding a transport by name. Each is imported only when it is used."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from homing_pigeon.config.settings import Settings
from homing_pigeon.context import AppContext
from homing_pigeon.events import Events
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.store.database import Database
from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.store.revocations import is_revoked
from homing_pigeon.transports.email.holders import LoginHolders, login_holders
from homing_pigeon.transports.interface import Channel, Transport, TransportContext

# Each package has `transport.open_transport(name, context)` and `channel.open_channel(name, settings, derive)`.
_PACKAGES = {"email": "email", "file": "folder", "nats": "nats", "dtls": "dtls", "queues": "queue"}


def open_transport(
    name: str,
    settings: Settings,
    db: Database,
    events: Events,
    config_files: Sequence[Path] = (),
    keys: Callable[[], Keyring] | None = None,
) -> Transport:
    """Build the runner's end of a transport.

    `keys` gives the current keys, if they may differ from those in `settings`.
    """

    def derive(purpose: str) -> list[bytes]:
        return [_derived(key, purpose) for key in (keys() if keys else settings.keyring) if not is_revoked(db, key)]

    holders = LoginHolders(login_holders(settings, db), next(iter(config_files), None))
    context = TransportContext(
        settings.without_keys(), KeyValueStore(db, f"transport.{name}."), events, derive, config_files, holders
    )
    transport: Transport = _module(name, "transport").open_transport(name, context)
    return transport


def open_box_transport(name: str, app: AppContext) -> Transport:
    """A transport that follows the box's keys as they are added, rotated and removed."""
    files = app.config.loaded.files
    return open_transport(name, app.settings, app.db, app.events, files, lambda: app.settings.keyring)


def open_channel(name: str, settings: Settings, key: Key) -> Channel:
    channel: Channel = _module(name, "channel").open_channel(name, settings.without_keys(), partial(_derived, key))
    return channel


def _module(name: str, part: str) -> ModuleType:
    return import_module(f"homing_pigeon.transports.{_PACKAGES.get(name, 'extension')}.{part}")


def _derived(key: Key, purpose: str) -> bytes:
    return HKDF(SHA384(), 32, None, f"homing-pigeon transport v1 {purpose}".encode()).derive(key.secret.encode())
