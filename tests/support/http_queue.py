"""An HTTP queue on loopback, with the five endpoints of docs/transport-formats.md."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "-".join(["queue", "pass", "word"])
ENV = {"HOMING_PIGEON_QUEUE_TOKEN": TOKEN}


class HttpQueue(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.jobs, self.results, self.requests = {}, [], []
        self.max_result_bytes = 1 << 30
        self.override = None  # (status, body, headers), to give in place of every answer
        self.numbers = itertools.count(1)
        self.url = f"http://127.0.0.1:{self.server_port}/q"
        self.settings = {"transports": ["queues"], "transport_queues": {"url": self.url}, "poll_interval_sec": 0.1}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, method, path, query, text):
        match method, path.split("/")[2:]:
            case "POST", ["jobs"]:
                self.jobs[f"m/{next(self.numbers)}"] = text
                return 202, None
            case "GET", ["jobs"]:
                waiting = list(self.jobs.items())[: int(query["max"][0])]
                return 200, {"jobs": [{"id": name, "envelope": envelope} for name, envelope in waiting]}
            case "POST", ["jobs", name, "ack"] if unquote(name) in self.jobs:
                del self.jobs[unquote(name)]
                return 204, None
            case "POST", ["results"]:
                if len(text) > self.max_result_bytes:
                    return 413, None
                self.results.append(text)
                return 202, None
            case "GET", ["results"]:
                found = [each for each in self.results if each.partition("\n")[0].split()[-1] == query["id"][0]]
                return 200, {"results": [{"envelope": each} for each in found]}
        return 404, None


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, text = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append(f"{self.command} {self.path}")
        if self.server.override:
            self._reply(*self.server.override)
        elif self.headers["Authorization"] != f"Bearer {TOKEN}":
            self._reply(401, None)
        else:
            self._reply(*self.server.answer(self.command, url.path, parse_qs(url.query), text))

    do_POST = do_GET  # noqa: N815 - the standard library's name

    def _reply(self, status, document, headers=()):
        content = b"" if document is None else json.dumps(document).encode()
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(content))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
