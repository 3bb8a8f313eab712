"""What a backup holds. It is a gzipped tar of the manifest, then the config, then the state folder."""

from fnmatch import fnmatch
from pathlib import Path

from homing_pigeon.config.loading import Loaded
from homing_pigeon.control.locate import CONFIG_POINTER
from homing_pigeon.control.wire import SOCKET_NAME
from homing_pigeon.store import rollback

FORMAT = 1
MANIFEST = "pigeon-backup.json"  # holds the format, the config's text, and the config with its secret files read in
STATE = "state"
MAX_DEPTH = 256  # of folders in the state folder

# These belong to one machine or one run of the runner, or hold messages in transit.
_LOCAL = (
    *("runner.lock", SOCKET_NAME, CONFIG_POINTER, rollback.FILE_NAME, "sandbox", "trial-*", "lost+found"),
    *("inbox", "outbox", "local-inbox", "damaged-*", "replaced-*", ".restore-*", ".backup-*", ".*.part"),
)


def state_entries(base_dir: Path, loaded: Loaded) -> list[str]:
    """The names in the state folder that a backup saves and a restore replaces."""
    folders = loaded.settings.transport_file
    others = [path.resolve() for path in (*loaded.files, folders.inbox_dir, folders.outbox_dir) if path]
    return sorted(
        entry.name
        for entry in base_dir.resolve().iterdir()
        if not is_local(entry.name) and not any(path.is_relative_to(entry) for path in others)
    )


def is_local(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in _LOCAL)
