"""The owner's questions and proposals by email. The transport has already checked the sender and cleaned the text."""

import re
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from homing_pigeon.context import AppContext
from homing_pigeon.jobs.service import Jobs
from homing_pigeon.owner import notifications
from homing_pigeon.owner.answers import command_in
from homing_pigeon.owner.channels import EMAIL
from homing_pigeon.owner.conversation import Question
from homing_pigeon.owner.notifications import DAY_SEC, Notification, NotificationDelivery
from homing_pigeon.owner.proposals import Proposals
from homing_pigeon.transports.email.quoting import prose_lines

if TYPE_CHECKING:
    from homing_pigeon.transports.email.conversation import OwnerMail


# What gateways put before a subject. "Re:" and its kin are no tags: a reply to a /stop does not stop the box again.
_SUBJECT_TAGS = re.compile(
    r"(?:[\[({<【][^/\])}>】]*[\])}>】]|\*+[^*/]+\*+|(?:ext(?:ern\w*)?|caution|warning|spam)\b(?: e?-?mail| sender)?"
    r"|[^\w/\"'“”„‘’«»`>])*+",
    re.I,
)


class Mailbox(Protocol):
    """What the owner's service needs of the email transport."""

    def listen_to_owner(self, hear: "Callable[[OwnerMail], None]") -> None: ...

    def answer_owner(self, to: str, subject: str, text: str, thread: Mapping[str, str]) -> None: ...

    def send_notice(self, to: str, subject: str, text: str) -> None: ...


def chat_by_mail(
    context: AppContext, mailbox: Mailbox, ask: Callable[[Question], None], jobs: Jobs | None
) -> NotificationDelivery:
    """Pass the owner's scripts to `jobs` and other mail to `ask`. Returns the task that mails the answers."""

    def send(answer: Notification) -> None:
        mailbox.answer_owner(answer.route["to"], answer.route["subject"], answer.text, answer.route["thread"])

    def tell(to: str, subject: str, thread: Mapping[str, str], text: str) -> None:
        answer, now = Notification("answer", text, _route(to, subject, thread)), time.time()
        notifications.queue(context.db, EMAIL, answer, now, now + DAY_SEC)
        delivery.wake()

    def hear(mail: "OwnerMail") -> None:
        if context.settings.chat.email and _says_stop(mail):
            ask(_question(mail, "/stop"))
        elif proposals and mail.proposal:
            proposals.take(mail, mail.proposal)
        else:
            ask(_question(mail, mail.text or _subject_as_question(mail.subject)))

    delivery = NotificationDelivery(context, EMAIL, send)
    proposals = Proposals(context, jobs, tell) if jobs and context.settings.chat.proposals else None
    mailbox.listen_to_owner(hear)
    return delivery


def _route(to: str, subject: str, thread: Mapping[str, str]) -> dict[str, Any]:
    return {"to": to, "subject": subject, "thread": dict(thread)}


def _says_stop(mail: "OwnerMail") -> bool:
    """Whether /stop opens the subject or any line of the new text, above which a gateway may have put a banner."""
    return any(command_in(line)[0] == "stop" for line in (_subject_as_question(mail.subject), *prose_lines(mail.text)))


def _subject_as_question(subject: str) -> str:
    """The subject, without a gateway's tags if a command follows them."""
    untagged = _SUBJECT_TAGS.sub("", subject, count=1)
    return untagged if command_in(untagged)[0] else subject


def _question(mail: "OwnerMail", text: str) -> Question:
    preamble = f"From: {mail.sender}\nSubject: {mail.subject}\n"
    if mail.attachments:
        preamble += f"Attachments, which you cannot open: {', '.join(mail.attachments)}\n"
    ident, route = f"{mail.sender} {mail.message_id}", _route(mail.sender, mail.subject, mail.thread)
    return Question(EMAIL, mail.conversation, ident, text, preamble, route)
