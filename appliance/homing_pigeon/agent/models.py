"""Open a model from its settings. Every request that it sends is charged to a daily budget first."""

from typing import Any

import anyio
from pydantic_ai.exceptions import (
    ModelConnectionError,
    ModelContextWindowExceededError,
    ModelHTTPError,
    ModelQuotaExceededError,
    ModelTimeoutError,
)
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings, merge_model_settings

from homing_pigeon.agent.budget import DailyBudget
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.settings import KEY_VARIABLES, ModelChoice
from homing_pigeon.errors import ConfigError

RETRY_WAITS_SEC = (0.5, 2.0)
_LONGEST_WAIT_SEC = 30
_LLAMA_CONTEXT_FULL = "exceed_context_size_error"  # from llama-server; pydantic-ai does not know it


def open_model(home: AgentHome, choice: ModelChoice | None = None, budget: DailyBudget | None = None) -> Model:
    """The agent's own model and `limits.requests_per_day`, unless others are given. Do not stream from it."""
    return BudgetedModel(_provider_model(choice or home.settings.model), budget or request_budget(home))


def request_budget(home: AgentHome) -> DailyBudget:
    return DailyBudget(home, "limits.requests_per_day", home.settings.limits.requests_per_day)


class BudgetedModel(WrapperModel):
    """Charges each request, and retries a passing failure. The SDKs' own retries are off, since none would count."""

    def __init__(self, wrapped: Model, budget: DailyBudget) -> None:
        super().__init__(wrapped)
        self._budget = budget

    async def request(self, *arguments: Any, **named: Any) -> ModelResponse:
        waits = iter(RETRY_WAITS_SEC)
        while True:
            self._budget.charge()
            try:
                return await self.wrapped.request(*arguments, **named)
            except (ModelHTTPError, ModelConnectionError) as error:
                if isinstance(error, ModelHTTPError) and _LLAMA_CONTEXT_FULL in str(error.body):
                    raise ModelContextWindowExceededError(self.model_name, "The context is full.") from error
                if (wait := next(waits, None)) is None or not _may_pass(error):
                    raise
                await anyio.sleep(max(wait, _asked_wait(error)))


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ModelQuotaExceededError | ModelTimeoutError) or _asked_wait(error) > _LONGEST_WAIT_SEC:
        return False
    return not isinstance(error, ModelHTTPError) or error.status_code == 429 or error.status_code >= 500


def _asked_wait(error: Exception) -> int:
    asked = (error.headers or {}).get("retry-after", "") if isinstance(error, ModelHTTPError) else ""
    return int(asked[:9]) if asked.isdecimal() else 0


def _provider_model(choice: ModelChoice) -> Model:
    if choice.provider in KEY_VARIABLES and not choice.key:
        raise ConfigError(f"{choice.name} needs a key. Set api_key in agent.json, or {KEY_VARIABLES[choice.provider]}.")
    # `timeout` is for each read, so only `request_timeout` ends a server that sends a byte now and then.
    settings = ModelSettings(
        max_tokens=choice.max_tokens, timeout=choice.timeout_sec, request_timeout=choice.timeout_sec, max_retries=0
    )
    if choice.provider == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AnthropicProvider(api_key=choice.key, base_url=choice.base_url)
        return AnthropicModel(choice.name, provider=anthropic, settings={**settings, "cache": True})
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.providers.openai import OpenAIProvider

    # With no key at all, the SDK would send OPENAI_API_KEY to whichever server this is.
    openai = OpenAIProvider(api_key=choice.key or "none", base_url=choice.base_url)
    if choice.provider == "compatible":
        return OpenAIChatModel(choice.name, provider=openai, settings=settings)
    unstored = OpenAIResponsesModelSettings(openai_store=False)  # the history is ours to keep
    return OpenAIResponsesModel(choice.name, provider=openai, settings=merge_model_settings(settings, unstored))
