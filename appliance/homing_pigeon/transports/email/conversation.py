"""A mail from the owner, cut down to what they have just written."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from email.utils import getaddresses

from homing_pigeon.transports.email.bodies import text_of
from homing_pigeon.transports.email.parsing import decode_words, may_be_broken, message_ids, subject_of, thread_of
from homing_pigeon.transports.email.proposals import ProposedScript, find_proposal

MAX_TEXT_CHARS = 8000
MAX_PAGE_CHARS = 200_000
MAX_NAME_CHARS = 200
MAX_ATTACHMENTS = 20

_NOT_NEW_IN_HTML = (
    "script, style, title, blockquote, .gmail_quote, .gmail_signature, .yahoo_quoted, .moz-cite-prefix, .moz-signature,"
    " #Signature, #divRplyFwdMsg, #divRplyFwdMsg ~ *, .protonmail_quote,"
    " [hidden], [style*='display:none'], [style*='display: none']"
)
_TAG = re.compile(r"\+[^@]*")
_QUOTE_START = re.compile(r"(?=<blockquote\b)", re.I)
_BLOCK_EDGE = re.compile(
    r"(?=<(?:/?(?:p|tr|h[1-6]|pre|blockquote)|div|li|br|hr)\b)|(?<=</div>)(?=[^<\s]|<(?:span|font|b|i)\b)", re.I
)


@dataclass(frozen=True)
class OwnerMail:
    sender: str  # a listed address that passed DMARC
    subject: str
    text: str  # no quotes, signature or HTML
    attachments: tuple[str, ...]  # names only
    message_id: str  # the same if this mail is heard again, as after a crash
    conversation: str  # the same for every mail of one thread
    thread: Mapping[str, str]  # for `answer_owner`
    proposal: ProposedScript | None = None
    to: tuple[str, ...] = ()  # the addresses in its To header, in lower case

    def is_to(self, address: str) -> bool:
        """Whether the owner wrote it to this address, with or without a tag as in name+tag@example.org.

        A mail that the owner wrote to someone else still passes DMARC when that person sends it on unchanged.
        """
        return _TAG.sub("", address) in (_TAG.sub("", each) for each in self.to)


@may_be_broken()
def read_owner_mail(mail: Message, raw: bytes, sender: str) -> OwnerMail:
    """Extract the new text and the thread of a mail. It must have passed `TrustedSenders.verify`."""
    from homing_pigeon.transports.email.quoting import new_text  # many patterns, which only chat needs

    thread = thread_of(mail)
    message_id = thread.get("in-reply-to") or hashlib.sha256(raw).hexdigest()
    root = next(iter(message_ids(thread.get("references", ""))), message_id)
    names = (_file_name(part) for part in _own_parts(mail))
    written = new_text(_whole_text(mail)[:MAX_PAGE_CHARS])
    return OwnerMail(
        sender=sender,
        subject=subject_of(mail)[:MAX_NAME_CHARS],
        text=written.strip()[:MAX_TEXT_CHARS],
        attachments=tuple(filter(None, names))[:MAX_ATTACHMENTS],
        message_id=message_id,
        conversation=hashlib.sha256(f"{sender} {root}".encode()).hexdigest()[:32],
        thread=thread,
        proposal=find_proposal(written),
        to=_addressees(mail),
    )


def _addressees(mail: Message) -> tuple[str, ...]:
    """Whoever passes a signed mail on can add a Cc or a second To without breaking its signature, so neither counts."""
    headers = mail.get_all("To", [])
    return tuple(address.lower() for _, address in getaddresses(headers)) if len(headers) == 1 else ()


def _whole_text(mail: Message) -> str:
    """The text that a mail client would show. A gateway may have put its banner in a part of its own."""
    texts, room = [], MAX_PAGE_CHARS
    for part in _shown_parts(mail):
        text = text_of(part)[:room].encode(errors="replace").decode()
        room -= len(text)
        texts.append(_render(text) if part.get_content_type() == "text/html" else text)
    return "\n\n".join(texts)


def _shown_parts(part: Message) -> list[Message]:
    """The text parts that are no attachments. Of alternatives, the plain one is taken."""
    if not (children := _children(part)):
        return [part] if part.get_content_type() in ("text/plain", "text/html") and not _file_name(part) else []
    shown = [parts for child in children if (parts := _shown_parts(child))]
    if part.get_content_subtype() == "alternative":
        return min(shown, key=lambda parts: parts[0].get_content_type() != "text/plain", default=[])
    return [each for parts in shown for each in parts]


def _render(html: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    # A quote leaves its mark, so that what the owner wrote below it is still known as new.
    page = LexborHTMLParser(_BLOCK_EDGE.sub("\n", _QUOTE_START.sub("\n&gt;", html)))
    for node in reversed(page.css(_NOT_NEW_IN_HTML)):
        node.decompose(recursive=False)
    return page.body.text().replace("\xa0", " ") if page.body else ""


def _children(part: Message) -> list[Message]:
    """The parts directly inside a part. An attached mail is not opened, since someone else wrote it."""
    inside = part.get_payload() if part.get_content_maintype() == "multipart" else None
    return [child for child in inside if isinstance(child, Message)] if isinstance(inside, list) else []


def _own_parts(part: Message) -> list[Message]:
    return [leaf for child in _children(part) for leaf in _own_parts(child)] or [part]


def _file_name(part: Message) -> str:
    attached = part.get_content_disposition() == "attachment" or part.is_multipart()
    name = decode_words(part.get_filename("unnamed" if attached else ""))
    return name[:MAX_NAME_CHARS].encode(errors="replace").decode()
