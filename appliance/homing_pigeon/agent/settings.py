"""The settings in the agent's `agent.json`. Each description is a row of docs/agent-settings.md."""

import os
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, StringConstraints, model_validator

from homing_pigeon.agent.quality.settings import QualitySettings
from homing_pigeon.config.sections import OptionalText, Port, Positive, Secret, Section, Unset, defaults_of
from homing_pigeon.protocol.fields import Address, Seconds, Word

KEY_VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY", "parallel": "PARALLEL_API_KEY"}


def _http_url(url: str) -> str:
    parts = urlsplit(url := url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give an address such as http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("give the address without a login or a query, which would show in messages")
    return url.rstrip("/")


def _header_safe(secret: SecretStr | None) -> SecretStr | None:
    if secret and not all("!" <= character <= "~" for character in secret.get_secret_value()):
        raise ValueError("it holds a space or a character outside ASCII; paste it again")
    return secret


def _bot_token(token: object) -> str:
    if not (isinstance(token, str) and re.fullmatch(r"\d+:[\w-]+", token.strip(), re.ASCII)):
        raise ValueError("give the whole token from BotFather: digits, a colon, and letters")
    return token.strip()


HttpAddress = Annotated[str, AfterValidator(_http_url)]
ApiKey = Annotated[Secret, AfterValidator(_header_safe)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class ModelChoice(Section):
    """Which model to call, and where."""

    provider: Annotated[Literal["anthropic", "openai", "compatible"], Word] = Field(
        "compatible", description="`compatible` is any OpenAI-compatible server."
    )
    name: Name = Field(description="The model, as its provider names it.")
    base_url: Annotated[HttpAddress | None, Unset] = Field(None, description="Unset: the provider's own address.")
    api_key: ApiKey = Field(None, description="Unset: `ANTHROPIC_API_KEY` or `OPENAI_API_KEY`, for those two only.")
    max_tokens: Positive = Field(8192, description="The longest answer to one request, thinking included.")
    timeout_sec: Seconds = Field(300, description="How long one request may take.")
    images: bool | None = Field(None, description="Show it pictures that it reads. Unset: not if `compatible`.")

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if self.provider == "compatible" and not self.base_url:
            raise ValueError("give base_url, or set provider to anthropic or openai")
        return self

    @property
    def key(self) -> str:
        """The API key, or "". A compatible server never gets one from the environment, which is meant for another."""
        if self.api_key:
            return self.api_key.get_secret_value()
        return os.environ.get(KEY_VARIABLES[self.provider], "").strip() if self.provider in KEY_VARIABLES else ""


class AgentLimits(Section):
    steps_per_turn: Positive = Field(25, description="Requests to the model for one message of yours.")
    requests_per_day: Positive = Field(500, description="Requests to the model in a day, which ends at 00:00 UTC.")
    history_chars: Positive = Field(120_000, ge=2000, description="A longer conversation is compacted.")


class MemorySettings(Section):
    enabled: bool = Field(True, description="Note facts from your messages, and recall them.")
    embedding_model: Name = Field(
        "Xenova/all-MiniLM-L6-v2",
        description="An ONNX model on Hugging Face, or a folder with one, which starts with `/`, `~` or `.`.",
    )
    facts_per_turn: Positive = Field(10, le=200, description="How many facts the model is shown with a message.")


class WebSearchSettings(Section):
    api_key: ApiKey = Field(None, description="Parallel's key. Unset: `PARALLEL_API_KEY`. With neither, no search.")
    base_url: Annotated[HttpAddress | None, Unset] = Field(None, description="Unset: Parallel's own address.")
    searches_per_day: Positive = Field(100, description="Searches in a day, which ends at 00:00 UTC.")

    @property
    def key(self) -> str:
        """The API key, or ""."""
        if self.api_key:
            return self.api_key.get_secret_value()
        return os.environ.get(KEY_VARIABLES["parallel"], "").strip()


def _header_value(value: SecretStr) -> SecretStr:
    if not (text := value.get_secret_value().strip()).isascii() or not text.isprintable():
        raise ValueError("it holds a line break or a character outside ASCII; paste it again")
    return SecretStr(text)


class TraceSettings(Section):
    endpoint: Annotated[HttpAddress | None, Unset] = Field(
        None, description="An OTLP/HTTP address, with or without `/v1/traces`. Unset: no traces."
    )
    headers: dict[
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9_-]+$")],
        Annotated[SecretStr, AfterValidator(_header_value)],
    ] = Field(default_factory=dict, description="Sent with each export, such as the collector's key.")
    capture_content: bool = Field(False, description="Also send messages, tool calls and error texts, redacted.")


class AgentTelegram(Section):
    bot_token: Annotated[SecretStr, BeforeValidator(_bot_token)] = Field(description="From BotFather. Not the box's.")
    user_id: Positive = Field(description="The one user who is heard, in a private chat.")
    api_url: HttpAddress = Field("https://api.telegram.org", description="Change it for your own Bot API server.")


class AgentMailbox(Section):
    """The names are those of the box's own mail settings."""

    mailbox_user: Annotated[Address, Word] = Field(description="Its address and login. Not the box's mailbox.")
    mailbox_password: SecretStr = Field(min_length=1, description="An app password.")
    trusted_senders: list[Annotated[Address, Word]] = Field(min_length=1, description="Your addresses.")
    imap_host: OptionalText = Field(None, description="Unset: the provider's.")
    imap_port: Port = Field(993, description="As for the box.")
    smtp_host: OptionalText = Field(None, description="Unset: the provider's.")
    smtp_port: Port = Field(587, description="As for the box.")
    mail_authserv_id: OptionalText = Field(None, description="Whose DMARC verdict counts. Unset: the provider's.")
    max_per_hour: Positive = Field(30, description="Mails answered for each sender. It ends a loop with a machine.")

    @model_validator(mode="after")
    def _is_not_its_own_owner(self) -> Self:
        if self.mailbox_user in self.trusted_senders:
            raise ValueError("the agent needs a mailbox of its own, which is none of trusted_senders")
        return self


class AgentSettings(Section):
    model: ModelChoice
    limits: AgentLimits = defaults_of(AgentLimits)
    judge: ModelChoice | None = Field(None, description="Like `model`, for evals and quality. Unset: `model`.")
    quality: QualitySettings = defaults_of(QualitySettings)
    telegram: AgentTelegram | None = None
    mail: AgentMailbox | None = None
    memory: MemorySettings = defaults_of(MemorySettings)
    web_search: WebSearchSettings = defaults_of(WebSearchSettings)
    traces: TraceSettings = defaults_of(TraceSettings)
