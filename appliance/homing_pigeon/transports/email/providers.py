"""What we know of the common mail providers."""

from dataclasses import dataclass, replace
from typing import Literal

OAuthProvider = Literal["google", "microsoft"]


@dataclass(frozen=True)
class Provider:
    name: str
    domains: tuple[str, ...]
    imap_host: str
    smtp_host: str
    smtp_port: int
    password_help: str | None  # None where only a browser sign-in works
    authserv_id: str | None = None  # the name under which it stamps Authentication-Results
    oauth: OAuthProvider | None = None
    splits_results: bool = False  # it writes several Authentication-Results headers, above its own Received header
    access_help: str = "Check that the account allows this protocol"


_OUTLOOK = Provider(
    "Outlook.com",
    ("outlook.com", "hotmail.com", "hotmail.co.uk", "hotmail.fr", "live.com", "live.co.uk", "msn.com"),
    "outlook.office365.com",
    "smtp-mail.outlook.com",
    587,
    None,
    "mx.microsoft.com",
    "microsoft",
    access_help="Outlook.com has IMAP off at first: turn it on under Settings, Mail, Forwarding and IMAP",
)

PROVIDERS = {
    "gmail": Provider(
        "Gmail",
        ("gmail.com", "googlemail.com"),
        "imap.gmail.com",
        "smtp.gmail.com",
        587,
        "Turn on two-step verification, then make an app password at https://myaccount.google.com/apppasswords",
        "mx.google.com",
        "google",
    ),
    "microsoft365": replace(
        _OUTLOOK,
        name="Microsoft 365",
        domains=("onmicrosoft.com",),
        smtp_host="smtp.office365.com",
        access_help="Check that your administrator allows IMAP and authenticated SMTP for this mailbox",
    ),
    "outlook": _OUTLOOK,
    "fastmail": Provider(
        "Fastmail",
        ("fastmail.com", "fastmail.fm"),
        "imap.fastmail.com",
        "smtp.fastmail.com",
        587,
        "Make an app password under Settings, Privacy & Security",
        "messagingengine.com",
        splits_results=True,
    ),
    "icloud": Provider(
        "iCloud",
        ("icloud.com", "me.com", "mac.com"),
        "imap.mail.me.com",
        "smtp.mail.me.com",
        587,
        "Make an app-specific password at https://account.apple.com",
        "icloud.com",
        splits_results=True,
    ),
    "yahoo": Provider(
        "Yahoo",
        ("yahoo.com", "yahoo.co.uk", "yahoo.fr", "ymail.com", "rocketmail.com"),
        "imap.mail.yahoo.com",
        "smtp.mail.yahoo.com",
        465,
        "Make an app password under Account Security",
    ),
}


def provider_for(address: str, imap_host: str | None = None) -> Provider | None:
    """The provider of a mailbox. A host that is given outranks the address, as for a domain of one's own."""
    domain = "." + address.strip().lower().rpartition("@")[2]
    hosting = [known for known in PROVIDERS.values() if imap_host is None or known.imap_host == imap_host.lower()]
    by_domain = (known for known in hosting if domain.endswith(tuple(f".{name}" for name in known.domains)))
    return next(by_domain, hosting[0] if imap_host and hosting else None)
