"""Apply a view to text that a job made. All such text passes through a `ViewFilter` before it leaves the box."""

from collections.abc import Iterable, Iterator

from homing_pigeon.config.settings import Settings
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.protocol.fields import View, narrower


class ViewFilter:
    """Filters by the narrower of the view that a sender wants and the ceiling that the owner has set for its key."""

    def __init__(self, wanted: View, ceiling: View, settings: Settings) -> None:
        self.view, self.ceiling, self.settings = narrower(wanted, ceiling), ceiling, settings
        self.families: set[str] = set()  # of the secrets that were taken out

    @property
    def shows_text(self) -> bool:
        return self.view in ("full", "redacted")

    @property
    def stamp(self) -> str:
        """A name for this filter.

        It is stored with filtered text, so that `still_allows` can tell later whether the filter has changed.
        """
        return f"redacted:{redactor_for(self.settings).stamp}" if self.view == "redacted" else self.view

    def still_allows(self, stamp: str) -> bool:
        """Whether text that passed a filter with this stamp may leave through this one."""
        views = ("full", "redacted", "summary", "attested")
        then, _, redaction = stamp.partition(":")
        if then == self.view and redaction:
            return stamp == self.stamp
        return views.index(then) >= views.index(self.view)

    def show(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield all of the text under `full`, all but secrets under `redacted`, and otherwise nothing."""
        if self.view == "full":
            yield from chunks
        elif self.view == "redacted":
            yield from redactor_for(self.settings).stream(chunks, self.families)

    def text(self, text: str) -> str:
        return b"".join(self.show([text.encode(errors="replace")])).decode(errors="replace")


class RedactingFilter(ViewFilter):
    """Redacts whatever the ceiling is. It is for readers on the box, such as the local model, and never for a reply."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("redacted", "redacted", settings)
