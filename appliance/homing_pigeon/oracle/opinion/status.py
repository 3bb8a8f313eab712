"""How a command is expected to end."""

from typing import NamedTuple


class Status(NamedTuple):
    """`code` is None when the command could go either way. `cause` is a key of the notes' table."""

    code: int | None
    cause: str = ""
    subject: str = ""
    line: int = 0

    @property
    def failed(self) -> bool:
        return bool(self.code)


OK = Status(0)
UNSURE = Status(None)


class Failed(Exception):
    """Ends the command that is being followed."""

    def __init__(self, cause: str, subject: str = "", code: int = 1) -> None:
        super().__init__(cause)
        self.status = Status(code, cause, subject)


def truth(holds: bool | None, subject: str, cause: str = "false_condition") -> Status:
    return UNSURE if holds is None else OK if holds else Status(1, cause, subject)


def agreed(statuses: list[Status]) -> Status:
    """What can be said of a command that ends in one of these ways."""
    if all(status.failed for status in statuses):
        return statuses[0]
    return OK if all(status.code == 0 for status in statuses) else UNSURE
