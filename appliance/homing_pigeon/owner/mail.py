"""The owner's chat by email. The transport has already checked the sender and cleaned the text."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol

from homing_pigeon.context import AppContext
from homing_pigeon.owner.conversation import Question
from homing_pigeon.owner.notifications import Notification, NotificationDelivery

if TYPE_CHECKING:
    from homing_pigeon.transports.email.conversation import OwnerMail

EMAIL = "email"


class Mailbox(Protocol):
    def listen_to_owner(self, hear: "Callable[[OwnerMail], None]") -> None: ...

    def answer_owner(self, to: str, subject: str, text: str, thread: Mapping[str, str]) -> None: ...


def chat_by_mail(context: AppContext, mailbox: Mailbox, hear: Callable[[Question], None]) -> NotificationDelivery:
    def send(notification: Notification) -> None:
        mailbox.answer_owner(
            notification.route["to"], notification.route["subject"], notification.text, notification.route["thread"]
        )

    mailbox.listen_to_owner(lambda mail: hear(_question(mail)))
    return NotificationDelivery(context, EMAIL, send)


def _question(mail: "OwnerMail") -> Question:
    preamble = f"From: {mail.sender}\nSubject: {mail.subject}\n"
    if mail.attachments:
        preamble += f"Attachments, which you cannot open: {', '.join(mail.attachments)}\n"
    route = {"to": mail.sender, "subject": mail.subject, "thread": dict(mail.thread)}
    ident = f"{mail.sender} {mail.message_id}"
    return Question(EMAIL, mail.conversation, ident, mail.text or mail.subject, preamble, route)
