"""An extension's own code and what its `sources.json` declares, as context for briefs. None of it is ever executed."""

import hashlib
import io
import logging
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from homing_pigeon.atomic import write_atomically
from homing_pigeon.config.sections import MIB, Unset
from homing_pigeon.context import AppContext
from homing_pigeon.errors import PigeonError, UsageError
from homing_pigeon.execution.network.download import DownloadError, download
from homing_pigeon.extensions.loading import Extension
from homing_pigeon.extensions.manifest import Document, ExtensionRefused, read_document
from homing_pigeon.extensions.passages import MAX_TEXT_BYTES, best_passages, documents_in
from homing_pigeon.extensions.review.folder import files_of
from homing_pigeon.extensions.review.languages import language_of
from homing_pigeon.protocol.fields import HttpsUrl, Id, Sha384, Word
from homing_pigeon.store.kv import KeyValueStore

log = logging.getLogger(__name__)

CODE = "code"  # the extension's own folder, which is named like a source
EVERYTHING = "*"
MAX_SOURCES = 16
MAX_SOURCE_BYTES = 16 * MIB


class ExtensionSource(Document, extra="forbid"):  # so that a misspelled `withhold` discloses nothing
    name: Id
    kind: Annotated[Literal["source", "upstream", "specification"], Word]
    url: HttpsUrl
    description: str = ""
    sha384: Annotated[Sha384 | None, Unset] = None
    withhold: bool = False


class Declaration(Document, extra="forbid"):
    api_version: Literal[1] = 1
    withhold_code: bool = False
    sources: list[ExtensionSource] = Field([], max_length=MAX_SOURCES)

    @model_validator(mode="after")
    def _has_clear_names(self) -> Self:
        if len({CODE, *(source.name for source in self.sources)}) <= len(self.sources):
            raise ValueError(f"give each source its own name, other than {CODE!r}")
        return self


class Sources:
    def __init__(self, context: AppContext, extension: Extension) -> None:
        self._context = context
        self._extension = extension
        self._kv = KeyValueStore(context.db, f"sources/{extension.name}/")
        self._store = context.settings.base_dir / "extension-sources" / extension.name
        self.fault: str | None = None
        try:
            path = extension.folder / "sources.json"
            self._declared = read_document(path, Declaration) if path.exists() else Declaration()
        except ExtensionRefused as refusal:  # it may have been meant to withhold something
            self._declared, self.fault = Declaration(withhold_code=True), str(refusal)

    def listing(self) -> list[dict[str, str | None]]:
        code = self.fault or self._why_withheld(CODE, self._declared.withhold_code) or "ready"
        rows = [(CODE, CODE, code, None, None)]
        others = [(s.name, s.kind, self._state(s), s.url, self._pin(s)) for s in self._declared.sources]
        columns = ("extension", "source", "kind", "state", "url", "sha384")
        return [dict(zip(columns, (self._extension.name, *row), strict=True)) for row in (*rows, *others)]

    def fetch_missing(self) -> None:
        if self.fault:
            log.warning("extension %s gives briefs no context: %s", self._extension.name, self.fault)
        for source in self._usable():
            if self._content(source) is None:
                try:
                    self._fetch(source, self._pin(source))
                except DownloadError as error:
                    log.warning("source %s of %s is refused: %s", source.name, self._extension.name, error)
                    self._kv.set(f"error/{source.name}", str(error))
        pins = {self._pin(source) for source in self._declared.sources}
        for path in self._store.glob("[!.]*") if not self.fault else ():
            if path.name not in pins:
                path.unlink(missing_ok=True)

    def withhold(self, name: str | None, withheld: bool = True) -> None:
        """Withhold a source from briefs, or allow it again.

        With no name it covers everything, and sources that are declared later too.
        """
        self._find(name)
        choices = self._kv.get("withheld", {}) if name else {}
        self._kv.set("withheld", choices | {name or EVERYTHING: withheld})

    def approve(self, name: str) -> str:
        """Fetch a source now. If its author gave no pin, what arrives becomes the pin for that URL."""
        if (source := self._find(name)) is None:
            raise UsageError("The extension's own code needs no approval.")
        if reason := self._why_withheld(name, source.withhold):
            raise PigeonError(f"The source {name} is {reason}, so it is not fetched.")
        return self._fetch(source, source.sha384)

    def passages(self, words: str) -> str:
        return best_passages(self._documents(), words)

    def _documents(self) -> Iterator[tuple[str, str]]:
        folder = self._extension.folder
        for path in files_of(folder) if not self._why_withheld(CODE, self._declared.withhold_code) else ():
            if not path.is_symlink() and path.is_file() and path.stat().st_size <= MAX_TEXT_BYTES:
                content = path.read_bytes()
                if language_of(path, content) or path.suffix.lower() == ".md":
                    yield from documents_in(f"{CODE}/{path.relative_to(folder)}", content)
        for source in self._usable():
            if (fetched := self._content(source)) is not None:
                yield from documents_in(source.name, fetched)

    def _fetch(self, source: ExtensionSource, pin: str | None) -> str:
        sink = io.BytesIO()
        hosts = self._context.settings.allowed_download_hosts
        download(source.url, sink, limit=MAX_SOURCE_BYTES, sha384=pin, allowed_hosts=hosts)
        digest = hashlib.sha384(sink.getbuffer()).hexdigest()
        if pin is None:
            self._kv.set(f"pin/{source.url}", digest)
        self._store.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._store / digest, sink.getvalue())
        self._kv.clear(f"error/{source.name}")
        log.info("source %s of %s is fetched", source.name, self._extension.name)
        return digest

    def _usable(self) -> list[ExtensionSource]:
        return [s for s in self._declared.sources if self._pin(s) and not self._why_withheld(s.name, s.withhold)]

    def _find(self, name: str | None) -> ExtensionSource | None:
        known = {CODE: None} | {source.name: source for source in self._declared.sources}
        if name is not None and name not in known:
            raise UsageError(self.fault or f"{self._extension.name} has no source {name}. It has: {', '.join(known)}.")
        return known.get(name or CODE)

    def _pin(self, source: ExtensionSource) -> str | None:
        return source.sha384 or self._kv.get(f"pin/{source.url}")

    def _content(self, source: ExtensionSource) -> bytes | None:
        """A fetched source's bytes, or None if they are missing. They are checked against the pin at every read."""
        stored = self._store / str(self._pin(source))
        content = stored.read_bytes() if stored.exists() else None
        return content if content is not None and hashlib.sha384(content).hexdigest() == stored.name else None

    def _why_withheld(self, name: str, by_author: bool) -> str | None:
        if by_author:
            return "withheld by its author"
        choices = self._kv.get("withheld", {})
        return "withheld by the owner" if choices.get(name, choices.get(EVERYTHING)) else None

    def _state(self, source: ExtensionSource) -> str:
        if reason := self._why_withheld(source.name, source.withhold):
            return reason
        if not self._pin(source):
            return "unpinned: waits for `pigeon extension approve`"
        if self._content(source) is not None:
            return "ready"
        error = self._kv.get(f"error/{source.name}")
        return f"refused: {error}" if error else "not fetched"
