"""What a search or a question gives the owner."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MemoryEntry:
    id: int
    kind: str
    ref: str
    at: float
    text: str  # redacted before it was indexed, so that a search cannot confirm a secret

    @property
    def name(self) -> str:
        return f"{self.kind} {self.ref}"


@dataclass(frozen=True)
class Answer:
    text: str
    cited: tuple[str, ...] = ()  # the names of the records that it rests on
    has_output: bool = False
