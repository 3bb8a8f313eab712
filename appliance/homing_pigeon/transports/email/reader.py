"""Read one IMAP folder in UID order, from a cursor that is kept across restarts."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

from homing_pigeon.store.kv import KeyValueStore
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.imap import BATCH, Fetched, ImapSession, Withheld
from homing_pigeon.transports.email.sorting import Sorter

log = logging.getLogger(__name__)

DAY_SEC = 86_400
FETCH_ATTEMPTS = 4


@dataclass(frozen=True)
class Cursor:
    """How far a folder has been read. UIDs above `done` are new; those up to `backlog` are old and still unread."""

    mailbox: str
    validity: int
    done: int
    backlog: int
    unread_only: bool  # of the backlog
    version: int = 1


class FolderReader:
    def __init__(self, account: Account, folder: str, kv: KeyValueStore, sorter: Sorter, *, consume: bool) -> None:
        self._account, self._folder, self._kv, self._sorter, self._consume = account, folder, kv, sorter, consume
        self._mark = f"cursor.{folder}"
        self._backlog: list[int] = []
        self._refusals = 0

    def open(self, session: ImapSession) -> None:
        self._session = session
        folder = session.select(self._folder, readonly=not self._consume)
        mailbox = f"{self._account.address} {self._account.imap_host}".lower()
        stored = self._kv.get(self._mark)
        known = Cursor(**stored) if stored and stored["mailbox"] == mailbox else None
        if known and known.validity == folder.validity and known.done <= folder.last_uid:
            self._cursor = known
        else:
            if known:
                log.info("the folder %s was rebuilt; looking through its recent mail again", self._folder)
            self._move(Cursor(mailbox, folder.validity, folder.last_uid, folder.last_uid, unread_only=not known))
        self._backlog = self._find_backlog() if self._cursor.backlog else []

    def step(self) -> bool:
        """Take all that is new, and one batch of the backlog. Returns whether more of the backlog is left."""
        # The backlog goes newest first and a batch at a time, so that a full mailbox delays no fresh job.
        if self._cursor.backlog:
            self._backlog, batch = self._backlog[:-BATCH], self._backlog[-BATCH:]
            self._take(batch, replace(self._cursor, backlog=max(self._backlog, default=0)))
        new = self._session.newer_than(self._cursor.done)
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            self._take(batch, replace(self._cursor, done=batch[-1]))
        return bool(self._backlog)

    def catch_up(self) -> None:
        while self.step():
            pass

    def _find_backlog(self) -> list[int]:
        # Older mail could get no answer, not even a rejection. SINCE counts whole days in the server's zone.
        oldest = time.time() - max(self._account.settings.max_job_age_sec, DAY_SEC) - DAY_SEC
        state = "UNSEEN" if self._cursor.unread_only else "UNANSWERED"
        since = datetime.fromtimestamp(oldest, UTC).date()
        return self._session.search("UID", f"1:{self._cursor.backlog}", state, "SINCE", since)

    def _take(self, uids: Sequence[int], afterwards: Cursor) -> None:
        wanted = [found.uid for found in self._fetch(self._session.headings, uids) if self._sorter.wants(found)]
        taken = [
            uid
            for uid in wanted
            for message in self._fetch(self._session.messages, [uid])
            if self._sorter.take(message.content)
        ]
        self._refusals = 0
        self._move(afterwards)
        self._sorter.intake.alive()
        if self._consume:
            self._session.mark_taken(taken)

    def _fetch(self, fetch: Callable[[Sequence[int]], list[Fetched]], uids: Sequence[int]) -> list[Fetched]:
        """A message that the server keeps withholding is passed over in the end, so that it blocks no other."""
        try:
            return fetch(uids)
        except Withheld as error:
            self._refusals += 1
            if self._refusals < FETCH_ATTEMPTS:
                raise
            if len(uids) > 1:
                return [found for uid in uids for found in self._fetch(fetch, [uid])]
            self._sorter.intake.refuse("unreadable", f"a mail was passed over: {error}")
            return []

    def _move(self, cursor: Cursor) -> None:
        if self._consume:
            self._kv.set(self._mark, asdict(cursor))
        self._cursor = cursor
