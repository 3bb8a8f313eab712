"""What pushing and pulling a tree share: the calls to the box, its listing, and the report."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from homing_pigeon.errors import PigeonError
from homing_pigeon.sender.result import Result
from homing_pigeon.workspaces.globs import glob_matcher

PARTIAL_FOLDER = ".pigeon-partial"  # where a pull keeps files that are not whole yet
MEMBERS_BYTES = 300  # about what an entry or piece takes in a message, besides its name and content

Progress = Callable[[int, int], None]  # bytes done, bytes to do in all


class TransferError(PigeonError):
    """The box would not go on with a transfer. What has been moved stays, and the same call resumes."""


@dataclass
class TransferReport:
    """What a push or a pull did."""

    changed: int = 0
    """Files, folders and links that were made or replaced."""
    unchanged: int = 0
    content_bytes: int = 0
    """File content that crossed the transport."""
    workspace_created: bool = False
    failed: dict[str, str] = field(default_factory=dict)
    """Paths that did not arrive, with the reason."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Paths that are left out on purpose, such as sockets, with the reason."""
    runs_later: list[str] = field(default_factory=list)
    """Git settings and hooks that a pull brought. A job may have written them, and git will act on them."""

    @property
    def ok(self) -> bool:
        return not self.failed


@dataclass(frozen=True)
class RemoteTree:
    """One workspace on the box."""

    run: Callable[..., Result]  # sends a job with these members and waits for its result
    workspace: str
    message_bytes: int  # the largest sealed message that is sure to arrive

    @property
    def room(self) -> int:
        """The JSON that fits in one message once it is sealed."""
        return self.message_bytes * 3 // 4 - 2048

    def call(self, kind: str, **members: Any) -> dict[str, Any]:
        result = self.run(kind=kind, workspace=self.workspace, **members)
        if not result.ok or "undeliverable" in result.members:
            raise TransferError(result.stderr.strip() or f"Job {result.job_id} ended with code {result.exit_code}.")
        return result.members

    def entries(self) -> Iterator[dict[str, Any]]:
        after: int | None = 0
        while after is not None:
            page = self.call("list_tree", after=after)
            yield from page["entries"]
            if (following := page.get("next")) is not None and following <= after:
                raise TransferError("The box's listing does not advance.")
            after = following


def message_bytes(transport: str, max_job_bytes: int) -> int:
    """How large a transfer's messages are: few for mail, and under the megabyte that brokers and queues often take."""
    return min(max_job_bytes, {"email": 4_000_000, "file": 2_000_000, "dtls": 2_000_000}.get(transport, 1_000_000))


def exclusion(globs: Sequence[str]) -> Callable[[str], bool]:
    """A test for the paths that these globs match, and for everything below them."""
    try:
        matchers = [glob_matcher(glob) for glob in globs]
    except ValueError as error:
        raise TransferError(f"A glob to exclude cannot be read: {error}.") from None

    def excluded(path: str) -> bool:
        parts = path.split("/")
        above = ("/".join(parts[:depth]) for depth in range(1, len(parts) + 1))
        return parts[0].casefold() == PARTIAL_FOLDER or any(match(one) for one in above for match in matchers)

    return excluded


def sha384_of(file: BinaryIO) -> str:
    digest = hashlib.sha384()
    while chunk := file.read(256 * 1024):
        digest.update(chunk)
    return digest.hexdigest()
