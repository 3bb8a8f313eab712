"""Tell who wrote a mail: a machine, or one of the owner's addresses, by the provider's DMARC verdict."""

import re
from collections.abc import Callable, Sequence
from email.message import Message

from homing_pigeon.errors import ConfigError
from homing_pigeon.protocol.fields import is_address
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.providers import PROVIDERS

_TOKEN = re.compile(r'\\.|[^\\"()]+|.', re.S)
_MAILBOX = re.compile(r"[^<>@,;:]*<([^<>]+)>|([^<>\s]+)")
_LIST_HEADERS = ("List-Id", "List-Unsubscribe", "X-Autoreply", "X-Autorespond")


class Untrusted(Exception):
    """The mail is not known to be from a trusted sender. The reason quotes nothing from the mail."""


class TrustedSenders:
    """Checks mail against `trusted_senders`. `login_holders` names the keys that can write to the mailbox."""

    def __init__(self, account: Account, login_holders: Callable[[], Sequence[str]]) -> None:
        self._login_holders = login_holders
        provider = account.provider
        stamp = account.settings.mail_authserv_id or (provider.authserv_id if provider else None)
        if not stamp:
            raise ConfigError(
                "mail_authserv_id: missing, and trusted_senders needs it. It is the first word of the topmost"
                " Authentication-Results header in any mail that this mailbox has received."
            )
        splitting = (known.authserv_id for known in PROVIDERS.values() if known.splits_results)
        self._split_stamp = next((name for name in splitting if name and _is_within(stamp.lower(), name)), None)
        self._stamp = self._split_stamp or stamp.lower()
        self._stamp_may_be_nameless = provider is not None and provider.oauth == "microsoft"
        self._addresses = frozenset(account.settings.trusted_senders)

    def lists(self, mail: Message) -> bool:
        """Whether the mail claims to be from a listed address, which proves nothing."""
        return sender_of(mail) in self._addresses

    def verify(self, mail: Message) -> str:
        """The listed address that wrote the mail. Raises Untrusted."""
        sender = sender_of(mail)
        if sender is None or sender not in self._addresses:
            raise Untrusted("its sender is not in trusted_senders")
        if holders := self._login_holders():
            raise Untrusted(
                f"{', '.join(holders)} may hold the mailbox's login and could have planted it; see `pigeon posture`"
            )
        verdicts = [clause for clause in self._provider_results(mail) if clause and clause[0].startswith("dmarc=")]
        if len(verdicts) != 1 or verdicts[0][0] != "dmarc=pass":
            raise Untrusted("it did not pass DMARC")
        if [word for word in verdicts[0] if word.startswith("header.from=")] != [f"header.from={sender.split('@')[1]}"]:
            raise Untrusted("it passed DMARC for another domain than its sender's")
        return sender

    def _provider_results(self, mail: Message) -> list[list[str]]:
        """The clauses that the provider wrote, each as its words. Raises Untrusted if it wrote none.

        The provider adds its header on top, and any below it may be the sender's own work. One that writes several
        has them all above the Received header with which it took the mail in, so reading stops there.
        """
        results: list[list[str]] = []
        for name, value in mail.items():
            if results and (name.lower() == "received" or not self._split_stamp):
                break
            if name.lower() != "authentication-results":
                continue
            clauses = [clause.split() for clause in _bare(value).lower().split(";")]
            if not clauses[0]:
                raise Untrusted("an Authentication-Results header of it is malformed")
            stamp = clauses[0][0]
            if not (_is_within(stamp, self._stamp) or (self._stamp_may_be_nameless and stamp.startswith("spf="))):
                break
            results += clauses
        if not results:
            raise Untrusted(f"its topmost Authentication-Results is not from {self._stamp}")
        return results


def _is_within(host: str, domain: str) -> bool:
    return f".{host}".endswith(f".{domain}")


def sender_of(mail: Message) -> str | None:
    """The one address in the one From header. Anything that two parsers could read in two ways gives None."""
    headers = mail.get_all("From", [])
    found = _MAILBOX.fullmatch(_bare(headers[0]).strip()) if len(headers) == 1 else None
    address = (found[1] or found[2]) if found else ""
    return address.lower() if is_address(address) else None


def is_machine_reply(mail: Message) -> bool:
    """A bounce, a receipt or an out-of-office note. It may quote a signed job, but no one meant to send that again."""
    return (
        mail.get_content_type() == "multipart/report"
        or mail.get("Auto-Submitted", "").strip().lower().startswith("auto-replied")
        or mail.get("Return-Path", "").strip() == "<>"
        or "mailer-daemon@" in mail.get("From", "").lower()
        or "X-Failed-Recipients" in mail
    )


def is_from_a_person(mail: Message) -> bool:
    return not (
        is_machine_reply(mail)
        or mail.get("Auto-Submitted", "no").partition(";")[0].strip().lower() != "no"
        or mail.get("Precedence", "").strip().lower() in ("bulk", "junk", "list", "auto_reply")
        or any(header in mail for header in _LIST_HEADERS)
        or any(mail.get(header, "").strip().lower().startswith("yes") for header in ("X-Spam-Flag", "X-Spam-Status"))
    )


def _bare(header: str) -> str:
    """A header without its comments and quoted strings, which hold a sender's words. Empty if they do not balance."""
    kept, depth, quoted = [], 0, False
    for token in _TOKEN.findall(header):
        if token == '"' and not depth:
            quoted = not quoted
            kept.append('"')
        elif token in "()" and not quoted:
            depth += 1 if token == "(" else -1
            if depth < 0:
                return ""
            kept.append(" ")
        elif not (depth or quoted):
            kept.append(token)
    return "" if depth or quoted else "".join(kept)
