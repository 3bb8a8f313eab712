"""The ways to reach the owner that `dri` sets up."""

import hashlib
import logging
from functools import partial
from typing import TYPE_CHECKING

from homing_pigeon.config.sections import Paging
from homing_pigeon.errors import ConfigError
from homing_pigeon.owner.notifications import Notification, Send
from homing_pigeon.transports.interface import TransportError

if TYPE_CHECKING:
    from apprise import Apprise

    from homing_pigeon.owner.bot import Bot

TELEGRAM = "telegram"


def telegram_bot(dri: Paging) -> "Bot | None":
    if dri.channel == "urls" or not (dri.telegram_bot_token or dri.telegram_chat_id):
        return None
    if not (dri.telegram_bot_token and dri.telegram_chat_id):
        raise ConfigError("Telegram needs both dri.telegram_bot_token and dri.telegram_chat_id. Set the other one.")
    from homing_pigeon.owner.bot import Bot

    _keep_urls_out_of_the_log()
    return Bot(dri.telegram_api_url, dri.telegram_bot_token.get_secret_value(), dri.telegram_chat_id)


def url_channels(dri: Paging) -> dict[str, Send]:
    """By a name that outlasts a restart and gives nothing of the URL away but its scheme."""
    channels: dict[str, Send] = {}
    for number, secret in enumerate(dri.urls if dri.channel != "telegram" else ()):
        if not (url := secret.get_secret_value().strip()):
            continue
        from apprise import Apprise

        _keep_urls_out_of_the_log()
        service = Apprise()
        if not service.add([url]):
            raise ConfigError(f"dri.urls[{number}] is not a URL that Apprise knows. One is ntfys://HOST/TOPIC.")
        name = f"{url.partition(':')[0].lower()}-{hashlib.sha384(url.encode()).hexdigest()[:4]}"
        channels[name] = partial(_notify, service)
    return channels


def _notify(service: "Apprise", notification: Notification) -> None:
    title, _, body = notification.text.partition("\n\n")
    if not service.notify(title=title, body=body, body_format="text"):
        raise TransportError("the service is unreachable or refused the page. Check its URL in dri.urls")


def _keep_urls_out_of_the_log() -> None:
    """These libraries log the URLs that they call, and ours hold tokens."""
    for name in ("apprise", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
