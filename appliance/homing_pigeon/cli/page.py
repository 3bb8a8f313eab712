"""`pigeon page`."""

from pathlib import Path
from typing import Annotated

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption, Option
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.errors import ConfigError, Unavailable
from homing_pigeon.owner import operations


def page(
    test: Annotated[bool, Option("--test", help="Send a page now, by every channel.")] = False,
    limit: LimitOption = 20,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List the latest pages and whether they were delivered, or send a test page."""
    if test:
        _send_test(config)
        return
    with open_box(config, quiet=as_json) as client:
        columns = ("queued_at", "channel", "state", "last_error", "text")
        print_rows(client.call(operations.pages, limit), columns, as_json=as_json, empty="There are no pages.")


def _send_test(config: Path | None) -> None:
    from homing_pigeon.config.loading import load_settings
    from homing_pigeon.owner import channels
    from homing_pigeon.owner.notifications import Notification
    from homing_pigeon.owner.pager import heading
    from homing_pigeon.transports.interface import TransportError

    settings = load_settings(config)
    channels.check_channels(settings.dri)
    senders = channels.url_channels(settings.dri)
    if bot := channels.telegram_bot(settings.dri):
        senders[channels.TELEGRAM] = lambda notification: bot.say(notification.text)
    if not senders:
        raise ConfigError("Nobody can be paged. Set dri.telegram_bot_token and dri.telegram_chat_id, or dri.urls.")
    failures = []
    for name, send in senders.items():
        try:
            send(Notification("page", f"{heading(settings)}\n\nThis is a test page.", {}))
            print(f"Sent by {name}.")
        except TransportError as error:
            failures.append(f"Not sent by {name}: {error}.")
    if not settings.dri.enabled:
        print("The runner will send no pages until dri.enabled is true.")
    if failures:
        raise Unavailable("\n".join(failures))
