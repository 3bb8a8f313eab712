"""An HTTP/1.1 server on loopback that records requests, echoes credentials in many ways, and hosts git repositories."""

import base64
import gzip
import ssl
import subprocess
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import trustme

ADDRESS = "127.0.0.2"  # not the address that a job calls its own


class EchoSite:
    """With `ca_file` it speaks TLS, under a CA that it adds to that file. git needs `password`."""

    def __init__(self, ca_file=None, repositories=None, password=None, certified=ADDRESS):
        self.seen, self.repositories, self.password = [], repositories, password
        self._server = ThreadingHTTPServer((ADDRESS, 0), _Handler)
        self._server.site, self._server.handle_error = self, lambda *_: None
        self.host = f"{ADDRESS}:{self._server.server_port}"
        self.url = f"http{'s' if ca_file else ''}://{self.host}"
        if ca_file:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(certified).configure_cert(context)
            authority.cert_pem.write_to_path(ca_file, append=True)
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def credentials(self):
        return [request.headers.get("Authorization") for request in self.seen]


class SeenRequest:
    def __init__(self, handler, body):
        self.path, self.headers, self.body, self.peer = handler.path, handler.headers, body, handler.client_address


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self._read_body()
        self.server.site.seen.append(SeenRequest(self, body))
        path, _, query = self.path.partition("?")
        credential = self.headers.get("Authorization", "")
        echo = f"<{credential}>\n".encode()
        if ".git/" in path:
            self._git(path, query, body, credential)
        elif path == "/redirect":
            self._answer(b"", {"Location": f"{query}/?from={quote(credential)}"}, 302)
        elif path == "/headers":
            self._answer(echo, {"X-Echo": credential}, reason=credential)
        elif path == "/bytewise":
            self._answer_in_chunks([bytes([byte]) for byte in echo], credential)
        elif path in _CODINGS:
            self._answer(_CODINGS[path](echo), {"Content-Encoding": path[1:]})
        elif path == "/bad-header":
            self.wfile.write(f"HTTP/1.1 200 OK\r\n{credential}\r\n\r\n".encode())
        elif path == "/until-closed":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + echo)
            self.close_connection = True
        else:
            self._answer(echo)
            self.close_connection |= path == "/then-close"

    do_POST = do_HEAD = do_GET  # noqa: N815 - the server's names

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, body, headers=None, status=200, reason=None):
        self.send_response(status, reason)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def _answer_in_chunks(self, chunks, trailer):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(f"0\r\nX-Trailer: {trailer}\r\n\r\n".encode())

    def _git(self, path, query, body, credential):
        site, password = self.server.site, None
        with suppress(ValueError):
            password = base64.b64decode(credential.removeprefix("Basic ")).decode().partition(":")[2]
        if password != site.password:
            self._answer(b"", {"WWW-Authenticate": 'Basic realm="git"'}, 401)
            return
        env = {"GIT_PROJECT_ROOT": str(site.repositories), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "job"}
        env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
        output = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True, check=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self._answer(content, dict(line.split(": ", 1) for line in head.decode().split("\r\n")))

    def log_message(self, *_):
        pass


_CODINGS = {
    "/gzip": lambda echo: gzip.compress(echo[:15]) + gzip.compress(echo[15:]),
    "/deflate": zlib.compress,
    "/br": bytes,  # only its label matters
}
