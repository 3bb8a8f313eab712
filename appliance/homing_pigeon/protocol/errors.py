"""The two ways in which a message can be wrong. They differ in whether it gets an answer."""

from typing import Literal

Silence = Literal["too_large", "bad_subject", "unsigned", "bad_signature", "undecryptable", "relabelled", "expired"]

# A failure that is kept for later is kept in this form. An exception in a local variable makes a cycle with its
# traceback, which would hold each refused message in memory until the collector next ran.
UNSIGNED: tuple[Silence, str] = ("unsigned", "it holds no signed object")


class Unverified(Exception):
    """Nothing shows that a key holder meant to send this now. It is never answered."""

    def __init__(self, reason: Silence, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Rejection(Exception):
    """A key holder asked for something that will not be done. The message goes back to them, signed."""

    def __init__(self, detail: str, reason: str = "invalid") -> None:
        super().__init__(detail)
        self.reason = reason
