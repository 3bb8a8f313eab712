"""`pigeon agent init`: give the resident assistant a home, a model, a key of the running box, and ways to talk."""

import shlex
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from homing_pigeon.agent.home import AgentHome, parse_section
from homing_pigeon.agent.settings import AgentSettings
from homing_pigeon.cli.agent_answers import mail_section, model_section, telegram_section
from homing_pigeon.cli.agent_home import HomeOption, require_extra
from homing_pigeon.cli.asking import ask, confirm, read_secret, tell
from homing_pigeon.cli.connect import (
    AccessOption,
    FolderOption,
    HostOption,
    ViewOption,
    check_ready,
    mcp_command,
    try_key,
)
from homing_pigeon.cli.connect_setup import choose_key, plan_offer, sender_file, write_settings
from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.cli.sender_mailbox import server_settings
from homing_pigeon.config.file import read_config, write_config, write_private_file
from homing_pigeon.config.loading import Loaded, load
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.editing import checked_edit
from homing_pigeon.errors import Unavailable, UsageError
from homing_pigeon.system.disk import keep_private

SOUL = "You look after this machine for its owner. Be brief and plain, and ask before you delete anything.\n"

_NO_SANDBOX = (
    "This box runs jobs without the sandbox, so a job could read the agent's keys and approve other jobs. Set"
    " security.modes.confinement to enforce and restart it, or pass --without-sandbox."
)


class ModelProvider(StrEnum):
    anthropic = "anthropic"
    openai = "openai"
    compatible = "compatible"


def _text(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning)


def init(
    model: Annotated[str | None, _text("--model", "NAME", "The model, as its provider names it.")] = None,
    base_url: Annotated[str | None, _text("--base-url", "URL", "An OpenAI-compatible server's address.")] = None,
    provider: Annotated[
        ModelProvider | None, typer.Option(case_sensitive=False, help="Default: told from --base-url or --model.")
    ] = None,
    key_file: Annotated[Path | None, _text("--api-key-file", "PATH", "The model's key. - is standard input.")] = None,
    token_file: Annotated[Path | None, _text("--telegram-token-file", "PATH", "The token of a bot of its own.")] = None,
    telegram_user: Annotated[int | None, typer.Option(min=1, metavar="ID", help="Your numeric Telegram id.")] = None,
    telegram_url: Annotated[str | None, _text("--telegram-api-url", "URL", "Your own Bot API server.")] = None,
    mailbox: Annotated[str | None, _text("--mailbox", "ADDRESS", "A mailbox of its own.")] = None,
    password_file: Annotated[Path | None, _text("--mailbox-password-file", "PATH", "Its app password.")] = None,
    owner: Annotated[list[str] | None, _text("--owner", "ADDRESS", "Hear mail from this address. Repeatable.")] = None,
    imap: Annotated[str | None, _text("--imap", "HOST[:PORT]", "Default: the provider's.")] = None,
    smtp: Annotated[str | None, _text("--smtp", "HOST[:PORT]", "Default: the provider's.")] = None,
    authserv_id: Annotated[str | None, _text("--authserv-id", "NAME", "See mail_authserv_id in the docs.")] = None,
    folder: FolderOption = None,
    access: AccessOption = None,
    host: HostOption = None,
    view: ViewOption = None,
    name: Annotated[str | None, _text("--name", "NAME", "Its key's. Default: agent.")] = None,
    without_sandbox: Annotated[
        bool, typer.Option("--without-sandbox", help="Accept a box whose jobs can read the agent's keys.")
    ] = False,
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Set up the agent on the running box: its home, its model, a key of its own, and Telegram or mail.

    Run it again to change or add one of them. The key, SOUL.md and the history stay.
    """
    require_extra()
    from homing_pigeon.agent.placement import check_home

    place, loaded, box = AgentHome(home), load(config), ControlClient(config)
    if access and not folder:
        raise UsageError("--access describes a folder. Pass --folder PATH too.")
    check_ready(box, loaded, by_mail=False)
    check_home(place.path, loaded.settings)
    if not (loaded.settings.sandboxed or without_sandbox):
        raise UsageError(_NO_SANDBOX)
    key = choose_key(loaded.settings, (name or place.key_name).strip(), readable=False)
    offer = plan_offer(loaded.settings, folder, None, access, ()) if folder else None
    if offer and (place.path.is_relative_to(offer.path) or offer.path.is_relative_to(place.path)):
        raise UsageError(f"The agent's home and {offer.path} overlap. Pass another --home or --folder.")

    values = read_config(place.settings_file) if place.settings_file.exists() else {}
    guided = not (values or model)  # whoever gave no model is also asked about Telegram
    if values:
        parse_section(AgentSettings, values, f"The settings in {place.settings_file}")
    values["model"] = model_section(values.get("model", {}), provider and provider.value, model, base_url, key_file)
    token = read_secret(token_file) if token_file else None
    if guided and not token and confirm("Talk to it by Telegram? It needs a new bot from @BotFather.", default=False):
        token = ask("That bot's token", "--telegram-token-file", hidden=True)
    if new_bot := bool(token or telegram_user or telegram_url):
        old = values.get("telegram") or {}
        values["telegram"] = telegram_section(old, loaded.settings, token, telegram_user, telegram_url)
    given = {"mailbox_user": mailbox, "mail_authserv_id": authserv_id}
    given |= server_settings("imap", imap, "--imap") | server_settings("smtp", smtp, "--smtp")
    given = {setting: value for setting, value in given.items() if value}
    if new_mailbox := bool(given or owner or password_file):
        values["mail"] = mail_section(values.get("mail") or {}, loaded.settings, given, owner or (), password_file)
    settings = parse_section(AgentSettings, values, "The agent's settings")
    _try_channels(place, settings, telegram=new_bot, mail=new_mailbox)

    _make_home(place, loaded)
    rules = {rule: value for rule, value in (("allowed_hosts", host), ("max_result_view", view)) if value}
    write_settings(loaded, key, rules, offer, local=True)
    # A link, so that `pigeon key rotate` reaches it. It is made first, so that a failed trial keeps the key's name.
    place.sender_file.unlink(missing_ok=True)
    place.sender_file.symlink_to(sender := sender_file(loaded.settings, key.name))
    try_key(box, loaded, key, offer, mcp_command(sender))
    write_config(place.settings_file, values)
    _say_what_follows(place, settings, home, sandboxed=loaded.settings.sandboxed)


def _try_channels(home: AgentHome, settings: AgentSettings, *, telegram: bool, mail: bool) -> None:
    """Sign in to the channels that were changed, before anything is saved."""
    if telegram and settings.telegram:
        from homing_pigeon.agent.telegram import open_bot

        open_bot(settings.telegram).updates(None, 0)
        tell(f"The bot works. It hears only the Telegram user {settings.telegram.user_id}.")
    if mail and settings.mail:
        from homing_pigeon.agent.mail import MailTalk

        works = MailTalk(home, settings.mail).check()
        tell(f"The agent {works}. It hears only {', '.join(settings.mail.trusted_senders)}.")


def _make_home(home: AgentHome, loaded: Loaded) -> None:
    """Make the folder, and have the box hide it from all jobs."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.path.chmod(0o700)
    keep_private(home.path)
    _require_links(home.path)
    if home.path not in loaded.settings.private_paths:
        with checked_edit(loaded.path) as config:
            config["private_paths"] = [*map(str, loaded.settings.private_paths), str(home.path)]
    if not home.soul_file.exists():
        write_private_file(home.soul_file, SOUL.encode())


def _require_links(folder: Path) -> None:
    """The agent's key is reached by a link. Try one before the box gets that key."""
    trial = folder / ".link"
    with suppress(OSError):
        trial.symlink_to("sender.json")
    if not trial.is_symlink():
        raise Unavailable(
            f"The agent needs a symbolic link in {folder}, and none can be made there. On Windows, turn on Developer"
            " Mode. Elsewhere, pass a --home on another disk."
        )
    trial.unlink()


def _say_what_follows(home: AgentHome, settings: AgentSettings, given_home: Path | None, *, sandboxed: bool) -> None:
    model, flag = settings.model, f" --home {shlex.quote(str(home.path))}" if given_home else ""
    reach = "The box hides it from all jobs (private_paths)" if sandboxed else "With no sandbox, jobs can read it"
    tell(
        f"\nThe agent's home is {home.path}. {reach}. Write its persona in SOUL.md there.\n"
        f"What you say, and all that its key sees, goes to {model.name} at {model.base_url or model.provider}, in at"
        f" most {settings.limits.requests_per_day} requests a day. That model has not been called yet.\n"
        f"Try it: pigeon agent chat{flag}"
    )
    if settings.telegram or settings.mail:
        tell(f"Then keep this running, and restart it if it runs now: pigeon agent run{flag}")
