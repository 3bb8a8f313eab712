"""Faults of work on a workspace. They stand apart, so that catching one does not import the code that raises it."""

from homing_pigeon.errors import PigeonError


class FileError(Exception):
    """A file operation that cannot be done. The message names only the path that the caller gave."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"{path or '.'}: {cause}")
        self.cause = cause


class ChangesError(PigeonError):
    """A refusal to show, undo or apply changes. Its message may name files, so a sender gets it only redacted."""
