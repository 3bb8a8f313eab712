"""A scripted stand-in for Anthropic, OpenAI and OpenAI-compatible servers, on loopback.

    with Provider(Call("run_script", script="echo hi"), "It said hi.") as provider:
        home = make_home(folder, provider, runner)  # from tests.support.agents

Each request must fit the official SDK's type for it, and each answer is built with the SDK's own model.
"""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydantic import TypeAdapter


class Call:
    """An answer that calls a tool. A list of them is one answer."""

    def __init__(self, name, /, **arguments):
        self.name, self.arguments = name, arguments


@dataclass
class Failure:
    """An answer with an HTTP error."""

    status: int
    message: str = "It failed."
    code: str = "error"
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]

    @property
    def last(self):
        """The text of the last message: the owner's words, or a tool's result."""
        content = (self.body.get("messages") or self.body["input"])[-1]
        while not isinstance(content, str):
            content = content[-1] if isinstance(content, list) else _first(content, "content", "text", "output")
        return content


def _first(part, *names):
    return next((part[name] for name in names if name in part), "")


def repeat(request):
    return f"Heard: {request.last}"


class Provider:
    """Answers with the items of `script` in order, and after them with `default`. Change either at any time.

    An item is a text, a Call, a list of Calls, a Failure, or a function of the Request that returns one of those.
    """

    def __init__(self, *script, default=repeat):
        self.script, self.default, self.requests, self.faults = list(script), default, [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def settings(self, provider="compatible", **more):
        """The `model` section of agent.json."""
        url = self.url.removesuffix("/v1") if provider == "anthropic" else self.url
        return {"provider": provider, "name": "scripted", "base_url": url} | more

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self.faults

    def answer(self, request):
        self.requests.append(request)
        request_type, build, check_pairs = _API[request.path]()
        try:
            _exhaust(_adapter(request_type).validate_python(request.body))
            check_pairs(request.body)
        except (ValueError, AssertionError) as fault:
            self.faults.append(fault)
            return Failure(400, str(fault))
        step = self.script.pop(0) if self.script else self.default
        step = step(request) if callable(step) else step
        if isinstance(step, Failure):
            return step
        calls = [] if isinstance(step, str) else step if isinstance(step, list) else [step]
        numbered = {f"call_{len(self.requests)}_{number}": call for number, call in enumerate(calls)}
        return build(None if calls else step, numbered).model_dump(mode="json", exclude_unset=True)


_adapter = cache(TypeAdapter)


def _exhaust(value):
    """The SDKs declare lists as Iterable, whose items pydantic checks only as they are read."""
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _exhaust(item)


def _paired(calls, results):
    assert sorted(calls) == sorted(results), f"the tool calls {calls} do not match the results {results}"


def _chat_completions():
    from openai.types.chat import ChatCompletion
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

    def build(text, calls):
        message = {"role": "assistant", "content": text}
        for id, call in calls.items():
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            message.setdefault("tool_calls", []).append({"id": id, "type": "function", "function": function})
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}
        return ChatCompletion(
            id="1", created=1, model="scripted", object="chat.completion", choices=[choice], usage=usage
        )

    def check_pairs(body):
        calls = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
        _paired(calls, [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"])

    return CompletionCreateParamsNonStreaming, build, check_pairs


def _responses():
    from openai.types.responses import Response
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    def build(text, calls):
        said = {"type": "output_text", "text": text, "annotations": []}
        output = [
            {"type": "function_call", "call_id": id, "name": call.name, "arguments": json.dumps(call.arguments)}
            for id, call in calls.items()
        ] or [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [said]}]
        usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        fixed = {"object": "response", "parallel_tool_calls": True, "tool_choice": "auto", "status": "completed"}
        return Response(id="resp_1", created_at=1, model="scripted", output=output, tools=[], usage=usage, **fixed)

    def check_pairs(body):
        kinds = ("function_call", "function_call_output")
        _paired(*([item["call_id"] for item in body["input"] if item.get("type") == kind] for kind in kinds))

    return ResponseCreateParamsNonStreaming, build, check_pairs


def _messages():
    from anthropic.types.beta import BetaMessage
    from anthropic.types.beta.message_create_params import MessageCreateParamsNonStreaming

    def build(text, calls):
        content = [
            {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments} for id, call in calls.items()
        ] or [{"type": "text", "text": text}]
        fixed = {"type": "message", "role": "assistant", "usage": {"input_tokens": 11, "output_tokens": 7}}
        reason = "tool_use" if calls else "end_turn"
        return BetaMessage(id="msg_1", model="scripted", content=content, stop_reason=reason, **fixed)

    def check_pairs(body):
        blocks = [block for message in body["messages"] for block in message["content"] if isinstance(block, dict)]
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        _paired(calls, [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"])

    return MessageCreateParamsNonStreaming, build, check_pairs


_API = {"/v1/chat/completions": _chat_completions, "/v1/responses": _responses, "/v1/messages": _messages}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, path = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.path.partition("?")[0]
        request = Request(path, {name.lower(): value for name, value in self.headers.items()}, body)
        answer = self.server.provider.answer(request) if path in _API else Failure(404, "No such path.")
        status, headers = 200, {}
        if isinstance(answer, Failure):
            status, headers = answer.status, answer.headers
            answer = {"type": "error", "error": {"type": answer.code, "code": answer.code, "message": answer.message}}
        try:
            self.send_response(status)
            for name, value in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())
        except ConnectionError:
            pass  # the caller gave up

    def log_message(self, *_):
        pass
