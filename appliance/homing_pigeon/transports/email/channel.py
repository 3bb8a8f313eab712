"""A sender's email channel. It mails the box, and reads replies without marking anything.

With `box_address` the sender signs in to a mailbox of its own, and otherwise to the box's.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.protocol.framing import Subject, parse_subject
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.bodies import candidate_bodies
from homing_pigeon.transports.email.errors import SignInRefused
from homing_pigeon.transports.email.imap import BATCH, INBOX, Folder, ImapSession, Withheld
from homing_pigeon.transports.email.parsing import Unreadable, parse_mail, subject_of
from homing_pigeon.transports.email.posting import Post
from homing_pigeon.transports.interface import Channel, TransportError

PAUSE_SEC = 1  # between polls where there is no push, and between attempts to reconnect
SPAM_LOOK_SEC = 10
MOST_REMEMBERED = 10_000


class EmailChannel(Channel):
    """Sends requests and waits for replies. Threads may share it: each wait has an IMAP session to itself."""

    def __init__(self, settings: Settings) -> None:
        self._account = Account(settings)
        self._box_address = settings.box_address or self._account.address
        self.reply_to = self._account.address if settings.box_address else None
        if settings.box_address and settings.mail_send == "append":
            raise ConfigError("mail_send: append cannot reach box_address, which is another mailbox; use smtp")
        self._post = Post(self._account)
        self._spare: deque[ImapSession] = deque()
        self._posted: OrderedDict[Subject, Folder] = OrderedDict()  # the inbox as it was when each reply was asked for
        self._subjects: dict[tuple[int, int], Subject | None] = {}  # by UIDVALIDITY and UID

    def post(self, subject: Subject, body: str) -> None:
        with self._inbox() as (_, inbox):
            self._posted[subject.reply] = inbox
        if len(self._posted) > MOST_REMEMBERED:
            self._posted.popitem(last=False)  # its reply can still be found by a search
        self._post.send(self._box_address, str(subject), body, None)

    def replies(self, subject: Subject, timeout: float) -> Iterator[str]:
        deadline = time.monotonic() + timeout
        reachable = subject in self._posted
        while True:
            try:
                with self._inbox() as (session, inbox):
                    reachable = True
                    yield from self._watch(session, inbox, subject, deadline)
                return
            except TransportError as error:
                if isinstance(error, SignInRefused) or not reachable or time.monotonic() + PAUSE_SEC > deadline:
                    raise
                time.sleep(PAUSE_SEC)

    def close(self) -> None:
        self._post.close()
        while self._spare:
            self._spare.pop().close()

    def _watch(self, session: ImapSession, inbox: Folder, subject: Subject, deadline: float) -> Iterator[str]:
        start = self._posted.get(subject)
        if start is None or start.validity != inbox.validity:
            start = inbox
            earlier = session.search("SUBJECT", subject.ident)[-BATCH:]
            yield from self._bodies(session, inbox, earlier, subject)
        done = start.last_uid
        spam_due = time.monotonic() + (SPAM_LOOK_SEC if subject in self._posted else 0)
        while True:
            if self.reply_to and time.monotonic() >= min(spam_due, deadline):
                yield from self._in_spam(session, subject)
                spam_due = time.monotonic() + SPAM_LOOK_SEC
            new = session.newer_than(done)
            yield from self._bodies(session, inbox, new, subject)
            done = max(new, default=done)
            if (left := deadline - time.monotonic()) <= 0:
                return
            if session.pushes:
                session.await_mail(min(left, SPAM_LOOK_SEC) if self.reply_to else left)
            else:
                time.sleep(min(left, PAUSE_SEC))
                session.select(INBOX, readonly=True)

    def _in_spam(self, session: ImapSession, subject: Subject) -> list[str]:
        """Replies in the spam folder, where a provider may put sealed text that comes from another account."""
        found: list[str] = []
        with suppress(Withheld):
            if spam := session.spam_folder():
                session.select(spam, readonly=True)
                for uid in session.search("SUBJECT", subject.ident)[-BATCH:]:
                    for message in session.messages([uid]):
                        with suppress(Unreadable):
                            mail = parse_mail(message.content)
                            found += candidate_bodies(mail) if parse_subject(subject_of(mail)) == subject else ()
        session.select(INBOX, readonly=True)
        return found

    def _bodies(self, session: ImapSession, inbox: Folder, uids: Sequence[int], subject: Subject) -> Iterator[str]:
        if len(self._subjects) > MOST_REMEMBERED:
            self._subjects = {}
        subjects = self._subjects
        unknown = [uid for uid in uids if (inbox.validity, uid) not in subjects]
        for start in range(0, len(unknown), BATCH):
            for heading in session.headings(unknown[start : start + BATCH]):
                with suppress(Unreadable):
                    subjects[inbox.validity, heading.uid] = parse_subject(subject_of(parse_mail(heading.content)))
        for uid in uids:
            if subjects.get((inbox.validity, uid)) == subject:
                for message in session.messages([uid]):
                    with suppress(Unreadable):
                        yield from candidate_bodies(parse_mail(message.content))

    @contextmanager
    def _inbox(self) -> Iterator[tuple[ImapSession, Folder]]:
        session, inbox = self._select()
        try:
            yield session, inbox
        finally:
            self._spare.append(session)  # if it broke, the next `_select` finds out

    def _select(self) -> tuple[ImapSession, Folder]:
        while True:
            try:
                session, reused = self._spare.pop(), True
            except IndexError:
                session, reused = ImapSession(self._account), False
            try:
                return session, session.select(INBOX, readonly=True)
            except TransportError:
                session.close()
                if not reused:
                    raise


def open_channel(_name: str, settings: Settings, _derive: Callable[[str], bytes]) -> EmailChannel:
    return EmailChannel(settings)
