"""Download a job's script and files. The time that this takes counts against the job's timeout."""

import hashlib
import io
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from homing_pigeon.execution.files import FetchedFile
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection


def check_script_digest(script: bytes, sha384: str | None) -> None:
    if sha384 is not None and hashlib.sha384(script).hexdigest() != sha384:
        raise Rejection("the script does not match script_sha384")


class Fetcher:
    """Downloads for one job. Its methods raise Rejection."""

    def __init__(self, spec: JobSpec, cancel_token: CancelToken) -> None:
        self._spec, self._cancel_token = spec, cancel_token
        self.seconds_left = spec.timeout_sec

    def with_script(self) -> JobSpec:
        """The spec, with its script among its programs if that had to be downloaded."""
        spec = self._spec
        if spec.script_url is None:
            return spec
        sink = io.BytesIO()
        self._download("script_url", spec.script_url, sink, spec.settings.max_script_bytes)
        check_script_digest(sink.getvalue(), spec.script_sha384)
        spec = spec.with_script(sink.getvalue(), interpreter_is_named=bool(spec.job.interpreter))
        spec.check_programs(spec.programs)
        return spec

    def files(self, folder: Path) -> Iterator[FetchedFile]:
        """Downloads go into `folder`, which no job can reach."""
        room = self._spec.settings.max_download_bytes
        for number, file in enumerate(self._spec.files):
            if file.url is None:
                fetched = FetchedFile(file.name, file.content or b"", file.executable)
            else:
                folder.mkdir(parents=True, exist_ok=True)
                fetched = FetchedFile(file.name, folder / str(number), file.executable)
                with (folder / str(number)).open("wb") as sink:
                    self._download(f"file {file.name}", file.url, sink, room)
                    room -= sink.tell()
            if file.sha384 is not None and fetched.sha384() != file.sha384:
                raise Rejection(f"file {file.name} does not match its sha384")
            yield fetched

    def _download(self, what: str, url: str, sink: BinaryIO, limit: int) -> None:
        from homing_pigeon.execution.network.download import DownloadError, download

        deadline, failure = time.monotonic() + self.seconds_left, None
        try:
            download(
                url,
                sink,
                limit=limit,
                allowed_hosts=self._spec.settings.allowed_download_hosts,
                stopped=lambda: self._cancel_token.halt is not None or time.monotonic() >= deadline,
            )
        except DownloadError as error:
            failure = str(error)
        self.seconds_left = deadline - time.monotonic()
        if self.seconds_left <= 0:
            raise Rejection(f"{what}: the download used up timeout_sec ({self._spec.timeout_sec:g})", "timed_out")
        if failure:
            raise Rejection(f"{what}: {failure}", "download")
