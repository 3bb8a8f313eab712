"""The gateway's settings: an assistant's own config, which must never be the box's."""

import os
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.config.file import ENV_PREFIX, default_config_path
from homing_pigeon.config.loading import load
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.gateway.addresses import RedirectPolicy
from homing_pigeon.transports.queue.service import queue_token

MIN_QUEUE_TOKEN_CHARS = 32

# Settings that only a box has a use for.
_BOX_SETTINGS = ("shared_secret", "key_policies", "folders", "recipes", "sensors", "job_secrets", "trusted_senders")
_KEYS_ENV = f"{ENV_PREFIX}ADDITIONAL_SECRETS"
_ADVICE = "On the box, run `pigeon key add web --sender-config web.json`, and give the gateway --config web.json."


@dataclass(frozen=True)
class GatewayOptions:
    """What `pigeon gateway run` was given."""

    origin: str
    bind: str
    port: int
    state_dir: Path
    redirects: RedirectPolicy
    transport: str | None
    serve_queue: bool


def load_sender_settings(path: Path | None, *, serve_queue: bool) -> tuple[Settings, tuple[str, ...]]:
    """The settings and the warnings about them. Raises ConfigError unless they hold one assistant's key."""
    if (
        path is None
        and not default_config_path().exists()
        and not any(name.startswith(_KEYS_ENV) for name in os.environ)
    ):
        raise ConfigError(f"The gateway needs an assistant's key. {_ADVICE}")
    loaded = load(path, needs_mailbox=False)
    settings, keys = loaded.settings, len(list(loaded.settings.keyring))
    if found := [name for name in _BOX_SETTINGS if getattr(settings, name, None)]:
        raise ConfigError(
            f"These are the box's own settings: they have {found[0]}. The gateway faces the network, so it takes only"
            f" one assistant's key. {_ADVICE}"
        )
    if keys != 1:
        raise ConfigError(f"The gateway takes exactly one key, and these settings have {keys}. {_ADVICE}")
    if not serve_queue:
        load(path)  # the config's own transport will be used, so a mailbox must be complete
    elif len(queue_token(settings.transport_queues)) < MIN_QUEUE_TOKEN_CHARS:
        raise ConfigError(
            f"The queue's token must have at least {MIN_QUEUE_TOKEN_CHARS} characters, since anyone can try to guess"
            " it. Make one with: openssl rand -hex 32"
        )
    return settings, loaded.warnings


def through_own_queue(settings: Settings, port: int) -> Settings:
    """The same settings, sending by the queue that this gateway serves on a loopback port."""
    queue = settings.transport_queues.model_copy(update={"url": f"http://127.0.0.1:{port}/queue"})
    return settings.replacing({"transports": ["queues"], "transport_queues": queue})
