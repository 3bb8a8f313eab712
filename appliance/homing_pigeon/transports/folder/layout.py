"""Where the folders are, and what replies are called."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from homing_pigeon.config.settings import Settings


def folders(settings: Settings) -> tuple[Path, Path]:
    """The inbox and the outbox."""
    chosen = settings.transport_file
    return chosen.inbox_dir or settings.base_dir / "inbox", chosen.outbox_dir or settings.base_dir / "outbox"


def reply_paths(outbox: Path, ident: str) -> Iterator[Path]:
    yield outbox / f"{ident}.result.txt"
    for number in itertools.count(2):
        yield outbox / f"{ident}.result-{number}.txt"
