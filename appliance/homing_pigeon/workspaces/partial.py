"""Files that arrive in pieces, kept by digest until they are whole, so that a broken transfer can go on later."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from homing_pigeon.workspaces.errors import FileError
from homing_pigeon.workspaces.trees import tree_bytes

KEPT_SEC = 86_400


class PartialFiles:
    """`folder` must be out of every job's reach. It is made when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def received(self, sha384: str) -> int:
        try:
            return (self._folder / sha384).stat().st_size
        except FileNotFoundError:
            return 0

    def size(self) -> int:
        return tree_bytes(self._folder)

    def add(self, sha384: str, offset: int, content: bytes) -> int:
        """Keep what a piece adds to the end, and return how many bytes are there. A piece after a gap adds nothing."""
        have = self.received(sha384)
        if offset <= have:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (self._folder / sha384).open("ab") as file:
                have += file.write(content[have - offset :])
        return have

    @contextmanager
    def take(self, sha384: str, path: str) -> Iterator[BinaryIO]:
        """Open a whole file once its digest is checked, and discard it afterwards. `path` names it in an error."""
        kept = self._folder / sha384
        with kept.open("rb") as file:
            try:
                check_digest(path, hashlib.file_digest(file, "sha384").hexdigest(), sha384)
                file.seek(0)
                yield file
            finally:
                file.close()  # Windows removes no file that is open
                kept.unlink()

    def sweep(self) -> None:
        """Discard what nothing has added to for a day, and the folder once it is empty."""
        with suppress(OSError):
            for file in self._folder.iterdir():
                if time.time() - file.stat().st_mtime > KEPT_SEC:
                    file.unlink()
            self._folder.rmdir()


def check_digest(path: str, found: str, expected: str) -> None:
    if found != expected:
        raise FileError(path, "it does not match its digest, so it may have changed on the way; try again")


def transfers_folder(base_dir: Path) -> Path:
    """Holds a folder of unfinished files for each key."""
    return base_dir / "transfers"
