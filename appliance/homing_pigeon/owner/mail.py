"""The owner's questions and proposals by email. The transport has already checked the sender and cleaned the text."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from homing_pigeon.context import AppContext
from homing_pigeon.jobs.service import Jobs
from homing_pigeon.owner import notifications
from homing_pigeon.owner.conversation import Question
from homing_pigeon.owner.notifications import DAY_SEC, Notification, NotificationDelivery
from homing_pigeon.owner.proposals import Proposals

if TYPE_CHECKING:
    from homing_pigeon.transports.email.conversation import OwnerMail

EMAIL = "email"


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
        if proposals and mail.proposal:
            proposals.take(mail, mail.proposal)
        else:
            ask(_question(mail))

    delivery = NotificationDelivery(context, EMAIL, send)
    proposals = Proposals(context, jobs, tell) if jobs and context.settings.chat.proposals else None
    mailbox.listen_to_owner(hear)
    return delivery


def _route(to: str, subject: str, thread: Mapping[str, str]) -> dict[str, Any]:
    return {"to": to, "subject": subject, "thread": dict(thread)}


def _question(mail: "OwnerMail") -> Question:
    preamble = f"From: {mail.sender}\nSubject: {mail.subject}\n"
    if mail.attachments:
        preamble += f"Attachments, which you cannot open: {', '.join(mail.attachments)}\n"
    ident, route = f"{mail.sender} {mail.message_id}", _route(mail.sender, mail.subject, mail.thread)
    return Question(EMAIL, mail.conversation, ident, mail.text or mail.subject, preamble, route)
