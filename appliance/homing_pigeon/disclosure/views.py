"""The one place where a view is applied to what a job made."""

from collections.abc import Iterable, Iterator

from homing_pigeon.config.settings import Settings
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.protocol.fields import View, narrower


class ViewFilter:
    def __init__(self, wanted: View, settings: Settings) -> None:
        self.view = narrower(wanted, settings.max_result_view)
        self.families: set[str] = set()  # of the secrets that were taken out
        self._settings = settings

    @property
    def shows_text(self) -> bool:
        return self.view in ("full", "redacted")

    def show(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """All of it under `full`, all but secrets under `redacted`, and otherwise nothing."""
        if self.view == "full":
            yield from chunks
        elif self.view == "redacted":
            yield from redactor_for(self._settings).stream(chunks, self.families)

    def text(self, text: str) -> str:
        return b"".join(self.show([text.encode(errors="replace")])).decode(errors="replace")


class RedactingFilter(ViewFilter):
    """Redacts whatever the ceiling is, for readers on the box: the secret scan and the model. Never for a reply."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("redacted", settings)
        self.view = "redacted"
