"""Signing keys and the names that they answer to."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

DEFAULT_KEY = "default"


@dataclass(frozen=True)
class Key:
    name: str
    secret: str = field(repr=False)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha384(f"homing-pigeon key id v1\n{self.secret}".encode()).hexdigest()

    @cached_property
    def fingerprint(self) -> str:
        """A name for the key that works on the wire. It changes with the secret; a `Principal`'s id does not."""
        return "k-" + self.digest[:8]

    def answers_to(self, key_id: str) -> bool:
        return (key_id or DEFAULT_KEY) in (self.name, self.fingerprint)


class Keyring:
    def __init__(self, keys: Iterable[Key]) -> None:
        self._keys = tuple(keys)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def find(self, key_id: str) -> Key | None:
        return next((key for key in self._keys if key.answers_to(key_id)), None)
