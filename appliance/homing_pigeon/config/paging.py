"""Check that the channels under `dri` can work, without contacting any of them. No message quotes a URL or a token."""

import logging
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from homing_pigeon.config.sections import Paging


def paging_faults(dri: Paging) -> Iterator[str]:
    """The values that are malformed."""
    if dri.channel != "urls" and dri.telegram_bot_token:
        if not re.fullmatch(r"\d+:[\w-]+", dri.telegram_bot_token.get_secret_value(), re.ASCII):
            yield "dri.telegram_bot_token: not a bot's token. Copy all of it from BotFather: 123:ABC..."
        if not _is_private_in_transit(dri.telegram_api_url.strip()):
            yield "dri.telegram_api_url: it must start with https://, unless the server is on loopback."
    for number, url in apprise_urls(dri).items():
        from apprise import Apprise

        keep_urls_out_of_the_log()
        if not Apprise().add([url]):
            yield f"dri.urls[{number}]: not a URL that Apprise knows. One is ntfys://HOST/TOPIC."


def missing_half(dri: Paging) -> Iterator[str]:
    """Apart from `paging_faults`, because an owner may set Telegram's two values one after the other."""
    if dri.channel != "urls" and bool(dri.telegram_bot_token) != bool(dri.telegram_chat_id):
        yield "Telegram needs both dri.telegram_bot_token and dri.telegram_chat_id. Set the other one."


def apprise_urls(dri: Paging) -> dict[int, str]:
    """The URLs in use, by their place in `dri.urls`."""
    urls = (secret.get_secret_value().strip() for secret in (dri.urls if dri.channel != "telegram" else ()))
    return {number: url for number, url in enumerate(urls) if url}


def keep_urls_out_of_the_log() -> None:
    """These libraries log the URLs that they call, and ours hold tokens."""
    for name in ("apprise", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _is_private_in_transit(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if parts.scheme == "http":
        return parts.hostname in ("127.0.0.1", "::1", "localhost")
    return parts.scheme == "https" and bool(parts.hostname)
