"""A scripted OpenAI-compatible server on loopback.

with FakeModel("It passed.") as model:
    box = make_box(folder, inference=model.settings)
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def echo(request):
    """The worst model: it repeats all that it was shown."""
    return request["messages"][-1]["content"]


class FakeModel:
    """`reply` is a text, or a function of the request's JSON that returns one. Change it at any time.

    Set `status` for an error, `raw` for a body of your own, and clear `awake` to leave calls hanging.
    """

    def __init__(self, reply="ok"):
        self.reply, self.status, self.headers, self.raw = reply, 200, {}, None
        self.requests = []
        self.awake = threading.Event()
        self.awake.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.settings = {"endpoint": self.url, "model": "fake"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def prompts(self):
        return ["\n".join(message["content"] for message in request["messages"]) for request in self.requests]

    def completion(self, request):
        message = {"role": "assistant", "content": self.reply(request) if callable(self.reply) else self.reply}
        choice = {"index": 0, "finish_reason": "stop", "message": message}
        return {"id": "chatcmpl-1", "object": "chat.completion", "model": request["model"], "choices": [choice]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            self.send_error(404)
            return
        model.requests.append(request)
        model.awake.wait()
        try:
            self.send_response(model.status)
            for name, value in ({"Content-Type": "application/json"} | model.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.writelines(model.raw or [json.dumps(model.completion(request)).encode()])
        except ConnectionError:
            pass  # the caller gave up

    def log_message(self, *_):
        pass
