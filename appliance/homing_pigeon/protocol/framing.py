"""Subjects, and the one-text form of a message that every transport but email carries."""

import re
from dataclasses import dataclass

TAG = "[HOMING-PIGEON]"
REPLY_VERBS = {"job": "result", "query": "qresult", "status": "state", "cancel": "cancelled"}
REPLY_TYPES = {"result": "result", "qresult": "qresult", "state": "state", "cancelled": "cancel_ack"}  # by verb
MAX_SUBJECT_CHARS = 2000

_VERBS = {*REPLY_VERBS, *REPLY_VERBS.values()}
_ID = re.compile(r"[A-Za-z0-9._-]{1,128}")
_TAG = re.compile(re.escape(TAG), re.IGNORECASE)


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None and text not in (".", "..")


@dataclass(frozen=True)
class Subject:
    verb: str
    ident: str

    def __str__(self) -> str:
        return f"{TAG} {self.verb} {self.ident}"

    @property
    def is_request(self) -> bool:
        return self.verb in REPLY_VERBS

    @property
    def reply(self) -> "Subject":
        return Subject(REPLY_VERBS[self.verb], self.ident)


def parse_subject(line: str) -> Subject | None:
    """Read `... [HOMING-PIGEON] ... <verb> <id>`. None means that the message is not for us."""
    if len(line) > MAX_SUBJECT_CHARS or not (tag := _TAG.search(line)):
        return None
    words = line[tag.end() :].split()
    # From the right, because free words come before the verb and an id may itself spell a verb.
    for index in reversed(range(len(words) - 1)):
        if words[index].lower() in _VERBS:
            return Subject(words[index].lower(), words[index + 1]) if is_id(words[index + 1]) else None
    return None


def join_text(subject: Subject | str, body: str) -> str:
    return f"{subject}\n\n{body}\n"


def split_text(text: str) -> tuple[str, str]:
    """The subject line and the body."""
    subject, _, body = text.lstrip("\ufeff \t\r\n").partition("\n")
    return subject.strip(), body.strip()
