"""A job's files: fetching them, putting them in place, and bringing its outputs home."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from homing_pigeon.config.settings import Settings
from homing_pigeon.execution.run import OutputFile
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.messages import InputFile, Job
from homing_pigeon.workspaces.nofollow import open_nofollow, write_nofollow
from homing_pigeon.workspaces.workdir import Workdir


@dataclass(frozen=True)
class FetchedFile:
    name: str
    source: bytes | Path  # sent inline, or downloaded

    def open(self) -> io.BytesIO | io.BufferedReader:
        return io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb")

    def sha384(self) -> str:
        with self.open() as content:
            return hashlib.file_digest(content, "sha384").hexdigest()


def fetch_script(job: Job, settings: Settings, stopped: Callable[[], bool]) -> bytes:
    if job.script_url is None:
        script = (job.script or "").encode()
    else:
        sink = io.BytesIO()
        _download("script_url", job.script_url, sink, settings.max_script_bytes, settings, stopped)
        script = sink.getvalue()
    if job.script_sha384 is not None and hashlib.sha384(script).hexdigest() != job.script_sha384:
        raise Rejection("the script does not match script_sha384")
    return script


def fetch_inputs(
    files: Sequence[InputFile], folder: Path, settings: Settings, stopped: Callable[[], bool]
) -> Iterator[FetchedFile]:
    """Downloads wait in `folder`, out of every job's reach, until this one is cleared to run."""
    room = settings.max_download_bytes
    for number, file in enumerate(files):
        if file.url is None:
            fetched = FetchedFile(file.name, file.content or b"")
        else:
            folder.mkdir(parents=True, exist_ok=True)
            fetched = FetchedFile(file.name, folder / str(number))
            with (folder / str(number)).open("wb") as sink:
                _download(f"file {file.name}", file.url, sink, room, settings, stopped)
                room -= sink.tell()
        if file.sha384 is not None and fetched.sha384() != file.sha384:
            raise Rejection(f"file {file.name} does not match its sha384")
        yield fetched


def place_inputs(inputs: Sequence[FetchedFile], workdir: Workdir) -> None:
    for file in inputs:
        if not workdir.writable or _is_hidden(file.name, workdir):
            raise Rejection(f"file {file.name} would go where the owner allows no writing", "policy")
    for file in inputs:
        workdir.path.mkdir(exist_ok=True)
        try:
            with file.open() as content:
                write_nofollow(workdir.path, file.name, content)
        except OSError as error:
            advice = "no part of its path may be a link, and its own name must not be a folder's"
            raise Rejection(f"cannot write file {file.name} ({error.strerror}); {advice}") from None


def collect_outputs(names: Sequence[str], workdir: Workdir, room: int) -> Iterator[OutputFile]:
    for name in dict.fromkeys(names):
        try:
            if _is_hidden(name, workdir):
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


def _is_hidden(name: str, workdir: Workdir) -> bool:
    # Without regard to case, since the folder may be on a disk that has none.
    path = Path(str(workdir.path / name).casefold())
    return any(path.is_relative_to(str(hidden).casefold()) for hidden in workdir.hidden)


def _download(what: str, url: str, sink: BinaryIO, limit: int, settings: Settings, stopped: Callable[[], bool]) -> None:
    from homing_pigeon.execution.network.download import DownloadError, download

    try:
        download(url, sink, limit=limit, allowed_hosts=settings.allowed_download_hosts, stopped=stopped)
    except DownloadError as error:
        raise Rejection(f"{what}: {error}", "download") from None
