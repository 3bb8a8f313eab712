"""Traces, as a collector on loopback decodes them from OTLP's protobuf."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pydantic_ai import Tool

from homing_pigeon.agent import traces
from homing_pigeon.agent.assistant import open_assistant
from homing_pigeon.agent.turns import OwnerMessage
from homing_pigeon.errors import ConfigError
from tests.support.agents import make_home, talk
from tests.support.providers import Call, Failure

MODEL_KEY, COLLECTOR_KEY, TOKEN = "k-7f3b9d2e5a", "c9Wd4Rt7Yu2Io5Pa8", "ghp_" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
CONVERSATION = "mail-5d41402abc4b2a76b9719d911017c592"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked.set()
        self.server.released.wait()
        self.server.seen.add((self.path, self.headers["Authorization"]))
        self.server.bytes += body
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.setattr(traces, "LAST_EXPORT_SEC", 30)  # a busy machine must not lose spans
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.spans, server.seen, server.bytes = [], set(), b""
        server.asked, server.released = threading.Event(), threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.released.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_traces_are_off_by_default_whatever_the_environment_says(tmp_path, provider, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    talk(make_home(tmp_path, provider), "Hello.")
    assert not collector.asked.is_set()


@pytest.mark.parametrize("path", ["/otel", "/otel/v1/traces/"])
def test_spans_have_usage_and_the_conversation_and_no_content(path, tmp_path, provider, collector, agent_box):
    settings = {"endpoint": collector.url + path, "headers": {"Authorization": f"Bearer {COLLECTOR_KEY}"}}
    home = make_home(tmp_path, provider, agent_box, traces=settings, memory={})
    home.soul_file.write_text("You like herons.")
    calls = [Call("run_script", script="echo herons"), Call("read_file", workspace="herons", path="herons")]
    provider.script = [calls, "Two herons.", Failure(400, "no herons")]
    talk(home, "Count the herons.", conversation=CONVERSATION)
    assert collector.seen == {("/otel/v1/traces", f"Bearer {COLLECTOR_KEY}")}
    (turn,) = (span for span in collector.spans if span.name == "invoke_agent pigeon")
    inside = [span for span in collector.spans if span.parent_span_id == turn.span_id]
    names = ["chat scripted", "chat scripted", "execute_tool read_file", "execute_tool run_script"]
    assert sorted(span.name for span in inside) == names
    assert [attributes(span).get("gen_ai.usage.input_tokens") for span in inside if "chat" in span.name] == [11, 11]
    assert attributes(turn)["gen_ai.aggregated_usage.output_tokens"] == 14
    assert {attributes(span)["gen_ai.conversation.id"] for span in collector.spans} == {CONVERSATION}
    (drawing,) = (span for span in collector.spans if span.name == "invoke_agent memory")
    assert drawing.status.code == drawing.status.STATUS_CODE_ERROR
    assert b"herons" not in collector.bytes


def test_compaction_is_traced_too(tmp_path, provider, collector):
    home = make_home(tmp_path, provider, traces={"endpoint": collector.url}, limits={"history_chars": 2000})
    talk(home, "word " * 500, "Go on.", conversation=CONVERSATION)
    (span,) = (span for span in collector.spans if span.name == "invoke_agent compaction")
    assert attributes(span)["gen_ai.conversation.id"] == CONVERSATION


def test_captured_content_is_redacted_everywhere(tmp_path, provider, collector, agent_box):
    settings = {"endpoint": collector.url, "headers": {"Authorization": f"Bearer {COLLECTOR_KEY}"}}
    settings["capture_content"] = True
    home = make_home(tmp_path, provider, agent_box, traces=settings, model=provider.settings(api_key=MODEL_KEY))
    script = f'# herons\n{TOKEN}\nexport API_SECRET="Nf72kdP0qa"'
    provider.script = [Call("run_script", script=script, env={"DB_PASSWORD": "Zq81xkfPw2"}), Call("crash")]
    provider.script += [Failure(400, f"egrets and {MODEL_KEY}")]

    def crash():
        raise RuntimeError(f"storks and\n{TOKEN}")

    async def converse():
        async with open_assistant(home) as assistant:
            assistant.tools.append(Tool(crash))
            await assistant.answer(OwnerMessage("one", f"Cranes! My PIN is 88417. Use {COLLECTOR_KEY}"))
            await assistant.answer(OwnerMessage("one", "Again."))

    asyncio.run(converse())
    assert [word for word in ("herons", "egrets", "storks", "Cranes") if word.encode() not in collector.bytes] == []
    secrets = (MODEL_KEY, COLLECTOR_KEY, TOKEN, "Nf72kdP0qa", "Zq81xkfPw2", "PIN is 88417")
    assert [secret for secret in secrets if secret.encode() in collector.bytes] == []
    (job,) = (attributes(span) for span in collector.spans if span.name == "execute_tool run_script")
    assert json.loads(job["gen_ai.tool.call.arguments"])["script"].startswith("# herons\n[REDACTED:")


def test_a_silent_collector_holds_up_neither_a_reply_nor_the_end(tmp_path, provider, collector, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    monkeypatch.setattr(traces, "LAST_EXPORT_SEC", 0.1)
    collector.released.clear()
    provider.script = ["One.", lambda _: f"Stuck: {collector.asked.wait(30)}"]
    turns = talk(make_home(tmp_path, provider, traces={"endpoint": collector.url}), "First.", "Second.")
    assert ([turn.reply for turn in turns], collector.spans) == (["One.", "Stuck: True"], [])
    assert "the last traces may be lost" in caplog.text


def test_a_bad_header_is_refused_without_its_value(tmp_path, provider):
    with pytest.raises(ConfigError, match="line break") as refusal:
        _ = make_home(tmp_path, provider, traces={"headers": {"Authorization": f"{COLLECTOR_KEY}\nHost: x"}}).settings
    assert COLLECTOR_KEY not in str(refusal.value)
