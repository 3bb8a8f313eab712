"""Warnings about what others can do with the box's transports. Commands, `posture` and the log share them."""

from collections.abc import Iterator, Sequence

from homing_pigeon.config.settings import Settings

MAILBOX_POWERS = (
    "read and delete all mail there, other keys' requests and results included, send mail as the box, and plant mail"
    " that looks like yours"
)
TAKE_BACK = "change the mailbox's password, set mailbox_login_holders to [] and restart the runner"


def mailbox_warning(settings: Settings, holders: Sequence[str]) -> str:
    """Who holds the login of the box's mailbox, what that allows, what it turns off, and how to undo it."""
    names = ", ".join(holders)
    if settings.mailbox_login_holders is None:
        who = f"The mailbox's login may be in a sender config of: {names}. Release 1.0.0 kept no record."
        remedy = f"If none was given it, set mailbox_login_holders to [] and restart the runner. Otherwise {TAKE_BACK}."
    else:
        who = f"The mailbox's login was handed out with: {names}."
        remedy = f"Revoking a key does not take it back: {TAKE_BACK}."
    effect = "So no mail counts as yours"
    if settings.chat.email:
        effect += ", and chat.email answers NOTHING"
    if settings.chat.proposals:
        effect += ", and chat.proposals takes NOTHING"
    if settings.require_trusted_sender:
        effect += ", and require_trusted_sender refuses EVERY mailed job"
    return f"{who} Whoever has it can {MAILBOX_POWERS}. {effect}. {remedy}"


def readable_warning(key_name: str) -> str:
    return (
        f"The key {key_name} is readable: its unsealed scripts and their output travel as plain text, which the mail"
        " providers on both sides, and anyone with either mailbox's login, can read."
    )


def plain_text_warnings(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each setting that lets scripts and results travel unsealed, with what that means."""
    for key in filter(settings.is_readable, settings.keyring):
        yield f"key_policies.{key.name}.readable", readable_warning(key.name)
    if name := settings.chat.proposals:
        text = (
            f"Unsigned mail from {', '.join(settings.trusted_senders)} may propose jobs under the policy of the key"
            f" {name}. Each waits for your approval. Scripts and results are plain text, which mail providers can read."
        )
        yield "chat.proposals", text


def shared_logins(settings: Settings) -> Iterator[tuple[str, str]]:
    """For each other transport whose senders share the box's access: its setting, and what that access allows."""
    powers = "see, take away and replay other keys' messages, but cannot open a sealed one or act as you"
    broker = settings.transport_nats
    if "nats" in settings.transports and (broker.password or broker.token or "@" in (broker.url or "")):
        yield "transport_nats", f"A sender config holds the box's NATS login. Its holder can {powers}."
    if "queues" in settings.transports:
        yield "transport_queues", f"A sender that is given the box's queue token can {powers}."
    if "file" in settings.transports:
        yield "transport_file", f"A sender that can write to the box's message folders can {powers}."
