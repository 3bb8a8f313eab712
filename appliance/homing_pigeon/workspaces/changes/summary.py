"""What a job's result says of its changes. Every job has a summary, even where nothing is tracked."""

from dataclasses import dataclass, field


@dataclass
class ChangeSummary:
    """What one job changed: the first paths of each status, and how many there are in all. Folders end in a slash."""

    paths: dict[str, list[str]] = field(default_factory=lambda: {"added": [], "changed": [], "removed": []})
    counts: dict[str, int] = field(default_factory=lambda: {"added": 0, "changed": 0, "removed": 0})
    untracked: dict[str, str] = field(default_factory=dict)  # path: why it cannot be shown or undone
    note: str | None = None
    under_review: bool = False

    @property
    def is_empty(self) -> bool:
        return not (any(self.counts.values()) or self.untracked or self.note)
