"""Finding credentials in text and in streams, and putting `[REDACTED:<family>]` in their place."""

from functools import lru_cache

from homing_pigeon.config.secrets import secret_values
from homing_pigeon.config.settings import Settings
from homing_pigeon.disclosure.redaction.redactor import MARK, REACH, Redactor

__all__ = ["MARK", "REACH", "Redactor", "redactor_for"]


_latest: tuple[Settings, Redactor] | None = None
_built = lru_cache(maxsize=2)(Redactor)


def redactor_for(settings: Settings) -> Redactor:
    """The redactor for these settings.

    It hides the known formats, the owner's patterns, the runner's own secrets and the recipes' variables.
    """
    global _latest
    if (latest := _latest) is None or latest[0] is not settings:
        values = secret_values(settings).union(*(recipe.env.values() for recipe in settings.recipes.values()))
        latest = _latest = settings, _built(tuple(settings.redact_patterns_extra.items()), values)
    return latest[1]
