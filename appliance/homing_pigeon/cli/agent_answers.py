"""Work out the agent's settings for `pigeon agent init`: from the flags, then an earlier run, then questions."""

import os
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from homing_pigeon.agent.settings import KEY_VARIABLES, AgentTelegram
from homing_pigeon.cli.asking import ask, at_a_terminal, read_secret, tell
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import UsageError

_PROVIDERS = {"anthropic": re.compile("claude"), "openai": re.compile(r"gpt-(?!oss)|o\d|chatgpt")}


def model_section(
    old: Mapping[str, Any], provider: str | None, name: str | None, base_url: str | None, key_file: Path | None
) -> dict[str, Any]:
    name = (name or old.get("name") or ask("The model's name", "--model")).strip()
    before = old.get("provider", "compatible") if old else None
    if provider is None and not base_url:
        by_name = next((known for known, pattern in _PROVIDERS.items() if pattern.match(name.lower())), None)
        provider = before if name == old.get("name") or old.get("base_url") else by_name or before
    provider = provider or "compatible"
    base_url = base_url or (old.get("base_url") if provider == before else None)
    if provider == "compatible" and not base_url:
        base_url = ask("The address of its OpenAI-compatible server", "--base-url, or --provider")
    section = {**old, "provider": provider, "name": name, "base_url": base_url and base_url.strip().rstrip("/")}
    if (provider, section["base_url"]) != (before, old.get("base_url")):
        section.pop("api_key", None)  # it was meant for another server
    if key_file:
        section["api_key"] = read_secret(key_file)
    elif provider in KEY_VARIABLES and not section.get("api_key"):
        section["api_key"] = _provider_key(KEY_VARIABLES[provider])
    return {member: value for member, value in section.items() if value is not None}


def _provider_key(variable: str) -> str:
    if key := os.environ.get(variable, "").strip():
        tell(f"Taking the API key from {variable}.")
        return key
    return ask("The API key", f"--api-key-file, or set {variable}", hidden=True)


def telegram_section(
    old: Mapping[str, Any], box: Settings, token: str | None, user: int | None, api_url: str | None
) -> dict[str, Any]:
    """The bot's settings. The user is the one whom the box's own bot hears, or else whoever sends a code."""
    token = token or old.get("bot_token") or ask("The token of the agent's bot", "--telegram-token-file", hidden=True)
    boxes = box.dri.telegram_bot_token
    if boxes and boxes.get_secret_value().strip().partition(":")[0] == token.partition(":")[0]:
        raise UsageError("That is the box's own bot, which takes your approvals. Make another with @BotFather.")
    section = {**old, "bot_token": token, "api_url": api_url or old.get("api_url") or box.dri.telegram_api_url}
    known = str(user or old.get("user_id") or box.dri.telegram_user_id or box.dri.telegram_chat_id)
    return section | {"user_id": int(known) if known.isdecimal() else _paired_user(section)}


def _paired_user(section: Mapping[str, Any]) -> int:
    from homing_pigeon.agent.home import parse_section
    from homing_pigeon.agent.telegram import open_bot, user_who_sends

    if not at_a_terminal():
        raise UsageError("Pass --telegram-user with your numeric Telegram id, or run this in a terminal.")
    bot = open_bot(parse_section(AgentTelegram, {**section, "user_id": 1}, "The Telegram settings"))
    tell(f"From your own Telegram account, send the bot this code: {(code := secrets.token_hex(4))}")
    return user_who_sends(bot, code)


def mail_section(
    old: Mapping[str, Any], box: Settings, given: Mapping[str, Any], owners: Sequence[str], password_file: Path | None
) -> dict[str, Any]:
    """The mailbox's settings. `given` holds those that flags name."""
    moved = any(given.get(name, old.get(name)) != old.get(name) for name in ("mailbox_user", "imap_host", "smtp_host"))
    section = {**old, **given}
    address = section.get("mailbox_user") or ask("The address of the agent's mailbox", "--mailbox")
    if address.strip().lower() == (box.mailbox_user or "").lower():
        raise UsageError("That is the box's own mailbox, whose login could plant mail for the box. Use another.")
    if password_file:
        section["mailbox_password"] = read_secret(password_file)
    elif moved or not section.get("mailbox_password"):
        section["mailbox_password"] = ask("Its app password", "--mailbox-password-file", hidden=True)
    listed = owners or old.get("trusted_senders") or box.trusted_senders or [ask("Your own address", "--owner")]
    return section | {"mailbox_user": address, "trusted_senders": list(listed)}
