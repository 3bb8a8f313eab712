"""Rule out the files of a search that have no match, which are most of them, by trying many with one call."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

from homing_pigeon.threads import thread_pool
from homing_pigeon.workspaces.files import FileEntry

_BATCH_BYTES = 1024 * 1024
_BATCH_GROUPS = 16

_helpers = thread_pool("search", 128)  # so many that no search waits for another's slow pattern


class Group(NamedTuple):
    files: list[FileEntry]
    texts: list[bytes | None]  # None for a file that is not in memory, which is never ruled out


def prefiltered(groups: Iterable[Group], regex: Any) -> Iterator[tuple[Group, bool]]:
    """Each group, and whether one of its texts may match. The pattern must not see where a text starts or ends.

    RE2 runs without Python's lock, so a second thread tries one batch of groups while this one reads the next.
    """

    def may_match(batch: list[Group]) -> bool:
        texts = chain.from_iterable(group.texts for group in batch)
        return regex.search(b"\n".join(filter(None, texts))) is not None

    tried = ((batch, _helpers.submit(may_match, batch).result) for batch in _batches(groups))
    last: tuple[list[Group], Callable[[], bool]] = ([], bool)
    for (batch, any_matches), _next in pairwise(chain(tried, [last])):
        for group in batch:
            yield group, any_matches() and (len(batch) == 1 or may_match([group]))


def _batches(groups: Iterable[Group]) -> Iterator[list[Group]]:
    batch, size = [], 0
    for group in groups:
        batch.append(group)
        size += sum(map(len, filter(None, group.texts)))
        if size >= _BATCH_BYTES or len(batch) == _BATCH_GROUPS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
