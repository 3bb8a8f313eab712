"""The posture as `pigeon posture` gets it from a runner."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SourcedStatement:
    topic: str
    text: str
    sources: dict[str, str]  # for each dotted key that makes it so: the profile, the file, the environment or default


@dataclass(frozen=True)
class Posture:
    config_file: Path | None
    profile: str | None
    statements: list[SourcedStatement]
    sources: dict[str, str]  # for every setting that is not at its default
    warnings: list[str]
    waiting: list[str]  # as in ConfigStatus
    refused: list[str]
