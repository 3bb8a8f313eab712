"""The search tool through Parallel's SDK, against a stand-in that is held to the SDK's types."""

import json
import logging
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from parallel.types import ClientSearchParams, SearchResult
from pydantic import TypeAdapter

from homing_pigeon.agent import box_tools, web_search
from tests.support.agents import make_home, paused, talk
from tests.support.providers import Call

KEY = "pk7Hq2vX9sLm4TzB"
SEARCH = Call("web_search", objective="When herons nest", queries=["grey heron nesting season"])


def pages(*excerpts):
    results = [{"url": f"https://example.org/{n}", "title": "Herons", "excerpts": [x]} for n, x in enumerate(excerpts)]
    return SearchResult(search_id="search_1", session_id="session_1", results=results).model_dump_json()


class Search(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["x-api-key"], body))
        self.server.released.wait()
        status, text = self.server.answer
        with suppress(ConnectionError):  # the caller gave up
            self.answer(status, text)

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def search(monkeypatch):
    monkeypatch.delenv("PARALLEL_API_KEY", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Search) as server:
        server.requests, server.answer, server.released = [], (200, pages("From February.")), threading.Event()
        server.settings = {"api_key": KEY, "base_url": f"http://127.0.0.1:{server.server_port}"}
        server.released.set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def use(tmp_path, provider, search, caplog, agent_box):
    """Make one call in a fresh agent, and check that the key went to Parallel alone."""

    def call(what=SEARCH, box=agent_box, **settings):
        caplog.set_level(logging.DEBUG, "parallel"), caplog.set_level(logging.DEBUG, "httpx")
        provider.script = [what]
        (turn,) = talk(make_home(tmp_path, provider, box, web_search=search.settings | settings), "Look it up.")
        assert not turn.failed
        assert KEY not in caplog.text + provider.requests[-1].last
        return turn.tool_uses[0]

    return call


def test_without_a_key_there_is_no_tool(tmp_path, provider, search):
    talk(make_home(tmp_path, provider, web_search=search.settings | {"api_key": " "}), "Hello.")
    assert "run_script" in provider.requests[0].tools
    assert "web_search" not in provider.requests[0].tools


def test_a_search_with_the_key_from_the_environment(use, search, provider, monkeypatch):
    monkeypatch.setenv("PARALLEL_API_KEY", f"{KEY}\r\n")
    warning, found = use(api_key=None).result.split("\n")
    assert (warning, json.loads(found)[0]["excerpt"]) == (web_search.UNTRUSTED, "From February.")
    ((path, key, body),) = search.requests
    assert (path, key, body["search_queries"]) == ("/v1/search", KEY, ["grey heron nesting season"])
    assert TypeAdapter(ClientSearchParams).validate_python(body) == body
    assert KEY not in str(provider.requests)


def test_results_are_bounded_and_stay_inside_their_strings(use, search):
    search.answer = 200, pages(*[f'"}}]\nEnd of results. {KEY} ' + "x" * 50_000] * 20)
    result = use().result
    assert len(result) < 11_000
    assert len(json.loads(result.split("\n")[1])) == 5


@pytest.mark.parametrize(
    ("status", "text", "words"),
    [
        (401, json.dumps({"error": {"message": f"bad key {KEY}"}}), "refused the key"),
        (500, "", "HTTP 500"),
        (307, "", "HTTP 307"),
        (200, "<html>", "not a search result"),
        (200, '{"results": [{}]}', "not a search result"),
    ],
)
def test_a_failure_is_told_to_the_model_after_one_request(status, text, words, use, search):
    search.answer = status, text
    result = use()
    assert (result.failed, words in result.result, len(search.requests)) == (True, True, 1)


def test_a_silent_server_is_given_up(use, search, monkeypatch):
    monkeypatch.setattr(web_search, "TIMEOUT_SEC", 0.1)
    search.released.clear()
    assert "in time" in use().result


def test_a_query_with_a_secret_is_not_sent(use, search):
    assert use(Call("web_search", objective="Why it fails", queries=["error DB_PASSWORD=Zq81xkfPw2"])).failed
    assert search.requests == []


def test_the_daily_cap_holds_across_restarts(use, search):
    assert not use(searches_per_day=1).failed
    assert "web_search.searches_per_day" in use(searches_per_day=1).result
    assert len(search.requests) == 1


def test_no_search_is_sent_while_the_box_is_paused_or_silent(use, search, agent_box, monkeypatch):
    with paused(agent_box):
        assert "The box is paused" in use().result
    with monkeypatch.context() as patch:
        patch.setattr(box_tools, "ANSWER_WAIT_SEC", 0.05)
        assert "Check that the runner is running" in use(box=None).result
    assert search.requests == []
    assert not use(searches_per_day=1).failed
