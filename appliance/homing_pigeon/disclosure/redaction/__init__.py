"""Finding credentials in text and in streams, and putting `[REDACTED:<family>]` in their place."""

from functools import lru_cache

from homing_pigeon.config.secrets import secret_values
from homing_pigeon.config.settings import Settings
from homing_pigeon.disclosure.redaction.redactor import MARK, REACH, Redactor

__all__ = ["MARK", "REACH", "Redactor", "redactor_for"]


def redactor_for(settings: Settings) -> Redactor:
    return _built(tuple(settings.redact_patterns_extra.items()), secret_values(settings))


_built = lru_cache(maxsize=2)(Redactor)
