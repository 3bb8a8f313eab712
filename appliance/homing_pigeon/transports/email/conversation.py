"""A mail from the owner, cut down to what they have just written."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from email.message import Message

from homing_pigeon.transports.email.bodies import text_of
from homing_pigeon.transports.email.parsing import decode_words, may_be_broken, message_ids, subject_of, thread_of
from homing_pigeon.transports.email.proposals import ProposedScript, find_proposal

MAX_TEXT_CHARS = 8000
MAX_PAGE_CHARS = 200_000
MAX_NAME_CHARS = 200
MAX_ATTACHMENTS = 20

_NOT_NEW_IN_HTML = (
    "script, style, title, blockquote, .gmail_quote, .gmail_signature, .yahoo_quoted, .moz-cite-prefix, .moz-signature,"
    " #Signature, #divRplyFwdMsg, #divRplyFwdMsg ~ *, [hidden], [style*='display:none'], [style*='display: none']"
)
_BLOCK_EDGE = re.compile(r"(?=<(?:/?(?:p|tr|h[1-6]|pre|blockquote)|div|li|br)\b)", re.I)
# Where a signature or an unquoted copy of the earlier mail begins.
_END_OF_NEW_TEXT = re.compile(
    r"^(-- ?$|_{10,}$|-{2,} ?(Original|Forwarded) message|Begin forwarded message:"
    r"|From: .*\n(Sent|Date): |(Sent from my|Get Outlook for) [\w ]{1,30}$)",
    re.I | re.M,
)
_ATTRIBUTION = re.compile(
    r"^On .{1,200}(\n.{0,200})?wrote:$|^(?=.*[\d@]).{1,200}(wrote|schrieb|écrit|escribió).{0,100}:\n+(?=>)", re.M
)
_QUOTED_LINE = re.compile(r"^>.*\n?", re.M)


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


@may_be_broken()
def read_owner_mail(mail: Message, raw: bytes, sender: str) -> OwnerMail:
    """Extract the new text and the thread of a mail. It must have passed `TrustedSenders.verify`."""
    thread = thread_of(mail)
    message_id = thread.get("in-reply-to") or hashlib.sha256(raw).hexdigest()
    root = next(iter(message_ids(thread.get("references", ""))), message_id)
    parts = [(part, _file_name(part)) for part in _own_parts(mail)]
    inline = [part for part, name in parts if not name]
    texts = [part for kind in ("text/plain", "text/html") for part in inline if part.get_content_type() == kind]
    whole = _plain_text(texts[0]) if texts else ""
    return OwnerMail(
        sender=sender,
        subject=subject_of(mail)[:MAX_NAME_CHARS],
        text=_new_text(whole),
        attachments=tuple(name for _, name in parts if name)[:MAX_ATTACHMENTS],
        message_id=message_id,
        conversation=hashlib.sha256(f"{sender} {root}".encode()).hexdigest()[:32],
        thread=thread,
        proposal=find_proposal(whole, _END_OF_NEW_TEXT),
    )


def _plain_text(part: Message) -> str:
    text = text_of(part)[:MAX_PAGE_CHARS].encode(errors="replace").decode()
    return _render(text) if part.get_content_type() == "text/html" else text


def _new_text(text: str) -> str:
    written = _END_OF_NEW_TEXT.split(text[:MAX_TEXT_CHARS], maxsplit=1)[0]
    lines = _QUOTED_LINE.sub("", _ATTRIBUTION.sub("", written)).split("\n")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines)).strip()


def _render(html: str) -> str:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(_BLOCK_EDGE.sub("\n", html))
    for node in reversed(page.css(_NOT_NEW_IN_HTML)):
        node.decompose(recursive=False)
    return page.body.text().replace("\xa0", " ") if page.body else ""


def _own_parts(part: Message) -> Iterator[Message]:
    """The leaf parts of a mail. An attached mail is not opened, since someone else wrote it."""
    children = part.get_payload()
    if part.get_content_maintype() == "multipart" and isinstance(children, list):
        for child in children:
            if isinstance(child, Message):
                yield from _own_parts(child)
    else:
        yield part


def _file_name(part: Message) -> str:
    attached = part.get_content_disposition() == "attachment" or part.is_multipart()
    name = decode_words(part.get_filename("unnamed" if attached else ""))
    return name[:MAX_NAME_CHARS].encode(errors="replace").decode()
