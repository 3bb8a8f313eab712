"""Say in words why a turn or a call of a model failed, and what the owner can do about it."""

import logging

from pydantic_ai import exceptions

from homing_pigeon.agent.home import AgentHome
from homing_pigeon.errors import PigeonError
from homing_pigeon.text import one_line

log = logging.getLogger(__name__)

_TOO_SLOW = "The model did not answer in time. Try again, or raise its timeout_sec."
# The first row that matches is taken.
_CAUSES: tuple[tuple[type[Exception], str], ...] = (
    (exceptions.ModelAuthenticationError, "The model's provider refused the key. Check api_key in agent.json."),
    (exceptions.ModelNotFoundError, "The provider has no such model. Check its name and base_url in agent.json."),
    (exceptions.ModelQuotaExceededError, "The account at the model's provider has no credit left."),
    (exceptions.ModelRateLimitError, "The model's provider is limiting requests. Try again in a while."),
    (
        exceptions.ModelContextWindowExceededError,
        "This is too long for the model. Send /new, lower limits.history_chars, or give the model a larger context.",
    ),
    (exceptions.ModelTimeoutError, _TOO_SLOW),
    (exceptions.ModelRequestTimeout, _TOO_SLOW),
    (exceptions.ModelConnectionError, "The model's server cannot be reached. Check base_url, and that it is running."),
    (exceptions.ContentFilterError, "The model's provider refused to answer this."),
    (exceptions.OutputTokenLimitExceeded, "The model used up its max_tokens before it answered. Raise that setting."),
    (exceptions.UnexpectedModelBehavior, "The model gave no answer that could be used. Try again, or another model."),
    (exceptions.ModelAPIError, "The model's server answered with an error, or not as a model does."),
)


def explain_failure(error: Exception, home: AgentHome) -> str:
    """A few sentences that hold no secret. An error that nobody foresaw is also logged."""
    if isinstance(error, PigeonError):
        return home.without_secrets(str(error))
    if isinstance(error, OSError) and error.filename:
        return f"The agent cannot use {error.filename}: {error.strerror}."
    cause = next((words for kind, words in _CAUSES if isinstance(error, kind)), None)
    if cause is None:
        log.error("unexpected failure", exc_info=error)
        return f"The agent failed with {type(error).__name__}. Its log has the details."
    if isinstance(error, exceptions.ModelHTTPError):
        return f"{cause} (HTTP {error.status_code}: {one_line(home.without_secrets(_message_in(error.body)), 300)})"
    return cause


def _message_in(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return str(body or "no reason given")
