"""Build the settings that a box is deployed with, from the owner's file, environment, flags and answers."""

import os
from collections.abc import Mapping
from pathlib import Path

from homing_pigeon.config.file import ENV_PREFIX, read_config
from homing_pigeon.config.layers import Layers
from homing_pigeon.config.loading import parse_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.config.settings import MailSettings
from homing_pigeon.errors import ConfigError
from homing_pigeon.transports.email.account import Account
from homing_pigeon.transports.email.providers import provider_for
from pigeon_deploy import console
from pigeon_deploy.providers.target import EXPORTER_PORT
from pigeon_deploy.record import Config

_LOCAL_PATHS = ("folders", "extensions_dir", "workspace_root")
_MAIL_VARIABLES = {f"{ENV_PREFIX}{key.upper()}{end}" for key in MailSettings.model_fields for end in ("", "_FILE")}


def gather(stored: Config, file: Path | None, flags: Mapping[str, object], workers: int | None = None) -> Config:
    """The settings for this deploy. A file replaces the stored ones, except for the secret, which is made once."""
    layers = _layers(file) if file else Layers()
    if not file:
        layers.add(stored, "the last run")
    layers.add_environment({name: value for name, value in os.environ.items() if name in _MAIL_VARIABLES})
    layers.add({key: value for key, value in flags.items() if value is not None}, "flags")
    config = _values(layers) | {"shared_secret": stored.get("shared_secret") or new_secret()}
    if workers:
        config.setdefault("workers", workers)
    _ask_for_mailbox(config)
    config = fit(config)
    settings = parse_settings(config)
    if "email" not in settings.transports or settings.approval == "always":
        raise ConfigError(
            "A deploy ends by mailing a job. Put email in `transports`, and leave out `approval: always`."
        )
    return config


def read(file: Path) -> Config:
    return _values(_layers(file))


def _layers(file: Path) -> Layers:
    layers = Layers()
    layers.add(read_config(file), str(file), file.parent)  # reads in the secret files, which the box will not have
    return layers


def _values(layers: Layers) -> Config:
    if layers.faults:
        raise ConfigError("\n  - ".join(["The settings cannot be used:", *layers.faults]))
    return layers.values


def _ask_for_mailbox(config: Config) -> None:
    if not config.get("mailbox_user"):
        config["mailbox_user"] = console.ask("The mailbox's address", otherwise="Pass --mailbox or --config.")
    provider = provider_for(str(config["mailbox_user"]), config.get("imap_host") or None)
    for server in ("imap", "smtp") if config.get("mail_send", "smtp") == "smtp" else ("imap",):
        if not provider and not config.get(f"{server}_host"):
            config[f"{server}_host"] = console.ask(f"Its {server.upper()} server", otherwise=f"Pass --{server}-host.")
    if not config.get("mailbox_password") and str(config.get("auth")).strip().lower() != "oauth":
        if provider and not provider.password_help:
            raise ConfigError(
                f"{provider.name} takes no passwords. Run `pigeon login`, then pass its file as --config."
            )
        if provider:
            console.say(f"{provider.password_help}.")
        otherwise = f"Set {ENV_PREFIX}MAILBOX_PASSWORD or {ENV_PREFIX}MAILBOX_PASSWORD_FILE, or pass --config."
        config["mailbox_password"] = console.ask("Its app password", otherwise=otherwise, hidden=True)


def fit(config: Config) -> Config:
    """Check the settings, turn the sandbox on, and put the state and the exporter where the image expects them."""
    layers = Layers()
    layers.add({"security": {"modes": {"confinement": "enforce"}}}, "defaults")
    layers.add({key: value for key, value in config.items() if key != "base_dir"}, "the config")
    layers.add({"profile": config.get("profile") or "hosted", "metrics": {"port": EXPORTER_PORT}}, "the image")
    settings = parse_settings(layers.values)
    if local := [key for key in _LOCAL_PATHS if getattr(settings, key)]:
        raise ConfigError(f"The box cannot see this computer's folders. Remove {' and '.join(local)} from the config.")
    if not settings.sandboxed:
        raise ConfigError(
            "A deployed box always sandboxes its jobs. Remove security.modes.confinement from the config."
        )
    return layers.values


def route_mail(config: Config, cloud: str, blocked_ports: frozenset[int], *, insisted: bool) -> Config:
    """Choose another way for replies to leave where the cloud blocks SMTP, and say so."""
    settings = parse_settings(config)
    account = Account(settings)
    if settings.mail_send != "smtp" or (port := account.smtp_port) not in blocked_ports:
        return config
    blocked = f"{cloud} blocks outgoing mail on port {port}"
    if insisted:
        other_port = "" if 587 in blocked_ports else "--smtp-host with --smtp-port 587, or "
        raise ConfigError(f"{blocked}, so no reply would leave. Use {other_port}--mail-send append, gmail or graph.")
    if account.tokens and account.tokens.service.name == "google":
        console.say(f"{blocked}, so replies will go through Gmail's API (mail_send: gmail).")
        return config | {"mail_send": "gmail"}
    console.say(
        f"{blocked}, so replies will be put straight into {settings.mailbox_user} (mail_send: append). "
        "They will reach only an assistant that reads that same mailbox."
    )
    return config | {"mail_send": "append"}
