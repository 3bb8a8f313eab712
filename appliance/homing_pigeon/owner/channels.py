"""Build the channels that `dri` sets up for reaching the owner."""

import hashlib
from functools import partial
from typing import TYPE_CHECKING

from homing_pigeon.config.paging import apprise_urls, keep_urls_out_of_the_log, missing_half, paging_faults
from homing_pigeon.config.sections import Paging
from homing_pigeon.errors import ConfigError
from homing_pigeon.owner.notifications import Notification, Send
from homing_pigeon.owner.wording import shorten
from homing_pigeon.transports.interface import TransportError

if TYPE_CHECKING:
    from apprise import Apprise

    from homing_pigeon.owner.bot import Bot

EMAIL = "email"
TELEGRAM = "telegram"
MOST_MESSAGES = 4
_THE_REST = "\n`pigeon page --json` has the rest."


def check_channels(dri: Paging) -> None:
    """Raises ConfigError if a channel is malformed. Call it before building any."""
    if faults := [*missing_half(dri), *paging_faults(dri)]:
        raise ConfigError("\n".join(faults))


def has_channel(dri: Paging) -> bool:
    return bool(apprise_urls(dri) or (dri.channel != "urls" and dri.telegram_bot_token and dri.telegram_chat_id))


def telegram_bot(dri: Paging) -> "Bot | None":
    if dri.channel == "urls" or not (dri.telegram_bot_token and dri.telegram_chat_id):
        return None
    from homing_pigeon.owner.bot import Bot

    keep_urls_out_of_the_log()
    return Bot(dri.telegram_api_url, dri.telegram_bot_token.get_secret_value(), dri.telegram_chat_id)


def url_channels(dri: Paging) -> dict[str, Send]:
    """One channel for each of `dri.urls`. Its name is stable, and gives away nothing of the URL but its scheme."""
    channels: dict[str, Send] = {}
    for url in apprise_urls(dri).values():
        from apprise import Apprise, OverflowMode

        keep_urls_out_of_the_log()
        service = Apprise()
        service.add([url])
        if "overflow=" not in url.lower():  # by default Apprise sends a long text whole, and the service refuses it
            for server in service:
                server.overflow_mode = OverflowMode.SPLIT
        name = f"{url.partition(':')[0].lower()}-{hashlib.sha384(url.encode()).hexdigest()[:4]}"
        channels[name] = partial(_notify, service)
    return channels


def _notify(service: "Apprise", notification: Notification) -> None:
    """Send a page. It is cut to about MOST_MESSAGES of the service's messages, or it could take dozens of SMS."""
    title, _, body = notification.text.partition("\n\n")
    room = MOST_MESSAGES * min((server.body_maxlen for server in service if server.body_maxlen > 0), default=len(body))
    if len(body) > room:
        body = shorten(body, room - len(_THE_REST)) + _THE_REST
    if not service.notify(title=title, body=body, body_format="text"):
        raise TransportError("the service is unreachable or refused the page. Check its URL in dri.urls")
