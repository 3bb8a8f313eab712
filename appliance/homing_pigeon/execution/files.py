"""Put a job's input files into its working folder, and collect its output files."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.execution.run import OutputFile
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.system import fs
from homing_pigeon.workspaces.nofollow import open_nofollow, write_nofollow
from homing_pigeon.workspaces.workdir import Workdir

_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class FetchedFile:
    name: str
    source: bytes | Path  # sent inline, or downloaded
    executable: bool = False

    def open(self) -> io.BytesIO | io.BufferedReader:
        return io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb")

    def sha384(self) -> str:
        with self.open() as content:
            return hashlib.file_digest(content, "sha384").hexdigest()


def place_inputs(inputs: Sequence[FetchedFile], workdir: Workdir, lasting_bytes: Callable[[], int]) -> None:
    """Write the sent files into the working folder. Raises Rejection, before any is written if a rule forbids one."""
    for file in inputs:
        if not workdir.writable or _is_among(workdir.path / file.name, (*workdir.hidden, *workdir.read_only)):
            raise Rejection(f"file {file.name} would go where the owner allows no writing", "policy")
    if inputs and workdir.max_bytes is not None and (workdir.reviewed or not workdir.offered):
        growth = sum(_growth(file, workdir.path) for file in inputs)
        if growth > 0 and lasting_bytes() + growth > workdir.max_bytes:
            limit = f"max_workspace_bytes ({workdir.max_bytes})"
            raise Rejection(f"these files would take the workspace over {limit}; delete files from it", "quota")
    for file in inputs:
        workdir.path.mkdir(exist_ok=True)
        try:
            with file.open() as content:
                write_nofollow(workdir.path, file.name, content, 0o755 if file.executable else None)
        except OSError as error:
            advice = "no part of its path may be a link, and its own name must not be a folder's"
            raise Rejection(f"cannot write file {file.name} ({error.strerror}); {advice}") from None


def collect_outputs(names: Sequence[str], workdir: Workdir, room: int) -> Iterator[OutputFile]:
    for name in dict.fromkeys(names):
        try:
            if _is_among(workdir.path / name, workdir.hidden):
                raise FileNotFoundError(name)
            with open_nofollow(workdir.path, name) as file:
                content = file.read(room + 1)
        except FileNotFoundError:
            yield OutputFile(name, None, "not found")
        except OSError:
            yield OutputFile(name, None, "not a readable regular file; links are not followed")
        else:
            fits = len(content) <= room
            room -= len(content) if fits else 0
            yield OutputFile(name, content) if fits else OutputFile(name, None, "over max_output_file_bytes")


def _growth(file: FetchedFile, root: Path) -> int:
    """How much more disk space the folder takes once the file is in it, with the folders that it needs."""
    size = len(file.source) if isinstance(file.source, bytes) else file.source.stat().st_size
    size += -size % _BLOCK_BYTES
    try:
        with open_nofollow(root, file.name) as replaced:
            return size - fs.fstat(replaced.fileno()).st_blocks * 512
    except OSError:
        return size + _BLOCK_BYTES * sum(not os.path.lexists(root / above) for above in Path(file.name).parents)


def _is_among(path: Path, places: Sequence[Path]) -> bool:
    # Without regard to case, since the folder may be on a disk that has none.
    return any(Path(str(path).casefold()).is_relative_to(str(place).casefold()) for place in places)
