"""What review learns from one file."""

from dataclasses import dataclass, field
from typing import NamedTuple

from homing_pigeon.extensions.manifest import Capability


class Use(NamedTuple):
    line: int
    what: str
    needs: tuple[Capability, ...]  # any one of them covers it


@dataclass
class FileFindings:
    uses: list[Use] = field(default_factory=list)
    texts: list[tuple[int, str]] = field(default_factory=list)  # by line: what could name a path or a setting
    fault: str | None = None  # why it does not compile
