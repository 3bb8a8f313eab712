"""Prepare text for a channel that is not end-to-end encrypted."""

from homing_pigeon.config.settings import Settings
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.text import printable


def shareable(settings: Settings, text: str) -> str:
    """The text with secrets redacted and control characters spelled out."""
    return printable(redactor_for(settings).text(text.replace("\r\n", "\n")))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(0, limit - 3)] + "..."
