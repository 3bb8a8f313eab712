"""Making signing secrets, refusing guessable ones, and listing what must never be shown."""

import math
import os
import re
import secrets
from collections.abc import Iterator
from itertools import pairwise

from pydantic import BaseModel, SecretStr

from homing_pigeon.config.settings import Settings

MIN_BITS = 128

_PLACEHOLDER = re.compile(r"change.?(me|this)|replace|example|placeholder|password|secret|your.?key|qwerty", re.I)
_ALPHABETS = (("[0-9]+", 10), ("[0-9a-fA-F-]+", 16), ("[a-z ]+|[A-Z ]+", 26), (r"[\w+/=-]+", 64))


def new_secret() -> str:
    return secrets.token_hex(32)


def weakness(secret: str) -> str | None:
    """Why a signing secret could be guessed. No test can show that one is random, so this finds only the obvious."""
    alphabet = next((size for pattern, size in _ALPHABETS if re.fullmatch(pattern, secret)), 95)
    if len(secret) * math.log2(alphabet) < MIN_BITS:
        return f"is shorter than {MIN_BITS} bits"
    if _PLACEHOLDER.search(secret):
        return "looks like a placeholder"
    runs = {secret[start : start + 4] for start in range(len(secret))}
    steps = sum(abs(ord(second) - ord(first)) <= 1 for first, second in pairwise(secret))
    if len(set(secret)) < 6 or len(runs) < len(secret) * 0.65 or steps > len(secret) * 0.75:
        return "is a simple pattern"
    return None


def secret_values(settings: Settings) -> frozenset[str]:
    """Every credential that the runner holds, for redaction by value."""
    queue_token = os.environ.get(settings.transport_queues.token_env, "")
    return frozenset(filter(None, (*secrets_in(settings), queue_token)))


def secrets_in(value: object) -> Iterator[str]:
    """The secrets in a section of settings, at any depth."""
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, BaseModel):
        yield from secrets_in([getattr(value, name) for name in type(value).model_fields])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(item)
