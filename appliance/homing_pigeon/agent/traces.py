"""Send OpenTelemetry spans of turns, model calls and tools to an OTLP collector."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import Status
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.instrumented import InstrumentationSettings

from homing_pigeon import __version__
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.redaction import agent_redactor
from homing_pigeon.disclosure.redaction import Redactor
from homing_pigeon.threads import start_thread

log = logging.getLogger(__name__)

LAST_EXPORT_SEC = 2
_QUEUED_SPANS = 512  # with content a span can hold a whole conversation, so few may wait
_SPANS_IN_A_REQUEST = 32
_TOOL_DEFINITIONS = "gen_ai.tool.definitions"  # large, and the same for every call


@contextmanager
def open_traces(home: AgentHome) -> Iterator[Instrumentation]:
    """The capability that makes an agent's runs into spans. A background thread redacts and sends them."""
    settings = home.settings.traces
    headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
    url = f"{settings.endpoint}".removesuffix("/v1/traces") + "/v1/traces"
    exporter = RedactingExporter(OTLPSpanExporter(url, headers=headers), agent_redactor(home))
    resource = Resource.create({"service.name": "homing-pigeon-agent", "service.version": __version__})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, _QUEUED_SPANS, max_export_batch_size=_SPANS_IN_A_REQUEST))
    try:
        yield Instrumentation(
            InstrumentationSettings(
                tracer_provider=provider,
                include_content=settings.capture_content,
                include_binary_content=False,  # a picture cannot be redacted
                include_model_request_parameters=False,
                include_message_history=False,
            )
        )
    finally:
        closing = start_thread("last traces", provider.shutdown)  # by itself, it would wait for 30 s
        closing.join(LAST_EXPORT_SEC)
        if closing.is_alive():
            log.warning("the collector at %s is slow or down, so the last traces may be lost", settings.endpoint)


class RedactingExporter(SpanExporter):
    """Passes on copies of spans, with every text redacted: names, attributes, exceptions and the status."""

    def __init__(self, exporter: SpanExporter, redactor: Redactor) -> None:
        self._exporter, self._redactor = exporter, redactor

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([self._span(span) for span in spans])

    def shutdown(self) -> None:
        self._exporter.shutdown()

    def _span(self, span: ReadableSpan) -> ReadableSpan:
        description = span.status.description
        return ReadableSpan(
            name=self._text(span.name),
            context=span.context,
            parent=span.parent,
            resource=span.resource,
            attributes=self._attributes(span.attributes),
            events=[Event(each.name, self._attributes(each.attributes), each.timestamp) for each in span.events],
            kind=span.kind,
            status=Status(span.status.status_code, description and self._text(description)),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )

    def _attributes(self, attributes: Mapping[str, Any] | None) -> dict[str, Any]:
        return {name: self._value(value) for name, value in (attributes or {}).items() if name != _TOOL_DEFINITIONS}

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {self._text(name): self._member(name, member) for name, member in value.items()}
        return [self._value(item) for item in value] if isinstance(value, list | tuple) else value

    def _member(self, name: str, value: Any) -> Any:
        """Some values are known as secrets only by their name, as in {"DB_PASSWORD": "..."}."""
        if isinstance(value, str | int) and self._redactor.is_clean(str(value)):
            pair = json.dumps({name: value}, ensure_ascii=False)
            if not self._redactor.is_clean(pair):
                return "[REDACTED:secret]"
        return self._value(value)

    def _text(self, text: str) -> str:
        """Messages and arguments are JSON. Its strings are redacted unescaped, and it stays valid."""
        if text.startswith(("{", "[")):
            try:
                return json.dumps(self._value(json.loads(text)), ensure_ascii=False)
            except (ValueError, RecursionError):
                pass
        return self._redactor.text(text)
