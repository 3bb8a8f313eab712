"""Where the folders are, and what replies are called."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.system.names import path_fault


def folders(settings: Settings) -> tuple[Path, Path]:
    """The inbox and the outbox."""
    chosen = settings.transport_file
    return chosen.inbox_dir or settings.base_dir / "inbox", chosen.outbox_dir or settings.base_dir / "outbox"


def reply_paths(outbox: Path, ident: str) -> Iterator[Path]:
    if path_fault(f"{ident}.txt"):  # on Windows, `nul.result.txt` is a device
        ident = f"_{ident}"
    yield outbox / f"{ident}.result.txt"
    for number in itertools.count(2):
        yield outbox / f"{ident}.result-{number}.txt"
