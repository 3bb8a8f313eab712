"""What a runner has made of its config file. Commands read this without loading the settings themselves."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ConfigStatus:
    """How the settings in force differ from the config file."""

    waiting: list[str] = field(default_factory=list)  # dotted keys that take effect at the next start
    refused: list[str] = field(default_factory=list)  # why all or part of the file was not applied
    refused_section: str | None = None  # set if only this section was refused, and the rest of the file holds


def is_within(key: str, section: str) -> bool:
    """Whether a dotted key is `section` itself, or one of its members at any depth."""
    return f"{key}.".startswith(f"{section}.")
