"""What the fake clouds share: a loopback server, routes, a token check and faults on demand."""

import itertools
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

PAGE_SIZE = 2  # whatever is asked for, so that every list has pages


class Refusal(Exception):
    def __init__(self, status, code, message):
        self.status, self.code, self.message = status, code, message


@dataclass
class Exchange:
    method: str
    path: str
    query: dict
    body: object
    headers: dict
    status: int = 0
    reply: object = None


def route(pattern):
    def mark(method):
        method.pattern = pattern
        return method

    return mark


def page_of(items, request):
    """The items on the page that was asked for, and the next page's number."""
    page = int(request.query.get("page", 1))
    return items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], page + 1 if len(items) > page * PAGE_SIZE else None


class FakeCloud:
    token = "test" + "-token"
    scheme, prefix = "Bearer", "/v1"

    def __init__(self):
        self.exchanges, self.faults, self.ids = [], [], itertools.count(1000)
        self.sold_out = self.failing = False
        self._server = HTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def fault(self, pattern, kind, times=1):
        """`kind` is a Refusal, or "lose" to carry the request out and hang up without a reply."""
        self.faults += [(pattern, kind)] * times

    def writes(self):
        return [each for each in self.exchanges if each.method != "GET" and not each.path.endswith("/exec")]

    def serve(self, request):
        """Returns whether to reply."""
        line = f"{request.method} {request.path.removeprefix(self.prefix)}"
        fault = next((each for each in self.faults if re.fullmatch(each[0], line)), None)
        lose = False
        try:
            if request.headers["Authorization"] != f"{self.scheme} {self.token}":
                raise Refusal(401, "unauthorized", "unable to authenticate")
            if fault and fault[1] != "lose":
                self.faults.remove(fault)
                raise fault[1]
            request.status, request.reply = self._dispatch(line, request)
            if lose := bool(fault):
                self.faults.remove(fault)
        except Refusal as refusal:
            request.status, request.reply = refusal.status, self.error(refusal)
        request.reply = json.loads(json.dumps(request.reply))
        self.exchanges.append(request)
        return not lose

    def _dispatch(self, line, request):
        for method in (each for base in type(self).__mro__ for each in vars(base).values()):
            if hasattr(method, "pattern") and (found := re.fullmatch(method.pattern, line)):
                return method(self, request, *found.groups())
        raise AssertionError(f"the fake has no {line}")


def one_of(items, value, key="id"):
    for item in items:
        if str(item[key]) == str(value):
            return item
    raise Refusal(404, "not_found", "not found")


class _Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        url, content = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(content) if content else None
        request = Exchange(self.command, unquote(url.path), dict(parse_qsl(url.query)), body, self.headers)
        if self.server.cloud.serve(request):
            reply = b"" if request.reply is None else json.dumps(request.reply).encode()
            self.send_response(request.status)
            self.send_header("Content-Length", str(len(reply)))
            if request.status == 429:
                self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(reply)

    do_GET = do_POST = do_DELETE = handle_any  # noqa: N815

    def log_message(self, *_):
        pass
